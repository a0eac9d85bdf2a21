//! Whole models from the hub.

use std::fs;

use animaflow_anima::{Part, Source, Weights};
use animaflow_models::{Model, ModelChoice, ModelFiles, SearchFolders, catalogue};
use anyhow::Result;

use crate::mock::{Fault, Mock};
use crate::support::*;

const REVISION: &str = "f973fc41ec7545364ac9776c2440285f43ff2a30";

fn hub_with_anima() -> Mock {
    let mock = Mock::start();
    let add = |path: &str, bytes| mock.add("circlestone-labs/Anima", REVISION, &format!("split_files/{path}"), bytes);
    add("diffusion_models/anima-aesthetic-v1.1.safetensors", DIT);
    add("text_encoders/qwen_3_06b_base.safetensors", TEXT_ENCODER);
    add("vae/qwen_image_vae.safetensors", VAE);
    mock.add("Qwen/Qwen3-0.6B-Base", "main", "tokenizer.json", QWEN);
    mock.add("google-t5/t5-small", "main", "tokenizer.json", T5);
    mock
}

fn fetch(machine: &Machine, mock: &Mock, choice: &ModelChoice) -> Result<ModelFiles> {
    mock.requests();
    let model = Model::find_in(catalogue(), &machine.hub(&[("HF_ENDPOINT", &mock.endpoint)]), choice, machine)?;
    assert!(mock.requests().is_empty());
    model.fetch(machine)
}

fn assert_holds(source: &Source, bytes: &[u8]) {
    assert!(fs::read(path_of(source)).unwrap() == bytes, "{source}");
}

#[test]
fn the_default_model_downloads_and_then_works_offline() {
    let (machine, mock) = (Machine::new(), hub_with_anima());
    let files = fetch(&machine, &mock, &ModelChoice::default()).unwrap();
    let sources = [&files.dit, &files.text_encoder, &files.vae, &files.qwen_tokenizer, &files.t5_tokenizer];
    for (source, bytes) in sources.into_iter().zip([DIT, TEXT_ENCODER, VAE, QWEN, T5]) {
        assert_holds(source, bytes);
    }
    let size = format!("{:.1} MB", [DIT, TEXT_ENCODER, VAE, QWEN, T5].concat().len() as f64 / 1e6);
    let notices = machine.notices();
    assert_says(&notices[0], &[&size, "anima-aesthetic-v1.1.safetensors (CircleStone Labs non-commercial licence)"]);
    assert_says(&notices[1], &["another hash", "than the catalogue"]);
    assert_eq!(machine.files(&named("aesthetic")), files);
    assert!(machine.notices().is_empty());
}

#[test]
fn a_failed_download_says_what_works_without_one() {
    let (machine, mock) = (Machine::new(), hub_with_anima());
    let hints = ["--model demo", "--model DIR"];
    assert_fails(machine.find(&ModelChoice::default()).unwrap().fetch(&machine), &hints);
    assert_fails(fetch(&machine, &mock, &named("turbo")), &hints);
    mock.state().metadata_faults.push_back(Fault::Status(403));
    assert_fails(fetch(&machine, &mock, &ModelChoice::default()), &hints);
}

#[test]
fn only_what_a_folder_lacks_is_downloaded() {
    let (machine, mock) = (Machine::new(), hub_with_anima());
    let installed = machine.install("models");
    fs::write(path_of(&installed.text_encoder), other_qwen()).unwrap();
    fs::rename(path_of(&installed.text_encoder), machine.path("models/text_encoders/qwen_3_4b.safetensors")).unwrap();
    let files = fetch(&machine, &mock, &machine.choose("models")).unwrap();
    assert_holds(&files.text_encoder, TEXT_ENCODER);
    assert_eq!(files, ModelFiles { text_encoder: files.text_encoder.clone(), ..installed });
    assert!(mock.requests().iter().all(|request| request.path.contains("qwen_3_06b_base")));
    assert_says(&machine.notices()[0], &["ignoring", "qwen_3_4b.safetensors"]);
}

#[test]
fn an_all_in_one_hub_file_needs_no_other_network() {
    let (machine, mock) = (Machine::new(), hub_with_anima());
    mock.add("someone/tune", "v2", "whole.safetensors", &all_in_one());
    let vae = machine.put("vae.safetensors", VAE);
    let choice = ModelChoice { vae: machine.text("vae.safetensors"), ..named("hf:someone/tune/whole.safetensors@v2") };
    assert_eq!(machine.find(&choice).unwrap().name(), "whole");
    let files = fetch(&machine, &mock, &choice).unwrap();
    assert_eq!((&files.text_encoder, &files.vae), (&files.dit, &vae));
    assert!(mock.requests().iter().all(|request| !request.path.contains("circlestone")));
}

#[test]
fn a_hub_file_of_the_wrong_kind_stops_the_other_downloads() {
    let (machine, mock) = (Machine::new(), hub_with_anima());
    mock.add("someone/tune", "main", "vae.safetensors", VAE);
    assert_bad_input(fetch(&machine, &mock, &named("hf:someone/tune/vae.safetensors")), &["vae.safetensors", "--vae"]);
    assert!(mock.requests().iter().all(|request| request.path.contains("someone")));
}

#[test]
fn a_diffusers_transformer_brings_its_adapter() {
    let (machine, mock) = (Machine::new(), hub_with_anima());
    for folder in ["transformer", "text_conditioner"] {
        let path = format!("{folder}/diffusion_pytorch_model.safetensors");
        mock.add("someone/tune", "main", &path, &format_sample(&format!("diffusers/{path}")));
    }
    let choice = named("hf:someone/tune/transformer/diffusion_pytorch_model.safetensors");
    let files = fetch(&machine, &mock, &choice).unwrap();
    Weights::open(&files.dit, Part::Dit).unwrap();
    assert_eq!(machine.files(&choice), files);
}

#[test]
fn the_configs_folder_saves_a_download_but_never_displaces_a_cached_file() {
    let (machine, mock) = (Machine::new(), hub_with_anima());
    let installed = machine.install("models");
    let folders = SearchFolders { config_model: machine.text("models"), ..SearchFolders::default() };
    let tuned = machine.put("elsewhere.safetensors", DIT);
    let choice = |model: ModelChoice| ModelChoice { folders: folders.clone(), ..model };
    let outside = choice(machine.choose("elsewhere.safetensors"));
    assert_eq!(machine.files(&outside), ModelFiles { dit: tuned, ..installed.clone() });
    assert_eq!(fetch(&machine, &mock, &choice(named("aesthetic"))).unwrap().vae, installed.vae);
    // The demo's text encoder is too small to pass for the official one.
    assert!(mock.requests().iter().all(|request| request.path.contains("aesthetic") || request.path.contains("06b")));
    assert_eq!(machine.files(&choice(named("demo"))), machine.files(&named("demo")));

    let official = fetch(&machine, &mock, &named("aesthetic")).unwrap();
    assert_eq!(machine.files(&choice(named("aesthetic"))), official);
    assert_eq!(machine.files(&choice(named("tuned"))), installed);
}
