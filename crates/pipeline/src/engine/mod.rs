//! Rendering jobs on one device. Networks stay loaded until a job needs others.

mod backends;
mod bench;
mod checkpoint;
mod controls;
mod field;
mod networks;
mod origin;
mod passes;
mod slot;
mod text;
mod upscale;

use std::sync::Arc;
use std::time::Instant;

use animaflow_anima::upscaler::Upscaler;
use animaflow_anima::vae::{self, Encoder, STRIP_PIXELS};
use animaflow_anima::{Build, Dit, Part};
use animaflow_ops::{Backend, DeviceChoice, Precision};
use animaflow_sampler::Noise;
use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};
use image::RgbImage;

use self::backends::{Backends, with_remedy};
pub use self::bench::Benchmark;
use self::checkpoint::{Checkpoint, Opened};
use self::controls::Controls;
use self::field::GuidedField;
use self::networks::{Loaded, Networks};
use self::origin::Origin;
use self::slot::Slot;
use crate::input::Canvas;
use crate::loras::LoraState;
use crate::models::ModelChoice;
use crate::record::Provenance;
use crate::{Dtype, Event, Job, Observer, Picture, Silent, Timings};

pub struct Engine {
    /// Whether pictures hold each step's latent and velocity, for [`SaveOptions::steps`](crate::SaveOptions::steps).
    pub keeps_steps: bool,
    observer: Arc<dyn Observer>,
    backends: Backends,
    checkpoint: Slot<ModelChoice, Checkpoint>,
    /// The same with the last job's LoRAs.
    patched: Slot<(ModelChoice, Vec<LoraState>), Arc<Checkpoint>>,
    networks: Networks,
    encoder: Slot<(Opened, Precision), Encoder>,
    controls: Controls,
    upscaler: Slot<Opened, Upscaler>,
}

impl Engine {
    /// Opens the device. No model is loaded until a job asks for it.
    pub fn new(device: DeviceChoice, observer: Arc<dyn Observer>) -> Result<Self> {
        let backends = Backends::open(device, observer.clone())?;
        Ok(Self {
            keeps_steps: false,
            observer,
            backends,
            checkpoint: Slot::default(),
            patched: Slot::default(),
            networks: Networks::default(),
            encoder: Slot::default(),
            controls: Controls::default(),
            upscaler: Slot::default(),
        })
    }

    /// Finds what would be wrong with the job's files and prompts. It downloads what is missing and loads none of
    /// the model's weights.
    pub fn check(&mut self, job: &Job) -> Result<()> {
        let checkpoint = self.open(job)?;
        for pass in [job].into_iter().chain(&job.second_pass()) {
            checkpoint.tokenize(pass, &*self.observer)?;
        }
        let upscaler = job.hires.as_ref().and_then(|hires| hires.upscaler.as_ref());
        upscaler.map_or(Ok(()), |file| self.check_upscaler(file, (job.width, job.height)))
    }

    /// A cancelled picture stops at its next step with [`Cancelled`](crate::Cancelled), and the networks stay loaded.
    pub fn render(&mut self, job: &Job) -> Result<Picture> {
        let picture = self.render_passes(job).map_err(with_remedy);
        self.backends.report();
        self.observer.event(Event::Idle);
        // The sampler passes its field's errors on as candle's, which hide their type.
        picture.or_else(|error| {
            self.observer.ensure_not_cancelled()?;
            Err(error)
        })
    }

    fn open(&mut self, job: &Job) -> Result<Arc<Checkpoint>> {
        self.backends.ensure_able(job)?;
        let (model, observer) = (job.model.choice(), &*self.observer);
        let loras = job.loras.iter().map(|lora| LoraState::of(lora, observer)).collect::<Result<Vec<_>>>()?;
        if self.checkpoint.clear_if(|checkpoint| checkpoint.ensure_unchanged().is_err()) {
            self.patched = Slot::default();
        }
        let plain = self.checkpoint.get(model.clone(), || Checkpoint::open(&job.model, observer))?;
        let patched =
            self.patched.get((model.clone(), loras.clone()), || plain.with_loras(&loras, observer).map(Arc::new))?;
        self.controls.open(job, patched, observer)?;
        Ok(patched.clone())
    }

    /// Loads the job's networks. Kernels that are new are checked meanwhile, and a GPU makes its plans.
    fn load(&mut self, job: &Job, checkpoint: &Checkpoint) -> Result<(Backend, Dtype, Build)> {
        let (backend, dtype) = self.backends.for_pictures(job.dtype, &checkpoint.dit);
        let (text, build) = (
            self.backends.for_text(),
            Build { int8: dtype == Dtype::Int8, for_control: self.controls.split_projections() },
        );
        let Self { backends, networks, observer, .. } = self;
        observer.event(Event::Stage("loading"));
        let (loaded, is_sound) = std::thread::scope(|scope| {
            let checking = scope.spawn(|| {
                let is_sound = backends.check();
                // What fails here fails again in the first step, and is reported there.
                let _ = Dit::prepare(&checkpoint.dit, &backend, job.latent_size());
                is_sound
            });
            let loaded = networks.load(checkpoint, build, &backend, &text).map(drop);
            if !checking.is_finished() {
                observer.event(Event::Stage("preparing the kernels, which is slowest on a first run"));
            }
            (loaded, checking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        if !is_sound {
            self.networks = Networks::default();
            return self.load(job, checkpoint);
        }
        loaded.map(|()| (backend, dtype, build))
    }

    /// One pass.
    fn render_stages(&mut self, job: &Job, canvas: Option<&Canvas>) -> Result<Picture> {
        let observer = self.observer.clone();
        let mut clock = Clock::start();
        let checkpoint = self.open(job)?;
        let prompts = checkpoint.tokenize(job, &Silent)?;
        let (files, loras, controls) =
            (checkpoint.start_hashing(), checkpoint.loras.start_hashing(), self.controls.start_hashing());
        let (backend, dtype, build) = self.load(job, &checkpoint)?;
        let provenance = Provenance { files, loras, controls, dtype, on_cpu: backend.device().is_cpu() };
        let Loaded { text, dit, decoder } =
            self.networks.load(&checkpoint, build, &backend, &self.backends.for_text())?;
        let load_s = clock.lap();

        let encode = |canvas| {
            observer.event(Event::Stage("encoding the picture"));
            let key = (checkpoint.opened(Part::Vae), backend.precision());
            Origin::encode(canvas, self.encoder.get(key, || Encoder::load(&checkpoint.vae, &backend))?)
        };
        let origin = canvas.map(encode).transpose()?;

        observer.event(Event::Stage("reading the prompt"));
        let contexts = prompts.iter().map(|tokens| text.context(tokens)).collect::<Result<Vec<_>>>()?;
        checkpoint.ensure_unchanged()?;
        let mut field = GuidedField::new(dit, job, &contexts, self.controls.embed(job, canvas, &backend)?, &*observer)?;
        let encode_s = clock.lap();

        let noise = Noise::new(job.seed).draw(&field.latent_shape(), backend.device())?;
        let mut steps = Vec::new();
        let latent = origin::sample(job, &mut field, &noise, origin.as_ref(), self.keeps_steps.then_some(&mut steps))?;
        let evaluations = field.finish();
        let latent = latent.to_device(&Device::Cpu)?;
        field::ensure_finite(&latent)?;
        let sample_s = clock.lap();

        observer.ensure_not_cancelled()?;
        observer.event(Event::Stage("decoding"));
        let pixels = to_pixels(&decoder.decode(&vae::to_vae_space(&latent)?, STRIP_PIXELS)?)?;
        let timings = Timings { load_s, encode_s, sample_s, decode_s: clock.lap(), total_s: clock.total() };
        Ok(Picture {
            job: job.clone(),
            pixels,
            latent,
            evaluations,
            timings,
            repainted: None,
            profile: None,
            provenance,
            steps: vec![steps],
        })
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

struct Clock {
    start: Instant,
    lap: Instant,
}

impl Clock {
    fn start() -> Self {
        Self { start: Instant::now(), lap: Instant::now() }
    }

    fn lap(&mut self) -> f64 {
        std::mem::replace(&mut self.lap, Instant::now()).elapsed().as_secs_f64()
    }

    fn total(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }
}
