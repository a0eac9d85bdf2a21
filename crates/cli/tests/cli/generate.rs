use candle_core::{DType, Device};
use serde_json::Value;

use crate::support::{Sandbox, TINY, native};

fn args<'a>(extra: &[&'a str]) -> Vec<&'a str> {
    [&["generate", "a red circle"], &TINY[..], extra].concat()
}

fn object(sandbox: &Sandbox, args: &[&str]) -> Value {
    serde_json::from_str(&sandbox.run(args).0).unwrap()
}

#[test]
fn each_picture_of_a_count_is_the_one_its_seed_gives_alone() {
    let sandbox = Sandbox::new();
    let (paths, _) = sandbox.run(&args(&["--seed", "7", "--count", "2", "--sampler", "er_sde", "-o", "new/folder/"]));
    assert_eq!(paths, native("new/folder/a-red-circle-7.png\nnew/folder/a-red-circle-8.png\n"));
    let mut alone = sandbox.command(&args(&["--seed", "8", "--sampler", "er_sde", "-o", "alone.png"]));
    assert!(alone.env("RAYON_NUM_THREADS", "5").output().unwrap().status.success());
    assert_eq!(sandbox.pixels("new/folder/a-red-circle-8.png"), sandbox.pixels("alone.png"));
    assert_ne!(sandbox.pixels("new/folder/a-red-circle-7.png"), sandbox.pixels("alone.png"));
}

#[test]
fn a_drawn_seed_is_shown_and_repeats_the_picture() {
    let sandbox = Sandbox::new();
    let (line, messages) = sandbox.run(&args(&["--json", "-o", "drawn.png"]));
    let result: Value = serde_json::from_str(&line).unwrap();
    let seed = result["seed"].to_string();
    assert!(messages.contains(&seed) && result["path"] == "drawn.png" && result["timings"]["sample_s"].is_f64());
    sandbox.run(&args(&["--seed", &seed, "-o", "again.png"]));
    assert_eq!(sandbox.pixels("drawn.png"), sandbox.pixels("again.png"));
}

#[test]
fn a_file_is_replaced_only_on_request() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("夜 の街.png"), "precious").unwrap();
    assert_eq!(sandbox.run(&args(&["-o", "夜 の街.png", "--save-latent"])).0, "夜 の街-2.png\n");
    assert_eq!(std::fs::read(sandbox.path("夜 の街.png")).unwrap(), b"precious");
    sandbox.run(&args(&["-o", "夜 の街.png", "--overwrite"]));
    assert_eq!(sandbox.pixels("夜 の街.png").dimensions(), (32, 32));
    assert_eq!(sandbox.list("."), ["夜 の街-2.latent.safetensors", "夜 の街-2.png", "夜 の街.png"]);
}

#[test]
fn the_message_the_pixels_and_the_latent_agree_on_a_rounded_size() {
    let sandbox = Sandbox::new();
    let (_, messages) = sandbox.run(&args(&["--size", "43x21", "-o", "odd", "--save-latent"]));
    assert!(messages.contains("43x21 becomes 40x24"), "{messages}");
    assert_eq!(sandbox.pixels("odd.png").dimensions(), (40, 24));
    let latent =
        &candle_core::safetensors::load(sandbox.path("odd.latent.safetensors"), &Device::Cpu).unwrap()["latent"];
    assert_eq!((latent.dims(), latent.dtype()), (&[16, 3, 5][..], DType::F32));
}

#[test]
fn a_prompt_is_only_words_in_a_file_name() {
    let sandbox = Sandbox::new();
    let (path, messages) = sandbox.run(&[&["generate", "../$(桜) <b>/Red", "--seed", "1"], &TINY[..]].concat());
    assert_eq!(path, "桜-b-red-1.png\n");
    assert!(messages.contains("does not know these words") && messages.contains("circle"), "{messages}");
}

#[test]
fn a_flag_beats_the_preset_and_the_preset_beats_the_catalogue() {
    let sandbox = Sandbox::new();
    let run =
        |extra: &[&str]| object(&sandbox, &[&["generate", "a star", "--model", "demo", "--json"], extra].concat());
    let paper = run(&["--preset", "paper", "--width", "16", "--cfg", "1"]);
    assert_eq!(
        (&paper["sampler"], &paper["steps"], &paper["height"]),
        (&"flow_wls_8".into(), &10.into(), &1280.into())
    );
    let fast = run(&["--preset", "fast", "--steps", "2"]);
    assert_eq!((&fast["sampler"], &fast["steps"], &fast["width"]), (&"guided_wls".into(), &2.into(), &128.into()));
    let stock = run(&["--preset", "stock", "--sigmas", "1,0.5,0", "--size", "16x16"]);
    assert_eq!((&stock["sampler"], &stock["nfe"]), (&"er_sde".into(), &2.into()));
}

#[test]
fn bad_input_is_one_line_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("file"), "").unwrap();
    for (flags, remedy) in [
        (&["--size", "8x512"][..], "from 16 to 4096"),
        (&["--size", "512"], "832x1216"),
        (&["--steps", "0"], "from 1 to"),
        (&["--cfg", "nan"], "from 0 to 100"),
        (&["--cfg", "-2"], "from 0 to 100"),
        (&["--sampler", "eular"], "euler"),
        (&["--preset", "quick"], "draft, fast, none, paper, quality, stock"),
        (&["--sigmas", "1,0.5,0"], "one or the other"),
        (&["-n", "(a:inf)"], "ordinary number"),
        (&["-o", "file/a.png"], &native("cannot write file/a.png")),
        (&["-o", "a.gif"], "end the name in .png"),
        (&["--dit", "file"], "file"),
        (&["--device", "cuda:99"], "--device"),
    ] {
        let line = sandbox.refuse(&args(flags), 2);
        assert!(line.contains(remedy), "{line}");
    }
    assert_eq!(sandbox.list("."), ["file"]);
}

#[test]
fn nan_is_an_error_and_never_a_picture() {
    let sandbox = Sandbox::new();
    let demo = concat!(env!("CARGO_MANIFEST_DIR"), "/../../models/demo");
    for (part, layer) in [("dit", "final_layer.linear.weight"), ("vae", "decoder.head.2.bias")] {
        let mut tensors = candle_core::safetensors::load(format!("{demo}/{part}.safetensors"), &Device::Cpu).unwrap();
        let (_, tensor) = tensors.iter_mut().find(|(name, _)| name.ends_with(layer)).unwrap();
        *tensor = (&*tensor * f64::NAN).unwrap();
        candle_core::safetensors::save(&tensors, sandbox.path("nan.safetensors")).unwrap();
        assert!(sandbox.refuse(&args(&[&format!("--{part}"), "nan.safetensors"]), 1).contains("NaN"));
        assert_eq!(sandbox.list("."), ["nan.safetensors"]);
    }
}

#[cfg(unix)]
#[test]
fn an_interrupt_leaves_only_whole_pictures() {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&args(&["--count", "100000"]));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut paths = BufReader::new(child.stdout.take().unwrap()).lines();
    paths.next().unwrap().unwrap();
    Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    for name in sandbox.list(".") {
        assert_eq!(sandbox.pixels(&name).dimensions(), (32, 32));
    }
}

#[test]
fn bench_doctor_and_completions_answer() {
    let sandbox = Sandbox::new();
    let figures = object(&sandbox, &[&["bench", "--json", "--runs", "1"], &TINY[..]].concat());
    assert!(figures["step_s"].is_f64() && figures["decode_s"].is_f64() && figures["size"] == "32x32");
    assert!(sandbox.run(&["doctor"]).0.contains("attention"));
    assert!(sandbox.run(&["completions", "bash"]).0.contains("--sampler"));
}

#[test]
fn a_missing_file_that_the_config_names_is_told_with_its_line() {
    let sandbox = Sandbox::new();
    for (text, place) in [("cfg = 3\nmodel = '~/nowhere'", "line 2"), ("model = 'demo'\n\nlora = 'gone:0.5'", "line 3")]
    {
        sandbox.configure(text);
        assert!(sandbox.refuse(&["generate", "red"], 2).contains(&format!("config.toml, {place}: ")), "{text}");
    }
    assert!(!sandbox.refuse(&["generate", "red", "--lora", "gone"], 2).contains("config.toml"));
}
