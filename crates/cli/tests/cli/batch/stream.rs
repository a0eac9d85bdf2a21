//! `batch -`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use candle_core::{Device, safetensors};
use serde_json::Value;

use super::{FLAGS, path};
use crate::support::{Sandbox, native};

fn start(sandbox: &Sandbox, more: &[&str]) -> Child {
    let mut command = sandbox.command(&[&["batch", "-", "-o", "out"], &FLAGS[..], more].concat());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[test]
fn each_line_is_answered_before_the_next_is_sent() {
    let sandbox = Sandbox::new();
    let mut child = start(&sandbox, &["--json"]);
    let (mut input, mut output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut ask = |line: &str| -> Value {
        writeln!(input, "{line}").unwrap();
        serde_json::from_str(&output.next().unwrap().unwrap()).unwrap()
    };
    let first = ask("a red circle");
    assert!(ask("\n# remark\nred --steps 0")["error"].as_str().unwrap().starts_with("steps"));
    let second = ask(r#"{"prompt": "a red circle"}"#);
    assert!(second["line"] == 5 && second["seed"] != first["seed"] && sandbox.path(path(&second)).is_file());

    let skipped = [0.5, 0.5, 0.25].map(|value| {
        sandbox.write_lora("new.safetensors", value);
        fs::rename(sandbox.path("new.safetensors"), sandbox.path("ink.safetensors")).unwrap();
        ask("red --seed 1 --lora ink.safetensors")["skipped"] == true
    });
    assert_eq!(skipped, [false, true, false]);
    drop(input);
    assert_eq!(child.wait().unwrap().code(), Some(2));
    assert_eq!(sandbox.remade("a red circle\na red circle", &[]), [0; 0]);
}

#[test]
fn a_line_sees_the_files_as_they_are_when_it_arrives() {
    let sandbox = Sandbox::new();
    sandbox.install_demo("m");
    fs::create_dir(sandbox.path("m/loras")).unwrap();
    let mut child = start(&sandbox, &[]);
    let (mut input, mut output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut agrees_with_a_new_process = |prompt: &str, options: &str| {
        writeln!(input, "{prompt} --model m {options}").unwrap();
        let picture = sandbox.pixels(&output.next().unwrap().unwrap());
        let alone = ["generate", prompt, "--model", "m", "--overwrite", "-o", "alone.png"];
        sandbox.run(&[&alone[..], &FLAGS[2..], &Vec::from_iter(options.split(' '))].concat());
        assert!(picture == sandbox.pixels("alone.png"), "{prompt} {options}");
        picture
    };

    let before = agrees_with_a_new_process("red", "--seed 1");
    let mut weights = safetensors::load(sandbox.path("m/dit.safetensors"), &Device::Cpu).unwrap();
    let last = weights.get_mut("net.final_layer.linear.weight").unwrap();
    *last = last.neg().unwrap();
    safetensors::save(&weights, sandbox.path("new")).unwrap();
    // Windows refuses to overwrite a model that is in use.
    let is_replaced = fs::write(sandbox.path("m/dit.safetensors"), fs::read(sandbox.path("new")).unwrap()).is_ok();
    assert_eq!(is_replaced, cfg!(unix));
    assert_eq!(agrees_with_a_new_process("red", "--seed 1") != before, is_replaced);

    for (name, seed) in [("ink", "2"), ("later", "3")] {
        sandbox.write_lora(&format!("m/loras/{name}.safetensors"), 0.5);
        agrees_with_a_new_process(&format!("red <lora:{name}>"), &format!("--seed {seed}"));
        fs::copy(sandbox.path("alone.png"), sandbox.path("current.png")).unwrap();
        agrees_with_a_new_process("blue", "--from current.png");
    }
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn without_json_a_refused_line_is_answered_with_an_empty_one() {
    let sandbox = Sandbox::new();
    let mut child = start(&sandbox, &[]);
    let text = b"\xef\xbb\xbfred --output a\r\ncaf\xe9\r\nblue --output b\r\nprompt,seed\r\nred,1\r\n";
    child.stdin.take().unwrap().write_all(text).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), str::from_utf8(&output.stdout)),
        (Some(2), Ok(&*native("out/a.png\n\nout/b.png\n\n")))
    );
    assert!(String::from_utf8_lossy(&output.stderr).contains("line 4: this is a table's header"));
}

#[test]
fn the_last_answer_to_a_request_says_so_and_a_line_cancels_the_one_in_hand() {
    let sandbox = Sandbox::new();
    let mut child = start(&sandbox, &["--json", "--progress"]);
    let (mut input, mut output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    writeln!(input, "red --count 3 --steps 1000 --size 256x256").unwrap();
    assert!(output.next().unwrap().unwrap().contains("progress"));
    writeln!(input, "green --count 2\nblue --steps 1000 --size 256x256 --id b\n{{\"cancel\": \"b\"}}\n/cancel")
        .unwrap();
    drop(input);
    let answers = output.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let answers = answers.filter(|answer| answer["progress"].is_null());
    let seen = answers.map(|it| (it["line"].as_u64().unwrap(), it["cancelled"] == true, it["last"] == true));
    assert_eq!(Vec::from_iter(seen), [(1, true, true), (2, false, false), (2, false, true), (3, true, true)]);
    assert!(child.wait().unwrap().success());
}
