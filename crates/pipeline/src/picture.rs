//! A finished picture.

use animaflow_job::{Job, Record};
use anyhow::Result;
use candle_core::Tensor;
use image::{DynamicImage, RgbImage};
use serde::{Deserialize, Serialize};

use crate::provenance::Provenance;
use crate::save::{Contents, SaveOptions};
use crate::sidecar::Evaluation;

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

impl Picture {
    /// Waits for the model's hashes, if they are still being computed.
    pub fn record(&self) -> Result<Record> {
        self.provenance.record(&self.job)
    }

    pub fn contents(&self, options: SaveOptions) -> Result<Contents> {
        let sidecars = options.sidecars().map(|kind| Ok((kind, kind.encode(&self.latent, &self.steps)?)));
        Ok(Contents {
            pixels: self.repainted.clone().unwrap_or_else(|| self.pixels.clone().into()),
            profile: self.profile.clone(),
            texts: if options.no_metadata { Vec::new() } else { animaflow_job::texts(&self.record()?)? },
            sidecars: sidecars.collect::<Result<_>>()?,
        })
    }
}
