//! The fused norms: one pass over each row while it is in the L1 cache.

use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;

use super::math;
use super::matrix::matrix;
use crate::{Gated, Rope};

/// Rows are handed to threads in runs of at least this many values.
pub const RUN: usize = 1 << 15;

fn rows(values: &mut [f32], width: usize) -> impl IndexedParallelIterator<Item = (usize, &mut [f32])> {
    values.par_chunks_mut(width).enumerate().with_min_len(RUN.div_ceil(width))
}

pub fn modulate(stream: &Tensor, update: Option<&Gated>, shift: &Tensor, scale: &Tensor) -> Result<(Tensor, Tensor)> {
    let (tokens, width) = stream.dims2()?;
    let (shift, scale) = (shift.to_vec1::<f32>()?, scale.to_vec1::<f32>()?);
    let tensor = |values| Tensor::from_vec(values, (tokens, width), &Device::Cpu);
    let mut normed = vec![0.0; tokens * width];
    matrix!(before = stream);
    let Some(Gated { value, gate }) = update else {
        rows(&mut normed, width).for_each(|(token, out)| math::layer_norm(before.row(token), &shift, &scale, out));
        return Ok((stream.clone(), tensor(normed)?));
    };
    let (gate, mut after) = (gate.to_vec1::<f32>()?, vec![0.0; tokens * width]);
    matrix!(values = value);
    rows(&mut normed, width).zip(after.par_chunks_mut(width)).for_each(|((token, out), after)| {
        math::add_gated(before.row(token), values.row(token), &gate, after);
        math::layer_norm(after, &shift, &scale, out);
    });
    Ok((tensor(after)?, tensor(normed)?))
}

pub fn head_norm(x: &Tensor, weight: &Tensor, rope: Option<&Rope>) -> Result<Tensor> {
    let (tokens, heads, size) = x.dims3()?;
    let weight = weight.to_vec1::<f32>()?;
    let mut result = vec![0.0; tokens * heads * size];
    matrix!(input = x);
    if let Some(rope) = rope {
        matrix!(cos = &rope.cos);
        matrix!(sin = &rope.sin);
        rows(&mut result, heads * size).for_each(|(token, out)| {
            math::rms_norm_heads(input.row(token), &weight, out);
            math::rotate_heads(out, cos.row(token), sin.row(token));
        });
    } else {
        rows(&mut result, heads * size).for_each(|(token, out)| math::rms_norm_heads(input.row(token), &weight, out));
    }
    Tensor::from_vec(result, x.shape(), &Device::Cpu)
}

pub fn pixel_norm(pixels: &Tensor, gamma: &Tensor, silu: bool) -> Result<Tensor> {
    let gamma = gamma.to_vec1::<f32>()?;
    let mut result = vec![0.0; pixels.elem_count()];
    matrix!(input = pixels);
    rows(&mut result, gamma.len()).for_each(|(pixel, out)| math::pixel_norm(input.row(pixel), &gamma, silu, out));
    Tensor::from_vec(result, pixels.shape(), &Device::Cpu)
}
