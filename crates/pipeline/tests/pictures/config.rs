//! Reading the config file.

use animaflow_job::{Config, Options};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::studio::*;

/// Version 1 of the file. Every later release must read it so.
const VERSION_1: &str = r#"# Mine
version = 1
model = "demo"
preset = "quick"
Size = [64, 32]
negative = "猫"
lora_dir = ["loras", "more"]
output = "out"
format = "jpg"

[preset.Quick]
steps = 17
sampler = "euler"

[model.anima-base-v1.0]
cfg = 4.5
"#;

fn read(studio: &Studio, bytes: &[u8]) -> anyhow::Result<Config> {
    Config::read(studio.write("config.toml", bytes).as_ref())
}

#[test]
fn version_1_is_read_however_it_was_saved() {
    let studio = Studio::new();
    let utf16 = format!("\u{feff}{VERSION_1}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [VERSION_1.into(), format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n")).into_bytes(), utf16] {
        let config = read(&studio, &bytes).unwrap();
        let defaults =
            [("model", "demo"), ("steps", "17"), ("sampler", "euler"), ("size", "64x32"), ("negative", "猫")];
        assert_eq!(config.defaults, Options::from_pairs(defaults).unwrap());
        assert_eq!(config.folders.loras, ["loras", "more"].map(|name| studio.folder.path().join(name)));
        assert_eq!(config.preferences.output.unwrap().0, studio.folder.path().join("out"));
        assert_eq!(config.preferences.format.unwrap().0, animaflow_files::codec::Format::Jpeg);
    }
    let job = studio.plan_with(VERSION_1, &[("prompt", "a cat"), ("model", "base"), ("preset", "fast")]).unwrap();
    assert_eq!((job.cfg, job.steps()), (4.5, 12));
}

#[test]
fn a_mistake_is_told_with_its_line() {
    let studio = Studio::new();
    let cases = [
        ("stpes = 3", "did you mean steps"),
        ("steps = 0", "from 1 to"),
        ("steps = [1, 2]", "one value"),
        ("size = 832x1216", "not TOML"),
        ("Shift = 4", "twice"),
        ("shift = 4", "not TOML"),
        ("preset = 'nope'", "paper, quality, stock"),
        ("image = 'a.png'", "command line"),
        (r#"model = "C:\Users""#, "single quotes"),
        (r#"model = "D:\new""#, "single quotes"),
        ("version = 2", "update animaflow"),
        ("format = 2", "update animaflow"),
        ("[samplers]", "[presets.NAME]"),
        ("preset.steps = 3", "needs a name"),
        ("preset.a.preset = 'fast'", "cannot name another"),
        ("model.turbo.device = 'cpu'", "move it above"),
    ];
    for (line, remedy) in cases {
        let refused = refusal(read(&studio, format!("shift = 2\n\n{line}\n").as_bytes()));
        assert_says(&refused, &["config.toml, line 3: ", remedy]);
    }
    assert_says(&refusal(read(&studio, b"model = 'demo'\n[model.demo]\n\ncfg = -1")), &["line 4: cfg"]);
    assert_says(&refusal(read(&studio, b"\nnegative = 'caf\xe9'")), &["line 2", "UTF-8"]);
    assert_says(&refusal(read(&studio, &vec![b'\n'; 2 << 20])), &["over 1 MiB"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 300, ..Default::default() })]

    #[test]
    fn any_text_is_read_or_refused_with_its_line(
        text in r#"(\[|\]|\{|\}|model|preset|steps|lora|\.| = |3|'a'|"|\\|猫|\n|\r|, ){0,24}"#
    ) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let result = Config::read(file.path());
        if result.is_err() {
            assert_says(&refusal(result), &[", line "]);
        }
    }
}
