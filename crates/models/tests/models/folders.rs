//! Folders as ComfyUI's users keep them.

use std::fs;

use animaflow_anima::Source;
use animaflow_models::{Kind, ModelChoice, ModelFiles, Part};

use crate::support::*;

#[test]
fn a_models_folder_is_used_in_place_however_it_is_named() {
    let machine = Machine::new();
    let installed = machine.install("portable/ComfyUI/models");
    let models = "portable/ComfyUI/models";
    for name in [models, "portable/ComfyUI", "portable", "portable/ComfyUI/models/diffusion_models/tuned.safetensors"] {
        let model = machine.find(&machine.choose(name)).unwrap();
        assert_eq!((model.name(), model.catalogue_name(), model.settings()), ("tuned", None, &[][..]));
        assert!(model.library().files(Kind::Network(Part::Dit)).unwrap()[0].path.starts_with(machine.path(models)));
        assert_eq!(model.fetch(&machine).unwrap(), installed);
    }
    assert_eq!(machine.notices(), [""; 0]);
}

#[test]
fn other_models_are_passed_over() {
    let machine = Machine::new();
    let foreign = zeros(&[("double_blocks.0.img_attn.qkv.weight", &[4, 4])]);
    for name in ["unet/flux", "checkpoints/sdxl", "clip/clip_l", "VAE/ae"] {
        machine.put(&format!("models/{name}.safetensors"), &foreign);
    }
    machine.put("models/clip/qwen_3_4b.safetensors", &other_qwen());
    machine.put("models/checkpoints/half_copied.safetensors", &foreign[..20]);
    machine.put("models/unet/put_unet_files_here", b"");
    machine.put("models/unet/.trash/old.safetensors", DIT);
    machine.put("models/loras/misplaced.safetensors", DIT);
    let expected = ModelFiles {
        dit: machine.put("models/unet/アニマ/v2/My Tune.SafeTensors", DIT),
        text_encoder: machine.put("models/clip/anima/te.safetensors", TEXT_ENCODER),
        vae: machine.put("models/VAE/q.safetensors", VAE),
        qwen_tokenizer: machine.put("comfy/text_encoders/qwen25_tokenizer/vocab.json", b""),
        t5_tokenizer: machine.put("comfy/text_encoders/t5_tokenizer/tokenizer.json", T5),
    };
    assert_eq!(machine.files(&machine.choose("models")), expected);
    assert_says(&machine.notices()[0], &["using", "te.safetensors as the text encoder"]);
}

#[test]
#[cfg(unix)]
fn links_are_followed_and_counted_once() {
    use std::os::unix::fs::symlink;
    let machine = Machine::new();
    machine.install("drive");
    fs::remove_dir_all(machine.path("drive/tokenizers")).unwrap();
    machine.put("ComfyUI/comfy/text_encoders/qwen25_tokenizer/vocab.json", b"");
    let t5 = machine.put("ComfyUI/comfy/text_encoders/t5_tokenizer/tokenizer.json", T5);
    symlink(machine.path("drive"), machine.path("ComfyUI/models")).unwrap();
    symlink("diffusion_models", machine.path("drive/unet")).unwrap();
    symlink(".", machine.path("drive/vae/loop")).unwrap();
    symlink("unmounted", machine.path("drive/vae/gone.safetensors")).unwrap();
    let files = machine.files(&machine.choose("ComfyUI/models"));
    assert_eq!(path_of(&files.dit), machine.path("ComfyUI/models/diffusion_models/tuned.safetensors"));
    assert_eq!(files.t5_tokenizer, t5);
}

#[test]
fn several_candidates_are_listed_and_can_be_chosen_by_name() {
    let machine = Machine::new();
    machine.install("models");
    let other = machine.put("models/checkpoints/sub/other.v2.safetensors", DIT);
    let choice = machine.choose("models");
    assert_bad_input(machine.find(&choice), &["2 files", "other.v2.safetensors", "tuned.safetensors", "--dit"]);
    for name in ["other.v2", "other.v2.safetensors", "checkpoints/sub/other.v2.safetensors"] {
        assert_eq!(machine.files(&ModelChoice { dit: Some(name.into()), ..choice.clone() }).dit, other);
    }
    machine.put("models/vae/wan.safetensors", VAE);
    assert_bad_input(machine.find(&ModelChoice { dit: Some("tuned".into()), ..choice }), &["wan.safetensors", "--vae"]);
}

#[test]
fn an_all_in_one_file_brings_its_own_networks() {
    let machine = Machine::new();
    let installed = machine.install("models");
    fs::remove_file(path_of(&installed.dit)).unwrap();
    let name = "models/checkpoints/whole.safetensors";
    let whole = machine.put(name, &all_in_one());
    let expected = ModelFiles { dit: whole.clone(), text_encoder: whole.clone(), vae: whole, ..installed };
    let as_dit = ModelChoice { dit: machine.text(name), ..ModelChoice::default() };
    for choice in [machine.choose("models"), machine.choose(name), as_dit.clone()] {
        assert_eq!(machine.files(&choice), expected);
    }
    let vae = machine.put("own.safetensors", VAE);
    assert_eq!(machine.files(&ModelChoice { vae: machine.text("own.safetensors"), ..as_dit }).vae, vae);
}

#[test]
fn loose_files_work_as_a_folder_and_one_by_one() {
    let machine = Machine::new();
    let expected = ModelFiles {
        dit: machine.put("loose/c.safetensors", DIT),
        text_encoder: machine.put("loose/a.safetensors", TEXT_ENCODER),
        vae: machine.put("loose/b.safetensors", VAE),
        qwen_tokenizer: machine.put("loose/qwen.json", QWEN),
        t5_tokenizer: machine.put("loose/t5.json", T5),
    };
    assert_eq!(machine.files(&machine.choose("loose")), expected);
    let choice = ModelChoice {
        dit: machine.text("loose/c.safetensors"),
        text_encoder: machine.text("loose/a.safetensors"),
        vae: machine.text("loose/b.safetensors"),
        tokenizers: machine.text("loose"),
        ..ModelChoice::default()
    };
    assert_eq!(machine.files(&choice), expected);
}

#[test]
fn a_damaged_file_is_never_replaced_by_a_download() {
    let machine = Machine::new();
    for index in 0..3 {
        let installed = machine.install("models");
        let (source, bytes) =
            &[(installed.dit, DIT), (installed.text_encoder, TEXT_ENCODER), (installed.vae, VAE)][index];
        fs::write(path_of(source), &bytes[..bytes.len() / 2]).unwrap();
        assert_bad_input(machine.find(&machine.choose("models")), &[&source.to_string(), "cut short"]);
    }
    fs::write(path_of(&machine.install("models").vae), TEXT_ENCODER).unwrap();
    assert_bad_input(machine.find(&machine.choose("models")), &["qwen_image_vae.safetensors", "not a VAE"]);
}

#[test]
fn a_folder_without_anima_leads_to_no_download() {
    let machine = Machine::new();
    machine.put("models/vae/qwen_image_vae.safetensors", VAE);
    assert_bad_input(machine.find(&machine.choose("models")), &["no Anima diffusion model", "--dit aesthetic"]);
}

#[test]
fn wrong_options_get_one_line() {
    let machine = Machine::new();
    machine.put("photos/cat.png", b"");
    machine.put("vae.safetensors", VAE);
    let demo = named("demo");
    assert_bad_input(machine.find(&named("tubro")), &["tubro", "did you mean turbo"]);
    assert_bad_input(machine.find(&machine.choose("absent")), &["absent", "anima-base-v1.0", "demo"]);
    assert_bad_input(machine.find(&machine.choose("photos")), &["photos", "diffusion_models"]);
    assert_bad_input(machine.find(&machine.choose("vae.safetensors")), &["this is a VAE", "--vae"]);
    assert_bad_input(machine.find(&ModelChoice { vae: machine.text("absent"), ..demo.clone() }), &["--vae", "absent"]);
    assert_bad_input(machine.find(&ModelChoice { dit: machine.text("photos"), ..demo.clone() }), &["not a file"]);
    assert_bad_input(
        machine.find(&ModelChoice { tokenizers: machine.text("photos"), ..demo }),
        &["photos", "qwen.json"],
    );
}

#[test]
fn the_demo_needs_no_file_and_lends_its_parts() {
    let machine = Machine::new();
    let model = machine.find(&named("demo")).unwrap();
    assert_eq!(model.catalogue_name(), Some("demo"));
    assert!(model.settings().contains(&("size".into(), "128x128".into())));
    let demo = model.fetch(&machine).unwrap();
    assert!(demo.dit == Source::Embedded { name: "demo/dit.safetensors", bytes: DIT });
    let dit = machine.put("tuned.safetensors", DIT);
    let files = machine.files(&ModelChoice { dit: machine.text("tuned.safetensors"), ..named("demo") });
    assert!(files == ModelFiles { dit, ..demo });
}

#[test]
fn diffusers_and_gguf_files_are_candidates() {
    let machine = Machine::new();
    let copy = |sample: &str, folder: &str| machine.put(&format!("{folder}/{sample}"), &format_sample(sample));
    copy("diffusers/text_conditioner/diffusion_pytorch_model.safetensors", "hub");
    let expected = ModelFiles {
        dit: copy("diffusers/transformer/diffusion_pytorch_model.safetensors", "hub"),
        text_encoder: copy("diffusers/text_encoder/model.safetensors", "hub"),
        vae: copy("diffusers/vae/diffusion_pytorch_model.safetensors", "hub"),
        qwen_tokenizer: machine.put("hub/diffusers/tokenizer/tokenizer.json", QWEN),
        t5_tokenizer: machine.put("hub/diffusers/t5_tokenizer/tokenizer.json", T5),
    };
    assert_eq!(machine.files(&machine.choose("hub/diffusers")), expected);
    assert!(path_of(&expected.all().unwrap()[5]).parent().unwrap().ends_with("text_conditioner"));

    let installed = machine.install("models");
    fs::remove_file(path_of(&installed.dit)).unwrap();
    let (dit, text_encoder) = (copy("dit.gguf", "models/unet"), copy("text_encoder.gguf", "models/clip"));
    assert_eq!(machine.files(&machine.choose("models")), ModelFiles { dit, text_encoder, ..installed });
}

#[test]
fn a_name_is_any_end_of_a_path_and_only_the_first_wrong_names_get_advice() {
    let machine = Machine::new();
    machine.install("models");
    let [ink, other, _] =
        ["a/ink", "b/Ink", "a/inky"].map(|name| machine.put(&format!("models/loras/{name}.safetensors"), b""));
    let model = machine.find(&machine.choose("models")).unwrap();
    let (library, ink, other) = (model.library(), path_of(&ink), path_of(&other));
    assert_eq!(library.matching(Kind::Lora, "INK").unwrap(), [ink, other]);
    assert_eq!(library.matching(Kind::Lora, r"loras\B\ink.safetensors").unwrap(), [other]);
    assert!(
        ["in", "nk", "oras/a/ink", "a", ""].iter().all(|name| library.matching(Kind::Lora, name).unwrap().is_empty())
    );

    let refusal = |name: &str| library.find(Kind::Lora, name).unwrap_err().to_string();
    let advised = (0..30).filter(|number| refusal(&format!("inky{number}")).contains("did you mean"));
    assert_eq!(advised.count(), 20);
    assert!(refusal("inky0").contains("did you mean"));
    machine.put("models/loras/inky0.safetensors", b"");
    assert!(model.refresh() && library.find(Kind::Lora, "inky0").is_ok());
}
