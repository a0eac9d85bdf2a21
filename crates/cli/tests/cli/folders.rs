//! Where models are, and which one: the config's folder, and the names that `models` lists.

use crate::support::{Sandbox, objects, words};

const QUICK: &str = "--size 16x16 --steps 1 --seed 1 --cfg 1";

fn with_a_folder(more: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.install_demo("comfy");
    sandbox.configure(&format!("model = '{}'\n{more}", sandbox.path("comfy").display()));
    sandbox
}

#[test]
fn the_configs_folder_stays_in_force_whatever_model_is_named() {
    let sandbox = with_a_folder("");
    sandbox.write_lora("comfy/loras/ink.safetensors", 0.5);
    sandbox.write_upscaler("comfy/upscale_models/soft.pth");
    sandbox.run(&words(&format!("generate star --model demo --lora ink {QUICK} -o a.png")));
    sandbox.run(&words("generate --from a.png --model demo -o b.png"));
    assert_eq!(sandbox.pixels("a.png"), sandbox.pixels("b.png"));
    sandbox.run(&words("upscale a.png --model turbo --upscaler soft"));
    assert!(sandbox.run(&words("models pull dit")).0.contains("text_encoder.safetensors"));
}

#[test]
fn every_listed_name_gives_its_own_file() {
    let sandbox = with_a_folder("[models.mine]\nmodel = 'demo'");
    let dit = std::fs::read(sandbox.path("comfy/dit.safetensors")).unwrap();
    let places = [
        "comfy/unet/turbo",
        "comfy/unet/twin",
        "comfy/checkpoints/twin",
        "comfy/unet/comfy",
        "comfy/unet/mine",
        "other/unet/twin",
    ];
    places.iter().for_each(|place| sandbox.write(&format!("{place}.safetensors"), &dit));
    let mut listed = objects(&sandbox.run(&words("models --json --model other")).0);
    listed.retain(|item| item["kind"] == "checkpoint");
    assert_eq!(listed.len(), places.len() + 1);
    sandbox.install_demo("other");
    for item in &listed {
        let (name, path) = (item["name"].as_str().unwrap(), item["path"].as_str().unwrap());
        let pulled = sandbox.run(&["models", "pull", name]).0;
        assert!(name != "mine" && pulled.lines().next().unwrap().ends_with(path), "{name} gives {pulled}");
    }
    assert!(listed.iter().any(|item| item["name"] == "dit"));
}

#[test]
fn a_table_for_no_model_is_named() {
    let tables = ["dmeo", "demo", "Turbo", "dit"].map(|name| format!("[models.{name}]\nsteps = 3\n")).concat();
    let sandbox = with_a_folder(&format!("{tables}[models.mine]\nmodel = 'demo'"));
    for command in ["models", "doctor"] {
        let said = sandbox.run(&[command]).0;
        let lines: Vec<_> = said.lines().filter(|line| line.contains("matches no model")).collect();
        assert!(lines.len() == 1 && lines[0].contains("dmeo"), "{said}");
    }
}

#[test]
#[cfg(unix)]
fn escapes_are_shown_as_text_but_a_piped_path_stays_usable() {
    let (sandbox, name) = (with_a_folder(""), "a\u{1b}]0;x\u{7}\u{9b}");
    sandbox.write_lora(&format!("comfy/loras/{name}.safetensors"), 0.5);
    let file = format!("{name}.png");
    let (path, told) = sandbox.run(&[&["generate", name, "--lora", name, "-o", &file], &words(QUICK)[..]].concat());
    assert!(sandbox.path(path.trim_end()).is_file());
    let json = sandbox.run(&["info", &file, "--json"]).0;
    assert_eq!(objects(&json)[0]["settings"]["prompt"], name);
    sandbox.write("p.jsonl", serde_json::json!({ "prompt": "a\u{9b}" }).to_string());
    let shown = [
        told,
        json,
        sandbox.run(&["info", &file]).0,
        sandbox.run(&["models"]).0,
        sandbox.run(&words("batch p.jsonl --dry-run --json")).0,
        sandbox.refuse(&["info", name], 2),
    ];
    for text in shown {
        assert!(!text.replace('\n', "").contains(char::is_control), "{text:?}");
    }
}
