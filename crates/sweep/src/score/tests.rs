//! Expected values are those of scikit-image, `lpips` and `transformers`, written by scripts/score_goldens.py.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use animaflow_files::is_bad_input;
use animaflow_models::Silent;
use candle_core::{Device, Tensor};
use serde_json::Value;

use super::*;

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/scores").join(name)
}

fn goldens(key: &str) -> Vec<Value> {
    let all: Value = serde_json::from_slice(&fs::read(data("scores.json")).unwrap()).unwrap();
    all[key].as_array().unwrap().clone()
}

fn picture(name: &str) -> Sample {
    Sample::read(&data(&format!("{name}.png")), None).unwrap()
}

/// The script's formula.
fn write_weights(key: &str, path: &Path) {
    let mut tensors = HashMap::new();
    for (number, recipe) in goldens(key).iter().enumerate() {
        let shape: Vec<usize> = serde_json::from_value(recipe["shape"].clone()).unwrap();
        let (centre, spread) = (recipe["centre"].as_f64().unwrap(), recipe["spread"].as_f64().unwrap());
        let mix = |x: u32| (x ^ (x >> 16)).wrapping_mul(0x45D_9F3B);
        let values = (0..shape.iter().product::<usize>()).map(|at| {
            let x = mix(mix((at + (number << 22)) as u32));
            (centre + spread * (f64::from(x ^ (x >> 16)) / 2_147_483_648.0 - 1.0)) as f32
        });
        let tensor = Tensor::from_vec(values.collect(), shape, &Device::Cpu).unwrap();
        tensors.insert(recipe["name"].as_str().unwrap().to_owned(), tensor);
    }
    candle_core::safetensors::save(&tensors, path).unwrap();
}

fn clip_folder(config: &str) -> (tempfile::TempDir, Networks) {
    let folder = tempfile::tempdir().unwrap();
    write_weights("clip_weights", &folder.path().join("model.safetensors"));
    fs::copy(data("tokenizer.json"), folder.path().join("tokenizer.json")).unwrap();
    fs::write(folder.path().join("config.json"), config).unwrap();
    let networks = Networks { lpips: None, clip: Some(ClipSource::Folder(folder.path().to_owned())) };
    (folder, networks)
}

fn plain() -> Scorer {
    Scorer::new(&Networks::default(), &Silent).unwrap()
}

#[test]
fn psnr_ssim_and_lpips_are_those_of_the_python_packages() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lpips.safetensors");
    write_weights("lpips_weights", &path);
    let scorer = Scorer::new(&Networks { lpips: Some(path), clip: None }, &Silent).unwrap();
    for pair in goldens("pairs") {
        let target = scorer.target(picture(pair["reference"].as_str().unwrap())).unwrap();
        let scores = scorer.score(&picture(pair["picture"].as_str().unwrap()), Some(&target), None).unwrap();
        for (metric, tolerance) in [(Metric::Psnr, 1e-10), (Metric::Ssim, 1e-10), (Metric::Lpips, 1e-5)] {
            let (found, wanted) = (scores.get(metric).unwrap(), pair[metric.key()].as_f64().unwrap());
            assert!((found - wanted).abs() < tolerance, "{metric:?} is {found} for {pair}");
        }
    }
}

#[test]
fn clip_scores_are_those_of_transformers() {
    let (_folder, networks) = clip_folder("{}");
    let scorer = Scorer::new(&networks, &Silent).unwrap();
    for caption in goldens("captions") {
        let scores = scorer.score(&picture("square"), None, caption["prompt"].as_str()).unwrap();
        let found = scores.get(Metric::ClipScore).unwrap();
        assert!((found - caption["clip_score"].as_f64().unwrap()).abs() < 1e-3, "{found} for {caption}");
    }
}

/// PyTorch rounds to whole levels between the two passes of a resize, and the image crate does not.
#[test]
fn clip_sees_the_square_that_transformers_cuts_to_within_one_level() {
    for name in ["wide", "small"] {
        let (found, wanted) = (clip::square(&picture(name).pixels, 64), picture(&format!("{name}-for-clip")).pixels);
        assert_eq!(found.dimensions(), wanted.dimensions());
        assert_eq!(found.iter().zip(wanted.iter()).map(|(a, b)| a.abs_diff(*b)).find(|&gap| gap > 1), None, "{name}");
    }
}

#[test]
fn a_picture_is_a_perfect_match_for_itself() {
    let scorer = plain();
    let scores = scorer.score(&picture("wide"), Some(&scorer.target(picture("wide")).unwrap()), None).unwrap();
    assert_eq!(scores.get(Metric::Psnr), Some(f64::INFINITY));
    assert!((scores.get(Metric::Ssim).unwrap() - 1.0).abs() < 1e-12);
    assert_eq!(scores.get(Metric::LatentError), None);
}

#[test]
fn latent_error_is_relative_to_the_reference() {
    let with =
        |latent: [f32; 2]| Sample { latent: Some(Tensor::new(&latent, &Device::Cpu).unwrap()), ..picture("small") };
    assert_eq!(with([3.0, 6.5]).latent_error(&with([3.0, 4.0])).unwrap(), Some(0.5));
}

#[test]
fn wrong_files_and_sizes_are_the_inputs_fault() {
    let (folder, gelu) = clip_folder(r#"{"vision_config": {"hidden_act": "gelu"}}"#);
    let lpips = |path: PathBuf| Networks { lpips: Some(path), clip: None };
    let scorer = plain();
    let errors = [
        (Scorer::new(&gelu, &Silent).err(), "asks for \"gelu\""),
        (Scorer::new(&lpips(folder.path().join("model.safetensors")), &Silent).err(), "no tensor net.slice1.0.weight"),
        (Scorer::new(&lpips(data("wide.png")), &Silent).err(), "export_lpips.py"),
        (lpips(PathBuf::new()).check_size(30, 64).err(), "too small for LPIPS"),
        (Sample::read(&data("scores.json"), None).err(), "scores.json: it is not a PNG"),
        (scorer.score(&picture("small"), Some(&scorer.target(picture("wide")).unwrap()), None).err(), "31x40"),
    ];
    for (error, words) in errors {
        let error = error.expect(words);
        assert!(is_bad_input(&error) && format!("{error:#}").contains(words), "{error:#}");
    }
}
