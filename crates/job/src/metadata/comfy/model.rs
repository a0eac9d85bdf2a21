//! The chain of nodes that a sampler's model comes through: its loader, LoRAs, controls and shift.

use animaflow_anima::Strength;
use animaflow_models::RecordedFile;

use super::graph::At;
use super::nodes::Meaning;
use super::{Pass, Reader, file_of};
use crate::job::{MAX_CONTROLS, MAX_LORAS};
use crate::options::Setting;
use crate::record::{RecordedControl, RecordedLora};

impl<'a> Reader<'a> {
    pub(super) fn model(&mut self, pass: &Pass<'a>) {
        let chain = pass.source(&["model"]).map_or(Vec::new(), |at| at.chain(&["model"]));
        self.file(Setting::Dit, chain.last().copied());
        self.metadata.model = self.metadata.file(Setting::Dit).map(|dit| dit.name.clone());
        for &at in chain.iter().rev() {
            // What lies past the limits is refused as a whole.
            let has_room = self.metadata.loras.len() <= MAX_LORAS && self.metadata.controls.len() <= MAX_CONTROLS;
            if has_room && self.link(at).is_some() {
                self.understood.insert(at.id);
            }
        }
        // A loader that is not in the table may have put them there.
        if self.metadata.loras.is_empty() && chain.iter().any(|at| !self.understood.contains(at.id)) {
            self.metadata.loras = self.beside.loras.clone();
        }
    }

    fn link(&mut self, at: At<'a>) -> Option<()> {
        match at.meaning()? {
            Meaning::Loads(_) => self.expect(at, "weight_dtype", |value| value == "default"),
            Meaning::Shift => self.set(Setting::Shift, at.text("shift")),
            Meaning::Loras(list) => {
                let reaches_the_text = self.before_the_text.contains(at.id);
                let loras = list(at)?
                    .into_iter()
                    .map(|(name, model, text)| (name, model, if reaches_the_text { text } else { 0.0 }));
                let used = loras.filter(|&(_, model, text)| (model, text) != (0.0, 0.0));
                self.metadata.loras.extend(used.map(|(name, model, text)| RecordedLora {
                    file: RecordedFile::new(&name, None),
                    strength: Strength::new(model, text),
                }));
            }
            Meaning::Control => {
                let picture = |input| at.source(input).map(|source| file_of(source).unwrap_or_default());
                // kohya's node of the same name loads the file itself.
                let file = at
                    .source("model_patch")
                    .and_then(file_of)
                    .or_else(|| Some(RecordedFile::new(&at.text("lllite_name")?, None)))?;
                let (strength, start, end) =
                    (at.number("strength")?, at.number("start_percent")?, at.number("end_percent")?);
                self.metadata.controls.push(RecordedControl {
                    file,
                    strength,
                    image: picture("image")?,
                    mask: picture("mask"),
                    start,
                    end,
                });
            }
            _ => return None,
        }
        Some(())
    }
}
