use std::f32::consts::TAU;

use candle_core::{Device, Result, Tensor};

use crate::NoiseSource;

/// PyTorch launches its kernel in blocks of this many threads.
const BLOCK: u64 = 256;
/// One call of Philox gives this many values.
const LANES: u64 = 4;

/// The values of `torch.randn` on a CUDA generator, to about 1e-6, computed on the host.
///
/// Which thread fills which element depends on how many threads the card holds, so cards differ in their noise.
#[derive(Clone, Debug)]
pub struct CardNoise {
    seed: u64,
    capacity: u64,
    /// How many calls of Philox each thread has made in earlier draws.
    calls: u64,
}

impl CardNoise {
    /// `capacity` is the card's multiprocessors times the most threads of one. All 64 bits of the seed count.
    pub fn new(seed: u64, capacity: u32) -> Self {
        Self { seed, capacity: u64::from(capacity).max(BLOCK), calls: 0 }
    }
}

impl NoiseSource for CardNoise {
    fn draw(&mut self, shape: &[usize], device: &Device) -> Result<Tensor> {
        let count = shape.iter().product::<usize>() as u64;
        let threads = self.capacity.min(count.max(1).next_multiple_of(BLOCK));
        let value = |index: u64| {
            let (call, lane) = (self.calls + index / (LANES * threads), (index / threads % LANES) as usize);
            let words = philox([call as u32, (call >> 32) as u32, (index % threads) as u32, 0], self.seed);
            let uniform = |word: u32, range: f32| (word as f32).mul_add(range / 2f32.powi(32), range / 2f32.powi(33));
            let (sin, cos) = uniform(words[lane | 1], TAU).sin_cos();
            (-2.0 * uniform(words[lane & 2], 1.0).ln()).sqrt() * if lane % 2 == 0 { sin } else { cos }
        };
        let values: Vec<f32> = (0..count).map(value).collect();
        self.calls += count.div_ceil(LANES * threads);
        Tensor::from_vec(values, shape, device)
    }
}

/// Philox4x32-10 (Salmon et al., 2011).
fn philox(mut words: [u32; 4], seed: u64) -> [u32; 4] {
    let mut key = [seed as u32, (seed >> 32) as u32];
    for _ in 0..10 {
        let (first, second) = (0xD251_1F53 * u64::from(words[0]), 0xCD9E_8D57 * u64::from(words[2]));
        words = [
            (second >> 32) as u32 ^ words[1] ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ words[3] ^ key[1],
            first as u32,
        ];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    words
}
