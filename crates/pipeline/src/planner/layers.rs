//! Where each setting comes from. The first of these that has it counts:
//!
//! 1. what was given, and then its preset;
//! 2. the settings of a model that was named there, unless `from` was made with that model;
//! 3. `from`, and then the size of `image`;
//! 4. the config's table for the model, and what a distilled model needs;
//! 5. the config's defaults, and then the catalogue.

use anyhow::Result;

use super::Planner;
use crate::config::PLACES;
use crate::metadata::Replay;
use crate::models::catalogue;
use crate::settings::table::*;
use crate::settings::values::StepNoise;
use crate::{Dialect, Settings, passes};

const SIDES: [&str; 2] = [WIDTH.spec.name, HEIGHT.spec.name];
/// Another program's picture that does not mention these had none of them, whatever the config adds to new pictures.
const NOT_IN_A_REPEAT: [&str; 5] =
    [LORA.spec.name, HIRES.spec.name, UPSCALER.spec.name, CONTROL.spec.name, SHIFT.spec.name];

/// Settings with every gap filled that a layer can fill.
pub(super) struct Layered {
    pub settings: Settings,
    /// How many of the last LoRAs were tags in the prompt of `from`.
    pub tagged_loras: usize,
    /// What the config and the model brought, for the user to read.
    pub notices: Vec<String>,
}

/// The layers so far, and what the user should be told that they brought.
#[derive(Default)]
struct Stack {
    settings: Settings,
    from_config: Settings,
    from_model: Settings,
}

impl Stack {
    /// A default such as `hires-denoise` waits for a job that has such a pass.
    fn add_from_config(&mut self, layer: &Settings) {
        if *layer == Settings::default() {
            return;
        }
        let all = self.settings.over(layer);
        let idle =
            OPTIONS.iter().filter(|spec| !spec.serves.is_empty() && !spec.serves.iter().any(|name| all.is_on(name)));
        let taken = self.settings.fill_from(&layer.without(&idle.map(|spec| spec.name).collect::<Vec<_>>()));
        self.from_config.fill_from(&taken);
    }

    fn add_from_model(&mut self, layer: &Settings) {
        self.from_model.fill_from(&self.settings.fill_from(layer));
    }
}

impl Planner {
    pub(super) fn layered(&mut self, given: &Settings) -> Result<Layered> {
        self.stack(given).map_err(|error| self.config.with_line(error, given))
    }

    fn stack(&mut self, given: &Settings) -> Result<Layered> {
        let (config, observer) = (self.config.clone(), self.observer.clone());
        let mut asked = config.with_preset(given)?;
        let is_model_named = asked.value(&MODEL).or(asked.value(&DIT)).is_some();
        if let Some(picture) = asked.get(FROM.name).filter(|_| asked.is_on(DETAIL.name)) {
            asked = asked.over(&Settings::from_pairs([(IMAGE.name, picture)])?);
        }
        let replay = self.replays.get(&asked, &config, &*observer)?;
        let recorded = replay.as_ref().map(|replay| replay.settings().clone()).unwrap_or_default();

        let (mut stack, table) = self.places(asked.over(&recorded).only(&PLACES))?;
        let model = self.model(&stack.settings)?;
        let is_repeat = replay.as_ref().map(|replay| replay.compare(&model, &*observer)).transpose()? == Some(true);

        let start = self.inputs.start(&asked.over(&recorded), &*observer)?;
        // A detail pass works at the model's own size, whatever the picture's.
        let sizing = start.as_ref().filter(|start| start.detail.is_none());
        let fitted = |layer: &Settings| layer.without(if sizing.is_some() { &SIDES } else { &[] });
        let table = fitted(&table);
        let needs = Settings::from_pairs(model.distilled().iter().cloned())?;
        let recommended = fitted(&Settings::from_pairs(model.settings().iter().cloned())?);
        let add_the_models = |stack: &mut Stack, table: &Settings| {
            stack.add_from_config(table);
            stack.add_from_model(&needs);
            if is_model_named {
                // A negative that the user wrote anywhere is worth more than the catalogue's.
                stack.add_from_model(&recommended.without(&[NEGATIVE.name]));
            }
        };

        asked = asked.without(&PLACES).without(&[FROM.name]);
        stack.settings.fill_from(&asked);
        let mut tagged_loras = 0;
        if let Some(replay) = &replay {
            if !is_repeat && (is_model_named || needs != Settings::default()) {
                add_the_models(&mut stack, &table);
            }
            let taken = stack.settings.fill_from(&replay.beneath(&stack.settings, start.as_ref()).without(&PLACES));
            if taken.value(&STEP_NOISE) == Some(StepNoise::ThisCard) {
                stack.settings.set(STEP_NOISE.name, &replay.step_noise(self.device, &*observer))?;
            }
            stack.settings.fill_from(&replay.helpers(&stack.settings, model.library(), &*observer)?);
            if stack.settings.get(LORA.name).is_none() {
                let loras;
                (loras, tagged_loras) = replay.loras(asked.get(PROMPT.name), &model, &*observer)?;
                stack.settings.fill_from(&loras);
            }
        }
        if let Some(start) = sizing {
            stack.settings.fill_from(&passes::size_from(start, &stack.settings, &*observer)?);
        }
        // Our own record leaves out only what had its default.
        let beneath_the_replay = |layer: &Settings| match replay.as_deref().map(Replay::dialect) {
            None => layer.clone(),
            Some(Dialect::Animaflow) => Settings::default(),
            Some(_) => layer.without(&NOT_IN_A_REPEAT),
        };
        add_the_models(&mut stack, &beneath_the_replay(&table));
        stack.add_from_config(&beneath_the_replay(&fitted(&config.defaults)).without(&PLACES));
        stack.add_from_model(&recommended);

        let brought = [
            (format!("from {}", config.path.display()), stack.from_config.to_string()),
            (format!("{} brings its own settings", model.name()), stack.from_model.to_string()),
        ];
        let notices =
            brought.iter().filter(|(_, what)| !what.is_empty()).map(|(source, what)| format!("{source}: {what}"));
        Ok(Layered { settings: stack.settings, tagged_loras, notices: notices.collect() })
    }

    /// A stack that says where the model is, and the rest of the config's table for that model.
    fn places(&mut self, chosen: Settings) -> Result<(Stack, Settings)> {
        let config = self.config.clone();
        let usual = chosen.over(&config.places_beneath(&chosen));
        let mut stack = Stack { settings: chosen, ..Stack::default() };
        let table = match usual.get(MODEL.name).and_then(|name| Some((name, config.definition(name)?))) {
            Some((name, table)) => {
                stack.settings.remove(MODEL.name);
                stack.add_from_config(&table.only(&PLACES));
                // With a file of its own, a model of the catalogue keeps the catalogue's settings.
                if catalogue().named(name).is_some() {
                    stack.settings.fill_from(&usual.only(&[MODEL.name]));
                }
                table.clone()
            }
            None => {
                let table = config.table_of(&*self.model(&usual)?).cloned().unwrap_or_default();
                stack.add_from_config(&table.only(&PLACES).without(&[MODEL.name, DIT.name]));
                table
            }
        };
        stack.add_from_config(&config.places_beneath(&stack.settings));
        Ok((stack, table.without(&PLACES)))
    }
}
