//! A finished picture, and writing it.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::Result;
use candle_core::Tensor;
use image::{DynamicImage, RgbImage};
use serde::{Deserialize, Serialize};

use crate::codec::{self, Encoding, Extras, Format};
use crate::companion::Evaluation;
use crate::record::Provenance;
use crate::{Companion, Job, Record, bad_input, files, metadata, naming};

/// Exif has 64 KiB in a JPEG, and the prompts stand in it twice, once in UTF-16.
const MOST_JPEG_PROMPT_BYTES: usize = 16_000;

/// It holds nothing of the engine's, so another thread can save it while the next one is sampled.
pub struct Picture {
    pub job: Job,
    pub pixels: RgbImage,
    /// The final latent in model space: f32 `[16, height / 8, width / 8]`, on the CPU.
    pub latent: Tensor,
    /// How often the model was asked for the velocity.
    pub evaluations: usize,
    pub timings: Timings,
    /// A repainted picture with the depth and transparency of its original. The file holds this in place of `pixels`.
    pub(crate) repainted: Option<DynamicImage>,
    /// The ICC profile of `repainted`.
    pub(crate) profile: Option<Vec<u8>>,
    pub(crate) provenance: Provenance,
    /// Of each pass, if the engine was asked to keep them.
    pub(crate) steps: Vec<Vec<Evaluation>>,
}

/// Seconds spent on one picture. Loading is 0 when the networks were already there.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Timings {
    pub load_s: f64,
    pub encode_s: f64,
    pub sample_s: f64,
    pub decode_s: f64,
    pub total_s: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SaveOptions {
    /// Replace a file of that name. Otherwise the new one gets a number.
    pub overwrite: bool,
    /// Write the latent beside the picture.
    pub latent: bool,
    /// Write each step beside it. The engine has to [keep](crate::Engine::keeps_steps) them.
    pub steps: bool,
    /// Write nothing but the pixels into the file.
    pub no_metadata: bool,
    /// The ending of a file's name overrules its format.
    pub encoding: Encoding,
}

impl SaveOptions {
    /// In the format that the name's ending asks for.
    pub fn for_name(self, path: &Path) -> Self {
        Self { encoding: self.encoding.for_name(path), ..self }
    }

    pub fn companions(self) -> impl Iterator<Item = Companion> {
        [(self.latent, Companion::Latent), (self.steps, Companion::Steps)]
            .into_iter()
            .filter_map(|(is_on, kind)| is_on.then_some(kind))
    }

    /// Finds, before the picture is made, what would keep it from being written.
    pub fn check(self, job: &Job) -> Result<()> {
        let is_long = job.prompt.len() + job.negative.len() > MOST_JPEG_PROMPT_BYTES;
        if self.encoding.format == Format::Jpeg && !self.no_metadata && is_long {
            bad_input!(
                "a JPEG holds {MOST_JPEG_PROMPT_BYTES} bytes of prompts; use png or webp, or give --no-metadata"
            );
        }
        Ok(())
    }
}

impl Picture {
    /// Waits for the model's hashes, if they are still being computed.
    pub fn record(&self) -> Result<Record> {
        self.provenance.record(&self.job)
    }

    /// Writes the file, whole or not at all, and returns the name it got.
    pub fn save(&self, path: &Path, options: SaveOptions) -> Result<PathBuf> {
        let companions = options.companions().map(|kind| Ok((kind, kind.encode(self)?))).collect::<Result<Vec<_>>>()?;
        save_picture(path, &self.encode(options.for_name(path))?, &companions, options.overwrite)
    }

    /// The picture's file.
    pub fn encode(&self, options: SaveOptions) -> Result<Vec<u8>> {
        let pixels = self.repainted.as_ref().map_or_else(|| Cow::Owned(self.pixels.clone().into()), Cow::Borrowed);
        let texts = if options.no_metadata { Vec::new() } else { metadata::texts(&self.record()?)? };
        codec::encode(&pixels, options.encoding, Extras { profile: self.profile.as_deref(), texts: &texts })
    }

    /// What of this picture a file of that format cannot hold.
    pub fn would_lose(&self, format: Format) -> Option<&'static str> {
        format.would_lose(self.repainted.as_ref()?)
    }
}

/// Writes a picture's file and its companions, and returns the name it got: `path`, or a numbered one if that is taken.
pub fn save_picture(
    path: &Path,
    bytes: &[u8],
    companions: &[(Companion, Vec<u8>)],
    overwrite: bool,
) -> Result<PathBuf> {
    let accompany =
        |picture: &Path| companions.iter().try_for_each(|(kind, bytes)| files::replace(&kind.beside(picture), bytes));
    if overwrite {
        // The old picture's companions would be taken for the new one's.
        Companion::ALL.iter().try_for_each(|kind| files::remove(&kind.beside(path)))?;
        // The picture comes last, so that its presence means the job is done.
        accompany(path)?;
        files::replace(path, bytes)?;
        return Ok(path.to_owned());
    }
    let names = [path.to_owned()].into_iter().chain((2..).map(|number| naming::numbered(path, number)));
    let free = names.filter(|name| !Companion::ALL.iter().any(|kind| kind.beside(name).exists()));
    let saved = files::create_first(free, bytes)?;
    accompany(&saved)?;
    Ok(saved)
}
