//! The chain of nodes that a sampler's model comes through: its loader, LoRAs, controls and shift.

use super::graph::At;
use super::nodes::Meaning;
use super::{Pass, Reader, clue_of};
use crate::metadata::{ControlClue, FileClue, LoraClue};
use crate::{Strength, controls, loras};

impl<'a> Reader<'a> {
    pub(super) fn model(&mut self, pass: &Pass<'a>) {
        let chain = pass.source(&["model"]).map_or(Vec::new(), |at| at.chain(&["model"]));
        self.file("dit", chain.last().copied());
        self.metadata.model = self.metadata.files.get("dit").map(|dit| dit.name.clone());
        for &at in chain.iter().rev() {
            // What lies past the limits is refused as a whole.
            let has_room =
                self.metadata.loras.len() <= loras::MAX_LORAS && self.metadata.controls.len() <= controls::MAX_CONTROLS;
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
            Meaning::Shift => self.set("shift", at.text("shift")),
            Meaning::Loras(list) => {
                let reaches_the_text = self.before_the_text.contains(at.id);
                let loras = list(at)?
                    .into_iter()
                    .map(|(name, model, text)| (name, model, if reaches_the_text { text } else { 0.0 }));
                let used = loras.filter(|&(_, model, text)| (model, text) != (0.0, 0.0));
                self.metadata.loras.extend(used.map(|(name, model, text)| LoraClue {
                    file: FileClue::new(&name, None),
                    strength: Strength::new(model, text),
                    tensors_sha256: None,
                }));
            }
            Meaning::Control => {
                let picture = |input| at.source(input).map(|source| clue_of(source).unwrap_or_default());
                // kohya's node of the same name loads the file itself.
                let file = at
                    .source("model_patch")
                    .and_then(clue_of)
                    .or_else(|| Some(FileClue::new(&at.text("lllite_name")?, None)))?;
                let (strength, start, end) =
                    (at.number("strength")?, at.number("start_percent")?, at.number("end_percent")?);
                self.metadata.controls.push(ControlClue {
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
