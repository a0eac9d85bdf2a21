//! What all commands have in common: one job gives one file, and none loses a file of the user's.

use std::fs;

use image::{Rgb, RgbImage, RgbaImage};

use crate::support::{Sandbox, words};

const JOB: &str = "--model demo --size 32x32 --steps 2 --cfg 2 --seed 1";

impl Sandbox {
    fn bytes(&self, name: impl AsRef<std::path::Path>) -> Option<Vec<u8>> {
        fs::read(self.path("").join(name)).ok()
    }
}

#[test]
fn one_job_gives_the_same_files_through_every_command() {
    let options = [
        "",
        "--no-metadata",
        "--save-latent",
        "--save-steps",
        "--captions",
        "--format jpg --quality 80",
        "--format webp",
    ];
    for option in options {
        let sandbox = Sandbox::new();
        sandbox.write("p.txt", "a {red|blue} star");
        let commands =
            ["generate 'a {red|blue} star'", "interactive", "batch p.txt", "batch -", "sweep 'a {red|blue} star'"];
        // A sweep's pictures are PNGs, since they are scored.
        let commands = commands.iter().filter(|it| !(it.starts_with("sweep") && option.starts_with("--format")));
        let files = commands.zip(0..).map(|(command, index)| {
            let (stdout, _) =
                sandbox.feed(&words(&format!("{command} -o {index}/ {JOB} {option}")), "a {red|blue} star");
            let picture = std::path::Path::new(stdout.lines().next().unwrap());
            let beside =
                ["latent.safetensors", "steps.safetensors", "txt"].map(|it| sandbox.bytes(picture.with_extension(it)));
            (command, (sandbox.bytes(picture).unwrap(), beside))
        });
        let files = Vec::from_iter(files);
        let (picture, beside) = &files[0].1;
        let is_asked = ["--save-latent", "--save-steps", "--captions"].map(|flag| flag == option);
        assert_eq!(beside.each_ref().map(Option::is_some), is_asked);
        assert_eq!(picture.windows(4).any(|text| text == b"star"), option != "--no-metadata");
        for (command, own) in &files {
            // A sweep keeps each latent for its scores.
            let skipped = usize::from(command.starts_with("sweep") && !is_asked[0]);
            assert!(own.0 == *picture && own.1[skipped..] == beside[skipped..], "{command} {option}");
        }
    }
}

#[test]
fn overwrite_spares_what_the_command_still_needs() {
    let sandbox = Sandbox::new();
    let made =
        sandbox.run(&words(&format!("generate '{{red|blue|green}}' --wildcards all {JOB} --overwrite -o o/x.png"))).0;
    assert_eq!((made.lines().count(), sandbox.list("o").len()), (3, 3));

    sandbox.run(&words(&format!("generate red {JOB} -o start.png")));
    let before = sandbox.bytes("start.png");
    sandbox.write("p.txt", "blue --image start.png --output start\ngreen --image start.png");
    sandbox.run(&words(&format!("batch p.txt -o . {JOB} --overwrite")));
    sandbox.feed(
        &words(&format!("interactive {JOB} --overwrite")),
        "/open start.png\n/repaint 0,0,9,9 -o start.png\n/undo",
    );
    assert!(sandbox.bytes("start.png") == before);
}

#[test]
fn a_preview_replaces_only_a_preview() {
    let sandbox = Sandbox::new();
    RgbImage::from_pixel(32, 32, Rgb([1, 2, 3])).save(sandbox.path("photo.png")).unwrap();
    let generate = |more: &str| words(&format!("generate red {JOB} {more}"));
    assert!(sandbox.refuse(&generate("--preview-file photo.png"), 2).contains("is no preview"));
    assert!(sandbox.refuse(&generate("--preview-file new.png -o new.png"), 2).contains("itself needs"));
    (0..2).for_each(|_| drop(sandbox.run(&generate("--preview-file p.png"))));
    assert!(sandbox.refuse(&generate("--preview-file p.png --image p.png"), 2).contains("itself needs"));
    assert_eq!(sandbox.pixels("photo.png")[(0, 0)], Rgb([1, 2, 3]));
}

#[test]
fn a_bad_file_on_a_later_line_is_found_first_and_blamed_on_that_line() {
    let sandbox = Sandbox::new();
    sandbox.write_lora("ink.safetensors", 0.1);
    sandbox.configure("lora = 'ink.safetensors'");
    RgbImage::new(16390, 16).save(sandbox.path("wide.png")).unwrap();
    let cases = [
        ("--control ink.safetensors --control-image wide.png", "give it as --lora"),
        ("--hires 2 --upscaler ink.safetensors", "give it as --lora"),
        ("--image wide.png --detail 0,0,16,16 --output wide.webp", "WebP"),
        ("<lora:missing>", "missing"),
    ];
    for ((line, cause), flags) in cases.into_iter().flat_map(|case| [(case, "--dry-run"), (case, "-o out")]) {
        sandbox.write("p.txt", format!("red\nblue {line}\ngreen"));
        let error = sandbox.refuse(&words(&format!("batch p.txt {JOB} {flags}")), 2);
        assert!(error.starts_with("error: p.txt, line 2: ") && error.contains(cause), "{error}");
        assert!(!error.contains("config.toml") && !sandbox.path("out").exists(), "{error}");
    }
}

#[test]
fn an_option_or_a_loss_means_the_same_in_each_command() {
    let sandbox = Sandbox::new();
    sandbox.configure("device = 'cpu'\nno-metadata = true");
    assert!(!sandbox.run(&words("batch --example txt")).0.is_empty());
    RgbaImage::from_fn(32, 32, |x, _| [9, 9, 9, 8 * x as u8].into()).save(sandbox.path("glass.png")).unwrap();
    sandbox.write("p.txt", "red");
    sandbox.write_upscaler("up.pth");
    let detail = format!("{JOB} --image glass.png --detail 0,0,16,16");
    for command in [
        &format!("generate red {detail}"),
        &format!("batch p.txt {detail}"),
        "upscale glass.png --upscaler up.pth",
        "convert glass.png",
    ] {
        let (path, said) = sandbox.run(&words(&format!("{command} --format jpg -o out/")));
        assert!(
            said.contains("transparency") && path.trim().ends_with(".jpg") && !path.contains("red"),
            "{path}{said}"
        );
    }
}

#[test]
fn short_help_fits_a_screen_and_a_command_offers_what_it_uses() {
    let sandbox = Sandbox::new();
    for command in ["generate", "interactive", "batch", "sweep", "score", "bench", "upscale", "convert"] {
        let short = sandbox.run(&[command, "-h"]).0;
        assert!(short.lines().count() <= 40, "{short}");
        assert!(short.trim_end().lines().last().unwrap().starts_with(&format!("  animaflow {command} ")), "{short}");
    }
    let offers = |command, option| sandbox.run(&[command, "--help"]).0.contains(option);
    assert!(offers("generate", "--step-cache") && offers("bench", "--dtype") && offers("score", "--seed"));
    assert!(!offers("bench", "--hires") && !offers("score", "--scheduler"));
    assert!(sandbox.run(&words(&format!("bench --runs 1 {JOB}"))).1.contains("bench does not use --steps"));
    let refusal = |name| sandbox.refuse(&["generate", "red", "--sampler", name], 2);
    assert!(refusal("eular").ends_with("did you mean euler?") && refusal("qqqqqq").len() < 120);
}
