//! LoRAs from settings and prompts to pictures and records, on the demo model.

use std::sync::Arc;

use animaflow_job::{DeviceChoice, Job, Options, Planner};
use animaflow_models::Silent;
use animaflow_pipeline::Engine;
use anyhow::Result;
use candle_core::{Device, Tensor};
use safetensors::SafeTensors;

use crate::machine::{DIT, Machine, TEXT_ENCODER, assert_bad_input, assert_says, sha256};

/// A layer of each network, as the demo's files and as LoRAs name it.
const LAYERS: [(&[u8], &str, &str); 3] = [
    (DIT, "net.blocks.0.mlp.layer1", "lora_unet_blocks_0_mlp_layer1"),
    (DIT, "net.llm_adapter.out_proj", "lora_unet_llm_adapter_out_proj"),
    (TEXT_ENCODER, "model.layers.0.mlp.up_proj", "lora_te_layers_0_mlp_up_proj"),
];

/// A whole difference for one of `LAYERS`, a multiple of its own weights.
fn lora(layer: usize, times: f64) -> Vec<u8> {
    let (file, name, key) = LAYERS[layer];
    let weights = candle_core::safetensors::load_buffer(file, &Device::Cpu).unwrap();
    let difference: Tensor = (&weights[&format!("{name}.weight")] * times).unwrap();
    safetensors::serialize([(format!("{key}.diff"), difference)], None).unwrap()
}

fn machine_with(loras: &[&str]) -> Machine {
    let machine = Machine::new();
    machine.install("models");
    for (index, name) in loras.iter().enumerate() {
        machine.put(&format!("models/{name}.safetensors"), &lora(index % 3, -2.0));
    }
    machine
}

fn plan(machine: &Machine, pairs: &[(&str, &str)]) -> Result<Job> {
    let folder = machine.text("models").unwrap();
    let usual = [("prompt", "a red circle"), ("model", &folder), ("size", "16x16"), ("steps", "1"), ("seed", "1")];
    Planner::new(Arc::new(Silent)).job(&Options::from_pairs(usual.iter().chain(pairs).copied())?)
}

fn engine() -> Engine {
    Engine::new(DeviceChoice::Cpu, Arc::new(Silent)).unwrap()
}

fn latent(engine: &mut Engine, job: &Job) -> Vec<f32> {
    engine.render(job).unwrap().latent.flatten_all().unwrap().to_vec1().unwrap()
}

#[test]
fn a_picture_does_not_depend_on_the_loras_before_it() -> Result<()> {
    let machine = machine_with(&["loras/dit", "loras/adapter", "loras/text"]);
    let names = ["none", "dit", "dit:0.5", "adapter", "text"];
    let jobs = names.map(|name| plan(&machine, &[("lora", name)]).unwrap());
    let alone = jobs.each_ref().map(|job| latent(&mut engine(), job));
    assert!((1..alone.len()).all(|index| !alone[..index].contains(&alone[index])));
    let mut engine = engine();
    for index in [1, 2, 0, 3, 0, 4, 0, 4, 3, 1] {
        assert_eq!(latent(&mut engine, &jobs[index]), alone[index], "{}", names[index]);
    }
    assert_eq!(latent(&mut engine, &plan(&machine, &[("lora", "dit:0")])?), alone[0]);
    Ok(())
}

#[test]
fn a_file_that_is_written_again_is_read_again() -> Result<()> {
    let machine = machine_with(&["loras/ink"]);
    let (job, mut engine) = (plan(&machine, &[("lora", "ink")])?, engine());
    let before = latent(&mut engine, &job);
    let newer = lora(1, 1.0);
    machine.put("newer", &newer);
    std::fs::rename(machine.path("newer"), machine.path("models/loras/ink.safetensors"))?;
    assert_ne!(latent(&mut engine, &job), before);
    assert_eq!(engine.render(&job)?.record()?.loras[0].file.sha256, Some(sha256(&newer)));
    Ok(())
}

#[test]
fn a_tag_is_the_same_job_as_the_setting_and_wins_over_it() -> Result<()> {
    let machine = machine_with(&["loras/styles/Ink.v2", "loras/other"]);
    let path = machine.text("models/loras/styles/Ink.v2.safetensors").unwrap();
    let want = plan(&machine, &[("lora", "other"), ("lora", &format!("{path}:0.8"))])?;
    for name in ["Ink.v2", "ink.V2", "Ink.v2.safetensors", "styles/Ink.v2", r"styles\Ink.v2"] {
        let prompt = format!("a red circle <lora:{name}:0.8>");
        let job = plan(&machine, &[("prompt", &prompt), ("lora", &path), ("lora", "other")])?;
        assert_eq!((&job.prompt, &job.loras), (&want.prompt, &want.loras), "{name}");
    }
    Ok(())
}

#[test]
fn a_name_that_is_unclear_or_outside_loras_is_refused() {
    let machine = machine_with(&["loras/a/ink", "loras/b/ink", "Lora/watercolour", "secret"]);
    let tagged = |name: &str| plan(&machine, &[("prompt", &format!("<lora:{name}:1>"))]);
    assert_bad_input(tagged("ink"), &["could be", "folder"]);
    assert_bad_input(tagged("watercolor"), &["did you mean watercolour?"]);
    for outside in ["secret", "../secret"] {
        assert_bad_input(tagged(outside), &["there is no LoRA"]);
    }
    assert!(tagged(&machine.text("models/secret.safetensors").unwrap()).is_err());
    assert_bad_input(plan(&machine, &[("negative", "<lora:watercolour>")]), &["negative"]);
    assert_bad_input(plan(&machine, &[("model", "demo"), ("prompt", "<lora:ink>")]), &["--model"]);
    assert_bad_input(plan(&machine, &[("lora", "./absent.safetensors")]), &["absent.safetensors"]);
    assert_bad_input(plan(&machine, &[("prompt", &"<lora:watercolour>".repeat(65))]), &["64 LoRAs"]);
}

#[test]
fn a_check_counts_the_layers_or_names_the_key_that_fits_none() -> Result<()> {
    let machine = Arc::new(machine_with(&["loras/ink"]));
    let mut engine = Engine::new(DeviceChoice::Cpu, machine.clone())?;
    engine.render(&plan(&machine, &[("lora", "ink")])?)?;
    assert_says(&machine.notices().join(" "), &["ink.safetensors patches 1 layer (DiT 1)"]);
    machine.put("models/loras/sdxl.safetensors", &crate::machine::zeros(&[("lora_unet_mid_block.diff", &[2, 2])]));
    assert_bad_input(
        engine.render(&plan(&machine, &[("lora", "sdxl")])?),
        &["sdxl.safetensors", "lora_unet_mid_block"],
    );
    Ok(())
}

#[test]
fn the_record_has_names_strengths_and_both_hashes_but_no_folder() -> Result<()> {
    let machine = machine_with(&["loras/private/ink"]);
    let bytes = lora(0, -2.0);
    let tensors = SafeTensors::deserialize(&bytes)?.tensors();
    let record = engine().render(&plan(&machine, &[("prompt", "a red circle <lora:private/ink:0.25>")])?)?.record()?;
    let want = serde_json::json!([{
        "name": "ink.safetensors",
        "sha256": sha256(&bytes),
        "strength": 0.25,
        "tensors_sha256": sha256(tensors[0].1.data()),
    }]);
    assert_eq!(serde_json::to_value(&record.loras)?, want);
    assert!(!serde_json::to_string(&record)?.contains("private"));
    Ok(())
}
