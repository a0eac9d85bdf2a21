//! Rotating and quantising: one pass over each row while it is in the L1 cache.

use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;

use crate::cpu::math::{self, vectorised};
use crate::cpu::matrix::matrix;
use crate::cpu::merge::{Merger, Scratch};
use crate::cpu::norm::RUN;
use crate::cpu::tile::ROWS;
use crate::int8::{LARGEST, ROUNDER, SMALLEST_SCALE};
use crate::{Gated, Quantised, Rounding};

pub fn quantise(x: &Tensor, group: usize, gelu: bool) -> Result<Quantised> {
    let (tokens, width) = x.dims2()?;
    matrix!(input = x);
    let fill = |token, row: &mut [f32]| match gelu {
        true => math::gelu_of(input.row(token), row),
        false => row.copy_from_slice(input.row(token)),
    };
    on_cpu(each_row((0..tokens).into_par_iter(), width, group, fill), group)
}

pub fn modulate(
    stream: &Tensor,
    update: Option<&Gated>,
    shift: &Tensor,
    scale: &Tensor,
    group: usize,
) -> Result<(Tensor, Quantised)> {
    let (tokens, width) = stream.dims2()?;
    let (shift, scale) = (shift.to_vec1::<f32>()?, scale.to_vec1::<f32>()?);
    matrix!(before = stream);
    let Some(Gated { value, gate }) = update else {
        let fill = |token, row: &mut [f32]| math::layer_norm(before.row(token), &shift, &scale, row);
        let rows = each_row((0..tokens).into_par_iter(), width, group, fill);
        return Ok((stream.clone(), on_cpu(rows, group)?));
    };
    let (gate, mut after) = (gate.to_vec1::<f32>()?, vec![0.0; tokens * width]);
    matrix!(values = value);
    let fill = |(token, after): (usize, &mut [f32]), row: &mut [f32]| {
        math::add_gated(before.row(token), values.row(token), &gate, after);
        math::layer_norm(after, &shift, &scale, row);
    };
    let rows = each_row(after.par_chunks_mut(width).enumerate(), width, group, fill);
    Ok((Tensor::from_vec(after, (tokens, width), &Device::Cpu)?, on_cpu(rows, group)?))
}

pub fn quantise_weight(weight: &Merger, group: usize, rounding: Rounding) -> (Vec<u8>, Vec<f32>) {
    let (rows, width) = (weight.rows, weight.columns);
    let (mut codes, mut scales) = (vec![0; rows * width], vec![0.0; rows]);
    let bands = codes.par_chunks_mut(ROWS * width).zip(scales.par_chunks_mut(ROWS)).enumerate();
    bands.for_each_init(Scratch::default, |scratch, (band, (codes, scales))| {
        let (first, mut slot) = (band * ROWS, 0);
        weight.each_row(first..first + scales.len(), scratch, |row| {
            scales[slot] = round_row(row, group, rounding, first + slot, &mut codes[slot * width..][..width]);
            slot += 1;
        });
    });
    (codes, scales)
}

/// The codes and the scales of the rows that `fill` makes, one from each source.
fn each_row<S: Send>(
    sources: impl IndexedParallelIterator<Item = S>,
    width: usize,
    group: usize,
    fill: impl Fn(S, &mut [f32]) + Sync,
) -> (Vec<u8>, Vec<f32>) {
    let mut codes = vec![0; sources.len() * width];
    let rows = codes.par_chunks_mut(width).enumerate().zip(sources).with_min_len(RUN.div_ceil(width));
    let scales = rows.map_init(
        || vec![0.0; width],
        |row, ((index, codes), source)| {
            fill(source, row);
            round_row(row, group, Rounding::Nearest, index, codes)
        },
    );
    let scales = scales.collect();
    (codes, scales)
}

/// Rotates the row of this index, writes its codes, and gives its scale.
pub(super) fn round_row(row: &mut [f32], group: usize, rounding: Rounding, index: usize, codes: &mut [u8]) -> f32 {
    rotate(row, group);
    let scale = scale_of(row);
    match rounding {
        Rounding::Nearest => round_to_nearest(row, scale, codes),
        Rounding::Stochastic => round_by_chance(row, scale, (index * row.len()) as u32, codes),
    }
    scale
}

fn on_cpu((codes, scales): (Vec<u8>, Vec<f32>), group: usize) -> Result<Quantised> {
    let codes = Tensor::from_vec(codes, (scales.len(), ()), &Device::Cpu)?;
    Ok(Quantised { codes, scales: Tensor::new(scales, &Device::Cpu)?, group })
}

/// One factor of the rotation. The compiler vectorises it for a stride that it knows.
#[inline(always)]
fn turn(values: &mut [f32], stride: usize) {
    for span in values.chunks_exact_mut(4 * stride) {
        let (front, back) = span.split_at_mut(2 * stride);
        let ((a, b), (c, d)) = (front.split_at_mut(stride), back.split_at_mut(stride));
        for (((a, b), c), d) in a.iter_mut().zip(b).zip(c).zip(d) {
            let half = 0.5 * (*a + *b + *c + *d);
            (*a, *b, *c, *d) = (half - *d, half - *c, half - *b, half - *a);
        }
    }
}

/// The factor of stride 1, with each four results dealt to the four quarters. That brings the next factor's values side
/// by side, and after four deals all are back in their places.
#[inline(always)]
fn turn_and_deal(from: &[f32; 256], to: &mut [f32; 256]) {
    for (at, [a, b, c, d]) in from.as_chunks::<4>().0.iter().enumerate() {
        let half = 0.5 * (a + b + c + d);
        (to[at], to[64 + at], to[128 + at], to[192 + at]) = (half - d, half - c, half - b, half - a);
    }
}

/// A number in [0, 1) that depends on the index alone: the top of MurmurHash3's finaliser.
#[inline(always)]
fn uniform(index: u32) -> f32 {
    let mixed = index.wrapping_add(0x9E37_79B9);
    let mixed = (mixed ^ (mixed >> 16)).wrapping_mul(0x85EB_CA6B);
    let mixed = (mixed ^ (mixed >> 13)).wrapping_mul(0xC2B2_AE35);
    (mixed >> 16) as f32 / 65536.0
}

vectorised! {
    pub fn rotate(values: &mut [f32], group: usize) {
        // The same sums in the same order, three times as fast with AVX-512's shuffles and slower without them.
        if group == 256 && multiversion::target::target_cfg_f!(target_feature = "avx512f") {
            let mut dealt = [0.0; 256];
            for values in values.as_chunks_mut().0 {
                for _ in 0..2 {
                    turn_and_deal(values, &mut dealt);
                    turn_and_deal(&dealt, values);
                }
            }
            return;
        }
        for power in (0..group.ilog2()).step_by(2) {
            match 1 << power {
                1 => turn(values, 1),
                4 => turn(values, 4),
                16 => turn(values, 16),
                64 => turn(values, 64),
                stride => turn(values, stride),
            }
        }
    }

    fn scale_of(values: &[f32]) -> f32 {
        // As bits, NaN is the largest of all, so a ruined row stays ruined.
        let mut peak = 0;
        for value in values {
            peak = value.abs().to_bits().max(peak);
        }
        (f32::from_bits(peak) / LARGEST).clamp(SMALLEST_SCALE, f32::INFINITY)
    }

    fn round_to_nearest(values: &[f32], scale: f32, codes: &mut [u8]) {
        for (code, value) in codes.iter_mut().zip(values) {
            *code = (value / scale + ROUNDER).to_bits() as u8;
        }
    }

    fn round_by_chance(values: &[f32], scale: f32, first: u32, codes: &mut [u8]) {
        for (index, (code, value)) in codes.iter_mut().zip(values).enumerate() {
            let whole = (value / scale + uniform(first.wrapping_add(index as u32))).floor();
            *code = (whole.clamp(-LARGEST, LARGEST) + ROUNDER).to_bits() as u8;
        }
    }
}
