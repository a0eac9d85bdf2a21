//! The one description of a job. Its record, its identity, its line in a dry run and its columns are all made from it.

use super::{ControlChoice, Detail, Hires, Job, Schedule, Start};
use crate::models::{Location, Model, ModelChoice};
use crate::settings::table::*;
use crate::settings::{Spec, Stated};
use crate::{InputPicture, LoraChoice};

/// One setting of a job. A repeatable setting has a fact for each value, in their order.
#[derive(Clone, Debug)]
pub struct Fact<'a> {
    pub spec: &'static Spec,
    pub value: Value<'a>,
}

#[derive(Clone, Debug)]
pub enum Value<'a> {
    /// As the command line takes it.
    Text(String),
    /// What holds without being said. Only tables show it.
    Implied(String),
    Model(&'a Model),
    /// A part of the model as the user named it. The model stands for its contents.
    ModelPart(&'a str),
    Lora(&'a LoraChoice),
    /// An upscaler, or a control with its strength.
    Network(&'a Location, Option<f64>),
    Picture(&'a InputPicture),
}

impl Job {
    pub fn facts(&self) -> Vec<Fact<'_>> {
        // No `..` in these patterns, so that a field which is not described does not compile.
        let Self {
            prompt,
            width,
            height,
            seed,
            sampler,
            schedule,
            noise_card,
            start,
            denoise,
            hires,
            controls,
            model,
            loras,
            tagged_loras: _,
            dtype,
            plain,
        } = self;
        let mut facts = vec![
            Fact::text(&PROMPT, prompt),
            Fact::text(&SIZE, format_args!("{width}x{height}")),
            Fact::text(&SEED, seed),
            Fact::text(&SAMPLER, sampler),
        ];
        facts.extend(plain.facts());
        let step_noise = noise_card.map(|capacity| Value::Text(format!("cuda:{capacity}")));
        facts.push(Fact::new(&STEP_NOISE, step_noise.unwrap_or(Value::Implied("cpu".into()))));
        match schedule {
            Schedule::Rule { scheduler, steps } => {
                facts.extend([Fact::text(&SCHEDULER, scheduler), Fact::text(&STEPS, steps)]);
                facts.extend(start.is_some().then(|| Fact::text(&DENOISE, denoise)));
            }
            Schedule::Explicit(sigmas) => {
                facts.push(Fact::text(&SIGMAS, sigmas.iter().map(f64::to_string).collect::<Vec<_>>().join(",")));
                facts.push(Fact::new(&STEPS, Value::Implied(self.steps().to_string())));
            }
        }
        if let Some(Start { image, mask, mask_blur, detail }) = start {
            facts.push(Fact::new(&IMAGE, Value::Picture(image)));
            facts.extend(mask.as_ref().map(|mask| Fact::new(&MASK, Value::Picture(mask))));
            facts.extend(mask_blur.map(|pixels| Fact::text(&MASK_BLUR, pixels)));
            facts.extend(detail.as_ref().map(|Detail { area, patches: _ }| Fact::text(&DETAIL, area)));
        }
        if let Some(Hires { width, height, denoise, steps, factor, cfg, upscaler }) = hires {
            let size = factor.map_or_else(|| format!("{width}x{height}"), |factor| factor.to_string());
            facts.extend([Fact::text(&HIRES, size), Fact::text(&HIRES_DENOISE, denoise)]);
            facts.push(Fact::text(&HIRES_STEPS, steps));
            facts.push(cfg.map_or(Fact::new(&HIRES_CFG, Value::Implied(plain.cfg.to_string())), |cfg| {
                Fact::text(&HIRES_CFG, cfg)
            }));
            facts.extend(upscaler.as_ref().map(|file| Fact::new(&UPSCALER, Value::Network(file, None))));
        }
        for ControlChoice { file, strength, image, mask, range } in controls {
            facts.extend([
                Fact::new(&CONTROL, Value::Network(file, Some(*strength))),
                Fact::new(&CONTROL_IMAGE, Value::Picture(image)),
                Fact::new(&CONTROL_MASK, mask.as_deref().map_or(Value::Text("none".into()), Value::Picture)),
                Fact::text(&CONTROL_RANGE, format_args!("{}..{}", range.start(), range.end())),
            ]);
        }
        facts.push(Fact::new(&MODEL, Value::Model(model)));
        let ModelChoice { model: _, dit, text_encoder, vae, tokenizers, folders: _ } = model.choice();
        for (spec, part) in [(&DIT, dit), (&TEXT_ENCODER, text_encoder), (&VAE, vae), (&TOKENIZERS, tokenizers)] {
            facts.extend(part.as_ref().map(|part| Fact::new(spec, Value::ModelPart(part))));
        }
        facts.extend(loras.iter().map(|lora| Fact::new(&LORA, Value::Lora(lora))));
        facts.push(dtype.map_or(Fact::new(&DTYPE, Value::Implied("auto".into())), |dtype| Fact::text(&DTYPE, dtype)));
        facts.sort_by_cached_key(|fact| OPTIONS.iter().position(|spec| std::ptr::eq(*spec, fact.spec)));
        facts
    }

    /// The settings that make this job again, given the same files. None of them is a path, or goes with one.
    pub fn portable_settings(&self) -> Vec<(&'static str, String)> {
        let text = |fact: Fact| if let Value::Text(text) = fact.value { Some((fact.spec.name, text)) } else { None };
        self.facts().into_iter().filter(|fact| !fact.spec.repeatable).filter_map(text).collect()
    }

    /// The settings that have a column in a table of jobs.
    pub fn column_names() -> impl Iterator<Item = &'static str> {
        let has_own_value = |spec: &&&Spec| matches!(spec.stated, Stated::Always | Stated::UnlessDefault);
        OPTIONS.iter().filter(has_own_value).map(|spec| spec.name)
    }

    /// A cell for each of [`column_names`](Self::column_names), empty where the setting does not apply.
    pub fn columns(&self) -> Vec<(&'static str, String)> {
        let facts = self.facts();
        let cell = |name| facts.iter().filter(|fact| fact.spec.name == name).map(Fact::shown).collect::<Vec<_>>();
        Self::column_names().map(|name| (name, cell(name).join(" + "))).collect()
    }
}

impl<'a> Fact<'a> {
    fn new(spec: &'static Spec, value: Value<'a>) -> Self {
        Self { spec, value }
    }

    fn text(spec: &'static Spec, value: impl ToString) -> Self {
        Self::new(spec, Value::Text(value.to_string()))
    }

    pub(crate) fn plain<T: ToString + PartialEq>(spec: &'static Spec, value: &T, default: &T) -> Self {
        match value == default && spec.stated != Stated::Always {
            true => Self::new(spec, Value::Implied(value.to_string())),
            false => Self::text(spec, value.to_string()),
        }
    }

    /// For a reader: files go by their names, with no folder.
    pub fn shown(&self) -> String {
        match &self.value {
            Value::Text(text) | Value::Implied(text) => text.clone(),
            Value::Model(model) => model.name().to_owned(),
            Value::ModelPart(path) => path.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).take(1).collect(),
            Value::Lora(lora) => lora.to_string(),
            Value::Network(file, strength) => {
                strength.iter().fold(file.stem(), |name, strength| format!("{name}:{strength}"))
            }
            Value::Picture(picture) => picture.file.name.clone(),
        }
    }

    /// A text that tells values apart without reading any file: files go by where they are.
    pub fn located(&self) -> String {
        match &self.value {
            Value::Text(text) | Value::Implied(text) => text.clone(),
            Value::Model(model) => model.choice().model.clone().unwrap_or_default(),
            Value::ModelPart(path) => (*path).to_owned(),
            Value::Lora(lora) => format!("{lora:?}"),
            Value::Network(file, strength) => format!("{file:?}:{strength:?}"),
            Value::Picture(picture) => picture.path.display().to_string(),
        }
    }
}
