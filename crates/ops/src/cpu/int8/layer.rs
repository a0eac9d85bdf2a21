//! An 8-bit layer: a block of rows stays in the L2 cache while the packed columns stream past.

use std::borrow::Cow;

use candle_core::{DType, Device, Result, Storage, Tensor, bail};
use rayon::prelude::*;

use super::tile::{CHUNK, Chunk, Int8Kernel, ROWS, Sums};
use crate::cpu::layer::{Task, share_out};
use crate::cpu::math::{self, vectorised};
use crate::cpu::packed::Packed;
use crate::cpu::tile::COLUMNS;
use crate::{HostTensor, Int8Weight, Quantised};

/// A task takes rows of at most this many codes together.
const BLOCK_CODES: usize = 3 << 18;

pub struct Layer {
    kernel: Int8Kernel,
    /// Each of its terms is four codes.
    weight: Packed,
    panels: Vec<Panel>,
}

/// What turns the sums of 32 columns into results.
#[derive(Clone, Copy, bytemuck::Zeroable)]
struct Panel {
    /// What the kernel's offset of the activations adds to each sum.
    excess: [i32; COLUMNS],
    scales: [f32; COLUMNS],
    bias: [f32; COLUMNS],
}

impl Layer {
    pub fn new(kernel: Int8Kernel, stack: &[Int8Weight], bias: Option<&HostTensor>) -> Result<Self> {
        let inputs = stack[0].inputs;
        let padded = |codes| match inputs.next_multiple_of(CHUNK) - inputs {
            0 => Cow::Borrowed(codes),
            missing => Cow::Owned([codes, &[0; CHUNK][..missing]].concat()),
        };
        let columns: Vec<Cow<[u8]>> = stack.iter().flat_map(|part| part.codes.chunks(inputs)).map(padded).collect();
        let columns: Vec<&[u8]> = columns.iter().map(|column| &**column).collect();
        let bias: Option<Vec<f32>> =
            bias.map(|bias| bias.to_tensor(&Device::Cpu, DType::F32)?.to_vec1()).transpose()?;
        let mut panels: Vec<Panel> = bytemuck::zeroed_vec(columns.len().div_ceil(COLUMNS));
        for (index, &scale) in stack.iter().flat_map(|part| &part.scales).enumerate() {
            let (panel, lane) = (&mut panels[index / COLUMNS], index % COLUMNS);
            panel.excess[lane] = if kernel.offset() > 0 { i32::from(kernel.offset()) * sum(columns[index]) } else { 0 };
            panel.scales[lane] = scale;
            panel.bias[lane] = bias.as_ref().map_or(0.0, |bias| bias[index]);
        }
        Ok(Self { kernel, weight: Packed::from_columns(&columns, false), panels })
    }

    pub fn forward(&self, x: &Quantised, gelu: bool) -> Result<Tensor> {
        let ((tokens, width), scales) = (x.codes.dims2()?, x.scales.to_vec1::<f32>()?);
        let (storage, layout) = x.codes.storage_and_layout();
        let Storage::Cpu(storage) = &*storage else { bail!("a CPU kernel was given a tensor on another device") };
        let codes = &storage.as_slice::<u8>()?[layout.start_offset()..][..tokens * width];
        let Packed { columns, depth, .. } = self.weight;
        let mut result = vec![0.0; tokens * columns];
        let (tasks, _) = share_out(&mut result, columns, depth, ROWS, (BLOCK_CODES / width).clamp(ROWS, 8 * ROWS));
        tasks.into_par_iter().for_each_init(Vec::new, |block, task| {
            self.lay_out(&codes[task.first_row * width..][..task.out.len() * width], width, block);
            self.multiply(block, &scales[task.first_row..], task, gelu);
        });
        Tensor::from_vec(result, (tokens, columns), &Device::Cpu)
    }

    /// Puts the rows in the order that the tile reads them. What lies past their end meets weights of zero.
    fn lay_out(&self, codes: &[u8], width: usize, block: &mut Vec<Chunk>) {
        let chunks = width.div_ceil(CHUNK);
        block.resize(codes.len().div_ceil(ROWS * width) * chunks, bytemuck::Zeroable::zeroed());
        for (strip, rows) in block.chunks_mut(chunks).zip(codes.chunks(ROWS * width)) {
            fill_strip(rows, width, self.kernel.offset(), strip);
        }
    }

    fn multiply(&self, block: &[Chunk], scales: &[f32], Task { columns, mut out, .. }: Task, gelu: bool) {
        let (terms, strips) = (0..self.weight.depth, out.len().div_ceil(ROWS));
        let mut sums: Sums = bytemuck::Zeroable::zeroed();
        for column in columns.clone().step_by(COLUMNS) {
            let (lines, next) = (self.weight.lines(column, &terms), self.weight.lines(column + COLUMNS, &terms));
            let mut ahead = next.chunks(next.len().div_ceil(strips).max(1));
            let rows = out.chunks_mut(ROWS).zip(scales.chunks(ROWS));
            for (strip, (out, scales)) in block.chunks(block.len() / strips).zip(rows) {
                self.kernel.multiply(strip, lines, ahead.next().unwrap_or_default(), &mut sums);
                finish(&sums, scales, &self.panels[column / COLUMNS], gelu, out, column - columns.start);
            }
        }
    }
}

vectorised! {
    pub(super) fn sum(codes: &[u8]) -> i32 {
        let mut sum = 0;
        for &code in codes {
            sum += i32::from(code as i8);
        }
        sum
    }

    fn fill_strip(rows: &[u8], width: usize, offset: u8, strip: &mut [Chunk]) {
        for (slot, row) in rows.chunks(width).enumerate() {
            let (whole, rest) = row.as_chunks::<CHUNK>();
            let mut last = [0; CHUNK];
            last[..rest.len()].copy_from_slice(rest);
            for (chunk, codes) in strip.iter_mut().zip(whole.iter().chain([&last])) {
                for (out, code) in chunk.0[slot].iter_mut().zip(codes) {
                    *out = code.wrapping_add(offset);
                }
            }
        }
    }

    fn finish(sums: &Sums, scales: &[f32], panel: &Panel, gelu: bool, out: &mut [&mut [f32]], first: usize) {
        for ((sums, scale), out) in sums.0.iter().zip(scales).zip(out) {
            let mut results = [0.0; COLUMNS];
            for (lane, result) in results.iter_mut().enumerate() {
                *result = sums[lane].wrapping_sub(panel.excess[lane]) as f32 * scale * panel.scales[lane] + panel.bias[lane];
            }
            if gelu {
                for result in &mut results {
                    *result = math::gelu(*result);
                }
            }
            // The whole panel is the usual case, and a known length needs no loop.
            match out[first..].first_chunk_mut::<COLUMNS>() {
                Some(whole) => *whole = results,
                None => out[first..].iter_mut().zip(results).for_each(|(out, result)| *out = result),
            }
        }
    }
}
