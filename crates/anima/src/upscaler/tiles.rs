//! Enlarging in overlapping tiles. RCAN's result depends on where they lie, so they lie where ComfyUI has them.

use std::ops::Range;

use animaflow_ops::Backend;
use anyhow::{Result, ensure};
use candle_core::{DType, Device, IndexOp, Tensor};

use super::parts::{COLOURS, Network};

pub const TILE: usize = 512;
const OVERLAP: usize = 32;

/// A tile's place along one side of the input, and the share that each of its enlarged pixels has in the result.
struct Span {
    pixels: Range<usize>,
    shares: Vec<f32>,
}

fn spans(side: usize, tile: usize, scale: usize) -> Vec<Span> {
    let starts = (0..if side > tile { side - OVERLAP } else { 1 }).step_by(tile - OVERLAP);
    let (fade, mut totals) = (OVERLAP * scale, vec![0.0; side * scale]);
    let span = |start: usize| {
        let (pixels, ramp) = (start..side.min(start + tile), |steps: usize| (steps as f32 / fade as f32).min(1.0));
        let count = pixels.len() * scale;
        Span {
            pixels,
            shares: (0..count).map(|at| if count > fade { ramp(at + 1) * ramp(count - at) } else { 1.0 }).collect(),
        }
    };
    let mut spans: Vec<Span> = starts.map(span).collect();
    for span in &spans {
        totals[span.pixels.start * scale..].iter_mut().zip(&span.shares).for_each(|(total, share)| *total += share);
    }
    for span in &mut spans {
        span.shares.iter_mut().zip(&totals[span.pixels.start * scale..]).for_each(|(share, total)| *share /= total);
    }
    spans
}

pub struct Upscaler {
    pub(super) backend: Backend,
    pub(super) network: Box<dyn Network>,
}

impl Upscaler {
    /// Enlarges f32 `[height, width, 3]`, from 0 to 1, in tiles of `tile` pixels a side. The result goes to `finished`
    /// some rows at a time, so that it is never whole in f32. `progress` is told how many tiles of how many are done.
    pub fn enlarge(
        &self,
        picture: &Tensor,
        tile: usize,
        mut progress: impl FnMut(usize, usize) -> Result<()>,
        mut finished: impl FnMut(&[f32]),
    ) -> Result<()> {
        let ((height, width, _), scale) = (picture.dims3()?, self.network.scale());
        let (down, across) = (spans(height, tile, scale), spans(width, tile, scale));
        let (row_length, mut band) = (width * scale * COLOURS, Vec::new());
        for (index, rows) in down.iter().enumerate() {
            band.resize(rows.shares.len() * row_length, 0.0);
            for (done, columns) in (index * across.len()..).zip(&across) {
                progress(done, down.len() * across.len())?;
                let enlarged = self.tile(picture, rows, columns)?;
                let enlarged = enlarged.chunks(columns.shares.len() * COLOURS).zip(&rows.shares);
                for (sums, (values, row_share)) in band.chunks_mut(row_length).zip(enlarged) {
                    let sums = sums[columns.pixels.start * scale * COLOURS..].iter_mut().zip(values);
                    for (at, (sum, value)) in sums.enumerate() {
                        *sum += value.clamp(0.0, 1.0) * row_share * columns.shares[at / COLOURS];
                    }
                }
            }
            let next = down.get(index + 1).map_or(height, |next| next.pixels.start);
            let complete = (next - rows.pixels.start) * scale * row_length;
            finished(&band[..complete]);
            band.drain(..complete);
        }
        Ok(())
    }

    fn tile(&self, picture: &Tensor, rows: &Span, columns: &Span) -> Result<Vec<f32>> {
        let x = picture.i((rows.pixels.clone(), columns.pixels.clone()))?;
        let x = x.force_contiguous()?.to_device(self.backend.device())?.to_dtype(self.backend.activations())?;
        let y = self.network.forward(&x)?.narrow(0, 0, rows.shares.len())?.narrow(1, 0, columns.shares.len())?;
        let values = y.to_dtype(DType::F32)?.flatten_all()?.to_device(&Device::Cpu)?.to_vec1::<f32>()?;
        ensure!(values.iter().all(|value| value.is_finite()), "the upscaler gave NaN or infinity; use another");
        Ok(values)
    }
}
