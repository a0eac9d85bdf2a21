//! ComfyUI's results with a LoRA of each of three kinds, merged in f32.

use animaflow_anima::{Adapter, Build, Dit, Lora, Part, Qwen, Source, Weights};
use animaflow_ops::Precision;
use anyhow::Result;
use serde_json::Value;

use crate::kit::{self, Kit, assert_close, tensors, testdata, text, tolerance, tuned};

/// The DiT and the text encoder.
fn patched(kit: &Kit, case: &Value) -> Result<(Weights, Weights)> {
    let (mut dit, mut text_encoder) = (kit.weights(Part::Dit), kit.weights(Part::TextEncoder));
    let lora = Lora::open(&Source::File(testdata(text(case, "lora"))))?;
    let layers = lora.apply(case["strength"].as_f64().unwrap(), &mut dit, &mut text_encoder)?;
    assert_eq!(layers.dit + layers.adapter + layers.text_encoder, case["patched"], "{}", case["name"]);
    Ok((dit, text_encoder))
}

#[test]
fn velocities() -> Result<()> {
    let kit = Kit::small();
    for backend in [Precision::F32, Precision::Bf16, Precision::F16].map(tuned) {
        for case in kit.cases("lora") {
            let (dit, want) =
                (Dit::load(&patched(&kit, case)?.0, &backend, Build::default(), None)?, tensors(text(case, "file")));
            let velocity =
                kit::velocity(&dit, case, &want["x"].to_device(backend.device())?, &want["context"], Vec::new());
            let what = format!("{} on {}", text(case, "name"), backend.describe());
            assert_close(&what, &velocity, &want["velocity"], tolerance(backend.precision()));
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs ANIMAFLOW_TOKENIZERS"]
fn contexts() -> Result<()> {
    let (kit, backend, tokenizers) = (Kit::small(), tuned(Precision::F32), kit::tokenizers());
    for case in kit.cases("lora") {
        let ((dit, text_encoder), tokens) = (patched(&kit, case)?, tokenizers.encode(text(case, "prompt"))?);
        let hidden = Qwen::load(&text_encoder, &backend)?.forward(&tokens.qwen)?;
        let context = Adapter::load(&dit, &backend)?.forward(&tokens, &hidden)?;
        assert_close(text(case, "name"), &context, &tensors(text(case, "file"))["context"], tolerance(Precision::F32));
    }
    Ok(())
}
