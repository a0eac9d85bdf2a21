//! Applying a job's LoRAs to copies of the model's weights, and remembering which network each one touched.

use animaflow_anima::{Lora, Patched, Source, Strength, Weights};
use anyhow::Result;

use super::LoraChoice;
use crate::models::FileHash;
use crate::record::{LoraRecord, PendingFile};
use crate::{Blame, Observer, Versions};

/// What a patch depends on. A trainer may write a file again while a batch runs.
#[derive(Clone, Debug, PartialEq)]
pub struct LoraState {
    source: Source,
    version: Versions,
    strength: Strength,
}

impl LoraState {
    /// Downloads the file if need be.
    pub fn of(lora: &LoraChoice, observer: &dyn Observer) -> Result<Self> {
        let source = lora.file.fetch(observer)?;
        Ok(Self { version: Versions::of_sources([&source]), source, strength: lora.strength })
    }
}

/// The LoRAs that have been applied, in order.
#[derive(Clone, Default)]
pub struct Patches(Vec<(LoraState, Patched)>);

impl Patches {
    /// Checks each LoRA against the weights and attaches it. Nothing is merged until a network loads.
    pub fn apply(
        loras: &[LoraState],
        dit: &mut Weights,
        text_encoder: &mut Weights,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let mut patches = Vec::new();
        for state in loras {
            let apply = |lora: Lora| lora.apply(state.strength, dit, text_encoder);
            let patched = Lora::hold(&state.source).and_then(apply).blame_input()?;
            observer.notice(&format!("{} patches {patched}", state.source));
            patches.push((state.clone(), patched));
        }
        Ok(Self(patches))
    }

    /// Those that change a network, given how to count a LoRA's layers in it.
    pub fn touching(&self, layers: fn(&Patched) -> usize) -> Vec<LoraState> {
        let touching = self.0.iter().filter(|(state, patched)| state.strength != 0.0.into() && layers(patched) > 0);
        touching.map(|(state, _)| state.clone()).collect()
    }

    pub fn versions(&self) -> impl Iterator<Item = &Versions> {
        self.0.iter().map(|(state, _)| &state.version)
    }

    pub fn start_hashing(&self) -> Vec<PendingLora> {
        let start = |(LoraState { source, strength, .. }, _): &(LoraState, _)| PendingLora {
            file: PendingFile::start(source),
            tensors: FileHash::start_after_header(source),
            strength: *strength,
        };
        self.0.iter().map(start).collect()
    }
}

/// A LoRA whose hashes are being computed beside the other work.
#[derive(Clone)]
pub struct PendingLora {
    file: PendingFile,
    tensors: FileHash,
    strength: Strength,
}

impl PendingLora {
    pub fn wait(&self) -> Result<LoraRecord> {
        Ok(LoraRecord { file: self.file.wait()?, strength: self.strength, tensors_sha256: self.tensors.wait()? })
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use animaflow_anima::Part;

    use super::*;
    use crate::Silent;
    use crate::models::Location;

    #[test]
    fn a_network_depends_only_on_the_loras_that_change_it() -> Result<()> {
        let file =
            |name: &str| Source::File(Path::new(env!("CARGO_MANIFEST_DIR")).join("../anima/tests/data").join(name));
        let state = |name: &str, strength: f64| {
            let file = Location::Local(file(&format!("loras/{name}.safetensors")));
            LoraState::of(&LoraChoice { file, strength: strength.into() }, &Silent)
        };
        // The first has no layer of the text encoder; the others have.
        let loras = [state("diffusers", 1.0)?, state("kohya", 0.5)?, state("loha", 0.0)?];
        let mut dit = Weights::open(&file("dit.safetensors"), Part::Dit)?;
        let mut text_encoder = Weights::open(&file("text_encoder.gguf"), Part::TextEncoder)?;
        let patches = Patches::apply(&loras, &mut dit, &mut text_encoder, &Silent)?;
        assert_eq!(patches.touching(|layers| layers.dit), loras[..2]);
        assert_eq!(patches.touching(|layers| layers.text_encoder), loras[1..2]);
        Ok(())
    }
}
