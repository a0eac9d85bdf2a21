//! Adding LoRAs to a weight, a band of rows at a time, so that the sums in f32 never leave the cache.

use std::ops::Range;

use candle_core::{DType, Result, bail};
use half::f16;
use rayon::prelude::*;

use super::block::{Block, Finish};
use super::math::{to_bf16, vectorised};
use super::packed::{Packed, transpose};
use super::tile::{COLUMNS, DEPTH, Kernel, ROWS};
use crate::{HostTensor, LowRank, Merged, Precision};

pub struct Merger<'a> {
    stored: &'a HostTensor,
    pub rows: usize,
    pub columns: usize,
    /// Each LoRA's `up`, row after row, and its `down`.
    added: Vec<(Vec<f32>, Packed)>,
}

/// What one thread works in.
pub struct Scratch {
    block: Block,
    sums: Vec<f32>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { block: Block::new(Kernel::available(Precision::F32)[0], ROWS), sums: Vec::new() }
    }
}

impl<'a> Merger<'a> {
    pub fn new(Merged { stored, added }: &'a Merged) -> Result<Self> {
        let (rows, columns) = stored.matrix_shape()?;
        let lay_out = |LowRank { up, down }: &LowRank| {
            if (up.dim(0)?, up.dim(1)?, down.dim(1)?) != (rows, down.dim(0)?, columns) {
                bail!("{:?} times {:?} cannot be added to {:?}", up.shape(), down.shape(), stored.shape());
            }
            let down = down.flatten_all()?.to_vec1::<f32>()?;
            Ok((up.flatten_all()?.to_vec1()?, Packed::from_terms(&down.chunks(columns).collect::<Vec<_>>(), false)))
        };
        Ok(Self { stored, rows, columns, added: added.iter().map(lay_out).collect::<Result<_>>()? })
    }

    /// Gives `take` each of these rows of the sum, in order.
    pub fn each_row(
        &self,
        rows: Range<usize>,
        Scratch { block, sums }: &mut Scratch,
        mut take: impl FnMut(&mut [f32]),
    ) {
        sums.resize(ROWS * self.columns, 0.0);
        for first in rows.clone().step_by(ROWS) {
            let mut sums: Vec<&mut [f32]> = sums.chunks_mut(self.columns).take(rows.end - first).collect();
            for (sums, row) in sums.iter_mut().zip(first..) {
                read(self.stored.row(row), self.stored.dtype(), sums);
            }
            for (up, down) in &self.added {
                for terms in (0..down.depth).step_by(DEPTH).map(|term| term..down.depth.min(term + DEPTH)) {
                    (0..sums.len())
                        .for_each(|slot| block.set(slot, 0, &up[(first + slot) * down.depth..][terms.clone()]));
                    block.multiply(down, 0..self.columns, terms, &mut sums, Finish::Add);
                }
            }
            sums.into_iter().for_each(&mut take);
        }
    }

    /// Fills `out` with the rows from `first` on.
    fn write(&self, first: usize, dtype: DType, scratch: &mut Scratch, out: &mut [u8]) {
        let mut rows = out.chunks_mut(self.columns * dtype.size_in_bytes());
        self.each_row(first..first + rows.len(), scratch, |sums| write(sums, dtype, rows.next().unwrap_or_default()));
    }

    pub fn whole(&self, dtype: DType) -> Result<HostTensor> {
        let row_bytes = self.columns * dtype.size_in_bytes();
        let mut bytes = vec![0; self.rows * row_bytes];
        let bands = bytes.par_chunks_mut(ROWS * row_bytes).enumerate();
        bands.for_each_init(Scratch::default, |scratch, (band, out)| self.write(band * ROWS, dtype, scratch, out));
        HostTensor::new(bytes.into(), dtype, self.stored.shape())
    }
}

/// The sums as a product reads them. Each panel is packed while its rows are still in the cache.
pub fn packed(stack: &[Merged], paired: bool) -> Result<Packed> {
    let stack = stack.par_iter().map(Merger::new).collect::<Result<Vec<_>>>()?;
    let (dtype, depth) = (if paired { DType::BF16 } else { DType::F32 }, stack[0].columns);
    let (size, count) = (depth * dtype.size_in_bytes(), stack.iter().map(|part| part.rows).sum());
    let mut packed = Packed::zeros(count, depth, paired);
    packed.panels().enumerate().for_each_init(<(Scratch, Vec<u8>)>::default, |(scratch, bytes), (panel, lines)| {
        let (wanted, mut start) = (panel * COLUMNS..count.min((panel + 1) * COLUMNS), 0);
        bytes.resize(wanted.len() * size, 0);
        for part in &stack {
            let (first, end) = (wanted.start.max(start), wanted.end.min(start + part.rows));
            if first < end {
                let out = &mut bytes[(first - wanted.start) * size..(end - wanted.start) * size];
                part.write(first - start, dtype, scratch, out);
            }
            start += part.rows;
        }
        transpose(&bytes.chunks(size).collect::<Vec<_>>(), lines);
    });
    Ok(packed)
}

vectorised! {
    fn read(bytes: &[u8], dtype: DType, out: &mut [f32]) {
        let (halves, out) = (bytes.as_chunks::<2>().0, out.iter_mut());
        match dtype {
            DType::BF16 => out.zip(halves).for_each(|(out, bits)| *out = f32::from_bits(u32::from(u16::from_le_bytes(*bits)) << 16)),
            DType::F16 => out.zip(halves).for_each(|(out, bits)| *out = f16::from_le_bytes(*bits).to_f32()),
            _ => out.zip(bytes.as_chunks().0).for_each(|(out, bits)| *out = f32::from_le_bytes(*bits)),
        }
    }

    fn write(values: &[f32], dtype: DType, out: &mut [u8]) {
        match dtype {
            DType::BF16 => out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(out, &value)| *out = to_bf16(value).to_le_bytes()),
            DType::F16 => out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(out, &value)| *out = f16::from_f32(value).to_le_bytes()),
            _ => out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(out, value)| *out = value.to_le_bytes()),
        }
    }
}
