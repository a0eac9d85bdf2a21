//! The loaded networks, each under what it was loaded from.

use std::sync::Arc;

use animaflow_anima::vae::Decoder;
use animaflow_anima::{Build, Dit, Part, Qwen};
use animaflow_ops::{Backend, Precision};
use anyhow::Result;

use super::checkpoint::{Checkpoint, Opened};
use super::slot::Slot;
use super::text::TextEncoder;
use crate::loras::LoraState;

/// A file, and the LoRAs that change the network in question.
type Recipe = (Opened, Vec<LoraState>);

#[derive(Default)]
pub struct Networks {
    qwen: Slot<Recipe, Arc<Qwen>>,
    /// By Qwen's recipe and the adapter's.
    text: Slot<(Recipe, Recipe), TextEncoder>,
    dit: Slot<(Recipe, Precision, Build), Dit>,
    decoder: Slot<(Opened, Precision), Decoder>,
}

pub struct Loaded<'a> {
    pub text: &'a mut TextEncoder,
    pub dit: &'a Dit,
    pub decoder: &'a Decoder,
}

impl Networks {
    /// Loads whichever networks are not there yet, the DiT beside the others.
    pub fn load(
        &mut self,
        checkpoint: &Checkpoint,
        build: Build,
        backend: &Backend,
        text_backend: &Backend,
    ) -> Result<Loaded<'_>> {
        let Self { qwen, text, dit, decoder } = self;
        let precision = backend.precision();
        let qwen_recipe =
            (checkpoint.opened(Part::TextEncoder), checkpoint.loras.touching(|layers| layers.text_encoder));
        let adapter_recipe = (checkpoint.opened(Part::Dit), checkpoint.loras.touching(|layers| layers.adapter));
        let dit_recipe = (checkpoint.opened(Part::Dit), checkpoint.loras.touching(|layers| layers.dit));
        std::thread::scope(|scope| {
            let small = scope.spawn(|| {
                let text = text.get((qwen_recipe.clone(), adapter_recipe), || {
                    let qwen =
                        qwen.get(qwen_recipe, || Qwen::load(&checkpoint.text_encoder, text_backend).map(Arc::new))?;
                    TextEncoder::load(qwen.clone(), &checkpoint.dit, text_backend)
                })?;
                anyhow::Ok((
                    text,
                    decoder
                        .get((checkpoint.opened(Part::Vae), precision), || Decoder::load(&checkpoint.vae, backend))?,
                ))
            });
            let dit = dit.get_from((dit_recipe, precision, build), |earlier| {
                let same = (checkpoint.opened(Part::Dit), precision, build.int8);
                let earlier = earlier.and_then(|(((file, _), precision, build), dit)| {
                    ((file, precision, build.int8) == same).then_some(dit)
                });
                Dit::load(&checkpoint.dit, backend, build, earlier)
            });
            let (text, decoder) = small.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok(Loaded { text, dit: dit?, decoder })
        })
    }
}
