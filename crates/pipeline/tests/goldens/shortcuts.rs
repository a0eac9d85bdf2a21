//! Coarse steps and a range of guidance, against ComfyUI with `CFGOverride` and anima_lora's DCT.

use std::sync::Arc;

use animaflow_job::{Options, Planner};
use animaflow_models::Silent;
use animaflow_pipeline::Engine;
use anyhow::Result;

use crate::kit::{self, Kit, assert_close, json, tensors, text};

#[test]
#[ignore = "needs ANIMAFLOW_TOKENIZERS"]
fn coarse_steps_and_ranges_of_guidance() -> Result<()> {
    let mut engine = Engine::new(kit::device_choice(), Arc::new(Silent))?;
    let (model, tokenizers) = (Kit::small().folder, kit::tokenizer_folder());
    let places = [("model", model.to_str().unwrap()), ("tokenizers", tokenizers.to_str().unwrap()), ("dtype", "f32")];
    for case in json("shortcuts/cases.json")["cases"].as_array().unwrap() {
        let settings =
            case["settings"].as_object().unwrap().iter().map(|(key, value)| (&**key, value.as_str().unwrap()));
        let job = Planner::new(Arc::new(Silent)).job(&Options::from_pairs(settings.chain(places))?)?;
        let want = tensors(&format!("shortcuts/{}.safetensors", text(case, "name")));
        assert_close(text(case, "name"), &engine.render(&job)?.latent, &want["latent_model"], 3e-5);
    }
    Ok(())
}
