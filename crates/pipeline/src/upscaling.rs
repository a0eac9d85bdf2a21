//! Enlarging a finished picture, with no sampling.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use animaflow_files::Blame;
use animaflow_files::codec::{self, Decoded, Extras, Texts};
use animaflow_job::Metadata;
use animaflow_models::Location;
use anyhow::{Context, Result};
use image::DynamicImage;

use crate::engine::Engine;
use crate::run::Work;
use crate::save::{Contents, SaveOptions};

pub struct Upscaling {
    pub picture: PathBuf,
    pub upscaler: Location,
    pub destination: PathBuf,
}

impl Upscaling {
    /// Finds, before any is enlarged, what would keep this picture from being enlarged or written.
    pub fn check(&self, engine: &mut Engine, options: SaveOptions) -> Result<()> {
        let encoding = options.encoding.for_name(&self.destination);
        encoding.format.check_size(engine.check_upscaler(&self.upscaler, codec::size(&self.picture)?)?)?;
        let texts = if options.no_metadata { Vec::new() } else { self.texts()? };
        let trial = codec::encode(&DynamicImage::new_rgb8(1, 1), encoding, Extras { profile: None, texts: &texts });
        trial.map(drop).with_context(|| self.picture.display().to_string()).blame_input()
    }

    fn texts(&self) -> Result<Vec<(&'static str, String)>> {
        let read = || Texts::read(BufReader::new(File::open(&self.picture)?), &Metadata::KEYWORDS);
        Ok(read().with_context(|| self.picture.display().to_string()).blame_input()?.found)
    }
}

/// The result has the transparency, the colour profile and the settings of the original.
impl Work for &Upscaling {
    type Made = Contents;

    fn make(&self, engine: &mut Engine) -> Result<Contents> {
        let Decoded { pixels: original, profile, .. } = codec::read(&self.picture)?;
        let mut pixels = engine.watched(|engine| engine.enlarge(&original, &self.upscaler))?;
        if !original.color().has_color() && profile.is_some() {
            // A grey profile goes with grey pixels only.
            pixels = pixels.grayscale();
        }
        Ok(Contents { pixels, profile, texts: self.texts()?, sidecars: Vec::new() })
    }
}
