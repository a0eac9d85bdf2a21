//! Checkpoints. Opening one checks every name and shape; a tensor is read, dequantised and patched only when a
//! network asks for it.

mod gguf;
mod header;
mod layout;
mod names;
mod part;
mod quantised;
mod select;
mod stored;
mod weight;

use std::collections::HashMap;

use animaflow_ops::HostTensor;
use anyhow::{Context, Result, ensure};
use candle_core::DType;

pub(crate) use header::Header;
pub(crate) use layout::{BASE_BLOCKS, GROWN_BLOCKS, block_map};
pub(crate) use names::in_diffusers;
pub use part::Part;
pub(crate) use stored::Stored;
pub(crate) use weight::{Merge, Patch, Update};

use crate::Source;

/// One network's tensors, under ComfyUI's names without a prefix. A copy is cheap, and has patches of its own.
#[derive(Clone)]
pub struct Weights {
    origin: String,
    tensors: select::Tensors,
    adapter_file: Option<Source>,
}

impl Weights {
    pub fn open(source: &Source, part: Part) -> Result<Self> {
        let (tensors, adapter_file) =
            select::select(&Header::read(source)?, source, part).with_context(|| source.to_string())?;
        Ok(Self { origin: source.to_string(), tensors, adapter_file })
    }

    /// The networks that a file holds.
    pub fn parts_in(source: &Source) -> Result<Vec<Part>> {
        Ok(Header::read(source)?.parts())
    }

    /// The free text in a file's header.
    pub fn notes_in(source: &Source) -> Result<HashMap<String, String>> {
        Ok(Header::read(source)?.notes)
    }

    /// The second file of a DiT in diffusers' layout.
    pub fn adapter_file(&self) -> Option<&Source> {
        self.adapter_file.as_ref()
    }

    /// The size of the network in half precision.
    pub fn half_precision_bytes(&self) -> usize {
        self.tensors.values().map(|weight| 2 * weight.stored.len()).sum()
    }

    /// A tensor in a type that loses nothing.
    pub(crate) fn get(&self, name: &str) -> Result<HostTensor> {
        self.get_for(name, DType::F32)
    }

    /// A tensor for a layer that will hold it as `dtype`. One that has to be computed comes in that type.
    pub(crate) fn get_for(&self, name: &str, dtype: DType) -> Result<HostTensor> {
        let weight =
            self.tensors.get(name).with_context(|| format!("{}: the tensor {name} is missing", self.origin))?;
        weight.load(dtype).with_context(|| format!("{}: cannot read the tensor {name}", self.origin))
    }

    pub(crate) fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(name).map(|weight| weight.stored.shape.as_slice())
    }

    /// How many numbered blocks stand under `prefix`.
    pub(crate) fn count(&self, prefix: &str) -> usize {
        layout::count(self.names(), prefix)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// Adds a patch whose shape has been checked, after those that the tensor has.
    pub(crate) fn patch(&mut self, name: &str, patch: Patch) {
        if let Some(weight) = self.tensors.get_mut(name) {
            weight.patches.push(patch);
        }
    }
}

/// Checks that the adapter takes states as wide as the text encoder makes them.
pub fn check_fit(dit: &Weights, text_encoder: &Weights) -> Result<()> {
    let wanted = dit.shape("llm_adapter.blocks.0.cross_attn.k_proj.weight").and_then(<[_]>::last);
    let made = text_encoder.shape("norm.weight").and_then(<[_]>::last);
    let (wanted, made) = wanted.zip(made).context("these are not a diffusion model and a text encoder")?;
    ensure!(
        wanted == made,
        "{} needs a text encoder of width {wanted}, but {} has width {made}; give its own with --text-encoder",
        dit.origin,
        text_encoder.origin
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use candle_core::Device;

    use super::*;
    use crate::Lora;

    /// The test files' tensors each fit one band, so their comparison with other packages says nothing of the seams.
    #[test]
    fn bands_of_rows_equal_the_whole_tensor() -> Result<()> {
        let file = |name: &str| Source::File(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name));
        for checkpoint in ["int8_convrot.safetensors", "fp8_scaled.safetensors", "dit.gguf"] {
            let mut dit = Weights::open(&file(checkpoint), Part::Dit)?;
            let mut text_encoder = Weights::open(&file("diffusers/text_encoder/model.safetensors"), Part::TextEncoder)?;
            for lora in ["loha", "lokr", "dora_rows", "diff"] {
                Lora::open(&file(&format!("loras/{lora}.safetensors")))?.apply(0.7, &mut dit, &mut text_encoder)?;
            }
            for (name, weight) in &dit.tensors {
                let in_bands_of = |band| weight.compute(DType::F32, band)?.to_tensor(&Device::Cpu, DType::F32);
                let difference = (in_bands_of(700)? - in_bands_of(1 << 20)?)?.abs()?.max_all()?.to_scalar::<f32>()?;
                assert!(difference < 1e-6, "{checkpoint}: {name} differs by {difference}");
            }
        }
        Ok(())
    }
}
