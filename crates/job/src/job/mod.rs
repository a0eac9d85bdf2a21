//! Everything that one picture depends on.

mod cost;
mod facts;
mod passes;
mod recording;
mod steering;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;

use animaflow_anima::{LATENT_SCALE, Strength};
use animaflow_files::Blame;
use animaflow_models::{Location, Model};
use animaflow_sampler::{Sampler, Scheduler};
use anyhow::Result;

pub use self::facts::{Fact, Value};
pub use self::passes::{Base, Detail, Hires, History, MAX_PASSES, Pass, Shortcut, Start, Upscale};
pub use self::steering::{MAX_REGIONS, Region, Shape, Texts, Window};
use crate::input::InputPicture;
use crate::options::Plain;

pub const MAX_LORAS: usize = 64;
pub const MAX_CONTROLS: usize = 8;

/// A complete and checked request for one picture. A [`Planner`](crate::Planner) makes it.
///
/// Its fields describe the [passes](Self::passes) that share one prompt and model: a first one, a hires, and upscales.
/// Any passes before those belong to the [earlier](Self::earlier) job.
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
    /// The upscalers that enlarge the result at the very end, in order.
    pub upscales: Vec<Upscale>,
    /// In the order in which they are chained.
    pub controls: Vec<ControlChoice>,
    pub regions: Vec<Region>,
    /// In a [run of `hires`](Self::hires_run), the first pass's steps, from which a prompt's schedule counts on.
    pub steps_before: Option<usize>,
    pub model: Arc<Model>,
    /// In the order in which they are merged. Their tags have been taken out of the prompt.
    pub loras: Vec<LoraChoice>,
    /// How many of the last LoRAs were such tags. The picture does not depend on it; a new prompt under `from` does.
    pub tagged_loras: usize,
    /// What a style put before the prompt. Only the names of files depend on it.
    pub style_prefix: Arc<str>,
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

#[derive(Clone, Debug)]
pub struct ControlChoice {
    pub file: Location,
    pub strength: f64,
    pub image: Base,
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

impl Job {
    pub fn steps(&self) -> usize {
        match &self.schedule {
            Schedule::Rule { steps, .. } => *steps,
            Schedule::Explicit(sigmas) => sigmas.len() - 1,
        }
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

    /// The files of the networks that the job adds to its model: LoRAs, controls, and then upscalers.
    pub fn additions(&self) -> impl Iterator<Item = &Location> {
        let patches = self.loras.iter().map(|lora| &lora.file).chain(self.controls.iter().map(|control| &control.file));
        let of_hires = self.hires.iter().flat_map(|hires| &hires.upscaler);
        patches.chain(of_hires).chain(self.upscales.iter().map(|upscale| &upscale.file))
    }

    /// The picture files that the job and those before it read.
    pub fn inputs(&self) -> impl Iterator<Item = &Arc<InputPicture>> {
        self.with_earlier().flat_map(|job| {
            let own = job.start.iter().flat_map(|start| start.base.picture().into_iter().chain(&start.mask));
            let own = own.chain(job.regions.iter().filter_map(Region::mask));
            own.chain(job.controls.iter().flat_map(|control| control.image.picture().into_iter().chain(&control.mask)))
        })
    }

    /// The prompt without what a style put before it, for a file's name.
    pub fn subject(&self) -> &str {
        self.without_style(&self.prompt)
    }

    pub fn without_style<'a>(&self, prompt: &'a str) -> &'a str {
        prompt.strip_prefix(&*self.style_prefix).unwrap_or(prompt)
    }

    pub fn is_guided(&self) -> bool {
        self.cfg != 1.0
    }

    pub fn latent_size(&self) -> (usize, usize) {
        (self.height as usize / LATENT_SCALE, self.width as usize / LATENT_SCALE)
    }
}
