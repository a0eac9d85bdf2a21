//! The chain of nodes that a sampler's model comes through: its loader, LoRAs, controls and shift.

use std::collections::BTreeSet;

use animaflow_anima::Strength;
use animaflow_files::quote;
use animaflow_models::RecordedFile;
use animaflow_sampler::DEFAULT_SHIFT;

use super::graph::At;
use super::nodes::{Lora, Meaning};
use super::reader::Reader;
use crate::job::{MAX_CONTROLS, MAX_LORAS};
use crate::metadata::Metadata;
use crate::options::Setting;
use crate::record::{RecordedControl, RecordedLora};

impl<'a> Reader<'a, '_> {
    /// `text_encoders` are what [`prompts`](Self::prompts) gave.
    pub fn model(&mut self, text_encoders: &[Vec<At<'a>>; 2]) {
        let chain = self.source(&["model"]).map_or(Vec::new(), |at| at.chain(&["model"]));
        self.file(Setting::Dit, chain.last().copied());
        self.metadata.model = self.metadata.file(Setting::Dit).map(|dit| dit.name.clone());
        self.shift(&chain);
        self.loras(&chain, text_encoders);
        for &at in chain.iter().rev() {
            match at.meaning() {
                Some(Meaning::Loads(_)) => {
                    self.expect(at, "weight_dtype", &["default"]);
                    self.expect(at, "sage_attention", &["disabled"]);
                    self.expect(at, "on_the_fly_quantization", &["false"]);
                    self.understood.insert(at.id);
                }
                // What lies past the limit is refused as a whole.
                Some(Meaning::Control) if self.metadata.controls.len() <= MAX_CONTROLS => drop(self.control(at)),
                _ => {}
            }
        }
        // A loader that is not in the table may have put them there.
        if self.metadata.loras.is_empty() && chain.iter().any(|at| !self.understood.contains(at.id)) {
            self.metadata.loras = self.beside.loras.clone();
        }
    }

    /// The shift places the noise levels, so it is that of the model that the scheduler takes.
    fn shift(&mut self, guiders: &[At<'a>]) {
        let schedulers = self.source(&["sigmas"]).and_then(|at| at.source("model")).map(|at| at.chain(&["model"]));
        let schedulers = schedulers.as_deref().unwrap_or(guiders);
        self.understood.extend(guiders.iter().chain(schedulers).filter(is_shift).map(|at| at.id));
        // The scheduler takes nothing else from its model.
        let patches = schedulers.iter().filter(|at| matches!(at.meaning(), Some(Meaning::Loras(_) | Meaning::Control)));
        self.understood.extend(patches.map(|at| at.id).filter(|id| guiders.iter().all(|at| at.id != *id)));
        if let Some(at) = schedulers.iter().find(is_shift) {
            self.set(Setting::Shift, at.text("shift"));
        }
        if let Some((own, other)) = shift_of(schedulers).zip(shift_of(guiders)).filter(|(own, other)| own != other) {
            self.metadata
                .name(format!("two shifts in one pass; the scheduler's {own} counts, not the guider's {other}"));
        }
    }

    fn loras(&mut self, models: &[At<'a>], [prompts, negatives]: &[Vec<At<'a>>; 2]) {
        let [in_model, in_prompt, in_negative] =
            [models, prompts, negatives].map(|chain| BTreeSet::from_iter(chain.iter().map(|at| at.id)));
        let mut seen = BTreeSet::new();
        for &at in models.iter().rev().chain(prompts.iter().rev()).chain(negatives).filter(|at| seen.insert(at.id)) {
            let Some(loras) = loras_of(at).filter(|_| self.metadata.loras.len() <= MAX_LORAS) else { continue };
            self.understood.insert(at.id);
            for (name, model, text) in loras {
                if text != 0.0 && !negatives.is_empty() && in_prompt.contains(at.id) != in_negative.contains(at.id) {
                    let name = quote(&name);
                    self.metadata
                        .name(format!("the LoRA {name} on the text encoder of only the prompt or the negative"));
                }
                let [model, text] = [(model, &in_model), (text, &in_prompt)]
                    .map(|(it, chain)| if chain.contains(at.id) { it } else { 0.0 });
                if (model, text) != (0.0, 0.0) {
                    let (file, strength) = (RecordedFile::new(&name, None), Strength::new(model, text));
                    self.metadata.loras.push(RecordedLora { file, strength });
                }
            }
        }
    }

    fn control(&mut self, at: At<'a>) -> Option<()> {
        // kohya's node of the same name loads the file itself.
        let file = at.source("model_patch").and_then(At::file);
        let file = file.or_else(|| Some(RecordedFile::new(&at.text("lllite_name")?, None)))?;
        let (strength, start, end) = (at.number("strength")?, at.number("start_percent")?, at.number("end_percent")?);
        let (image, mask) = (self.input_picture(at, "image")?, self.input_picture(at, "mask"));
        // The node turns its range into noise levels with the shift that the model has when it gets there.
        let shift = self.metadata.options.shift.unwrap_or(DEFAULT_SHIFT);
        if (start, end) != (0.0, 1.0) && shift_of(&at.chain(&["model"])) != Some(shift) {
            self.metadata.name("a control's range that was placed with another shift than the sampler's");
        }
        self.metadata.controls.push(RecordedControl { file, strength, image, mask, start, end });
        self.understood.insert(at.id);
        Some(())
    }
}

fn is_shift(at: &&At) -> bool {
    matches!(at.meaning(), Some(Meaning::Shift))
}

fn shift_of(chain: &[At]) -> Option<f64> {
    chain.iter().find(is_shift).map_or(Some(DEFAULT_SHIFT), |at| at.number("shift"))
}

fn loras_of(at: At) -> Option<Vec<Lora>> {
    match at.meaning()? {
        Meaning::Loras(list) => list(at),
        // Impact's tags have the model's strength first, and a name counts once.
        Meaning::EncodesText => {
            let ((_, tags), mut seen) = (Metadata::default().take_tags(&at.text("populated_text")?), BTreeSet::new());
            let tags = tags.into_iter().filter(|tag| seen.insert(tag.name.clone()));
            Some(tags.map(|tag| (tag.name, tag.strength.text(), tag.strength.model)).collect())
        }
        _ => None,
    }
}
