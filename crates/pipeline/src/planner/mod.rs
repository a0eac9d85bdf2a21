//! From settings to a job: filling in the defaults, and checking the settings against each other.

mod layers;

use std::collections::HashMap;
use std::sync::Arc;

use animaflow_anima::{LATENT_SCALE, prompt};
use animaflow_ops::{DeviceChoice, card_capacity};
use animaflow_sampler::Sampler;
use anyhow::Result;

use self::layers::Layered;
use crate::input::Inputs;
use crate::metadata::Replays;
use crate::models::{Model, ModelChoice};
use crate::passes;
use crate::settings::Plain;
use crate::settings::table::*;
use crate::settings::values::{StepNoise, quote};
use crate::{Blame, Config, Job, Observer, Schedule, Settings, Silent, bad_input, controls, loras};

const DEFAULT_SIDE: u32 = 1024;
const DEFAULT_STEPS: usize = 24;

/// A seed for a user who gave none. It has 32 bits, because PyTorch's generator reads no more.
pub fn draw_seed() -> u64 {
    fastrand::u32(..).into()
}

/// Makes jobs. It looks for each model once, and neither downloads nor loads any.
pub struct Planner {
    observer: Arc<dyn Observer>,
    config: Arc<Config>,
    /// The first release's default sampler did not depend on the steps, and its folders hold such pictures.
    pub has_one_default_sampler: bool,
    /// The device that `step-noise cuda` means.
    pub device: DeviceChoice,
    models: HashMap<ModelChoice, Arc<Model>>,
    inputs: Inputs,
    replays: Replays,
}

impl Planner {
    /// A planner that reads no config file.
    pub fn new(observer: Arc<dyn Observer>) -> Self {
        Self::with_config(Arc::default(), observer)
    }

    pub fn with_config(config: Arc<Config>, observer: Arc<dyn Observer>) -> Self {
        Self {
            observer,
            config,
            has_one_default_sampler: false,
            device: DeviceChoice::Auto,
            models: HashMap::new(),
            inputs: Inputs::default(),
            replays: Replays::default(),
        }
    }

    /// A planner like this one that tells nobody what it does.
    pub fn quiet(&self) -> Self {
        let Self { has_one_default_sampler, device, .. } = *self;
        Self { has_one_default_sampler, device, ..Self::with_config(self.config.clone(), Arc::new(Silent)) }
    }

    pub fn observer(&self) -> &dyn Observer {
        &*self.observer
    }

    /// Makes later jobs see the files and folders as they are by then, for a caller that plans over a long time.
    pub fn refresh(&mut self) {
        self.models.retain(|_, model| model.refresh());
        self.replays = Replays::default();
    }

    /// `given`, with its gaps filled from its preset, its `from`, the config and the catalogue. The result names neither
    /// a preset nor a `from`, and is for [`exact_job`](Self::exact_job).
    pub fn complete(&mut self, given: &Settings) -> Result<Settings> {
        let Layered { settings, notices, .. } = self.layered(given)?;
        notices.iter().for_each(|line| self.observer.notice(line));
        Ok(settings)
    }

    /// What the layers would make of `given`, but for its LoRAs, for a prompt that has yet to be expanded.
    pub fn foresee(&mut self, given: &Settings) -> Result<Settings> {
        Ok(self.layered(&Settings::from_pairs([(LORA.name, "none")])?.over(given))?.settings)
    }

    /// The model that `given` would have.
    pub fn model_of(&mut self, given: &Settings) -> Result<Arc<Model>> {
        self.foresee(given).and_then(|settings| self.model(&settings))
    }

    /// The job of `given` once it is [complete](Self::complete). A missing seed is drawn.
    pub fn job(&mut self, given: &Settings) -> Result<Job> {
        self.job_or_seed(given, draw_seed())
    }

    /// As [`job`](Self::job), with the seed to take if nothing gives one.
    pub fn job_or_seed(&mut self, given: &Settings, seed: u64) -> Result<Job> {
        let Layered { settings, tagged_loras, notices } = self.layered(given)?;
        notices.iter().for_each(|line| self.observer.notice(line));
        let job = self.build(&settings, tagged_loras, seed).map_err(|error| self.config.with_line(error, given))?;
        if !job.is_guided()
            && job.second_pass().is_none_or(|pass| !pass.is_guided())
            && given.get("negative").is_some_and(|negative| !negative.is_empty())
        {
            self.observer.notice("at CFG 1 the negative prompt has no effect");
        }
        let texts = [&PROMPT, &NEGATIVE].into_iter().filter_map(|setting| given.get(setting.name));
        for syntax in texts.filter_map(prompt::syntax_of_the_webuis) {
            self.observer.notice(&format!(
                "{} means something in the WebUIs; here, as in ComfyUI, it is plain text",
                quote(syntax)
            ));
        }
        if !job.sampler.is_stochastic() && given.get(STEP_NOISE.name).is_some() {
            self.observer.notice(&format!("{} adds no noise, so step-noise has no effect", job.sampler));
        }
        Ok(job)
    }

    /// The job of these settings and the plain defaults, so that one taken out of complete settings stays out.
    pub fn exact_job(&mut self, complete: &Settings) -> Result<Job> {
        self.build(complete, 0, draw_seed())
    }

    fn build(&mut self, settings: &Settings, tagged_loras: usize, seed: u64) -> Result<Job> {
        let Some(prompt) = settings.get("prompt") else { bad_input!("there is no prompt; give one") };
        ensure_served(settings)?;
        let start = self.inputs.start(settings, &*self.observer)?;
        let model = self.model(settings)?;
        let tagged_loras = tagged_loras + loras::syntax::take_tags(prompt).blame_input()?.1.len();
        let (width, height) = self.size(settings);
        let sampler = self.sampler(settings).blame_input()?;
        let (prompt, loras) = loras::of_job(prompt, settings, model.library())?;
        let mut job = Job {
            prompt,
            width,
            height,
            seed: settings.seed().unwrap_or(seed),
            schedule: schedule(settings, &sampler)?,
            noise_card: self.noise_card(settings, &sampler)?,
            sampler,
            start,
            denoise: 1.0,
            hires: None,
            controls: Vec::new(),
            model,
            loras,
            tagged_loras,
            dtype: settings.value(&DTYPE).flatten(),
            plain: Plain::new(settings),
        };
        check_step_cache(&job)?;
        passes::complete(&mut job, settings, &*self.observer)?;
        job.controls = controls::of_job(&job, settings, &mut self.inputs, &*self.observer)?;
        job.evaluations()?;
        if let Some(advice) = job.model.turbo_advice(&job.loras).filter(|_| job.is_guided()) {
            self.observer.notice(&advice);
        }
        if prompt::has_stray_parenthesis(&job.prompt) || prompt::has_stray_parenthesis(&job.negative) {
            self.observer.notice(r"an unmatched parenthesis changes how the weights after it are read; write \( or \)");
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
            folders: self.config.folders.clone(),
        };
        if let Some(model) = self.models.get(&choice) {
            return Ok(model.clone());
        }
        let model = Arc::new(Model::find(&choice, &*self.observer)?);
        self.models.insert(choice, model.clone());
        Ok(model)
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

    fn noise_card(&self, settings: &Settings, sampler: &Sampler) -> Result<Option<u32>> {
        match settings.value(&STEP_NOISE).filter(|_| sampler.is_stochastic()) {
            None | Some(StepNoise::Cpu) => Ok(None),
            Some(StepNoise::Card(capacity)) => Ok(Some(capacity)),
            Some(StepNoise::ThisCard) => match card_capacity(self.device) {
                None => bad_input!(
                    "step-noise cuda needs a GPU; give cuda:CAPACITY, which `animaflow doctor` shows where there is one"
                ),
                capacity => Ok(capacity),
            },
        }
    }

    fn sampler(&self, settings: &Settings) -> Result<Sampler> {
        let parameters = OPTIONS.iter().filter(|spec| spec.is_sampler_parameter());
        let parameters: Vec<_> = parameters.filter_map(|spec| Some((spec.name, settings.get(spec.name)?))).collect();
        let steps = settings.value(&SIGMAS).map(|sigmas| sigmas.len() - 1).or(settings.value(&STEPS));
        let sampler = settings.value(&SAMPLER).unwrap_or_else(|| match steps {
            Some(steps) if parameters.is_empty() && !self.has_one_default_sampler => Sampler::default_for(steps),
            _ => Sampler::default(),
        });
        Ok(parameters.into_iter().try_fold(sampler, |sampler, (name, value)| sampler.with(name, value))?)
    }
}

/// Refuses a setting such as `hires-steps` if nothing says whether there is such a pass. `denoise 1` needs no picture.
fn ensure_served(settings: &Settings) -> Result<()> {
    let given = OPTIONS.iter().filter(|spec| ***spec != *DENOISE && settings.is_on(spec.name));
    for spec in given.filter(|spec| spec.serves.iter().all(|served| settings.get(served).is_none())) {
        if let Some(served) = spec.serves.first() {
            bad_input!("{} needs --{served}; give that too, or leave it out", spec.name);
        }
    }
    Ok(())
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
