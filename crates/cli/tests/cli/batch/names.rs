//! Where pictures go, and what they may not replace.

use std::fs;

use super::{args, objects, path};
use crate::support::{Sandbox, native};

#[test]
fn a_prompt_cannot_steer_its_file_name() {
    let sandbox = Sandbox::new();
    let prompts = ["../../up", "<script>alert(1)</script>", "=1+1", "🌸", "/etc/猫"];
    let answers = sandbox.batch(&prompts.join("\n"), &["--seed", "3"]);
    for ((answer, prompt), slug) in
        answers.iter().zip(prompts).zip(["up", "script-alert-1-script", "1-1", "picture", "etc-猫"])
    {
        assert_eq!(answer["prompt"], prompt);
        assert!(path(answer).starts_with(&native(&format!("out/{slug}-3-"))), "{answer}");
    }
    assert_eq!((sandbox.list(""), sandbox.contents().len()), (vec!["out".to_owned(), "p.txt".to_owned()], 5));
}

#[test]
fn a_line_can_name_its_file_or_its_folder() {
    let answers =
        Sandbox::new().batch("red --output a/b\nred --output c.png --count 2\nred --output d/", &["--seed", "3"]);
    let paths: Vec<_> = answers.iter().map(path).collect();
    assert_eq!(paths[..3], ["out/a/b.png", "out/c-3.png", "out/c-4.png"].map(native));
    assert!(paths[3].starts_with(&native("out/d/red-3-")), "{paths:?}");
}

#[test]
fn no_file_is_replaced_or_taken_for_a_picture_that_it_is_not() {
    let sandbox = Sandbox::new();
    let run = |prompt: &str, more: &[&str]| {
        let answer = sandbox.batch(&format!("{prompt} --output hero"), more).remove(0);
        (path(&answer).to_owned(), answer["skipped"] == true)
    };
    fs::create_dir(sandbox.path("out")).unwrap();
    fs::write(sandbox.path("out/hero.png"), "the user's own").unwrap();
    assert_eq!(run("red", &[]), (native("out/hero-2.png"), false));
    assert_eq!(run("blue", &[]), (native("out/hero-3.png"), false));
    assert_eq!(run("red", &[]), (native("out/hero-2.png"), true));
    let before = sandbox.contents();
    assert_eq!(before["hero.png"], b"the user's own");

    for (prompt, earlier) in [("red", "hero-2.png"), ("blue", "hero-3.png"), ("red", "hero-2.png")] {
        assert_eq!(run(prompt, &["--overwrite"]), (native("out/hero.png"), false));
        assert!(sandbox.contents()["hero.png"] == before[earlier]);
    }
    assert_eq!(run("red", &["--overwrite"]), (native("out/hero.png"), true));

    sandbox.write_picture("out/hero.png", 0);
    assert_eq!(run("red", &[]), (native("out/hero-2.png"), false));
    assert_eq!(sandbox.pixels("out/hero.png")[(0, 0)].0, [0; 3]);
    assert_eq!(sandbox.contents().len(), 3);
}

#[test]
fn a_failure_is_recorded_and_the_rest_go_on() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("out")).unwrap();
    fs::write(sandbox.path("out/blocked"), "a file, not a folder").unwrap();
    let text = "red\nblue --output blocked/b\ngreen";
    fs::write(sandbox.path("p.txt"), text).unwrap();
    let output = sandbox.command(&args(&[])).output().unwrap();
    let answers = objects(str::from_utf8(&output.stdout).unwrap());
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(answers.iter().map(|answer| answer["error"].is_string()).collect::<Vec<_>>(), [false, true, false]);
    assert!(String::from_utf8_lossy(&output.stderr).contains(&native("p.txt, line 2: cannot write out/blocked/b.png")));
    assert_eq!(sandbox.list("out/.animaflow/failed").len(), 1);

    fs::remove_file(sandbox.path("out/blocked")).unwrap();
    assert_eq!(sandbox.remade(text, &[]), [2]);
    assert_eq!(sandbox.list("out/.animaflow/failed").len(), 0);
}

#[test]
fn a_folder_of_a_later_release_is_left_alone() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("p.txt"), "red").unwrap();
    fs::create_dir_all(sandbox.path("out/.animaflow")).unwrap();
    for (header, cause) in [(r#"{"format": 99}"#, "update animaflow"), ("{", "is damaged")] {
        fs::write(sandbox.path("out/.animaflow/run.json"), header).unwrap();
        assert!(sandbox.refuse(&args(&[]), 2).contains(cause));
        assert_eq!(sandbox.list("out/.animaflow"), ["run.json"]);
    }
}
