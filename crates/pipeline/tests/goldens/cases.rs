//! Each stage on the golden output of the one before, and then the whole pipeline.

use std::path::Path;
use std::sync::Arc;

use animaflow_anima::vae::{self, Decoder, Encoder, STRIP_PIXELS};
use animaflow_anima::{Adapter, Build, Dit, Part, Qwen, Source};
use animaflow_job::{Options, Planner, Setting};
use animaflow_models::{FileHash, Silent};
use animaflow_ops::{Backend, Precision};
use animaflow_pipeline::{Engine, Picture};
use anyhow::Result;
use candle_core::{DType, Device, Tensor};

use crate::kit::{self, Kit, assert_close, tensors, testdata, text, tolerance, tuned};

const PRECISIONS: [Precision; 3] = [Precision::F32, Precision::Bf16, Precision::F16];

fn check_hashes(kit: &Kit) -> Result<()> {
    for (file, hash) in kit.entry["sha256"].as_object().unwrap() {
        assert_eq!(FileHash::start(&Source::File(kit.folder.join(file))).wait()?, *hash, "{file}");
    }
    Ok(())
}

fn check_text(kit: &Kit, backend: &Backend) -> Result<()> {
    let qwen = Qwen::load(&kit.weights(Part::TextEncoder), backend)?;
    let adapter = Adapter::load(&kit.weights(Part::Dit), backend)?;
    let tokenizers = kit::tokenizers();
    for case in kit.cases("text") {
        let (name, want, tokens) =
            (text(case, "name"), tensors(text(case, "file")), tokenizers.encode(text(case, "prompt"))?);
        let limit = tolerance(Precision::F32);
        assert_close(&format!("{name} Qwen"), &qwen.forward(&tokens.qwen)?, &want["qwen_hidden"], limit);
        let context = adapter.forward(&tokens, &want["qwen_hidden"].to_device(backend.device())?)?;
        assert_close(&format!("{name} adapter"), &context, &want["context"], limit);
    }
    Ok(())
}

fn check_dit(kit: &Kit, backend: &Backend) -> Result<()> {
    let dit = Dit::load(&kit.weights(Part::Dit), backend, Build::default(), None)?;
    for case in kit.cases("dit") {
        let want = tensors(text(case, "file"));
        let context_file =
            Path::new(text(case, "file")).with_file_name(text(case, "context_from")).with_extension("safetensors");
        let (x, context) =
            (want["x"].to_device(backend.device())?, &tensors(context_file.to_str().unwrap())["context"]);
        let velocity = kit::velocity(&dit, case, &x, context, Vec::new());
        let what = format!("{} on {}", text(case, "name"), backend.describe());
        assert_close(&what, &velocity, &want["velocity"], tolerance(backend.precision()));
    }
    Ok(())
}

/// Whole, and in strips of one latent row and of three.
fn check_vae(kit: &Kit, backend: &Backend) -> Result<()> {
    let (weights, limit) = (kit.weights(Part::Vae), tolerance(backend.precision()));
    let (decoder, encoder) = (Decoder::load(&weights, backend)?, Encoder::load(&weights, backend)?);
    let (decode, encode) = (kit.cases("vae_decode")[0], kit.cases("vae_encode")[0]);
    let (decoded, encoded) = (tensors(text(decode, "file")), tensors(text(encode, "file")));
    let input = image::open(testdata(text(encode, "input")))?.to_rgb8();
    let shape = (input.height() as usize, input.width() as usize, 3);
    let picture = Tensor::from_slice(&input, shape, &Device::Cpu)?.to_dtype(DType::F32)?.affine(2.0 / 255.0, -1.0)?;
    for strip_pixels in [STRIP_PIXELS, 7 * 96, 24 * 96] {
        let what = |name| format!("{name} in strips of {strip_pixels} on {}", backend.describe());
        let image = decoder.decode(&decoded["latent_vae"], strip_pixels)?.permute((2, 0, 1))?;
        assert_close(&what("vae_decode"), &image, &decoded["image"], limit);
        let latent = vae::to_model_space(&encoder.encode(&picture, strip_pixels)?)?;
        assert_close(&what("vae_encode"), &latent, &encoded["latent_model"], limit);
    }
    Ok(())
}

fn render(engine: &mut Engine, kit: &Kit, dtype: &str, mut settings: Options) -> Result<Picture> {
    settings.set(Setting::Model, kit.folder.to_str().unwrap())?;
    settings.set(Setting::Tokenizers, kit::tokenizer_folder().to_str().unwrap())?;
    settings.set(Setting::Dtype, dtype)?;
    engine.render(&Planner::new(Arc::new(Silent)).job(&settings)?)
}

fn settings_of(case: &serde_json::Value) -> Result<Options> {
    let keys = ["prompt", "negative", "seed", "width", "height", "sampler", "scheduler", "shift", "steps", "cfg"];
    let value = |key: &str| case[key].as_str().map_or_else(|| case[key].to_string(), str::to_owned);
    Options::from_pairs(keys.map(|key| (key, value(key))))
}

fn check_pictures(kit: &Kit, precision: Precision) -> Result<()> {
    let mut engine = Engine::new(kit::device_choice(), Arc::new(Silent))?;
    for case in kit.cases("e2e") {
        let picture = render(&mut engine, kit, &precision.to_string(), settings_of(case)?)?;
        let what = format!("{} in {precision}", text(case, "name"));
        let limit = if precision == Precision::F32 { 2e-5 } else { tolerance(precision) };
        assert_close(&what, &picture.latent, &tensors(text(case, "file"))["latent_model"], limit);
        let want = image::open(testdata(text(case, "png")))?.to_rgb8();
        assert_eq!(picture.pixels.dimensions(), want.dimensions());
        let gaps: Vec<f64> = picture.pixels.iter().zip(want.iter()).map(|(a, b)| a.abs_diff(*b).into()).collect();
        let mean_square = gaps.iter().map(|gap| gap * gap).sum::<f64>() / gaps.len() as f64;
        let (worst, psnr) = (gaps.iter().copied().fold(0.0, f64::max), 10.0 * (255.0 * 255.0 / mean_square).log10());
        println!("{what}: PNG off by at most {worst}, {psnr:.1} dB");
        // With no gap above 1, the mean square is the share of values that are off at all.
        assert!(if precision == Precision::F32 { worst <= 1.0 && mean_square <= 1e-3 } else { psnr >= 40.0 }, "{what}");
    }

    // At denoise 0 the latent is the encoded picture.
    let encode = kit.cases("vae_encode")[0];
    let image = testdata(text(encode, "input"));
    let settings = Options::from_pairs([("prompt", ""), ("denoise", "0"), ("image", image.to_str().unwrap())])?;
    let latent = render(&mut engine, kit, &precision.to_string(), settings)?.latent;
    assert_close("--image", &latent, &tensors(text(encode, "file"))["latent_model"], tolerance(precision));
    Ok(())
}

/// The plain form, the tuned one and, since most processors lack them, a simulation of the CPU's bf16 products.
fn forms(precision: Precision) -> Vec<Backend> {
    let tuned = tuned(precision);
    let simulated = Backend::every_cpu_kernel(precision).pop().filter(|_| precision == Precision::Bf16);
    [Backend::plain(tuned.device(), precision), tuned].into_iter().chain(simulated).collect()
}

#[test]
fn the_small_checkpoints_are_the_ones_comfyui_ran() -> Result<()> {
    check_hashes(&Kit::small())?;
    check_hashes(&Kit::hot())
}

#[test]
#[ignore = "needs ANIMAFLOW_TOKENIZERS"]
fn text_encoder() -> Result<()> {
    forms(Precision::F32).iter().try_for_each(|backend| check_text(&Kit::small(), backend))
}

#[test]
fn dit() -> Result<()> {
    PRECISIONS.into_iter().flat_map(forms).try_for_each(|backend| check_dit(&Kit::small(), &backend))
}

#[test]
fn dit_with_a_stream_beyond_f16() -> Result<()> {
    PRECISIONS.into_iter().flat_map(forms).try_for_each(|backend| check_dit(&Kit::hot(), &backend))
}

#[test]
fn vae() -> Result<()> {
    PRECISIONS.into_iter().flat_map(forms).try_for_each(|backend| check_vae(&Kit::small(), &backend))
}

#[test]
#[ignore = "needs ANIMAFLOW_TOKENIZERS"]
fn pictures() -> Result<()> {
    PRECISIONS.into_iter().try_for_each(|precision| check_pictures(&Kit::small(), precision))
}

fn check_full_size(precision: Precision) -> Result<()> {
    let (kit, backend) = (Kit::full(), tuned(precision));
    check_hashes(&kit)?;
    if precision == Precision::F32 {
        check_text(&kit, &backend)?;
    }
    check_dit(&kit, &backend)?;
    check_vae(&kit, &backend)?;
    check_pictures(&kit, precision)
}

#[test]
#[ignore = "run by scripts/check-full"]
fn full_size_in_f32() -> Result<()> {
    check_full_size(Precision::F32)
}

#[test]
#[ignore = "run by scripts/check-full"]
fn full_size_in_bf16() -> Result<()> {
    check_full_size(Precision::Bf16)
}

#[test]
#[ignore = "run by scripts/check-full"]
fn full_size_in_int8() -> Result<()> {
    let (kit, mut engine) = (Kit::full(), Engine::new(kit::device_choice(), Arc::new(Silent))?);
    let modes = [("int8", "exact"), ("int8", "auto"), ("int8-all", "auto")];
    for (case, (dtype, attention)) in kit.cases("e2e").into_iter().flat_map(|case| modes.map(|mode| (case, mode))) {
        let mut settings = settings_of(case)?;
        settings.set(Setting::Attention, attention)?;
        let (got, want) = (render(&mut engine, &kit, dtype, settings)?.latent, tensors(text(case, "file")));
        assert_close(
            &format!("{} in {dtype}, attention {attention}", text(case, "name")),
            &got,
            &want["latent_model"],
            0.06,
        );
    }
    Ok(())
}
