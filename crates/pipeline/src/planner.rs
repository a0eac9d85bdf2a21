//! From settings to a job: filling in the defaults, and checking the settings against each other.

use std::collections::HashMap;
use std::sync::Arc;

use animaflow_anima::{LATENT_SCALE, prompt};
use animaflow_sampler::Sampler;
use anyhow::Result;

use crate::metadata::Replays;
use crate::models::{Model, ModelChoice};
use crate::passes::{self, Inputs};
use crate::settings::Plain;
use crate::settings::table::*;
use crate::{Blame, Job, Observer, Schedule, Settings, Versions, bad_input, loras};

const DEFAULT_SIDE: u32 = 1024;
const DEFAULT_STEPS: usize = 24;

/// A seed for a user who gave none. It has 32 bits, because PyTorch's generator reads no more.
pub fn draw_seed() -> u64 {
    fastrand::u32(..).into()
}

/// Makes jobs. It looks for each model once, and neither downloads nor loads any.
pub struct Planner {
    observer: Arc<dyn Observer>,
    models: HashMap<ModelChoice, (Arc<Model>, Versions)>,
    inputs: Inputs,
    replays: Replays,
    loras: loras::Finder,
}

impl Planner {
    pub fn new(observer: Arc<dyn Observer>) -> Self {
        Self {
            observer,
            models: HashMap::new(),
            inputs: Inputs::default(),
            replays: Replays::default(),
            loras: loras::Finder::default(),
        }
    }

    /// Makes later jobs see the files and folders as they are by then, for a caller that plans over a long time.
    pub fn refresh(&mut self) {
        self.models.retain(|_, (_, versions)| versions.changed().is_none());
        (self.replays, self.loras) = Default::default();
    }

    /// `given`, with its gaps filled from the PNG that its `from` names.
    pub fn replayed(&mut self, given: &Settings) -> Result<Settings> {
        let Some(replay) = self.replays.get(given, &*self.observer)? else { return Ok(given.clone()) };
        let chosen = replay.beneath(given);
        let model = self.model(&chosen)?;
        replay.compare(&model, &*self.observer)?;
        replay.with_loras(&chosen, &model)
    }

    /// Gaps in `given` are filled from its `from`, its preset, the size of its `image`, the model's catalogue entry and
    /// the defaults, in that order. A missing seed is drawn.
    pub fn job(&mut self, given: &Settings) -> Result<Job> {
        self.job_or_seed(given, draw_seed())
    }

    /// As [`job`](Self::job), with the seed to take if nothing gives one.
    pub fn job_or_seed(&mut self, given: &Settings, seed: u64) -> Result<Job> {
        let preset = given.value(&PRESET).unwrap_or_default();
        let chosen = self.replayed(given)?.over(&preset);
        let Some(prompt) = chosen.get("prompt") else { bad_input!("there is no prompt; give one") };
        let start = self.inputs.start(&chosen, &*self.observer)?;
        let own_size = start.as_ref().map(|start| passes::size_from(start, &chosen, &*self.observer)).transpose()?;
        let sized = chosen.over(&own_size.unwrap_or_default());
        let model = self.model(&chosen)?;
        let settings = sized.over(&self.recommended(&model, &sized)?);
        let (width, height) = self.size(&settings);
        let sampler = sampler(&settings).blame_input()?;
        let (prompt, loras) = self.loras.of_job(prompt, &settings, &model)?;
        let mut job = Job {
            prompt,
            width,
            height,
            seed: settings.seed().unwrap_or(seed),
            schedule: schedule(&settings, &sampler)?,
            sampler,
            start,
            denoise: 1.0,
            hires: None,
            model,
            loras,
            dtype: settings.value(&DTYPE).flatten(),
            plain: Plain::new(&settings),
        };
        check_step_cache(&job)?;
        passes::complete(&mut job, &settings, &*self.observer)?;
        job.evaluations()?;
        if prompt::has_stray_parenthesis(&job.prompt) || prompt::has_stray_parenthesis(&job.negative) {
            self.observer.notice(r"an unmatched parenthesis changes how the weights after it are read; write \( or \)");
        }
        if !job.is_guided() && given.get("negative").is_some_and(|negative| !negative.is_empty()) {
            self.observer.notice("at CFG 1 the negative prompt has no effect");
        }
        Ok(job)
    }

    fn model(&mut self, settings: &Settings) -> Result<Arc<Model>> {
        let choice = ModelChoice {
            model: settings.value(&MODEL),
            dit: settings.value(&DIT),
            text_encoder: settings.value(&TEXT_ENCODER),
            vae: settings.value(&VAE),
            tokenizers: settings.value(&TOKENIZERS),
        };
        if let Some((model, _)) = self.models.get(&choice) {
            return Ok(model.clone());
        }
        let model = Arc::new(Model::find(&choice, &*self.observer)?);
        self.models.insert(choice, (model.clone(), model.versions()));
        Ok(model)
    }

    /// The catalogue's settings for this model. The user is told of those that take effect.
    fn recommended(&self, model: &Model, chosen: &Settings) -> Result<Settings> {
        let mut brought = Vec::new();
        for (key, value) in model.settings().iter().filter(|(_, value)| !value.is_empty()) {
            if chosen.over(&Settings::from_pairs([(key, value)])?) != *chosen {
                brought.push(if key == "negative" { format!("{key} {value:?}") } else { format!("{key} {value}") });
            }
        }
        if !brought.is_empty() {
            self.observer.notice(&format!("{} brings its own settings: {}", model.name(), brought.join(", ")));
        }
        Settings::from_pairs(model.settings().iter().cloned())
    }

    fn size(&self, settings: &Settings) -> (u32, u32) {
        let cell = LATENT_SCALE as u32;
        let asked = [&WIDTH, &HEIGHT].map(|side| settings.value(side).unwrap_or(DEFAULT_SIDE));
        let [width, height] = asked.map(|side| (side + cell / 2) / cell * cell);
        if asked != [width, height] {
            let line = format!("{}x{} becomes {width}x{height}: sides are multiples of {cell}", asked[0], asked[1]);
            self.observer.notice(&line);
        }
        (width, height)
    }
}

fn sampler(settings: &Settings) -> Result<Sampler> {
    let mut sampler = settings.value(&SAMPLER).unwrap_or_default();
    if let Some(window) = settings.value(&WINDOW) {
        sampler = sampler.with_window(window)?;
    }
    if let Some(degree) = settings.value(&DEGREE) {
        sampler = sampler.with_degree(degree)?;
    }
    if let Some(gamma) = settings.value(&GAMMA) {
        sampler = sampler.with_gamma(gamma)?;
    }
    Ok(sampler)
}

fn check_step_cache(job: &Job) -> Result<()> {
    let sampler = &job.sampler;
    if job.step_cache > 0 && (sampler.is_stochastic() || sampler.evaluations_per_step() > 1) {
        bad_input!(
            "step-cache cannot forecast {sampler}, which adds noise or evaluates within a step; give --step-cache 0"
        );
    }
    Ok(())
}

fn schedule(settings: &Settings, sampler: &Sampler) -> Result<Schedule> {
    let (steps, scheduler) = (settings.value(&STEPS), settings.value(&SCHEDULER));
    match settings.value(&SIGMAS) {
        Some(_) if steps.is_some() || scheduler.is_some() => {
            bad_input!("sigmas take the place of steps and scheduler; give one or the other")
        }
        Some(sigmas) => Ok(Schedule::Explicit(sigmas)),
        None => Ok(Schedule::Rule {
            scheduler: scheduler.unwrap_or_else(|| sampler.default_scheduler()),
            steps: steps.unwrap_or(DEFAULT_STEPS),
        }),
    }
}
