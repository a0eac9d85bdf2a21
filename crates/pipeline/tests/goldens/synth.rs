//! The `small` checkpoints of scripts/synth.py, byte for byte, without Python.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use animaflow_files::disk;
use serde_json::json;

use crate::kit::testdata;

pub const DIT: &str = "diffusion_models/anima-base-v1.0.safetensors";
pub const TEXT_ENCODER: &str = "text_encoders/qwen_3_06b_base.safetensors";
pub const VAE: &str = "vae/qwen_image_vae.safetensors";

pub static SMALL: LazyLock<PathBuf> = LazyLock::new(|| checkpoint("small", 4));
/// Its residual stream passes f16's range, as it does with real weights.
pub static HOT: LazyLock<PathBuf> = LazyLock::new(|| checkpoint("hot", 5));

fn mix(z: u64) -> u64 {
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}

fn append_values(name: &str, count: u64, mean: f64, deviation: f64, data: &mut Vec<u8>) {
    let key = mix(name
        .bytes()
        .fold(0xCBF2_9CE4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)));
    for index in 0..count {
        let level =
            (mix(key.wrapping_add((index / 4 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15))) >> (16 * (index % 4))) as u16;
        let bits = ((mean + deviation * 3f64.sqrt() * ((f64::from(level) - 32767.5) / 32768.0)) as f32).to_bits();
        data.extend_from_slice(&(((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16) as u16).to_le_bytes());
    }
}

fn checkpoint(name: &str, deviation_column: usize) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let recipe = std::fs::read_to_string(testdata("small.tsv")).unwrap();
    let mut by_file: BTreeMap<&str, Vec<Vec<&str>>> = BTreeMap::new();
    for row in recipe.lines().map(|line| line.split('\t').collect::<Vec<_>>()) {
        by_file.entry(row[0]).or_default().push(row);
    }
    for (file, rows) in by_file.into_iter().filter(|(file, _)| !folder.join(file).exists()) {
        let mut header = if file == TEXT_ENCODER { json!({"__metadata__": {"format": "pt"}}) } else { json!({}) };
        let mut data = Vec::new();
        for row in rows {
            let (shape, start): (Vec<u64>, _) =
                (row[2].split('x').map(|side| side.parse().unwrap()).collect(), data.len());
            let (mean, deviation) = (row[3].parse().unwrap(), row[deviation_column].parse().unwrap());
            append_values(row[1], shape.iter().product(), mean, deviation, &mut data);
            header[row[1]] = json!({"dtype": "BF16", "shape": shape, "data_offsets": [start, data.len()]});
        }
        let mut header = header.to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        disk::replace(&folder.join(file), &[&(header.len() as u64).to_le_bytes()[..], &header, &data].concat())
            .unwrap();
    }
    folder
}
