//! `info`, `--from` and `--no-metadata`, and input pictures in a batch.

use std::fs;

use serde_json::Value;

use crate::support::{Sandbox, TINY};

fn generate(sandbox: &Sandbox, prompt: &str, flags: &[&str]) {
    sandbox.run(&[&["generate", prompt], &TINY[..], flags].concat());
}

#[test]
fn from_needs_no_prompt_and_writes_the_same_file() {
    let sandbox = Sandbox::new();
    generate(&sandbox, "a red circle", &["-o", "a.png"]);
    assert_eq!(sandbox.run(&["generate", "--from", "a.png", "-o", "b.png"]).1, "");
    assert!(fs::read(sandbox.path("a.png")).unwrap() == fs::read(sandbox.path("b.png")).unwrap());
    assert_eq!(sandbox.command(&["generate", "--model", "demo"]).output().unwrap().status.code(), Some(2));
}

#[test]
fn info_shows_the_settings_and_no_control_character() {
    let sandbox = Sandbox::new();
    let prompt = "a red circle\n\u{1b}[2J 猫";
    generate(&sandbox, prompt, &["--seed", "7", "-o", "a.png"]);
    let (text, _) = sandbox.run(&["info", "a.png"]);
    assert!(text.starts_with("prompt          a red circle\n                \\u001b[2J 猫\n"), "{text}");
    assert!(text.contains("\nseed            7\n"), "{text}");
    let object: Value = serde_json::from_str(&sandbox.run(&["info", "a.png", "--json"]).0).unwrap();
    assert_eq!([&object["settings"]["prompt"], &object["dialect"], &object["model"]], [prompt, "animaflow", "demo"]);
}

#[test]
fn info_refuses_what_holds_no_settings() {
    let sandbox = Sandbox::new();
    generate(&sandbox, "a red circle", &["--no-metadata", "-o", "bare.png"]);
    fs::write(sandbox.path("text.png"), "a red circle").unwrap();
    for (file, cause) in [("bare.png", "no settings"), ("text.png", "not a PNG"), ("gone.png", "cannot read")] {
        let line = sandbox.refuse(&["info", file], 2);
        assert!(line.contains(file) && line.contains(cause), "{line}");
    }
}

#[test]
fn a_batch_replays_a_png_and_redoes_a_line_whose_picture_has_changed() {
    let sandbox = Sandbox::new();
    generate(&sandbox, "a red circle", &["-o", "a.png"]);
    let lines = [r#"{"from": "a.png"}"#, r#"{"from": "a.png", "image": "in.png", "denoise": 0.5}"#];
    fs::write(sandbox.path("jobs.jsonl"), lines.join("\n")).unwrap();
    for (shade, summary) in [(0, "2 made"), (0, "0 made"), (9, "1 made")] {
        image::RgbImage::from_pixel(32, 32, [shade; 3].into()).save(sandbox.path("in.png")).unwrap();
        let (paths, messages) = sandbox.run(&["batch", "jobs.jsonl", "-o", "out"]);
        assert!(messages.contains(summary), "{messages}");
        assert!(paths.lines().any(|path| sandbox.pixels(path) == sandbox.pixels("a.png")));
    }
}

#[test]
fn info_shows_every_file_that_it_can_read() {
    let sandbox = Sandbox::new();
    generate(&sandbox, "a red circle", &["-o", "a.png"]);
    generate(&sandbox, "a blue star", &["-o", "b.webp"]);
    let (text, _) = sandbox.run(&["info", "a.png", "b.webp"]);
    assert!(text.starts_with("file            a.png\nprompt          a red circle\n"), "{text}");
    assert!(text.contains("\n\nfile            b.webp\nprompt          a blue star\n"), "{text}");

    let output = sandbox.command(&["info", "a.png", "gone.png", "b.webp", "--json"]).output().unwrap();
    let [lines, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let paths: Vec<_> =
        lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["path"].clone()).collect();
    assert_eq!((output.status.code(), paths), (Some(2), vec!["a.png".into(), "b.webp".into()]));
    assert!(errors.contains("gone.png: cannot read") && errors.contains("1 of 3"), "{errors}");
}
