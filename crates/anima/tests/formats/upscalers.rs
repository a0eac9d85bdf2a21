//! Upscalers against spandrel, on random weights. scripts/upscalers.py made the files.

use animaflow_anima::Source;
use animaflow_anima::upscaler::{TILE, Upscaler};
use animaflow_ops::{Backend, Precision};
use anyhow::Result;
use candle_core::{DType, Device};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use safetensors::Dtype;

use crate::files::{self, Draft, Entry, data, in_memory};
use crate::{assert_refused, f32_backend};

const PTH_FILES: [&str; 3] =
    ["upscalers/compact.zip.pth", "upscalers/compact.legacy.pth", "upscalers/compact.strided.pth"];

fn draft(name: &str) -> Draft {
    Draft::of(&format!("upscalers/{name}.safetensors"))
}

fn load(source: &Source) -> Result<Upscaler> {
    Upscaler::load(source, |_| Ok(f32_backend()))
}

#[track_caller]
fn assert_gives(source: &Source, name: &str, picture: &str, tile: usize) {
    let expected = candle_core::safetensors::load(files::path("upscalers/expected.safetensors"), &Device::Cpu).unwrap();
    let input = (expected[picture].to_dtype(DType::F32).unwrap() / 255.0).unwrap();
    let want = expected[&format!("{name} {picture}")].flatten_all().unwrap().to_vec1::<u8>().unwrap();
    assert!(want.iter().filter(|level| (1..255).contains(*level)).count() > want.len() / 2, "{name} is mostly clamped");
    for backend in [f32_backend(), Backend::tuned(&Device::Cpu, Precision::F32).0] {
        let mut got = Vec::new();
        Upscaler::load(source, |_| Ok(backend))
            .unwrap()
            .enlarge(&input, tile, |_, _| Ok(()), |rows| got.extend_from_slice(rows))
            .unwrap();
        let gap = got.iter().zip(&want).map(|(got, &want)| (255.0 * got - f32::from(want)).abs()).fold(0.0, f32::max);
        assert!(got.len() == want.len() && gap < 0.51, "{name} is off by {gap} levels");
    }
}

#[test]
fn each_network_gives_spandrels_picture() {
    for name in ["rrdb", "compact", "rcan", "rcan_unshuffled"] {
        assert_gives(&draft(name).source(), name, "tall", TILE);
    }
    assert_gives(&draft("rrdb").and(draft("rrdb_unshuffled")).source(), "rrdb_unshuffled", "tall", TILE);
}

#[test]
fn tiles_are_placed_and_blended_as_in_comfyui() {
    assert_gives(&draft("rcan").source(), "rcan", "tiled", 48);
}

#[test]
fn rrdb_is_read_in_its_other_two_styles() {
    let old = ["model.1.sub.0.RDB", "model.1.sub.1", "model.0", "model.3", "model.6", "model.8", "model.10"];
    let real_esrgan = ["body.0.rdb", "conv_body", "conv_first", "conv_up1", "conv_up2", "conv_hr", "conv_last"];
    let bsrgan = ["RRDB_trunk.0.RDB", "trunk_conv", "conv_first", "upconv1", "upconv2", "HRconv", "conv_last"];
    for new in [real_esrgan, bsrgan] {
        let rename = |name: &str| old.iter().zip(new).fold(name.to_owned(), |name, (old, new)| name.replace(old, new));
        let renamed =
            draft("rrdb").renamed(|name| rename(name).replace(".0.weight", ".weight").replace(".0.bias", ".bias"));
        assert_gives(&renamed.source(), "rrdb", "tall", TILE);
    }
}

#[test]
fn what_torch_saves_is_read_in_each_form() {
    PTH_FILES.iter().for_each(|file| assert_gives(&data(file), "compact", "tall", TILE));
}

#[test]
fn other_files_are_refused_by_name() {
    let with = |name: &str| draft("compact").with(name, Entry::zeros(Dtype::F32, &[1])).source();
    let cases = [
        (with("layers.0.blocks.0.attn.spatial_interaction.0.weight"), "DAT"),
        (with("block_1.c1_r.sk.weight"), "SPAN"),
        (with("extra"), "extra is not part of a Compact"),
        (draft("rrdb").without("RDB2.conv3").source(), "RDB2.conv3.0.weight is missing"),
        (data("dit.safetensors"), "--dit"),
        (data("refused/pickle.ckpt"), "first tensor is weight"),
        (in_memory(files::read(PTH_FILES[1])[..3000].to_vec()), "cut short"),
        // os.system("x") is noted, and not called.
        (in_memory(b"\x80\x02N.N.N.cos\nsystem\nU\x01x\x85R.].".to_vec()), "not a dictionary of weights"),
    ];
    for (source, words) in cases {
        assert_refused(load(&source), &source, &[words]);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(15), failure_persistence: None, cases: 3000, ..Config::default() })]

    /// The bytes that are most often put in are instructions, and those of large numbers.
    #[test]
    fn a_damaged_pth_is_read_or_refused_in_one_line(
        file in prop::sample::select(&PTH_FILES[..]),
        edits in prop::collection::vec((0..1600_usize, prop_oneof![any::<u8>(), prop::sample::select(&b"\xff\x7f\x00J(tRhjQu}\x8a"[..])]), 1..4),
    ) {
        let mut bytes = files::read(file);
        edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        if let Err(error) = load(&in_memory(bytes)) {
            prop_assert!(!format!("{error:#}").contains('\n'), "{error:#}");
        }
    }
}

#[test]
fn a_pth_that_fails_its_checksum_is_refused() {
    let mut bytes = files::read("upscalers/compact.zip.pth");
    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(bytes.clone())).unwrap();
    let name = archive.file_names().map(|name| name.unwrap().into_owned()).find(|name| name.ends_with("/data/0"));
    bytes[archive.by_name(&name.unwrap()).unwrap().data_start().unwrap() as usize] ^= 1;
    assert!(format!("{:#}", load(&in_memory(bytes)).err().unwrap()).contains("damaged"));
}
