//! Rotating and quantising: one pass over each row while it is in the L1 cache.

use candle_core::{DType, Device, Result, Tensor};
use half::f16;
use rayon::prelude::*;

use crate::cpu::math::{self, vectorised};
use crate::cpu::matrix::matrix;
use crate::cpu::norm::RUN;
use crate::int8::{LARGEST, ROUNDER, SMALLEST_SCALE};
use crate::{Gated, HostTensor, Quantised, Rounding};

pub fn quantise(x: &Tensor, group: usize, gelu: bool) -> Result<Quantised> {
    let (tokens, width) = x.dims2()?;
    matrix!(input = x);
    let fill = |token, row: &mut [f32]| match gelu {
        true => math::gelu_of(input.row(token), row),
        false => row.copy_from_slice(input.row(token)),
    };
    on_cpu(each_row((0..tokens).into_par_iter(), width, group, Rounding::Nearest, fill), group)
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
        let rows = each_row((0..tokens).into_par_iter(), width, group, Rounding::Nearest, fill);
        return Ok((stream.clone(), on_cpu(rows, group)?));
    };
    let (gate, mut after) = (gate.to_vec1::<f32>()?, vec![0.0; tokens * width]);
    matrix!(values = value);
    let fill = |(token, after): (usize, &mut [f32]), row: &mut [f32]| {
        math::add_gated(before.row(token), values.row(token), &gate, after);
        math::layer_norm(after, &shift, &scale, row);
    };
    let rows = each_row(after.par_chunks_mut(width).enumerate(), width, group, Rounding::Nearest, fill);
    Ok((Tensor::from_vec(after, (tokens, width), &Device::Cpu)?, on_cpu(rows, group)?))
}

pub fn quantise_weight(weight: &HostTensor, group: usize, rounding: Rounding) -> (Vec<u8>, Vec<f32>) {
    let fill = |index, row: &mut [f32]| widen(weight.row(index), weight.dtype(), row);
    each_row((0..weight.shape()[0]).into_par_iter(), weight.shape()[1], group, rounding, fill)
}

/// The codes and the scales of the rows that `fill` makes, one from each source.
fn each_row<S: Send>(
    sources: impl IndexedParallelIterator<Item = S>,
    width: usize,
    group: usize,
    rounding: Rounding,
    fill: impl Fn(S, &mut [f32]) + Sync,
) -> (Vec<u8>, Vec<f32>) {
    let mut codes = vec![0; sources.len() * width];
    let rows = codes.par_chunks_mut(width).enumerate().zip(sources).with_min_len(RUN.div_ceil(width));
    let scales = rows.map_init(
        || vec![0.0; width],
        |row, ((index, codes), source)| {
            fill(source, row);
            rotate(row, group);
            let scale = scale_of(row);
            match rounding {
                Rounding::Nearest => round_to_nearest(row, scale, codes),
                Rounding::Stochastic => round_by_chance(row, scale, (index * width) as u32, codes),
            }
            scale
        },
    );
    let scales = scales.collect();
    (codes, scales)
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

    fn widen(bytes: &[u8], dtype: DType, out: &mut [f32]) {
        let (halves, words) = (bytes.as_chunks::<2>().0, bytes.as_chunks::<4>().0);
        match dtype {
            DType::BF16 => {
                for (out, half) in out.iter_mut().zip(halves) {
                    *out = f32::from_bits(u32::from(u16::from_le_bytes(*half)) << 16);
                }
            }
            DType::F16 => out.iter_mut().zip(halves).for_each(|(out, half)| *out = f16::from_le_bytes(*half).to_f32()),
            _ => out.iter_mut().zip(words).for_each(|(out, word)| *out = f32::from_le_bytes(*word)),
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
