//! Checkpoints as users have them, and damaged ones.

use std::collections::HashMap;

use animaflow_anima::{Build, Dit, Part, Source, Weights};
use animaflow_ops::Precision;
use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::kit::{assert_close, tensors, tuned, velocity};
use crate::synth::{DIT, SMALL, TEXT_ENCODER, VAE};

type Tensors = HashMap<String, Tensor>;

fn renamed(file: &str, old_prefix: &str, prefix: &str) -> Tensors {
    let tensors = candle_core::safetensors::load(SMALL.join(file), &Device::Cpu).unwrap();
    tensors.into_iter().map(|(name, tensor)| (format!("{prefix}{}", &name[old_prefix.len()..]), tensor)).collect()
}

fn open(tensors: &Tensors, part: Part) -> Result<Weights> {
    let file = NamedTempFile::new()?;
    candle_core::safetensors::save(tensors, file.path())?;
    Weights::open(&Source::File(file.path().into()), part)
}

fn refusal(result: Result<Weights>) -> String {
    format!("{:#}", result.err().expect("the file should be refused"))
}

fn assert_gives_the_golden_velocity(weights: &Weights) -> Result<()> {
    let (backend, want) = (tuned(Precision::F32), tensors("golden/small/dit_odd.safetensors"));
    let (dit, x) = (Dit::load(weights, &backend, Build::default(), None)?, want["x"].to_device(backend.device())?);
    let context = &tensors("golden/small/text_empty.safetensors")["context"];
    assert_close(
        "velocity",
        &velocity(&dit, &json!({ "sigma": 0.3 }), &x, context, Vec::new()),
        &want["velocity"],
        1e-5,
    );
    Ok(())
}

#[test]
fn every_prefix_loads_and_stray_buffers_are_ignored() -> Result<()> {
    for prefix in ["", "net.", "model.diffusion_model.", "diffusion_model."] {
        let mut dit = renamed(DIT, "net.", prefix);
        dit.insert(format!("{prefix}pos_embedder.seq"), Tensor::arange(0i64, 8, &Device::Cpu)?);
        assert_gives_the_golden_velocity(&open(&dit, Part::Dit)?)?;
    }
    Ok(())
}

#[test]
fn all_in_one_files_hold_every_part() -> Result<()> {
    for (text, vae) in
        [("cond_stage_model.qwen3_06b.transformer.", "first_stage_model."), ("text_encoders.qwen3_06b.", "vae.")]
    {
        let mut all = renamed(DIT, "net.", "model.diffusion_model.");
        all.extend(renamed(TEXT_ENCODER, "", text).into_iter().chain(renamed(VAE, "", vae)));
        assert_gives_the_golden_velocity(&open(&all, Part::Dit)?)?;
        open(&all, Part::TextEncoder)?;
        open(&all, Part::Vae)?;
    }
    Ok(())
}

#[test]
fn a_missing_unknown_or_misshapen_tensor_is_named() -> Result<()> {
    let odd = Tensor::zeros((128, 68), DType::BF16, &Device::Cpu)?;
    for (name, tensor, complaint) in [
        ("net.blocks.1.mlp.layer2.weight", None, "is missing"),
        ("net.x_embedder.proj.1.weight", None, "is missing"),
        ("net.blocks.1.mlp.layer3.weight", Some(&odd), "is not part of"),
        ("elsewhere.weight", Some(&odd), "is not part of"),
        ("net.x_embedder.proj.1.weight", Some(&odd), "has shape [128, 68], not [256, 68]"),
    ] {
        let mut dit = renamed(DIT, "", "");
        dit.remove(name);
        dit.extend(tensor.map(|tensor| (name.to_owned(), tensor.clone())));
        let message = refusal(open(&dit, Part::Dit));
        assert!(message.contains(&format!("{name} {complaint}")), "{message}");
    }
    Ok(())
}

#[test]
fn a_cut_or_wrong_kind_of_file_is_refused() -> Result<()> {
    let whole = std::fs::read(SMALL.join(VAE))?;
    for (bytes, complaint) in [
        (&whole[..whole.len() - 1], "cut short"),
        (&whole[..100], "cut short"),
        (b"", "not a safetensors file"),
        (b"<!DOCTYPE html><title>403</title>", "not a safetensors file"),
        (&whole, "give it as --vae"),
    ] {
        let file = NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        let message = refusal(Weights::open(&Source::File(file.path().into()), Part::Dit));
        assert!(message.contains(complaint) && message.contains(file.path().to_str().unwrap()), "{message}");
    }
    Ok(())
}
