//! ComfyUI's results under LLLite control, and with a card's step noise.

use std::sync::Arc;

use animaflow_anima::control::{ControlFile, Levels};
use animaflow_anima::{Build, Dit, Int8Layers, Part, Source};
use animaflow_job::{Options, Planner, Setting};
use animaflow_models::Silent;
use animaflow_ops::{Precision, relative_error};
use animaflow_pipeline::{Engine, Picture};
use anyhow::Result;
use candle_core::Tensor;
use serde_json::Value;

use crate::kit::{self, Kit, assert_close, json, tensors, testdata, text, tuned};

const TOLERANCE: f64 = 3e-5;

fn cases(kind: &str) -> Vec<Value> {
    let cases: Vec<_> = json("control/cases.json")["cases"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|case| case["kind"] == kind)
        .cloned()
        .collect();
    assert!(cases.len() >= 3);
    cases
}

fn file(entry: &Value, key: &str) -> Option<String> {
    entry[key].as_str().map(|name| testdata(&format!("control/{name}")).to_str().unwrap().to_owned())
}

/// The velocity of a case, and the golden one.
fn velocity(case: &Value, precision: Precision, int8: bool) -> Result<(Tensor, Tensor)> {
    let (kit, backend, want) = (Kit::small(), tuned(precision), tensors(&file(case, "file").unwrap()));
    let base = kit.cases("dit").into_iter().find(|base| base["name"] == case["inputs_from"]).unwrap();
    let x = tensors(text(base, "file"))["x"].to_device(backend.device())?;
    let (weights, mut controls, mut for_control) = (kit.weights(Part::Dit), Vec::new(), false);
    for control in case["controls"].as_array().unwrap() {
        let network = ControlFile::open(&Source::File(file(control, "file").unwrap().into()), &weights)?;
        let image = image::open(file(control, "image").unwrap())?.to_rgb8();
        let mask = file(control, "mask").map(|path| image::open(path).unwrap().to_luma8());
        let levels =
            |(width, height): (u32, u32), values| Levels { width: width as usize, height: height as usize, values };
        let mask = mask.as_ref().map(|mask| levels(mask.dimensions(), mask.as_raw()));
        let input =
            network.input(&levels(image.dimensions(), image.as_raw()), mask.as_ref(), (x.dim(1)?, x.dim(2)?))?;
        let embedding = network.embed(&input)?;
        for (name, got) in [("control_input", &input), ("embedding", &embedding)] {
            want.get(name).inspect(|want| assert_close(name, got, want, TOLERANCE));
        }
        for_control |= network.splits_projections();
        controls.push(network.control(&embedding, control["strength"].as_f64().unwrap(), 0.0..=1.0, &backend)?);
    }
    let context = &tensors(&format!("golden/small/{}.safetensors", text(base, "context_from")))["context"];
    let dit = Dit::load(&weights, &backend, Build { int8: int8.then_some(Int8Layers::Usual), for_control }, None)?;
    Ok((kit::velocity(&dit, base, &x, context, controls), want["velocity"].clone()))
}

#[test]
fn velocities() -> Result<()> {
    for case in cases("dit") {
        for (precision, tolerance) in [(Precision::F32, TOLERANCE), (Precision::Bf16, kit::tolerance(Precision::Bf16))]
        {
            let (got, want) = velocity(&case, precision, false)?;
            assert_close(text(&case, "name"), &got, &want, tolerance);
        }
    }
    Ok(())
}

/// Without its control, each case is off by over 0.3.
#[test]
fn velocities_in_8_bits() -> Result<()> {
    for case in cases("dit") {
        let (got, want) = velocity(&case, Precision::F32, true)?;
        assert!((TOLERANCE..0.03).contains(&relative_error(&got, &want)?), "{}", case["name"]);
    }
    Ok(())
}

fn render(case: &Value, more: Vec<(&str, String)>) -> Result<Picture> {
    let keys = ["prompt", "negative", "seed", "width", "height", "sampler", "scheduler", "steps", "cfg"];
    let value = |key: &str| case[key].as_str().map_or_else(|| case[key].to_string(), str::to_owned);
    let mut settings = Options::from_pairs(keys.map(|key| (key, value(key))).into_iter().chain(more))?;
    settings.set(Setting::Model, Kit::small().folder.to_str().unwrap())?;
    settings.set(Setting::Tokenizers, kit::tokenizer_folder().to_str().unwrap())?;
    settings.set(Setting::Dtype, "f32")?;
    Engine::new(kit::device_choice(), Arc::new(Silent))?.render(&Planner::new(Arc::new(Silent)).job(&settings)?)
}

#[test]
#[ignore = "needs ANIMAFLOW_TOKENIZERS"]
fn pictures() -> Result<()> {
    for case in cases("e2e") {
        let control = &case["controls"][0];
        let settings = [
            ("control", Some(format!("{}:{}", file(control, "file").unwrap(), control["strength"]))),
            ("control-range", Some(format!("{}..{}", control["start"], control["end"]))),
            // With a picture to start from, the control takes that and its mask.
            ("control-image", file(control, "image").filter(|_| case["image"].is_null())),
            ("control-mask", file(control, "mask").filter(|_| case["image"].is_null())),
            ("image", file(&case, "image")),
            ("mask", file(&case, "noise_mask")),
        ];
        let picture = render(&case, settings.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())?;
        assert_close(
            text(&case, "name"),
            &picture.latent,
            &tensors(&file(&case, "file").unwrap())["latent_model"],
            TOLERANCE,
        );
        // ComfyUI pastes nothing back around a mask.
        let (want, mask) = (image::open(file(&case, "png").unwrap())?.to_rgb8(), file(&case, "noise_mask"));
        let mask = mask.map(|path| image::open(path).unwrap().to_rgb8());
        let inside = (0..want.len()).filter(|&at| mask.as_ref().is_none_or(|mask| mask.as_raw()[at] == 255));
        let gaps: Vec<_> = inside.map(|at| want.as_raw()[at].abs_diff(picture.pixels.as_raw()[at])).collect();
        assert!(gaps.iter().all(|&gap| gap <= 1) && gaps.iter().filter(|&&gap| gap > 0).count() * 1000 <= gaps.len());
    }
    Ok(())
}

#[test]
#[ignore = "needs ANIMAFLOW_TOKENIZERS"]
fn er_sde_with_a_cards_noise() -> Result<()> {
    let case = &json("card_noise.json")["er_sde"];
    let picture = render(case, vec![("step-noise", format!("cuda:{}", case["capacity"]))])?;
    assert_close("er_sde", &picture.latent, &tensors("golden/small/noise_er_sde.safetensors")["latent_model"], 2e-5);
    Ok(())
}
