//! `sweep` and `score`.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use candle_core::{Device, Tensor};
use image::RgbImage;
use serde_json::Value;

use crate::support::{Sandbox, native};

type Row = HashMap<String, String>;

/// A command on the demo model, with a prompt and the words of `rest`.
fn words<'a>(command: &'a str, prompt: &'a str, rest: &'a str) -> Vec<&'a str> {
    [command, prompt, "--model", "demo", "--size", "32x32"].into_iter().chain(rest.split_whitespace()).collect()
}

fn parse(text: &str) -> Vec<Row> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

fn read(sandbox: &Sandbox, name: &str) -> String {
    fs::read_to_string(sandbox.path(name)).unwrap()
}

fn number(row: &Row, column: &str) -> f64 {
    row[column].parse().unwrap()
}

fn latent(sandbox: &Sandbox, name: &str) -> Vec<f32> {
    let tensors = candle_core::safetensors::load(sandbox.path(&format!("{name}.latent.safetensors")), &Device::Cpu);
    tensors.unwrap()["latent"].flatten_all().unwrap().to_vec1().unwrap()
}

/// The top left corner of the first exact copy of a picture.
fn find(sheet: &RgbImage, picture: &RgbImage) -> Option<(u32, u32)> {
    let corners = (0..=sheet.height() - picture.height())
        .flat_map(|y| (0..=sheet.width() - picture.width()).map(move |x| (x, y)));
    corners
        .into_iter()
        .find(|(left, top)| picture.enumerate_pixels().all(|(x, y, pixel)| sheet.get_pixel(left + x, top + y) == pixel))
}

#[test]
fn a_sweeps_pictures_and_scores_are_those_of_the_jobs_run_alone() {
    let sandbox = Sandbox::new();
    let (paths, messages) =
        sandbox.run(&words("sweep", "a red star", "--sampler euler,heun --steps 2..3 --seed 5 --cfg 1 -o s"));
    assert!(messages.contains("4 pictures and 1 reference, 109 evaluations; estimated time"), "{messages}");
    let rows = parse(&read(&sandbox, "s/results.csv"));
    let listed = rows.iter().map(|row| format!("{} {} {}", row["sampler"], row["steps"], row["nfe"]));
    assert_eq!(listed.collect::<Vec<_>>(), ["euler 2 2", "euler 3 3", "heun 2 3", "heun 3 5"]);
    assert_eq!(
        paths.lines().collect::<Vec<_>>(),
        Vec::from_iter(rows.iter().map(|row| native(&format!("s/{}", row["file"]))))
    );

    let alone =
        |flags: &str| sandbox.run(&words("generate", "a red star", &format!("--seed 5 --cfg 1 --save-latent {flags}")));
    alone("--sampler guided_wls --steps 96 -o reference.png");
    alone("--sampler heun --steps 3 -o alone.png");
    let (last, pixels) = (&rows[3], sandbox.pixels("alone.png"));
    assert_eq!(sandbox.pixels(&format!("s/{}", last["file"])), pixels);
    let (found, wanted) = (latent(&sandbox, "alone"), latent(&sandbox, "reference"));
    let squares: f32 = found.iter().zip(&wanted).map(|(a, b)| (a - b).powi(2)).sum();
    let error = (squares / wanted.iter().map(|b| b * b).sum::<f32>()).sqrt();
    assert!((number(last, "latent_error") / f64::from(error) - 1.0).abs() < 1e-4 && number(last, "seconds") > 0.0);

    for flags in [&["--reference", "reference.png"][..], &[]] {
        let scored = parse(&sandbox.run(&[&["score", "alone.png"], flags].concat()).0);
        for column in ["latent_error", "ssim", "psnr"] {
            assert_eq!(scored[0][column], last[column]);
        }
    }

    // Samplers go down and steps across, after the reference.
    let sheet = sandbox.pixels("s/sheet.png");
    let corner = |name: &str| find(&sheet, &sandbox.pixels(name)).expect(name);
    let [a, b, c, d] = [0, 1, 2, 3].map(|row| corner(&format!("s/{}", rows[row]["file"])));
    assert!(corner("reference.png").0 < a.0 && a.0 < b.0 && a.1 < c.1 && (b.1, c.0, d) == (a.1, a.0, (b.0, c.1)));
}

#[test]
fn the_summary_pairs_each_method_with_the_first() {
    let sandbox = Sandbox::new();
    sandbox.run(&words(
        "sweep",
        "a star",
        "--sampler euler,er_sde --steps 3 --cfg 1,3 --seed 1,2 --reference heun:4 -o s",
    ));
    let (rows, summary) = (parse(&read(&sandbox, "s/results.csv")), parse(&read(&sandbox, "s/summary.csv")));
    let column = |sampler: &str, column| {
        let rows = rows.iter().filter(|row| row["sampler"] == sampler && row["cfg"] == "3");
        <[f64; 2]>::try_from(rows.map(|row| number(row, column)).collect::<Vec<_>>()).unwrap()
    };
    let last = &summary[3];
    assert_eq!(
        ["group", "method", "baseline", "pictures"].map(|name| last[name].as_str()),
        ["cfg 3", "er_sde", "euler", "2"]
    );
    let ([a, b], [c, d]) = (column("er_sde", "latent_error"), column("euler", "latent_error"));
    assert!((number(last, "latent_error_ratio") - (a + b) / (c + d)).abs() < 1e-4);
    let ([a, b], [c, d]) = (column("er_sde", "psnr"), column("euler", "psnr"));
    let (middle, margin) = ((a - c + b - d) / 2.0, 12.7062 * ((a - c) - (b - d)).abs() / 2.0);
    assert!((number(last, "psnr_difference_high") - (middle + margin)).abs() < 1e-2);

    let report = read(&sandbox, "s/report.html");
    assert!(report.contains("er_sde †") && report.contains("means little for a stochastic sampler"));
    assert_eq!(report.matches("<svg class=\"plot\"").count(), 2 * 3 * 2);
    assert_eq!(report.matches("src=\"").count(), report.matches("src=\"data:image/jpeg;base64,").count());
}

#[test]
fn a_killed_sweep_reports_what_it_has_and_then_makes_only_the_rest() {
    let sandbox = Sandbox::new();
    let sweep = |rest| words("sweep", "a star", rest);
    let mut command = sandbox.command(&sweep("--steps 1,2,40,41 --reference euler:3 -o s"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let first = lines.next().unwrap().unwrap();
    lines.next();
    child.kill().unwrap();
    child.wait().unwrap();
    fs::remove_file(sandbox.path(&first)).unwrap();

    sandbox.run(&sweep("--steps 1,2,40,41 --reference euler:3 -o s --report-only"));
    let kept = parse(&read(&sandbox, "s/results.csv")).len();
    assert!(kept < 4 && read(&sandbox, "s/report.html").contains(&format!("{} not made yet", 4 - kept)));

    let (paths, messages) = sandbox.run(&sweep("--steps 1,2,40,41 --reference euler:3 -o s"));
    assert!(
        paths.contains(&first) && messages.contains(&format!("{} made, {} already", 4 - kept, kept + 1)),
        "{messages}"
    );
    let (_, messages) = sandbox.run(&sweep("--steps 1,2,4,40,41 --reference euler:3 -o s"));
    assert!(messages.contains("1 made, 5 already there"), "{messages}");
    assert_eq!(sandbox.list("s/pictures").iter().filter(|name| name.ends_with(".png")).count(), 6);
    assert!(!read(&sandbox, "s/report.html").contains("incomplete"));
}

#[test]
fn shards_agree_on_a_drawn_seed_and_the_last_assembles() {
    let sandbox = Sandbox::new();
    let flags = "--steps 1,2 --count 2 --reference euler:3";
    let shard = |number| sandbox.command(&words("sweep", "a star", &format!("{flags} -o s --shard {number}/3")));
    let children = [1, 2].map(|number| shard(number).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    assert!(
        children.map(|mut child| child.wait().unwrap().success()) == [true; 2]
            && !sandbox.path("s/results.csv").exists()
    );
    assert!(shard(3).output().unwrap().status.success());

    let shared = parse(&read(&sandbox, "s/results.csv"));
    sandbox.run(&words("sweep", "a star", &format!("{flags} -o whole --seed {}", shared[0]["seed"])));
    let whole = parse(&read(&sandbox, "whole/results.csv"));
    assert_eq!((shared.len(), sandbox.list("s/pictures")), (4, sandbox.list("whole/pictures")));
    for (shared, whole) in shared.iter().zip(&whole) {
        assert_eq!(
            sandbox.pixels(&format!("s/{}", shared["file"])),
            sandbox.pixels(&format!("whole/{}", whole["file"]))
        );
        assert_eq!(shared["latent_error"], whole["latent_error"]);
    }
}

#[test]
fn prompts_stay_text() {
    let sandbox = Sandbox::new();
    let prompts = ["<script>alert(1)</script> {{ 7 * 7 }}", "=1+1", "../../up, \"🌸\"\nline"];
    let varied = prompts.map(|prompt| format!("prompt={prompt}"));
    let mut args = words("sweep", prompts[0], "--steps 1 --reference none -n @artist -o s");
    args.extend(["--vary", &varied[1], "--vary", &varied[2]]);
    sandbox.run(&args);
    let rows = parse(&read(&sandbox, "s/results.csv"));
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["prompt"])), [prompts[0], "'=1+1", prompts[2]]);
    assert_eq!(rows[0]["negative"], "'@artist");
    let report = read(&sandbox, "s/report.html");
    assert!(
        !report.contains("<script>alert")
            && ["&lt;script&gt;", "{{ 7 * 7 }}", "🌸"].iter().all(|text| report.contains(text))
    );
    assert_eq!((sandbox.list("."), sandbox.list("s/pictures").len()), (vec!["s".to_owned()], 3));
}

#[test]
fn a_config_saved_by_notepad_is_the_same_sweep_as_flags() {
    let sandbox = Sandbox::new();
    let text = "\u{feff}Prompt = 'a red star'\r\nmodel = 'demo'\r\nsize = '32x32'\r\nseed = 1\r\ncfg_scale = [1, 2.5]\r\n\
                steps = 9\r\nreference = 'none'\r\n[replace]\r\nred = ['blue']\r\n";
    fs::write(sandbox.path("s.toml"), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    sandbox.run(&["sweep", "--config", "s.toml", "--steps", "1", "-o", "s"]);
    let flags = "--seed 1 --cfg 1,2.5 --steps 1 --reference none --replace red --with blue -o s --json";
    let (lines, _) = sandbox.run(&words("sweep", "a red star", flags));
    let objects: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(objects.len() == 4 && objects.iter().all(|object| object["skipped"] == true));
    assert_eq!((&objects[3]["prompt"], &objects[3]["cfg"]), (&"a blue star".into(), &2.5.into()));
    assert_eq!([&objects[2]["passes"], &objects[3]["passes"]], [1.0, 2.0]);
}

#[test]
fn a_lora_is_an_axis_with_its_strengths() {
    let sandbox = Sandbox::new();
    let dit = concat!(env!("CARGO_MANIFEST_DIR"), "/../../models/demo/dit.safetensors");
    let weight = &candle_core::safetensors::load(dit, &Device::Cpu).unwrap()["net.blocks.0.self_attn.v_proj.weight"];
    let halves = [("lora_A", 0), ("lora_B", 1)].map(|(half, side)| {
        let tensor = (weight.narrow(side, 0, 4).unwrap().contiguous().unwrap() * 4.0).unwrap();
        (format!("diffusion_model.blocks.0.self_attn.v_proj.{half}.weight"), tensor)
    });
    candle_core::safetensors::save(&HashMap::from(halves), sandbox.path("ink.safetensors")).unwrap();
    let flags = "--seed 1 --steps 2 --reference none --vary lora=none --vary lora=ink.safetensors:0.5..1:0.5 -o s";
    sandbox.run(&words("sweep", "a star", flags));
    let rows = parse(&read(&sandbox, "s/results.csv"));
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["lora"])), ["", "ink:0.5", "ink:1"]);
    let [plain, half, full] = [0, 1, 2].map(|row| sandbox.pixels(&format!("s/{}", rows[row]["file"])));
    sandbox.run(&words("generate", "a star", "--seed 1 --steps 2 --lora ink.safetensors -o alone.png"));
    assert!(full == sandbox.pixels("alone.png") && full != half && half != plain);

    // A reference that has the PNG's own settings, its LoRA among them, is the same picture.
    let scores = sandbox.run(&["score", "alone.png", "--reference", "flow_wls_3:2"]).0;
    sandbox.run(&["sweep", "--from", "alone.png", "--reference", "flow_wls_3:2", "-o", "again"]);
    for table in [scores, read(&sandbox, "again/results.csv")] {
        assert_eq!(parse(&table)[0]["psnr"], "inf");
    }

    fs::create_dir_all(sandbox.path("m/loras")).unwrap();
    fs::copy(sandbox.path("ink.safetensors"), sandbox.path("m/loras/ink.safetensors")).unwrap();
    sandbox.install_demo("m");
    let tagged = ["sweep", "a star <lora:ink:0.8>", "--model", "m", "--lora", "ink:0.2,1", "--dry-run"];
    assert!(sandbox.refuse(&tagged, 2).contains("take the tag out"));
}

#[test]
fn the_step_cache_is_an_axis_and_saves_evaluations() {
    let sandbox = Sandbox::new();
    sandbox.run(&words("sweep", "a star", "--seed 1 --steps 8 --step-cache 0,4 --reference flow_wls_2:8 -o s"));
    let rows = parse(&read(&sandbox, "s/results.csv"));
    let summary = rows.iter().map(|row| (&*row["step-cache"], number(row, "nfe"), number(row, "latent_error") > 0.0));
    assert_eq!(Vec::from_iter(summary), [("0", 8.0, false), ("4", 6.0, true)]);
    let cached = format!("s/{}", rows[1]["file"]);
    sandbox.run(&["generate", "--from", &cached, "-o", "again.png"]);
    assert!(sandbox.pixels("again.png") == sandbox.pixels(&cached));
    assert!(sandbox.refuse(&["generate", "--from", &cached, "--sampler", "er_sde"], 2).contains("--step-cache 0"));
}

#[test]
fn pngs_with_different_steps_are_not_averaged() {
    let sandbox = Sandbox::new();
    sandbox.run(&words("generate", "a star", "--steps 2 -o a.png"));
    sandbox.run(&words("generate", "a star", "--steps 3 -o b.png"));
    let both = ["sweep", "--vary", "from=a.png", "--vary", "from=b.png", "--reference", "none", "-o", "s"];
    sandbox.run(&both);
    let points = parse(&read(&sandbox, "s/summary.csv"));
    assert_eq!(Vec::from_iter(points.iter().map(|row| [number(row, "steps"), number(row, "nfe")])), [[2.; 2], [3.; 2]]);
    assert!(sandbox.refuse(&[&both[..], &["--count", "2"]].concat(), 2).contains("--seed"));
}

#[test]
fn the_report_shows_a_prompt_whose_phrase_varies() {
    let sandbox = Sandbox::new();
    sandbox.run(&words("sweep", "a red star at dusk", "--steps 1 --replace red --with blue --reference none -o s"));
    assert!(read(&sandbox, "s/report.html").contains("a red star at dusk"));
}

#[test]
fn an_overwritten_picture_leaves_no_latent_to_be_scored() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("p.txt"), "a heart --output one").unwrap();
    for again in [words("generate", "a heart", "-o s/one.png"), words("batch", "p.txt", "-o s")] {
        sandbox.run(&words("generate", "a star", "--steps 1 --save-latent --overwrite -o s/one.png"));
        assert!(sandbox.path("s/one.latent.safetensors").exists());
        sandbox.run(&[&again[..], &["--steps", "1", "--overwrite"]].concat());
        assert!(!sandbox.path("s/one.latent.safetensors").exists());
    }
}

#[test]
fn another_sampler_on_a_png_brings_its_own_scheduler_unless_one_was_chosen() {
    let sandbox = Sandbox::new();
    for (chosen, expected) in [("", "guided_wls"), ("--scheduler beta", "beta")] {
        sandbox.run(&words("generate", "a star", &format!("--steps 2 --overwrite -o a.png {chosen}")));
        sandbox.run(&["sweep", "--from", "a.png", "--sampler", "guided_wls", "--reference", "none", "-o", "s"]);
        assert_eq!(parse(&read(&sandbox, "s/results.csv"))[0]["scheduler"], expected);
    }
}

#[test]
fn a_failed_picture_is_reported_and_the_rest_are_scored() {
    let sandbox = Sandbox::new();
    let vae = concat!(env!("CARGO_MANIFEST_DIR"), "/../../models/demo/vae.safetensors");
    let mut tensors = candle_core::safetensors::load(vae, &Device::Cpu).unwrap();
    candle_core::safetensors::save(&tensors, sandbox.path("sound")).unwrap();
    tensors.entry("decoder.head.2.bias".to_owned()).and_modify(|bias| *bias = (&*bias * f64::NAN).unwrap());
    candle_core::safetensors::save(&tensors, sandbox.path("broken")).unwrap();
    let args = words("sweep", "a star", "--steps 2 --reference euler:3 --vary vae=broken --vary vae=sound -o s");
    let output = sandbox.command(&args).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", String::from_utf8_lossy(&output.stderr));
    let rows = parse(&read(&sandbox, "s/results.csv"));
    assert!(rows.len() == 1 && rows[0]["vae"] == "sound" && number(&rows[0], "latent_error") > 0.0);
    let report = read(&sandbox, "s/report.html");
    assert!(
        ["2 failed", "<li>vae broken: ", "<li>the reference of vae broken: "].iter().all(|text| report.contains(text))
    );
}

#[test]
fn a_dry_run_and_a_refusal_write_nothing() {
    let sandbox = Sandbox::new();
    let sweep = |rest| words("sweep", "a star", rest);
    let (_, messages) = sandbox.run(&sweep("--sampler euler,ab_2 --steps 10..30:10 --dry-run -o s"));
    assert!(messages.contains("6 pictures and 1 reference, 216 evaluations; estimated time"), "{messages}");
    sandbox.run(&["sweep", "--config", "speedups", "--config", "on-demo", "--dry-run"]);
    let (_, messages) = sandbox.run(&["sweep", "--config", "table1", "--config", "on-demo", "--dry-run"]);
    assert!(messages.contains("216 pictures and 24 references (prompt × seed × sampler = 4 × 6 × 9)"), "{messages}");
    RgbImage::new(40, 32).save(sandbox.path("wide.png")).unwrap();
    let refusals = [
        ("--seed 1..50000 --steps 1..9000 -o s", "at most 100000"),
        ("--seed 0..18446744073709551615 -o s", "at most 100000"),
        ("--sampler euler,eulr -o s", "eulr"),
        ("--vary stepz=3 -o s", "did you mean steps"),
        ("--reference wide.png -o s", "the reference is 40x32 and a picture 32x32"),
        ("--reference absent.png -o s", "absent.png"),
        ("--lpips absent.safetensors -o s", "absent.safetensors"),
        ("--config absent.toml -o s", "table1"),
        ("--report-only -o s", "holds no run"),
    ];
    for (flags, words) in refusals {
        let line = sandbox.refuse(&sweep(flags), 2);
        assert!(line.contains(words), "{line}");
    }
    assert!(sandbox.refuse(&sweep("--clip -o s"), 1).contains("--clip-model"));
    assert!(sandbox.refuse(&["score", "wide.png"], 2).contains("--reference PNG"));
    assert_eq!(sandbox.list("."), ["wide.png"]);
}

/// Any weights of the right names and shapes. The study crate checks the values.
fn write_networks(sandbox: &Sandbox) {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/scores");
    let recipes: Value = serde_json::from_slice(&fs::read(data.join("scores.json")).unwrap()).unwrap();
    fs::copy(data.join("tokenizer.json"), sandbox.path("tokenizer.json")).unwrap();
    fs::write(sandbox.path("config.json"), "{}").unwrap();
    for (key, name) in [("lpips_weights", "lpips.safetensors"), ("clip_weights", "model.safetensors")] {
        let tensors = recipes[key].as_array().unwrap().iter().zip(1..).map(|(recipe, number)| {
            let shape: Vec<usize> = serde_json::from_value(recipe["shape"].clone()).unwrap();
            let positions = Tensor::arange(0.0, shape.iter().product::<usize>() as f64, &Device::Cpu)?;
            let wave = (positions.sqr()? * f64::from(number))?.sin()?;
            let tensor = wave.affine(recipe["spread"].as_f64().unwrap(), recipe["centre"].as_f64().unwrap())?;
            Ok((recipe["name"].as_str().unwrap(), tensor.reshape(shape)?))
        });
        let tensors: HashMap<_, _> = tensors.collect::<candle_core::Result<_>>().unwrap();
        candle_core::safetensors::save(&tensors, sandbox.path(name)).unwrap();
    }
}

#[test]
fn a_png_reference_gives_every_score_but_latent_error() {
    let sandbox = Sandbox::new();
    write_networks(&sandbox);
    sandbox.run(&words("generate", "a red star", "--seed 1 --steps 3 --save-latent -o three.png"));
    let scores = "--reference three.png --lpips lpips.safetensors --clip-model .";
    sandbox.run(&words("sweep", "a red star", &format!("--seed 1 --steps 1,3 {scores} -o s")));
    let rows = parse(&read(&sandbox, "s/results.csv"));
    assert_eq!(["latent_error", "ssim", "psnr", "lpips"].map(|name| rows[1][name].as_str()), ["", "1", "inf", "0"]);
    assert!(number(&rows[0], "lpips") > 0.0 && rows[0]["clip_score"] != rows[1]["clip_score"]);

    let (lines, _) = sandbox.run(&Vec::from_iter(format!("score s/pictures --json {scores}").split(' ')));
    let objects: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for column in ["ssim", "psnr", "lpips", "clip_score"] {
        assert_eq!(objects[0][column].as_f64().unwrap() as f32, rows[0][column].parse::<f32>().unwrap());
    }
    assert_eq!(objects[1]["psnr"], "inf");
}
