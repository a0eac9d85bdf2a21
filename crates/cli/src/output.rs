//! The flags that say where pictures go, and in which format.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use animaflow_pipeline::codec::{Encoding, Format, Quality};
use animaflow_pipeline::{Blame, Job, Observer, Picture, SaveOptions, bad_input, files, naming};
use animaflow_study::run::{Origin, describe};
use anyhow::{Context, Result};

use crate::progress::Progress;

const STANDARD_OUTPUT: &str = "-";

#[derive(Clone, Copy, clap::Args)]
pub struct FormatFlags {
    /// png, jpg or webp, for names that have no ending [default: png]
    #[arg(long, value_name = "png|jpg|webp")]
    format: Option<Format>,
    /// Of a JPEG or WebP, from 1 to 100; a WebP of 100 is lossless [default: 92]
    #[arg(long, value_name = "N")]
    quality: Option<Quality>,
}

impl FormatFlags {
    pub fn encoding(self) -> Encoding {
        Encoding { format: self.format.unwrap_or_default(), quality: self.quality.unwrap_or_default() }
    }

    /// The encoding of the file of this name. The user is told of a flag that does nothing for it.
    pub fn encoding_of(self, path: &Path, observer: &dyn Observer) -> Encoding {
        let encoding = self.encoding().for_name(path);
        if let Some(asked) = self.format.filter(|asked| *asked != encoding.format) {
            observer.notice(&format!("the name ends in .{}, which overrules --format {asked}", encoding.format));
        } else if self.quality.is_some() && encoding.format == Format::Png {
            observer.notice("a PNG is lossless, so --quality has no effect");
        }
        encoding
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct SaveFlags {
    /// Replace another file of the same name, instead of numbering the new one
    #[arg(long)]
    overwrite: bool,
    /// Also write NAME.latent.safetensors
    #[arg(long)]
    save_latent: bool,
    /// Also write NAME.steps.safetensors, with each step's sigma, latent and velocity
    #[arg(long)]
    pub save_steps: bool,
    /// Write no prompt or settings into the pictures
    #[arg(long)]
    pub no_metadata: bool,
    /// Print a JSON object for each picture, instead of its path
    #[arg(long)]
    pub json: bool,
}

impl SaveFlags {
    pub fn options(self, encoding: Encoding) -> SaveOptions {
        let Self { overwrite, save_latent: latent, save_steps: steps, no_metadata, .. } = self;
        SaveOptions { overwrite, latent, steps, no_metadata, encoding }
    }
}

#[derive(Clone, clap::Args)]
pub struct OutputFlags {
    /// A .png, .jpg or .webp file; a folder if it is one or ends in /; or - for standard output [default: named after the
    /// prompt and the seed]
    #[arg(short, long, value_name = "FILE|DIR|-")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub format: FormatFlags,
    #[command(flatten)]
    pub save: SaveFlags,
}

impl OutputFlags {
    pub fn is_standard_output(&self) -> bool {
        self.output.as_ref().is_some_and(|output| output.as_os_str() == STANDARD_OUTPUT)
    }

    /// Finds, before any is made, what would keep `count` pictures of this job from being written.
    pub fn check(&self, job: &Job, count: u64, progress: &Progress) -> Result<()> {
        let (path, options) = self.destination(job, count, progress)?;
        options.check(job)?;
        if !self.is_standard_output() {
            return files::check_writable(&path).blame_input();
        }
        let rivals = [
            (count > 1, "--count"),
            (self.save.json, "--json"),
            (options.latent, "--save-latent"),
            (options.steps, "--save-steps"),
        ];
        if let Some((_, flag)) = rivals.iter().find(|(is_given, _)| *is_given) {
            bad_input!("-o - writes one picture and nothing else; leave {flag} out, or name a file");
        }
        if io::stdout().is_terminal() {
            bad_input!("-o - would write the picture's bytes to the terminal; pipe or redirect them, or name a file");
        }
        Ok(())
    }

    /// Writes one of `count` pictures, prints its path or its object, and returns the name it got.
    pub fn deliver(&self, picture: &Picture, count: u64, origin: &Origin, progress: &Progress) -> Result<PathBuf> {
        let (path, options) = self.destination(&picture.job, count, progress)?;
        picture.would_lose(options.encoding.format).inspect(|loss| progress.notice(loss));
        if self.is_standard_output() {
            let (bytes, mut out) = (picture.encode(options)?, io::stdout().lock());
            out.write_all(&bytes).and_then(|()| out.flush()).context("cannot write to standard output")?;
            return Ok(STANDARD_OUTPUT.into());
        }
        let saved = picture.save(&path, options)?;
        let object = describe(&saved, &picture.job, picture.pixels.dimensions(), picture.evaluations, picture.timings);
        progress.result(&if self.save.json { origin.sign(object).to_string() } else { saved.display().to_string() })?;
        Ok(saved)
    }

    fn destination(&self, job: &Job, count: u64, progress: &Progress) -> Result<(PathBuf, SaveOptions)> {
        let path = naming::destination(self.output.as_deref(), self.format.encoding().format, job, count)?;
        Ok((path.clone(), self.save.options(self.format.encoding_of(&path, progress))))
    }
}
