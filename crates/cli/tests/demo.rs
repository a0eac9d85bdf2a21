//! The demo model draws what it is asked to, through the real binary.

#[path = "demo/figures.rs"]
mod figures;

use std::path::{Path, PathBuf};
use std::process::Command;

use candle_core::Device;
use figures::{figures, shows};
use image::RgbImage;

const HELD_OUT: &str = include_str!("data/demo/held_out.txt");

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/demo").join(name)
}

fn open(file: impl AsRef<Path>) -> RgbImage {
    image::open(file).unwrap().into_rgb8()
}

/// Runs a command on the demo model and returns the pictures whose paths it printed.
fn run(command: &[&str], options: &[&str], output: &Path) -> Vec<RgbImage> {
    let result = Command::new(env!("CARGO_BIN_EXE_animaflow"))
        .args(command)
        .args(["--model", "demo", "--device", "cpu", "--no-config"])
        .args(options)
        .arg("-o")
        .arg(output)
        .output()
        .unwrap();
    assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
    String::from_utf8(result.stdout).unwrap().lines().map(open).collect()
}

fn generate(prompt: &str, options: &[&str]) -> Vec<RgbImage> {
    run(&["generate", prompt], options, tempfile::tempdir().unwrap().path())
}

/// How many of the first `count` held-out captions are drawn rightly, each with its index as the seed.
fn held_out_score(count: usize, options: &[&str]) -> usize {
    let is_right = |&(seed, caption): &(usize, &str)| {
        let picture = &generate(caption, &[options, &["--seed", &seed.to_string()]].concat())[0];
        let right = shows(picture, caption);
        if !right {
            println!("seed {seed}, {caption}: {:?}", figures(picture));
        }
        right
    };
    let score = HELD_OUT.lines().enumerate().take(count).filter(is_right).count();
    println!("{score} of {count} right with {options:?}");
    score
}

#[test]
fn draws_twenty_held_out_captions() {
    assert!(held_out_score(20, &[]) >= 18);
}

#[test]
#[ignore = "draws 200 pictures"]
fn draws_all_held_out_captions() {
    assert!(held_out_score(200, &[]) >= 180);
}

#[test]
#[ignore = "draws 200 pictures with the flags in ANIMAFLOW_DEMO_OPTIONS"]
fn draws_all_held_out_captions_under_any_options() {
    let options = std::env::var("ANIMAFLOW_DEMO_OPTIONS").unwrap_or("--dtype int8-all".into());
    assert!(held_out_score(200, &Vec::from_iter(options.split_whitespace())) >= 168);
}

#[test]
#[ignore = "draws 400 pictures"]
fn strong_guidance_bends_the_shapes() {
    let [unguided, overdone] = ["1", "4"].map(|cfg| held_out_score(200, &["--cfg", cfg]));
    assert!(overdone + 20 < unguided);
}

#[test]
fn a_negative_prompt_takes_its_colour_away() {
    let with_red = |negative| {
        let pictures = generate("a circle", &["--negative", negative, "--seed=0", "--count=48", "--steps=12"]);
        pictures.iter().filter(|picture| figures(picture).iter().any(|figure| figure.colour == "red")).count()
    };
    let (free, forbidden) = (with_red(""), with_red("red"));
    println!("of 48 pictures, {free} have a red figure, and {forbidden} with the negative");
    // One colour in six is red.
    assert!(free >= 4 && forbidden <= free / 4);
}

/// How many of 32 pictures pass the check.
fn steered(prompt: &str, options: &[&str], check: impl Fn(&RgbImage) -> bool) -> usize {
    let pictures = generate(prompt, &[options, &["--seed=0", "--count=32", "--steps=12"]].concat());
    let count = pictures.iter().filter(|picture| check(picture)).count();
    println!("{count} of 32 for {prompt:?} with {options:?}");
    count
}

#[test]
#[ignore = "draws 64 pictures"]
fn regions_put_each_figure_in_its_half() {
    let is_placed = |picture: &RgbImage| {
        let mut found = Vec::from_iter(figures(picture).iter().map(|it| (it.colour, it.shape, it.centre[0] < 64.0)));
        found.sort();
        found == [("blue", Some("star"), false), ("red", Some("heart"), true)]
    };
    let halves = ["--region=0,0,64,128=a red heart", "--region=64,0,64,128=a blue star"];
    let [free, placed] = [&[][..], &halves].map(|options| steered("a red heart and a blue star", options, is_placed));
    assert!(placed >= free + 8);
}

#[test]
#[ignore = "draws 64 pictures"]
fn nag_takes_a_colour_away_at_cfg_1() {
    let with_red = |options: &[&str]| {
        let is_red = |picture: &RgbImage| figures(picture).iter().any(|figure| figure.colour == "red");
        steered("a circle", &[options, &["--cfg=1", "--negative=red"]].concat(), is_red)
    };
    let free = with_red(&[]);
    assert!(free >= 4 && with_red(&["--nag=2"]) <= free / 4);
}

#[test]
#[ignore = "draws 96 pictures"]
fn a_small_variation_keeps_the_layout() {
    let centres = |more: &str| {
        let centre = |seed: usize| {
            let (seed, variation) = (format!("--seed={seed}"), format!("--variation={}:{more}", seed + 1000));
            let picture = &generate("a red heart at sunset", &[&seed, &variation, "--steps=12"])[0];
            figures(picture).first().map_or([f32::NAN; 2], |figure| figure.centre)
        };
        Vec::from_iter((0..32).map(centre))
    };
    let own = centres("0");
    let [small, whole] = ["0.1", "1"].map(|strength| {
        let kept = centres(strength).iter().zip(&own).filter(|(a, b)| (a[0] - b[0]).hypot(a[1] - b[1]) < 16.0).count();
        println!("at strength {strength}, {kept} of 32 hearts stay within 16 pixels");
        kept
    });
    assert!(small >= 20 && whole <= small / 2);
}

#[test]
fn seeds_place_a_figure_differently() {
    let pictures = generate("a red circle at sunset", &["--seed=0", "--count=8"]);
    let cells = pictures.iter().map(|picture| figures(picture)[0].centre.map(|along| along as u32 / 16));
    assert!(cells.collect::<std::collections::HashSet<_>>().len() >= 5);
}

#[test]
fn the_pixel_check_rejects_each_wrong_word() {
    let picture = open(data("golden.png"));
    let caption = "a red heart on the left and a yellow star at the top";
    assert!(shows(&picture, caption));
    let wrong_words: [(&str, &[&str]); 4] = [
        ("red", &["yellow", "green", "blue", "purple", "white"]),
        ("heart", &["circle", "square", "triangle", "star"]),
        ("left", &["right", "middle"]),
        (" and a yellow star at the top", &[""]),
    ];
    for (word, others) in wrong_words {
        for other in others {
            assert!(!shows(&picture, &caption.replace(word, other)), "{other:?} passed for {word:?}");
        }
    }
}

#[test]
fn matches_diffusers_and_transformers() {
    let folder = tempfile::tempdir().unwrap();
    let command = ["generate", "A red heart on the left, and a yellow star at the top at sunset."];
    let options = ["--seed=7", "--steps=8", "--cfg=4", "--sampler=euler", "--dtype=f32", "--save-latent"];
    let picture = &run(&command, &options, &folder.path().join("own.png"))[0];

    let latent = |file: PathBuf| -> Vec<f32> {
        candle_core::safetensors::load(file, &Device::Cpu).unwrap()["latent"].flatten_all().unwrap().to_vec1().unwrap()
    };
    let (own, golden) = (latent(folder.path().join("own.latent.safetensors")), latent(data("golden.safetensors")));
    assert_eq!(own.len(), golden.len());
    let squared_error: f32 = own.iter().zip(&golden).map(|(a, b)| (a - b).powi(2)).sum();
    let error = (squared_error / golden.iter().map(|value| value * value).sum::<f32>()).sqrt();
    println!("relative error of the latent: {error:e}");
    assert!(error < 1e-4);

    let expected = open(data("golden.png"));
    assert_eq!(picture.dimensions(), expected.dimensions());
    assert!(picture.iter().zip(expected.iter()).all(|(a, b)| a.abs_diff(*b) <= 1));
}
