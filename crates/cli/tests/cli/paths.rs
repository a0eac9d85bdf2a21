//! Names and paths, which Windows treats otherwise than Linux.

use crate::support::{Sandbox, TINY, native};

fn with<'a>(args: &[&'a str]) -> Vec<&'a str> {
    [args, &TINY].concat()
}

#[test]
fn printed_paths_have_one_kind_of_separator() {
    let sandbox = Sandbox::new();
    sandbox.write("p.txt", "red --output deep/er/one");
    let (batch, _) = sandbox.run(&with(&["batch", "p.txt", "-o", "out/night"]));
    assert_eq!(batch.trim_end(), native("out/night/deep/er/one.png"));
    let (single, _) = sandbox.run(&with(&["generate", "red", "--seed", "1", "-o", "out/night"]));
    assert_eq!(single.trim_end(), native("out/night/red-1.png"));
}

#[test]
fn a_path_may_pass_260_characters() {
    let (sandbox, folder) = (Sandbox::new(), vec!["d".repeat(100); 3].join("/"));
    sandbox.write("p.txt", "red --output one");
    for made in ["1 made", "1 already there"] {
        assert!(sandbox.run(&with(&["batch", "p.txt", "-o", &folder])).1.contains(made));
    }
    sandbox.run(&with(&["generate", "red", "-o", &format!("{folder}/two.png")]));
    assert_eq!(sandbox.pixels(&format!("{folder}/two.png")).dimensions(), (32, 32));
}

#[test]
fn names_that_differ_only_in_case_are_one_name() {
    let sandbox = Sandbox::new();
    sandbox.write("p.txt", "red --output Hero\nblue --output hERO");
    assert_eq!(sandbox.command(&with(&["batch", "p.txt", "-o", "out"])).output().unwrap().status.code(), Some(2));
    assert!(!sandbox.path("out").exists());
}

#[test]
fn globs_need_no_shell() {
    let sandbox = Sandbox::new();
    sandbox.run(&with(&["generate", "red", "--seed", "1", "--count", "2", "-o", "out/"]));
    assert_eq!(sandbox.run(&["info", "out/*.png", "--json"]).0.lines().count(), 2);
    assert_eq!(sandbox.run(&["score", "out/*.png", "--reference", "out/red-1.png", "--json"]).0.lines().count(), 2);
}

#[test]
fn powershells_byte_order_mark_and_line_ends_are_no_part_of_a_piped_prompt() {
    let (stdout, _) = Sandbox::new().feed(&with(&["batch", "-", "-o", "out", "--json"]), "\u{feff}red\r\n");
    assert_eq!(crate::support::objects(&stdout)[0]["prompt"], "red");
}

#[cfg(windows)]
#[test]
fn what_windows_cannot_name_is_refused_before_sampling() {
    let sandbox = Sandbox::new();
    for name in ["a:b", "con", "sub/NUL.png", "what?"] {
        sandbox.write("p.txt", format!("red --output {name}"));
        let output = sandbox.command(&with(&["batch", "p.txt", "-o", "out"])).output().unwrap();
        assert!(
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("Windows"),
            "{name}"
        );
    }
    assert!(sandbox.refuse(&with(&["generate", "red", "-o", "con"]), 2).contains("Windows"));
    assert_eq!(sandbox.list(""), ["p.txt"]);
}
