//! Everything that one picture depends on.

mod facts;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;

use animaflow_anima::{LATENT_SCALE, Strength};
use animaflow_files::Blame;
use animaflow_models::{Location, Model};
use animaflow_sampler::{Sampler, Scheduler, StepCache};
use anyhow::Result;

pub use self::facts::{Fact, Value};
use crate::input::InputPicture;
use crate::options::Plain;
use crate::options::values::Area;
use crate::patches::Rectangle;

pub const MAX_LORAS: usize = 64;
pub const MAX_CONTROLS: usize = 8;

/// A complete and checked request for one picture. A [`Planner`](crate::Planner) makes it.
#[derive(Clone, Debug)]
pub struct Job {
    pub prompt: String,
    /// In pixels, each a multiple of 8.
    pub width: u32,
    pub height: u32,
    pub seed: u64,
    pub sampler: Sampler,
    pub schedule: Schedule,
    /// The capacity of the card whose noise a stochastic sampler draws. `None` is the CPU's noise.
    pub noise_card: Option<u32>,
    pub start: Option<Start>,
    /// How much of the schedule is run, as in ComfyUI. It is 1 unless there is a `start`.
    pub denoise: f64,
    pub hires: Option<Hires>,
    /// In the order in which they are chained.
    pub controls: Vec<ControlChoice>,
    pub model: Arc<Model>,
    /// In the order in which they are merged. Their tags have been taken out of the prompt.
    pub loras: Vec<LoraChoice>,
    /// How many of the last LoRAs were such tags. The picture does not depend on it; a new prompt under `from` does.
    pub tagged_loras: usize,
    pub plain: Plain,
}

/// So that `job.cfg` reads like `job.seed`.
impl Deref for Job {
    type Target = Plain;

    fn deref(&self) -> &Plain {
        &self.plain
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Schedule {
    Rule { scheduler: Scheduler, steps: usize },
    Explicit(Vec<f64>),
}

/// The picture that the first pass starts from.
#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub image: Arc<InputPicture>,
    pub mask: Option<Arc<InputPicture>>,
    pub mask_blur: Option<u32>,
    pub detail: Option<Detail>,
}

impl Start {
    /// Whether the picture keeps its size and some of its pixels.
    pub fn is_partial(&self) -> bool {
        self.mask.is_some() || self.detail.is_some()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Detail {
    pub area: Area,
    /// What the area comes to. Each has a pass of its own.
    pub patches: Arc<[Rectangle]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ControlChoice {
    pub file: Location,
    pub strength: f64,
    pub image: Arc<InputPicture>,
    pub mask: Option<Arc<InputPicture>>,
    /// In shares of the unshifted time, as in ComfyUI.
    pub range: RangeInclusive<f64>,
}

/// A LoRA's file, which may still have to be downloaded, and how strongly it is applied.
#[derive(Clone, Debug, PartialEq)]
pub struct LoraChoice {
    pub file: Location,
    pub strength: Strength,
}

/// A strength is never NaN.
impl Eq for LoraChoice {}

impl Hash for LoraChoice {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.file, self.strength.model.to_bits()).hash(state);
    }
}

/// `NAME:STRENGTH`, with no folder.
impl fmt::Display for LoraChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file.stem(), self.strength)
    }
}

/// A second pass, over the first one's picture enlarged to this size.
#[derive(Clone, Debug, PartialEq)]
pub struct Hires {
    pub width: u32,
    pub height: u32,
    pub denoise: f64,
    pub steps: usize,
    /// The enlargement, if the size was given as one.
    pub factor: Option<f64>,
    /// If it differs from the first pass's.
    pub cfg: Option<f64>,
    pub upscaler: Option<Location>,
}

impl Job {
    pub fn steps(&self) -> usize {
        match &self.schedule {
            Schedule::Rule { steps, .. } => *steps,
            Schedule::Explicit(sigmas) => sigmas.len() - 1,
        }
    }

    /// The job of the pass that `hires` adds, but for the picture that it starts from.
    pub fn second_pass(&self) -> Option<Self> {
        let &Hires { width, height, denoise, steps, cfg, .. } = self.hires.as_ref()?;
        let scheduler = match self.schedule {
            Schedule::Rule { scheduler, .. } => scheduler,
            Schedule::Explicit(_) => self.sampler.default_scheduler(),
        };
        let schedule = Schedule::Rule { scheduler, steps };
        let plain = Plain { cfg: cfg.unwrap_or(self.cfg), ..self.plain.clone() };
        Some(Self { width, height, denoise, schedule, start: None, hires: None, plain, ..self.clone() })
    }

    /// The first pass's noise levels, ending in 0.
    pub fn sigmas(&self) -> Result<Vec<f64>> {
        match &self.schedule {
            Schedule::Rule { scheduler, steps } => {
                self.sampler.sigmas(*scheduler, *steps, self.shift, self.denoise).blame_input()
            }
            Schedule::Explicit(sigmas) => Ok(sigmas.clone()),
        }
    }

    /// How often the velocity is asked for. Under guidance each time is two passes of the DiT.
    pub fn evaluations(&self) -> Result<usize> {
        let second = self.second_pass().map_or(Ok(0), |pass| pass.evaluations())?;
        let requests = self.sampler.evaluations(&self.sigmas()?);
        let each = if self.step_cache == 0 { requests } else { StepCache::evaluations(requests, self.step_cache) };
        Ok(second
            + each
                * self.start.as_ref().and_then(|start| start.detail.as_ref()).map_or(1, |detail| detail.patches.len()))
    }

    /// The width and height of the finished picture.
    pub fn final_size(&self) -> (u32, u32) {
        match (&self.hires, &self.start) {
            (Some(hires), _) => (hires.width, hires.height),
            (_, Some(start)) if start.is_partial() => start.image.size,
            _ => (self.width, self.height),
        }
    }

    /// The files of the networks that the job adds to its model.
    pub fn additions(&self) -> impl Iterator<Item = &Location> {
        let upscaler = self.hires.iter().flat_map(|hires| &hires.upscaler);
        self.loras
            .iter()
            .map(|lora| &lora.file)
            .chain(self.controls.iter().map(|control| &control.file))
            .chain(upscaler)
    }

    /// The pictures that the job reads.
    pub fn inputs(&self) -> impl Iterator<Item = &Arc<InputPicture>> {
        let own = self.start.iter().flat_map(|start| [&start.image].into_iter().chain(&start.mask));
        own.chain(self.controls.iter().flat_map(|control| [&control.image].into_iter().chain(&control.mask)))
    }

    pub fn is_guided(&self) -> bool {
        self.cfg != 1.0
    }

    pub fn latent_size(&self) -> (usize, usize) {
        (self.height as usize / LATENT_SCALE, self.width as usize / LATENT_SCALE)
    }
}
