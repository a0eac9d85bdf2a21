//! The 8-bit tile: 32 rows times 32 packed columns, in each instruction set.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use crate::cpu::tile::{COLUMNS, Line, prefetch};

pub const ROWS: usize = 32;
/// How many codes of a row lie together.
pub const CHUNK: usize = 64;
/// A line holds four codes of each column.
const LINES: usize = CHUNK / 4;

#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Chunk(pub [[u8; CHUNK]; ROWS]);

#[derive(Clone, Copy, bytemuck::Zeroable, bytemuck::Pod)]
#[repr(C, align(64))]
pub struct Sums(pub [[i32; COLUMNS]; ROWS]);

/// An instruction set. Only [`Int8Kernel::available`] makes one that the processor might lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub enum Int8Kernel {
    Avx512Vnni,
    AvxVnni,
    Avx2,
    Portable,
    /// The portable loops on VNNI's unsigned rows, so that any processor can test what depends on those.
    SimulatedVnni,
}

impl Int8Kernel {
    /// The kernels that can run here, fastest first.
    pub fn available() -> Vec<Self> {
        let mut kernels = Vec::new();
        #[cfg(target_arch = "x86_64")]
        kernels.extend(
            [
                is_x86_feature_detected!("avx512vnni").then_some(Self::Avx512Vnni),
                is_x86_feature_detected!("avxvnni").then_some(Self::AvxVnni),
                is_x86_feature_detected!("avx2").then_some(Self::Avx2),
            ]
            .into_iter()
            .flatten(),
        );
        kernels.push(Self::Portable);
        kernels
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Avx512Vnni => "AVX-512 VNNI",
            Self::AvxVnni => "AVX-VNNI",
            Self::Avx2 => "AVX2",
            Self::Portable => "portable",
            Self::SimulatedVnni => "simulated VNNI",
        }
    }

    /// What must be added to the rows' codes. VNNI takes one unsigned operand.
    pub fn offset(self) -> u8 {
        if matches!(self, Self::Avx512Vnni | Self::AvxVnni | Self::SimulatedVnni) { 128 } else { 0 }
    }

    /// Sets `sums` to the product of the rows with `lines`, and has `ahead` fetched meanwhile.
    pub fn multiply(self, strip: &[Chunk], lines: &[Line], ahead: &[Line], sums: &mut Sums) {
        let lines = lines.as_chunks::<LINES>().0;
        assert_eq!(lines.len(), strip.len());
        // SAFETY: the processor has the kernel's instructions.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            match self {
                Self::Avx512Vnni => return avx512_vnni(strip, lines, ahead, sums),
                Self::AvxVnni => return avx_vnni(strip, lines, ahead, sums),
                Self::Avx2 => return avx2(strip, lines, ahead, sums),
                Self::Portable | Self::SimulatedVnni => {}
            }
        }
        prefetch(ahead);
        match self {
            Self::SimulatedVnni => portable(strip, lines, sums, i32::from),
            _ => portable(strip, lines, sums, |code| i32::from(code as i8)),
        }
    }
}

fn portable(strip: &[Chunk], lines: &[[Line; LINES]], sums: &mut Sums, value: impl Fn(u8) -> i32) {
    for (row, sums) in sums.0.iter_mut().enumerate() {
        *sums = [0; COLUMNS];
        for (codes, line) in strip.iter().flat_map(|chunk| chunk.0[row].as_chunks::<4>().0).zip(lines.as_flattened()) {
            for (sum, word) in sums.iter_mut().zip(line.0) {
                let product = |(a, b): (&u8, u8)| value(*a) * i32::from(b as i8);
                *sum += codes.iter().zip(word.to_le_bytes()).map(product).sum::<i32>();
            }
        }
    }
}

/// A kernel that takes the tile in pieces of `$rows` rows by two vectors, which is what the registers hold. `$add` adds
/// to each lane of a sum the products of four codes of a row with four of a column.
#[cfg(target_arch = "x86_64")]
macro_rules! in_vectors {
    ($name:ident, $features:literal, $vector:ty, $rows:literal, $splat:ident, $add:expr) => {
        #[target_feature(enable = $features)]
        fn $name(strip: &[Chunk], lines: &[[Line; LINES]], ahead: &[Line], out: &mut Sums) {
            const WIDTH: usize = 2 * size_of::<$vector>() / 4;
            let steps = strip.len() * (ROWS / $rows) * (COLUMNS / WIDTH);
            let mut ahead = ahead.chunks(ahead.len().div_ceil(steps).max(1));
            for (piece, out) in out.0.as_chunks_mut::<$rows>().0.iter_mut().enumerate() {
                for first in (0..COLUMNS).step_by(WIDTH) {
                    let mut sums = [[$splat(0); 2]; $rows];
                    for (chunk, lines) in strip.iter().zip(lines) {
                        prefetch(ahead.next().unwrap_or_default());
                        let rows = &chunk.0.as_chunks::<$rows>().0[piece];
                        for (term, line) in lines.iter().enumerate() {
                            // SAFETY: the slice is two vectors long.
                            let columns = unsafe { line.0[first..][..WIDTH].as_ptr().cast::<[$vector; 2]>().read() };
                            for (sums, row) in sums.iter_mut().zip(rows) {
                                let codes = $splat(i32::from_le_bytes(row.as_chunks::<4>().0[term]));
                                *sums = [$add(sums[0], codes, columns[0]), $add(sums[1], codes, columns[1])];
                            }
                        }
                    }
                    for (out, sums) in out.iter_mut().zip(sums) {
                        // SAFETY: as above. Lines and sums are both aligned to any vector.
                        unsafe { out[first..][..WIDTH].as_mut_ptr().cast::<[$vector; 2]>().write(sums) };
                    }
                }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
in_vectors!(avx512_vnni, "avx512f,avx512vnni", __m512i, 8, _mm512_set1_epi32, _mm512_dpbusd_epi32);
#[cfg(target_arch = "x86_64")]
in_vectors!(avx_vnni, "avxvnni", __m256i, 4, _mm256_set1_epi32, _mm256_dpbusd_avx_epi32);
#[cfg(target_arch = "x86_64")]
in_vectors!(avx2, "avx2", __m256i, 4, _mm256_set1_epi32, add_products);

/// AVX2's product of bytes saturates at 2¹⁵. With the weights' signs moved over, a pair is at most 2 · 128 · 127.
#[cfg(target_arch = "x86_64")]
#[inline]
#[target_feature(enable = "avx2")]
fn add_products(sums: __m256i, codes: __m256i, weights: __m256i) -> __m256i {
    let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(codes, weights));
    _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
}
