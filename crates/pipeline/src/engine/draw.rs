//! One run of the sampler: read the prompt, denoise, decode.

use std::time::Instant;

use animaflow_anima::vae::{self, Encoder, STRIP_PIXELS};
use animaflow_job::Job;
use animaflow_models::{Event, Silent};
use animaflow_sampler::Noise;
use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};
use image::RgbImage;

use super::field::{GuidedField, ensure_finite};
use super::networks::Loaded;
use super::sampling::{StartLatent, sample};
use super::{Engine, JobFiles};
use crate::canvas::Canvas;
use crate::picture::Timings;
use crate::sidecar::Evaluation;

/// What a run of the sampler leaves besides its pixels.
pub struct Drawn {
    pub latent: Tensor,
    pub evaluations: usize,
    pub timings: Timings,
    pub steps: Vec<Evaluation>,
}

impl Engine {
    /// `canvas` is the picture to start from, if there is one.
    pub(super) fn draw(&mut self, job: &Job, files: &JobFiles, canvas: Option<&Canvas>) -> Result<(RgbImage, Drawn)> {
        let (observer, checkpoint, began) = (self.observer.clone(), &files.checkpoint, Instant::now());
        let mut lap_began = began;
        let mut lap = || std::mem::replace(&mut lap_began, Instant::now()).elapsed().as_secs_f64();
        let (backend, build) = self.load(job, checkpoint)?;
        let Loaded { text, dit, decoder } =
            self.networks.load(checkpoint, build, &backend, &self.backends.for_text())?;
        let load_s = lap();

        let encode = |canvas| {
            observer.event(Event::Stage("encoding the picture"));
            let key = (checkpoint.files.vae.clone(), backend.precision());
            StartLatent::encode(canvas, self.encoder.get(key, || Encoder::load(&checkpoint.vae, &backend))?)
        };
        let start = canvas.map(encode).transpose()?;
        observer.event(Event::Stage("reading the prompt"));
        let contexts =
            checkpoint.tokenize(job, &Silent)?.iter().map(|tokens| text.context(tokens)).collect::<Result<Vec<_>>>()?;
        let controls = self.controls.embed(job, canvas, files.earlier_picture.as_ref(), &backend)?;
        files.ensure_unchanged()?;
        let mut field = GuidedField::new(dit, job, &contexts, controls, &*observer)?;
        field.previewer = self.previewer.as_ref();
        let encode_s = lap();

        let noise = Noise::new(job.seed).draw(&field.latent_shape(), backend.device())?;
        let mut steps = Vec::new();
        let latent = sample(job, &mut field, &noise, start.as_ref(), self.keeps_steps.then_some(&mut steps))?;
        let (evaluations, latent) = (field.finish(), latent.to_device(&Device::Cpu)?);
        ensure_finite(&latent)?;
        let sample_s = lap();

        observer.ensure_not_cancelled()?;
        observer.event(Event::Stage("decoding"));
        let pixels = to_pixels(&decoder.decode(&vae::to_vae_space(&latent)?, STRIP_PIXELS)?)?;
        let timings = Timings { load_s, encode_s, sample_s, decode_s: lap(), total_s: began.elapsed().as_secs_f64() };
        Ok((pixels, Drawn { latent, evaluations, timings, steps }))
    }
}

/// Values are truncated, not rounded, as in ComfyUI.
fn to_pixels(picture: &Tensor) -> Result<RgbImage> {
    let (height, width, _) = picture.dims3()?;
    let values = picture.flatten_all()?.to_vec1::<f32>()?;
    ensure!(
        values.iter().all(|value| value.is_finite()),
        "the VAE gave NaN; try --dtype bf16 or f32, or another --vae"
    );
    let bytes = values.iter().map(|value| (255.0 * ((value + 1.0) / 2.0).clamp(0.0, 1.0)) as u8).collect();
    RgbImage::from_vec(width as u32, height as u32, bytes).context("the VAE did not give three channels")
}
