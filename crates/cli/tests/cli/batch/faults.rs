//! What used to go wrong in silence during a run.

use super::*;

/// A batch that has made its first picture.
#[cfg(unix)]
fn started(mut command: std::process::Command) -> std::process::Child {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

#[test]
#[cfg(unix)]
fn a_hang_up_under_nohup_is_ignored() {
    let sandbox = Sandbox::new();
    sandbox.write("p.txt", "red --count 40");
    let (own, mut command) = (sandbox.command(&args(&[])), std::process::Command::new("nohup"));
    command.arg(own.get_program()).args(own.get_args()).current_dir(sandbox.path("")).arg("--no-config");
    let child = started(command);
    std::process::Command::new("sh").args(["-c", &format!("kill -HUP {}", child.id())]).status().unwrap();
    assert!(child.wait_with_output().unwrap().status.success());
    assert_eq!(sandbox.contents().len(), 40);
}

#[test]
#[cfg(unix)]
fn a_run_stops_when_its_folder_is_moved() {
    let sandbox = Sandbox::new();
    sandbox.write("p.txt", "red --count 2000");
    let child = started(sandbox.command(&args(&[])));
    fs::rename(sandbox.path("out"), sandbox.path("moved")).unwrap();
    let output = child.wait_with_output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && stderr.contains("moved or deleted"), "{stderr}");
}

#[test]
fn without_metadata_no_path_holds_the_prompt() {
    let sandbox = Sandbox::new();
    sandbox.batch("secret\nsecret --output named", &[]);
    for answer in sandbox.batch("secret\nsecret --output named", &["--no-metadata"]) {
        assert!(!fs::read(sandbox.path(path(&answer))).unwrap().windows(6).any(|bytes| bytes == b"secret"));
    }
}

#[test]
fn a_picture_or_a_latent_that_is_damaged_in_its_middle_is_made_again() {
    let sandbox = Sandbox::new();
    let (text, flags) = ("red --size 128x128 --output a\nblue --size 128x128 --output b\ngreen", &["--save-latent"]);
    sandbox.batch(text, flags);
    let sound = sandbox.contents();
    for name in ["a.png", "b.latent.safetensors"] {
        let mut bytes = sound[name].clone();
        bytes[sound[name].len() / 2] ^= 1;
        sandbox.write(&format!("out/{name}"), bytes);
    }
    let again = sandbox.batch(text, flags);
    assert_eq!(again.iter().map(|answer| answer["skipped"] == true).collect::<Vec<_>>(), [false, false, true]);
    assert!(fs::read(sandbox.path(path(&again[0]))).unwrap() == sound["a.png"]);
    assert!(
        fs::read(sandbox.path(&path(&again[1]).replace(".png", ".latent.safetensors"))).unwrap()
            == sound["b.latent.safetensors"]
    );
}

#[test]
#[cfg(unix)]
fn a_lora_that_is_replaced_by_one_of_equal_size_and_time_is_noticed() {
    let sandbox = Sandbox::new();
    let time = std::time::SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1_700_000_000);
    for value in [0.1, 0.2] {
        sandbox.write_lora("ink.safetensors", value);
        fs::File::options().write(true).open(sandbox.path("ink.safetensors")).unwrap().set_modified(time).unwrap();
        assert_eq!(sandbox.remade("red --lora ink.safetensors", &[]), [1]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_subfolder_may_be_a_link_to_another_disk() {
    let (sandbox, other_disk) = (Sandbox::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    fs::create_dir(sandbox.path("s")).unwrap();
    std::os::unix::fs::symlink(&other_disk, sandbox.path("s/pictures")).unwrap();
    sandbox.run(&crate::support::words("sweep red --model demo --size 16x16 --steps 1 --cfg 1,2 -o s"));
    assert_eq!(other_disk.path().read_dir().unwrap().count(), 2);
}

#[test]
fn a_stream_draws_a_new_seed_for_minus_one_and_echoes_ids() {
    let sandbox = Sandbox::new();
    let stream = [&["batch", "-", "-o", "out", "--json", "--progress"], &FLAGS[..]].concat();
    let ask = || objects(&sandbox.feed(&stream, r#"{"prompt": "red", "seed": -1, "id": "mine"}"#).0);
    let (first, second) = (ask(), ask());
    assert!(first.iter().all(|answer| answer["id"] == "mine") && first[0]["progress"]["total"] == 1);
    assert_ne!(first.last().unwrap()["seed"], second.last().unwrap()["seed"]);
}

#[test]
fn a_title_is_named_and_a_doubtful_row_refused() {
    let sandbox = Sandbox::new();
    let dry_run = ["batch", "p.csv", "--model", "demo", "--dry-run"];
    sandbox.write("p.csv", "My list\nprompt,count\nblue,2");
    assert!(sandbox.run(&dry_run).1.contains("line 1: the rows above the header on line 2 are ignored"));
    sandbox.write("p.csv", "prompt,count\n# 1 red star,1\nblue,2");
    assert!(sandbox.refuse(&dry_run, 2).contains("line 2: this may be a job, or totals or a comment"));
}

#[test]
fn only_repeats_of_a_kind_of_notice_are_folded() {
    let sandbox = Sandbox::new();
    let lines: String = (0..300).map(|n| format!("red --size {}x17\n", 16 + 8 * n)).collect();
    sandbox.write("p.txt", lines + "red --cfg 1 --negative blue");
    let stderr = sandbox.run(&args(&["--dry-run"])).1;
    assert!(stderr.contains("280 more like this") && stderr.contains("has no effect"), "{stderr}");
}
