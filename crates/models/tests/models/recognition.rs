//! The catalogue, and knowing its files by their hashes.

use std::fs;

use animaflow_anima::Source;
use animaflow_models::{Catalogue, FileHash, HubFile, Model, ModelChoice, catalogue};

use crate::support::*;

/// The catalogue, with the demo's files as Turbo and as the VAE.
fn small_catalogue() -> Catalogue {
    let mut catalogue: Catalogue = toml::from_str(include_str!("../../../../models/catalogue.toml")).unwrap();
    let list =
        |file: &mut HubFile, bytes: &[u8]| (file.size, file.sha256) = (Some(bytes.len() as u64), Some(sha256(bytes)));
    let turbo = catalogue.entries.iter_mut().find(|entry| entry.name == "anima-turbo-v1.1").unwrap();
    list(turbo.dit.as_mut().unwrap(), DIT);
    list(&mut catalogue.vae, VAE);
    catalogue
}

fn turbo_settings() -> [(String, String); 3] {
    [("cfg", "1"), ("sampler", "euler"), ("steps", "10")].map(|(key, value)| (key.into(), value.into()))
}

#[test]
fn names_aliases_and_addresses_choose_an_entry() {
    let machine = Machine::new();
    let address = "hf:circlestone-labs/Anima/split_files/diffusion_models/anima-turbo-v1.1.safetensors";
    for name in ["anima-turbo-v1.1", "Turbo", address] {
        let model = machine.find(&named(name)).unwrap();
        assert_eq!((model.catalogue_name(), model.distilled()), (Some("anima-turbo-v1.1"), &turbo_settings()[..]));
    }
    assert_eq!(machine.find(&ModelChoice::default()).unwrap().name(), "anima-aesthetic-v1.1");
    for entry in &catalogue().entries {
        for name in entry.aliases.iter().chain([&entry.name]) {
            assert_eq!(machine.find(&named(name)).unwrap().name(), entry.name);
        }
    }
}

#[test]
fn a_file_is_known_by_its_hash_and_not_by_its_name() {
    let (machine, catalogue) = (Machine::new(), small_catalogue());
    let find = |choice: &ModelChoice| Model::find_in(&catalogue, &machine.hub(&[]), choice, &machine).unwrap();
    machine.put("renamed.safetensors", DIT);
    let model = find(&machine.choose("renamed.safetensors"));
    assert_eq!((model.name(), model.distilled()), ("anima-turbo-v1.1", &turbo_settings()[..]));

    machine.put("anima-turbo-v1.1.safetensors", &retrained(DIT));
    let model = find(&machine.choose("anima-turbo-v1.1.safetensors"));
    assert_eq!((model.catalogue_name(), model.distilled()), (None, &[][..]));

    let model = find(&ModelChoice { dit: machine.text("anima-turbo-v1.1.safetensors"), ..named("turbo") });
    assert_eq!((model.catalogue_name(), model.distilled()), (None, &turbo_settings()[..]));

    fs::rename(machine.path("anima-turbo-v1.1.safetensors"), machine.path("renamed.safetensors")).unwrap();
    assert_eq!(find(&machine.choose("renamed.safetensors")).catalogue_name(), None);
}

#[test]
fn only_a_file_of_a_catalogue_size_is_hashed() {
    let machine = Machine::new();
    machine.install("models");
    let records = machine.path("cache/huggingface/assets/animaflow/hashes");
    machine.files(&machine.choose("models"));
    assert!(!records.exists());
    Model::find_in(&small_catalogue(), &machine.hub(&[]), &machine.choose("models"), &machine).unwrap();
    assert_eq!(records.read_dir().unwrap().count(), 1);
}

#[test]
fn the_official_vae_wins_over_its_lookalikes() {
    let machine = Machine::new();
    fs::write(path_of(&machine.install("models").vae), retrained(VAE)).unwrap();
    let official = machine.put("models/vae/renamed.safetensors", VAE);
    let model = Model::find_in(&small_catalogue(), &machine.hub(&[]), &machine.choose("models"), &machine).unwrap();
    assert_eq!(model.fetch(&machine).unwrap().vae, official);
}

#[test]
fn hashes_are_the_standards_own() {
    // FIPS 180-2, appendices B.1 and B.3.
    let short = FileHash::start(&Source::Embedded { name: "abc", bytes: b"abc" });
    assert_eq!(short.wait().unwrap(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    let machine = Machine::new();
    let long = machine.put("a", &vec![b'a'; 1_000_000]);
    for hash in [(); 3].map(|()| FileHash::start_in(&machine.hub(&[]), &long)) {
        assert_eq!(hash.wait().unwrap(), "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
    }
    assert_fails(FileHash::start(&Source::File(machine.path("absent"))).wait(), &["cannot read", "absent"]);
}

#[test]
#[cfg(unix)]
fn a_mapped_file_that_is_cut_short_gives_zeros_and_counts_as_changed() {
    let machine = Machine::new();
    let source = machine.put("model", &vec![7; 1 << 20]);
    let (bytes, path) = (source.bytes().unwrap(), path_of(&source));
    fs::write(path, [7]).unwrap();
    let after_the_cut = animaflow_models::Stamps::of([path]);
    assert_eq!(std::hint::black_box(&bytes)[1 << 19], 0);
    drop(bytes);
    assert_fails(after_the_cut.ensure_unchanged(), &["model changed while it was read"]);
    assert_eq!(*source.bytes().unwrap(), [7]);
}
