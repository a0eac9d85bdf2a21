//! The loaded networks, each under what it was loaded from.

use std::sync::Arc;

use animaflow_anima::vae::Decoder;
use animaflow_anima::{Build, Dit, Qwen};
use animaflow_ops::{Backend, Precision};
use anyhow::Result;

use super::cached::Cached;
use super::checkpoint::{Checkpoint, LoraState};
use super::text::TextEncoder;
use crate::provenance::Opened;

/// A file, and the LoRAs that change the network in question.
type Recipe = (Opened, Vec<LoraState>);

#[derive(Default)]
pub struct Networks {
    qwen: Cached<Recipe, Arc<Qwen>>,
    /// By Qwen's recipe and the adapter's.
    text: Cached<(Recipe, Recipe), TextEncoder>,
    dit: Cached<(Recipe, Precision, Build), Dit>,
    decoder: Cached<(Opened, Precision), Decoder>,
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
        let qwen_recipe = (checkpoint.files.text_encoder.clone(), checkpoint.loras_in(|layers| layers.text_encoder));
        let adapter_recipe = (
            checkpoint.adapter_file.as_ref().unwrap_or(&checkpoint.files.dit).clone(),
            checkpoint.loras_in(|layers| layers.adapter),
        );
        let dit_recipe = (checkpoint.files.dit.clone(), checkpoint.loras_in(|layers| layers.dit));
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
                        .get((checkpoint.files.vae.clone(), precision), || Decoder::load(&checkpoint.vae, backend))?,
                ))
            });
            let dit = dit.get_from((dit_recipe, precision, build), |earlier| {
                let same = (checkpoint.files.dit.clone(), precision, build.int8);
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
