//! Regions, NAG, flipped weights, schedules and variations, against ComfyUI with the plug-ins that users have for them.

use std::sync::Arc;

use animaflow_job::{Options, Planner};
use animaflow_models::Silent;
use animaflow_pipeline::Engine;
use anyhow::Result;

use crate::kit::{self, Kit, assert_close, json, tensors, testdata, text};

fn check(dtype: &str, tolerance: f64) -> Result<()> {
    let mut engine = Engine::new(kit::device_choice(), Arc::new(Silent))?;
    let [model, tokenizers, here] =
        [Kit::small().folder, kit::tokenizer_folder(), testdata("steering")].map(|path| path.display().to_string());
    let places = Options::from_pairs([("model", &*model), ("tokenizers", &tokenizers), ("dtype", dtype)])?;
    let cases = json("steering/cases.json")["cases"].as_array().unwrap().clone();
    assert_eq!(cases.len(), 15);
    for case in &cases {
        let settings: Vec<(String, String)> = serde_json::from_value(case["settings"].clone())?;
        let options = Options::from_pairs(settings.iter().map(|(key, value)| (key, value.replace("{here}", &here))))?;
        let latent = engine.render(&Planner::new(Arc::new(Silent)).job(&options.or(&places))?)?.latent;
        let want = tensors(&format!("steering/{}.safetensors", text(case, "name")));
        assert_close(&format!("{} in {dtype}", text(case, "name")), &latent, &want["latent_model"], tolerance);
    }
    Ok(())
}

#[test]
#[ignore = "needs ANIMAFLOW_TOKENIZERS"]
fn pictures() -> Result<()> {
    check("f32", 3e-5)
}

/// Without its steering, the nearest case is off by 0.047.
#[test]
#[ignore = "needs ANIMAFLOW_TOKENIZERS"]
fn pictures_in_16_and_8_bits() -> Result<()> {
    ["bf16", "int8"].into_iter().try_for_each(|dtype| check(dtype, 0.04))
}
