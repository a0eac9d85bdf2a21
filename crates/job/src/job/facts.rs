//! The one description of a job. Its record, its identity, its line in a dry run and its columns are all made from it.

use animaflow_models::{Location, Model, ModelChoice, RecordedFile};
use animaflow_sampler::Sampler;

use super::{Base, ControlChoice, Detail, Hires, Job, LoraChoice, Region, Schedule, Start, Upscale};
use crate::input::InputPicture;
use crate::options::values::{Attention, Enlargement, StepNoise};
use crate::options::{Setting, Stated, Written};
use crate::record::{EARLIER_PASSES, PassKind};

/// One setting of a job. A repeatable setting has a fact for each value, in their order.
#[derive(Clone, Debug)]
pub struct Fact<'a> {
    pub setting: Setting,
    pub value: Value<'a>,
}

#[derive(Clone, Debug)]
pub enum Value<'a> {
    /// As the command line takes it.
    Text(String),
    /// What holds without being said. Only tables show it.
    Implied(String),
    /// Its name to a reader. A record and an identity have all of a written plan.
    Sampler(&'a Sampler),
    Model(&'a Model),
    /// A part of the model as the user named it. The model stands for its contents.
    ModelPart(&'a str),
    Lora(&'a LoraChoice),
    /// An upscaler, with its scale if it enlarges the finished picture, or a control with its strength.
    Network(&'a Location, Option<f64>),
    Picture(&'a InputPicture),
    /// A region's mask and its prompt.
    Masked(&'a InputPicture, &'a str),
    /// A picture that is yet to be made, and the file that it was once saved as.
    Earlier(&'a Job, Option<&'a RecordedFile>),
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
            upscales,
            controls,
            regions,
            steps_before: _,
            model,
            loras,
            tagged_loras: _,
            style_prefix: _,
            plain,
        } = self;
        let mut facts = vec![
            Fact::text(Setting::Prompt, prompt),
            Fact::text(Setting::Size, &(*width, *height)),
            Fact::text(Setting::Seed, seed),
            Fact::new(Setting::Sampler, Value::Sampler(sampler)),
        ];
        facts.extend(plain.texts().into_iter().map(|(setting, text, is_default)| {
            let is_default =
                is_default || setting == Setting::Attention && plain.attention == Attention::ExactByDefault;
            let is_implied = is_default && setting.stated != Stated::Always;
            Fact::new(setting, if is_implied { Value::Implied(text) } else { Value::Text(text) })
        }));
        let step_noise = noise_card.map(|capacity| Value::Text(StepNoise::Card(capacity).text()));
        facts.push(Fact::new(Setting::StepNoise, step_noise.unwrap_or(Value::Implied("cpu".into()))));
        match schedule {
            Schedule::Rule { scheduler, steps } => {
                facts.extend([Fact::text(Setting::Scheduler, scheduler), Fact::text(Setting::Steps, steps)]);
                facts.extend(start.is_some().then(|| Fact::text(Setting::Denoise, denoise)));
            }
            Schedule::Explicit(sigmas) => {
                facts.push(Fact::text(Setting::Sigmas, sigmas));
                facts.push(Fact::new(Setting::Steps, Value::Implied(self.steps().to_string())));
            }
        }
        if let Some(Start { base, pass, mask, mask_blur, detail, outpaint }) = start {
            // Without a first pass, the picture has its own size.
            facts.retain(|fact| *pass != PassKind::Hires || !matches!(fact.setting, Setting::Size | Setting::Denoise));
            facts.push(Fact::new(Setting::Image, base.into()));
            facts.extend(outpaint.map(|margins| Fact::text(Setting::Outpaint, &margins)));
            facts.extend(mask.as_ref().map(|mask| Fact::new(Setting::Mask, Value::Picture(mask))));
            facts.extend(mask_blur.map(|pixels| Fact::text(Setting::MaskBlur, &pixels)));
            facts.extend(detail.as_ref().map(|Detail { area, patches: _ }| Fact::text(Setting::Detail, area)));
        }
        if let Some(Hires { width, height, denoise, steps, factor, cfg, upscaler, tile, shortcut: _ }) = hires {
            let size = factor.map_or(Enlargement::To(*width, *height), Enlargement::By);
            facts.extend([Fact::text(Setting::Hires, &size), Fact::text(Setting::HiresDenoise, denoise)]);
            facts.push(Fact::text(Setting::HiresSteps, steps));
            facts.extend(tile.map(|side| Fact::text(Setting::HiresTile, &side)));
            facts.push(cfg.map_or(Fact::new(Setting::HiresCfg, Value::Implied(plain.cfg.to_string())), |cfg| {
                Fact::text(Setting::HiresCfg, &cfg)
            }));
            facts.extend(upscaler.as_ref().map(|file| Fact::new(Setting::Upscaler, Value::Network(file, None))));
        }
        for Upscale { file, scale } in upscales {
            facts.push(Fact::new(Setting::Upscaler, Value::Network(file, Some(f64::from(*scale)))));
        }
        for ControlChoice { file, strength, image, mask, range } in controls {
            facts.extend([
                Fact::new(Setting::Control, Value::Network(file, Some(*strength))),
                Fact::new(Setting::ControlImage, image.into()),
                Fact::new(Setting::ControlMask, mask.as_deref().map_or(Value::Text("none".into()), Value::Picture)),
                Fact::text(Setting::ControlRange, range),
            ]);
        }
        for region @ Region { shape: _, prompt, weight } in regions {
            let written = || Value::Text(format!("{}={prompt}", region.written_shape(Some(self.first_size()))));
            let value = region.mask().map_or_else(written, |mask| Value::Masked(mask, prompt));
            facts.extend([Fact::new(Setting::Region, value), Fact::text(Setting::RegionWeight, weight)]);
        }
        facts.push(Fact::new(Setting::Model, Value::Model(model)));
        let ModelChoice { model: _, dit, text_encoder, vae, tokenizers, folders: _ } = model.choice();
        for (setting, part) in [
            (Setting::Dit, dit),
            (Setting::TextEncoder, text_encoder),
            (Setting::Vae, vae),
            (Setting::Tokenizers, tokenizers),
        ] {
            facts.extend(part.as_ref().map(|part| Fact::new(setting, Value::ModelPart(part))));
        }
        facts.extend(loras.iter().map(|lora| Fact::new(Setting::Lora, Value::Lora(lora))));
        facts.sort_by_key(|fact| fact.setting);
        facts
    }

    /// The settings that make this job again, given the same files. None of them is a path, or goes with one.
    pub fn portable_settings(&self) -> Vec<(Setting, String)> {
        let text = |fact: Fact| match fact.value {
            Value::Text(text) => Some((fact.setting, text)),
            Value::Sampler(sampler) => Some((fact.setting, sampler.text())),
            // A record of 8-bit layers that leaves it out is of the time when `auto` was exact.
            Value::Implied(text) if fact.setting == Setting::Attention && self.dtype.int8_layers().is_some() => {
                Some((fact.setting, text))
            }
            _ => None,
        };
        self.facts().into_iter().filter(|fact| !fact.setting.repeatable).filter_map(text).collect()
    }

    /// The settings that have a column in a table of jobs.
    pub fn column_settings() -> impl Iterator<Item = Setting> {
        Setting::ALL.iter().copied().filter(|setting| matches!(setting.stated, Stated::Always | Stated::UnlessDefault))
    }

    /// A cell for each of [`column_settings`](Self::column_settings), empty where the setting does not apply.
    pub fn columns(&self) -> Vec<(Setting, String)> {
        let facts = self.facts();
        let cell = |setting| facts.iter().filter(|fact| fact.setting == setting).map(Fact::shown).collect::<Vec<_>>();
        Self::column_settings().map(|setting| (setting, cell(setting).join(" + "))).collect()
    }
}

impl<'a> From<&'a Base> for Value<'a> {
    fn from(base: &'a Base) -> Self {
        match base {
            Base::File { picture, .. } => Self::Picture(picture),
            Base::Earlier { job, file } => Self::Earlier(job, file.as_ref()),
            Base::Sibling(job) => Self::Earlier(job, None),
        }
    }
}

impl<'a> Fact<'a> {
    fn new(setting: Setting, value: Value<'a>) -> Self {
        Self { setting, value }
    }

    fn text(setting: Setting, value: &impl Written) -> Self {
        Self::new(setting, Value::Text(value.text()))
    }

    /// For a reader: files go by their names, with no folder.
    pub fn shown(&self) -> String {
        match &self.value {
            Value::Text(text) | Value::Implied(text) => text.clone(),
            Value::Sampler(sampler) => sampler.to_string(),
            Value::Model(model) => model.name().to_owned(),
            Value::ModelPart(path) => path.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).take(1).collect(),
            Value::Lora(lora) => lora.to_string(),
            Value::Network(file, strength) => {
                strength.iter().fold(file.stem(), |name, strength| format!("{name}:{strength}"))
            }
            Value::Picture(picture) => picture.file.name.clone(),
            Value::Masked(mask, prompt) => format!("{}={prompt}", mask.file.name),
            Value::Earlier(_, file) => file.map_or(EARLIER_PASSES, |file| &file.name).to_owned(),
        }
    }

    /// A text that tells values apart without reading any file: files go by where they are.
    pub fn located(&self) -> String {
        match &self.value {
            Value::Text(text) | Value::Implied(text) => text.clone(),
            Value::Sampler(sampler) => sampler.text(),
            Value::Model(model) => model.choice().model.clone().unwrap_or_default(),
            Value::ModelPart(path) => (*path).to_owned(),
            Value::Lora(lora) => format!("{lora:?}"),
            Value::Network(file, strength) => format!("{file:?}:{strength:?}"),
            Value::Picture(picture) => picture.path.display().to_string(),
            Value::Masked(mask, prompt) => format!("{}={prompt}", mask.path.display()),
            Value::Earlier(job, _) => {
                Vec::from_iter(job.facts().iter().map(|fact| format!("{} {}", fact.setting.name, fact.located())))
                    .join(", ")
            }
        }
    }
}
