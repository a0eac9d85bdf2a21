//! The DiT under classifier-free guidance, as the velocity field that a sampler follows.

use animaflow_anima::{Control, Dit, Scene, Stepper};
use animaflow_job::Job;
use animaflow_job::options::values::Attention;
use animaflow_models::{Event, Observer};
use animaflow_sampler::{Field, Velocity};
use candle_core::{Device, Result, Tensor, bail};

use crate::preview::{Estimate, Previewer};

pub struct GuidedField<'a> {
    stepper: Stepper<'a>,
    job: &'a Job,
    observer: &'a dyn Observer,
    pub previewer: Option<&'a Previewer>,
    done: usize,
    total: usize,
}

impl<'a> GuidedField<'a> {
    pub fn new(
        dit: &'a Dit,
        job: &'a Job,
        contexts: &[Tensor],
        controls: Vec<Control>,
        observer: &'a dyn Observer,
    ) -> anyhow::Result<Self> {
        let scene = Scene {
            controls,
            int8_attention: job.attention == Attention::Int8,
            ..dit.scene(job.latent_size(), contexts)?
        };
        let total = job.evaluations_per_run()?;
        observer.event(Event::Sampling { done: 0, total });
        Ok(Self { stepper: Stepper::new(dit, scene), job, observer, previewer: None, done: 0, total })
    }

    pub fn latent_shape(&self) -> [usize; 3] {
        self.stepper.latent_shape()
    }

    /// Frees the prompts' keys, and gives the number of evaluations.
    pub fn finish(self) -> usize {
        self.done
    }
}

impl Field for GuidedField<'_> {
    fn velocity(&mut self, x: &Tensor, sigma: f64) -> Result<Velocity> {
        self.observer.ensure_not_cancelled().map_err(candle_core::Error::wrap)?;
        let velocities = self.stepper.velocities(x, sigma)?;
        let conditional = velocities[0].clone();
        let guidance =
            velocities.get(1).map(|negative| (&conditional - negative)? * (self.job.cfg - 1.0)).transpose()?;
        // The one wait for the device, between steps: a ruined run stops at once, and the progress shown is true.
        ensure_finite(guidance.as_ref().unwrap_or(&conditional))?;
        self.done += 1;
        self.observer.event(Event::Sampling { done: self.done, total: self.total });
        let velocity = Velocity { conditional, guidance };
        if let Some(show) = self.previewer {
            let denoised = (x - (velocity.total()? * sigma)?)?.to_device(&Device::Cpu)?;
            show(Estimate::new(denoised, &self.job.model));
        }
        Ok(velocity)
    }
}

pub fn ensure_finite(tensor: &Tensor) -> Result<()> {
    if !tensor.sum_all()?.to_scalar::<f32>()?.is_finite() {
        bail!(
            "sampling gave NaN or infinity; try --dtype bf16 or f32, a stable sampler, or lower CFG and prompt weights"
        );
    }
    Ok(())
}
