//! The register tile: 12 rows times 32 packed columns, in each instruction set.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::math::to_bf16;
use crate::Precision;

pub const ROWS: usize = 12;
pub const COLUMNS: usize = 32;
/// The most words of a row that one call reads, chosen so that a block of rows stays in the L2 cache.
pub const DEPTH: usize = 512;

/// One term of 32 columns as f32 bits, or two terms as bf16 pairs with the earlier in the low half.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [u32; COLUMNS]);

/// A row's terms, as f32 bits or bf16 pairs. The spare words keep neighbouring rows out of one cache set.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Row(pub [u32; DEPTH + 16]);

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Tile(pub [[f32; COLUMNS]; ROWS]);

/// An instruction set. Only [`Kernel::available`] makes one, so the processor is known to have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub enum Kernel {
    Avx512Bf16,
    /// The arithmetic of `Avx512Bf16` without its instructions, so that tests reach the code around it on any machine.
    SimulatedBf16,
    Avx512,
    Avx2,
    Portable,
}

impl Kernel {
    /// The kernels that can run here, fastest first. None has f16 products.
    pub fn available(precision: Precision) -> Vec<Self> {
        if precision == Precision::F16 {
            return Vec::new();
        }
        let mut kernels = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            if precision == Precision::Bf16 && is_x86_feature_detected!("avx512bf16") {
                kernels.push(Self::Avx512Bf16);
            }
            if is_x86_feature_detected!("avx512f") {
                kernels.push(Self::Avx512);
            }
            if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
                kernels.push(Self::Avx2);
            }
        }
        kernels.push(Self::Portable);
        kernels.extend((precision == Precision::Bf16).then_some(Self::SimulatedBf16));
        kernels
    }

    /// Whether rows and lines are both bf16 pairs. The other kernels take f32 rows and either kind of line.
    pub fn takes_pairs(self) -> bool {
        matches!(self, Self::Avx512Bf16 | Self::SimulatedBf16)
    }

    /// The most terms that one call sums.
    pub fn stretch(self) -> usize {
        DEPTH << usize::from(self.takes_pairs())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Avx512Bf16 => "AVX-512 bf16",
            Self::SimulatedBf16 => "simulated bf16",
            Self::Avx512 => "AVX-512",
            Self::Avx2 => "AVX2",
            Self::Portable => "portable",
        }
    }

    /// Rounds to bf16, for a kernel that takes pairs.
    pub fn narrow(self, values: &[f32], out: &mut [u16]) {
        assert_eq!(values.len(), out.len());
        let done = match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16 => {
                let chunks = values.as_chunks().0;
                // SAFETY: the processor has the kernel's instructions.
                unsafe { avx512_narrow(chunks, out.as_chunks_mut().0) };
                chunks.as_flattened().len()
            }
            _ => 0,
        };
        out[done..].iter_mut().zip(&values[done..]).for_each(|(out, &value)| *out = to_bf16(value));
    }

    /// Sets `tile` to the product of the rows' first terms with `lines`.
    pub fn multiply(self, rows: &[Row; ROWS], lines: &[Line], paired: bool, tile: &mut Tile) {
        assert!(lines.len() << usize::from(paired) <= self.stretch() && (paired || !self.takes_pairs()));
        // SAFETY: the processor has the kernel's instructions, and the rows are long enough for the lines.
        unsafe {
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::Avx512Bf16 => avx512_bf16(rows, lines, tile),
                #[cfg(target_arch = "x86_64")]
                Self::Avx512 => avx512(rows, lines, paired, tile),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2 => avx2(rows, lines, paired, tile),
                Self::SimulatedBf16 => simulated_bf16(rows, lines, tile),
                _ => in_f32::<[f32; 4], 6>(rows, lines, paired, tile),
            }
        }
    }
}

/// Asks for values that will be needed soon to be brought from memory into the L2 cache.
pub fn prefetch<T>(values: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of_val(values)).step_by(64) {
        // SAFETY: SSE is part of x86-64, and a prefetch changes nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(values.as_ptr().cast::<i8>().wrapping_add(offset)) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = values;
}

/// The instruction turns subnormal numbers into 0, as the products would.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bf16")]
unsafe fn avx512_narrow(values: &[[f32; 32]], out: &mut [[u16; 32]]) {
    for (out, values) in out.iter_mut().zip(values) {
        // SAFETY: any bits are a valid vector, and a valid array.
        unsafe {
            let [low, high] = std::mem::transmute::<[f32; 32], [__m512; 2]>(*values);
            *out = std::mem::transmute::<__m512bh, [u16; 32]>(_mm512_cvtne2ps_pbh(high, low));
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bf16")]
unsafe fn avx512_bf16(rows: &[Row; ROWS], lines: &[Line], tile: &mut Tile) {
    // SAFETY: the transmutes are between 512-bit vectors, and the caller has checked the rows' length.
    unsafe {
        let pairs = |bits: __m512i| std::mem::transmute::<__m512i, __m512bh>(bits);
        let mut sums = [[_mm512_setzero_ps(); 2]; ROWS];
        for (term, line) in lines.iter().enumerate() {
            let columns = [0, 16].map(|first| pairs(_mm512_loadu_si512(line.0.as_ptr().add(first).cast())));
            for (sums, row) in sums.iter_mut().zip(rows) {
                let value = pairs(_mm512_set1_epi32(*row.0.get_unchecked(term) as i32));
                sums[0] = _mm512_dpbf16_ps(sums[0], value, columns[0]);
                sums[1] = _mm512_dpbf16_ps(sums[1], value, columns[1]);
            }
        }
        for (out, sums) in tile.0.iter_mut().zip(sums) {
            _mm512_storeu_ps(out.as_mut_ptr(), sums[0]);
            _mm512_storeu_ps(out.as_mut_ptr().add(16), sums[1]);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
unsafe fn avx512(rows: &[Row; ROWS], lines: &[Line], paired: bool, tile: &mut Tile) {
    // SAFETY: as for the caller.
    unsafe { in_f32::<__m512, 12>(rows, lines, paired, tile) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
unsafe fn avx2(rows: &[Row; ROWS], lines: &[Line], paired: bool, tile: &mut Tile) {
    // SAFETY: as for the caller.
    unsafe { in_f32::<__m256, 6>(rows, lines, paired, tile) }
}

fn simulated_bf16(rows: &[Row; ROWS], lines: &[Line], tile: &mut Tile) {
    let halves = |pair: u32| (f32::from_bits(pair << 16), f32::from_bits(pair & 0xFFFF_0000));
    for (sums, row) in tile.0.iter_mut().zip(rows) {
        *sums = [0.0; COLUMNS];
        for (line, (low, high)) in lines.iter().zip(row.0.iter().copied().map(halves)) {
            for (sum, column) in sums.iter_mut().zip(line.0.map(halves)) {
                *sum = *sum + high * column.1 + low * column.0;
            }
        }
    }
}

/// The tile in pieces of `R` rows by two vectors, which is what the registers hold.
#[inline(always)]
unsafe fn in_f32<V: Vector, const R: usize>(rows: &[Row; ROWS], lines: &[Line], paired: bool, tile: &mut Tile) {
    for (rows, out) in rows.as_chunks::<R>().0.iter().zip(tile.0.as_chunks_mut::<R>().0) {
        for first in (0..COLUMNS).step_by(2 * V::LANES) {
            // SAFETY: two vectors from `first` lie within a line, and the caller has checked the rows' length.
            unsafe {
                let mut sums = [[V::splat(0.0); 2]; R];
                for (index, line) in lines.iter().enumerate() {
                    let (left, right) =
                        (V::load(line.0.as_ptr().add(first)), V::load(line.0.as_ptr().add(first + V::LANES)));
                    if paired {
                        add_term(&mut sums, rows, 2 * index, [left.low_half(), right.low_half()]);
                        add_term(&mut sums, rows, 2 * index + 1, [left.high_half(), right.high_half()]);
                    } else {
                        add_term(&mut sums, rows, index, [left, right]);
                    }
                }
                for (out, sums) in out.iter_mut().zip(sums) {
                    out.as_mut_ptr().add(first).cast::<[V; 2]>().write_unaligned(sums);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn add_term<V: Vector, const R: usize>(sums: &mut [[V; 2]; R], rows: &[Row; R], term: usize, columns: [V; 2]) {
    for (sums, row) in sums.iter_mut().zip(rows) {
        // SAFETY: as for the caller.
        unsafe {
            let value = V::splat(f32::from_bits(*row.0.get_unchecked(term)));
            *sums = [value.mul_add(columns[0], sums[0]), value.mul_add(columns[1], sums[1])];
        }
    }
}

/// f32 lanes. Every method needs the processor to have the type's instructions.
trait Vector: Copy {
    const LANES: usize = size_of::<Self>() / 4;
    unsafe fn splat(value: f32) -> Self;
    unsafe fn mul_add(self, factor: Self, sum: Self) -> Self;
    /// The bf16 in each lane's low half, widened.
    unsafe fn low_half(self) -> Self;
    unsafe fn high_half(self) -> Self;

    #[inline(always)]
    unsafe fn load(bits: *const u32) -> Self {
        // SAFETY: the caller points at a whole vector.
        unsafe { bits.cast::<Self>().read_unaligned() }
    }
}

#[cfg(target_arch = "x86_64")]
macro_rules! x86_vector {
    ($vector:ty, $splat:ident, $fma:ident, $bits:ident, $floats:ident, $left:ident, $right:ident) => {
        // SAFETY: the trait's callers vouch for the instructions.
        impl Vector for $vector {
            #[inline(always)]
            unsafe fn splat(value: f32) -> Self {
                unsafe { $splat(value) }
            }
            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, sum: Self) -> Self {
                unsafe { $fma(self, factor, sum) }
            }
            #[inline(always)]
            unsafe fn low_half(self) -> Self {
                unsafe { $floats($left::<16>($bits(self))) }
            }
            #[inline(always)]
            unsafe fn high_half(self) -> Self {
                unsafe { $floats($left::<16>($right::<16>($bits(self)))) }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
x86_vector!(
    __m512,
    _mm512_set1_ps,
    _mm512_fmadd_ps,
    _mm512_castps_si512,
    _mm512_castsi512_ps,
    _mm512_slli_epi32,
    _mm512_srli_epi32
);
#[cfg(target_arch = "x86_64")]
x86_vector!(
    __m256,
    _mm256_set1_ps,
    _mm256_fmadd_ps,
    _mm256_castps_si256,
    _mm256_castsi256_ps,
    _mm256_slli_epi32,
    _mm256_srli_epi32
);

impl Vector for [f32; 4] {
    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        [value; 4]
    }
    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, sum: Self) -> Self {
        // Without the instruction, `mul_add` would be a library call.
        let lane = |a: f32, b: f32, c: f32| if cfg!(target_arch = "aarch64") { a.mul_add(b, c) } else { a * b + c };
        std::array::from_fn(|i| lane(self[i], factor[i], sum[i]))
    }
    #[inline(always)]
    unsafe fn low_half(self) -> Self {
        self.map(|lane| f32::from_bits(lane.to_bits() << 16))
    }
    #[inline(always)]
    unsafe fn high_half(self) -> Self {
        self.map(|lane| f32::from_bits(lane.to_bits() & 0xFFFF_0000))
    }
}
