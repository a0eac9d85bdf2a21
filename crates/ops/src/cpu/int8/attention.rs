//! Self-attention with both products in 8 bits, and a running softmax.
//!
//! The queries are the tile's columns in both products, so each has a lane of its own and nothing is summed across
//! lanes. The rows are first the keys, and then the values' channels.

use bytemuck::Zeroable;
use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;

use super::rows::round_row;
use super::tile::{CHUNK, Chunk, Int8Kernel, ROWS, Sums};
use crate::Rounding;
use crate::cpu::math::{self, vectorised};
use crate::cpu::matrix::{Matrix, matrix};
use crate::cpu::packed::transpose;
use crate::cpu::tile::{COLUMNS, Line};
use crate::int8::{FULL_SHARE, LARGEST, ROUNDER, SMALLEST_SCALE, TILE};

/// A share runs from 0 to 255 and the tile's columns are signed, so they hold this much less.
const SHARE_OFFSET: i32 = 128;
/// Keeps the weight of a faded tile clear of subnormal numbers, which are slow.
const LEAST_LOGIT: f32 = -60.0;

/// A value for each query.
type Lanes<T> = [T; COLUMNS];

pub fn attention(kernel: Int8Kernel, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
    let ((tokens, heads, size), count) = (q.dims3()?, k.dim(0)?);
    matrix!(queries = q);
    matrix!(keys = k);
    matrix!(values = v);
    let mut result = vec![0.0; tokens * heads * size];
    let mut by_head: Vec<Vec<&mut [f32]>> = (0..heads).map(|_| Vec::with_capacity(tokens)).collect();
    result.chunks_mut(size).enumerate().for_each(|(index, out)| by_head[index % heads].push(out));
    by_head.par_iter_mut().enumerate().for_each(|(head, out)| {
        let rows = |matrix, count| rows_of_head(matrix, count, head, size);
        let head = Head::new(kernel, &rows(&keys, count), &rows(&values, count));
        let panels = out.par_chunks_mut(COLUMNS);
        panels.zip(rows(&queries, tokens).par_chunks(COLUMNS)).for_each(|(out, queries)| head.attend(queries, out));
    });
    Tensor::from_vec(result, (tokens, heads * size), &Device::Cpu)
}

fn rows_of_head<'a>(matrix: &Matrix<'a>, tokens: usize, head: usize, size: usize) -> Vec<&'a [f32]> {
    (0..tokens).map(|token| &matrix.row(token)[head * size..][..size]).collect()
}

/// The codes of one head's keys and values, with the kernel's offset.
struct Head {
    kernel: Int8Kernel,
    tiles: Vec<KeyTile>,
    value_scales: Vec<f32>,
}

struct KeyTile {
    /// Two strips of 32 keys.
    keys: Vec<Chunk>,
    /// One for each key that there is.
    key_scales: Vec<f32>,
    /// A chunk for every 32 channels, each of which is a row.
    values: Vec<Chunk>,
    /// What the shares' offset takes from each channel's sum.
    shortfalls: Vec<i32>,
}

/// A panel of queries, and their softmax so far.
struct Queries {
    scales: Lanes<f32>,
    /// What the kernel's offset of the keys adds to each logit's sum.
    excess: Lanes<i32>,
    peaks: Lanes<f32>,
    totals: Lanes<f32>,
}

/// How a tile's sums join the result so far.
struct Merge {
    fade: Lanes<f32>,
    worth: Lanes<f32>,
    /// What the kernel's offset of the values adds to each sum.
    excess: Lanes<i32>,
}

impl Head {
    fn new(kernel: Int8Kernel, keys: &[&[f32]], values: &[&[f32]]) -> Self {
        let (mean, value_scales) = (mean_row(keys), column_scales(values));
        let tile = |(keys, values)| KeyTile::new(keys, &mean, values, &value_scales, kernel.offset());
        Self { kernel, tiles: keys.chunks(TILE).zip(values.chunks(TILE)).map(tile).collect(), value_scales }
    }

    fn attend(&self, queries: &[&[f32]], out: &mut [&mut [f32]]) {
        let (size, offset) = (self.value_scales.len(), i32::from(self.kernel.offset()));
        let (lines, mut queries) = Queries::new(queries, offset);
        let (mut sums, mut shares): ([Sums; TILE / ROWS], [Line; TILE / 4]) = Zeroable::zeroed();
        let mut channels: Vec<Sums> = bytemuck::zeroed_vec(size.div_ceil(ROWS));
        let channels: &mut [Lanes<f32>] = bytemuck::cast_slice_mut(&mut channels);
        for tile in &self.tiles {
            for (strip, sums) in tile.keys.chunks(size.div_ceil(CHUNK)).zip(&mut sums) {
                self.kernel.multiply(strip, &lines, &[], sums);
            }
            let merge =
                share_out(bytemuck::cast_slice_mut(&mut sums), &tile.key_scales, offset, &mut queries, &mut shares);
            let bands = tile.values.chunks(1).zip(tile.shortfalls.chunks(ROWS));
            for ((values, shortfalls), channels) in bands.zip(channels.chunks_mut(ROWS)) {
                self.kernel.multiply(values, &shares, &[], &mut sums[0]);
                accumulate(&sums[0], shortfalls, &merge, channels);
            }
        }
        for (lane, out) in out.iter_mut().enumerate() {
            let share = queries.totals[lane].recip();
            for ((out, channel), scale) in out.iter_mut().zip(&*channels).zip(&self.value_scales) {
                *out = channel[lane] * scale * share;
            }
        }
    }
}

impl KeyTile {
    fn new(keys: &[&[f32]], mean: &[f32], values: &[&[f32]], value_scales: &[f32], offset: u8) -> Self {
        let (size, blank) = (mean.len(), Chunk([[offset; CHUNK]; ROWS]));
        let chunks = size.div_ceil(CHUNK);
        let mut tile = Self {
            keys: vec![blank; TILE / ROWS * chunks],
            key_scales: Vec::with_capacity(TILE),
            values: vec![blank; size.div_ceil(ROWS)],
            shortfalls: vec![0; size],
        };
        let (mut centred, mut codes) = (vec![0.0; size], vec![0; size]);
        for (slot, (key, value)) in keys.iter().zip(values).enumerate() {
            centred.iter_mut().zip(*key).zip(mean).for_each(|((out, key), mean)| *out = key - mean);
            tile.key_scales.push(round_row(&mut centred, 1, Rounding::Nearest, 0, &mut codes));
            for (chunk, codes) in tile.keys[slot / ROWS * chunks..].iter_mut().zip(codes.chunks(CHUNK)) {
                chunk.0[slot % ROWS].iter_mut().zip(codes).for_each(|(out, code)| *out = code.wrapping_add(offset));
            }
            round_value(value, value_scales, &mut codes, &mut tile.shortfalls);
            for (chunk, codes) in tile.values.iter_mut().zip(codes.chunks(ROWS)) {
                chunk.0.iter_mut().zip(codes).for_each(|(row, code)| row[slot] = code.wrapping_add(offset));
            }
        }
        tile
    }
}

impl Queries {
    /// With their codes as the tile's columns.
    fn new(rows: &[&[f32]], offset: i32) -> (Vec<Line>, Self) {
        let (size, mut row) = (rows[0].len(), rows[0].to_vec());
        let width = size.next_multiple_of(CHUNK);
        let mut queries = Self { scales: [0.0; _], excess: [0; _], peaks: [f32::MIN; _], totals: [0.0; _] };
        let mut codes = vec![0; rows.len() * width];
        for (lane, (query, codes)) in rows.iter().zip(codes.chunks_mut(width)).enumerate() {
            row.copy_from_slice(query);
            queries.scales[lane] = round_row(&mut row, 1, Rounding::Nearest, 0, codes) / (size as f32).sqrt();
            queries.excess[lane] = offset * super::layer::sum(codes);
        }
        let mut lines = bytemuck::zeroed_vec(width / 4);
        transpose(&codes.chunks(width).collect::<Vec<_>>(), &mut lines);
        (lines, queries)
    }
}

#[inline(always)]
fn larger(a: f32, b: f32) -> f32 {
    if b > a { b } else { a }
}

vectorised! {
    fn mean_row(rows: &[&[f32]]) -> Vec<f32> {
        let mut sums = vec![0.0; rows[0].len()];
        for row in rows {
            sums.iter_mut().zip(*row).for_each(|(sum, value)| *sum += value);
        }
        sums.iter().map(|sum| sum * (rows.len() as f32).recip()).collect()
    }

    fn column_scales(rows: &[&[f32]]) -> Vec<f32> {
        // As bits, NaN is the largest of all, so a ruined channel stays ruined.
        let mut peaks = vec![0; rows[0].len()];
        for row in rows {
            peaks.iter_mut().zip(*row).for_each(|(peak, value)| *peak = value.abs().to_bits().max(*peak));
        }
        peaks.iter().map(|&peak| (f32::from_bits(peak) / LARGEST).clamp(SMALLEST_SCALE, f32::INFINITY)).collect()
    }

    fn round_value(value: &[f32], scales: &[f32], codes: &mut [u8], shortfalls: &mut [i32]) {
        for (((value, scale), code), shortfall) in value.iter().zip(scales).zip(codes).zip(shortfalls) {
            *code = (value / scale + ROUNDER).to_bits() as u8;
            *shortfall += SHARE_OFFSET * i32::from(*code as i8);
        }
    }

    /// Turns a tile's sums into its shares, of which the largest of each query is 255, and moves the softmax on.
    fn share_out(
        sums: &mut [Lanes<i32>],
        key_scales: &[f32],
        offset: i32,
        queries: &mut Queries,
        shares: &mut [Line],
    ) -> Merge {
        let Queries { scales, excess, .. } = *queries;
        let mut peaks = [f32::MIN; COLUMNS];
        for (sums, key_scale) in sums.iter_mut().zip(key_scales) {
            for lane in 0..COLUMNS {
                let logit = sums[lane].wrapping_sub(excess[lane]) as f32 * key_scale * scales[lane];
                (sums[lane], peaks[lane]) = (logit.to_bits() as i32, larger(peaks[lane], logit));
            }
        }
        let logits: &mut [Lanes<f32>] = bytemuck::cast_slice_mut(sums);
        logits[key_scales.len()..].fill([f32::MIN; COLUMNS]);
        let mut totals = [0.0; COLUMNS];
        for (line, four) in shares.iter_mut().zip(logits.as_chunks::<4>().0) {
            let mut words = [0; COLUMNS];
            for logits in four {
                for lane in 0..COLUMNS {
                    let share = FULL_SHARE * math::exp(logits[lane] - peaks[lane]) + ROUNDER;
                    totals[lane] += share - ROUNDER;
                    words[lane] = words[lane] >> 8 | share.to_bits() << 24;
                }
            }
            line.0 = words.map(|word| word ^ u32::from_le_bytes([SHARE_OFFSET as u8; 4]));
        }
        let mut merge = Merge { fade: [0.0; _], worth: [0.0; _], excess: [0; _] };
        for lane in 0..COLUMNS {
            let peak = larger(queries.peaks[lane], peaks[lane]);
            merge.fade[lane] = math::exp(larger(LEAST_LOGIT, queries.peaks[lane] - peak));
            merge.worth[lane] = math::exp(larger(LEAST_LOGIT, peaks[lane] - peak));
            let total = (totals[lane] + ROUNDER).to_bits() as u16;
            merge.excess[lane] = offset * (i32::from(total) - SHARE_OFFSET * TILE as i32);
            queries.totals[lane] = queries.totals[lane] * merge.fade[lane] + totals[lane] * merge.worth[lane];
            queries.peaks[lane] = peak;
        }
        merge
    }

    fn accumulate(sums: &Sums, shortfalls: &[i32], merge: &Merge, channels: &mut [Lanes<f32>]) {
        for ((sums, shortfall), channel) in sums.0.iter().zip(shortfalls).zip(channels) {
            for lane in 0..COLUMNS {
                let sum = sums[lane].wrapping_sub(merge.excess[lane]).wrapping_add(*shortfall);
                channel[lane] = channel[lane] * merge.fade[lane] + sum as f32 * merge.worth[lane];
            }
        }
    }
}
