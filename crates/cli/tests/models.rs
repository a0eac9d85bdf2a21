//! `animaflow models`, offline, with a cache of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

const ANIMA: &str = "models--circlestone-labs--Anima/snapshots/f973fc41ec7545364ac9776c2440285f43ff2a30/split_files";

/// The exit code, standard output and standard error.
fn models(home: &Path, arguments: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_animaflow"));
    command.env("HF_HOME", home).env("HF_HUB_CACHE", home.join("hub")).env("HF_HUB_OFFLINE", "1");
    let output = command.arg("models").args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn put(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn the_list_says_what_is_left_to_download() {
    let home = tempfile::tempdir().unwrap();
    let (code, list, _) = models(home.path(), &[]);
    assert_eq!(code, 0);
    for line in ["anima-aesthetic-v1.1 (default): 5.6 GB to download", "non-commercial", "demo: built in"] {
        assert!(list.contains(line), "{list}");
    }
    put(&home.path().join("hub").join(ANIMA).join("text_encoders/qwen_3_06b_base.safetensors"), "");
    let objects = models(home.path(), &["--json"]).1;
    let turbo =
        objects.lines().map(|line| line.parse::<Value>().unwrap()).find(|model| model["name"] == "anima-turbo-v1.1");
    let turbo = turbo.unwrap();
    assert_eq!((&turbo["ready"], &turbo["missing_bytes"]), (&json!(false), &json!(4182230656u64 + 253806246)));
}

#[test]
fn pull_prints_paths_and_tells_mistakes_from_failures() {
    let home = tempfile::tempdir().unwrap();
    let commit = "a".repeat(40);
    let lora = home.path().join("hub").join("models--a--b").join("snapshots").join(&commit).join("ink.safetensors");
    put(&lora, "a LoRA");
    let (code, paths, _) = models(home.path(), &["pull", "demo", &format!("hf:a/b/ink.safetensors@{commit}")]);
    assert_eq!((code, paths), (0, format!("{}\n", lora.display())));

    let (code, _, message) = models(home.path(), &["pull"]);
    assert!(code == 1 && message.contains("anima-aesthetic-v1.1") && message.contains("--model demo"), "{message}");
    let (code, _, message) = models(home.path(), &["pull", "base", "tubro"]);
    assert!(code == 2 && message.contains("did you mean turbo"), "{message}");
}
