//! A lossy speed-up: at high noise the model sees a latent of half the size.
//!
//! This is Spectral Progressive Diffusion (Xiao et al., 2026) as a field. Noise hides the high frequencies at those
//! levels, so the model estimates the low ones alone, and the estimate of the others is 0.

use std::f64::consts::PI;

use candle_core::{D, Device, Result, Tensor};

use crate::{Field, Velocity};

/// A field that asks `small` at levels of `until` and above, and `full` below. Sample it with
/// [`Sampler::plan_restarting`](crate::Sampler::plan_restarting), since the velocity jumps between the two.
pub struct Coarse<'a> {
    /// The model at the [`side`](Self::side) of each of the state's last two dimensions. It is asked at the
    /// [`level`](Self::level) of σ.
    pub small: &'a mut dyn Field,
    /// The model at the state's own size.
    pub full: &'a mut dyn Field,
    /// The lowest coarse level.
    pub until: f64,
}

impl Coarse<'_> {
    /// Half of a latent's side, rounded to whole patches of 2.
    pub fn side(full: usize) -> usize {
        2 * ((full as f64 / 4.0).round_ties_even() as usize).max(1)
    }

    /// The small latent's noise level. Halving a picture averages its noise away, which doubles its signal's share.
    pub fn level(sigma: f64) -> f64 {
        sigma / (2.0 - sigma)
    }
}

impl Field for Coarse<'_> {
    fn velocity(&mut self, x: &Tensor, sigma: f64) -> Result<Velocity> {
        if sigma < self.until {
            return self.full.velocity(x, sigma);
        }
        let (rows, columns) = (low_pass(x.dim(D::Minus2)?)?, low_pass(x.dim(D::Minus1)?)?);
        let level = Self::level(sigma);
        let small = (resample(x, &rows, &columns)? * ((1.0 + level) / 2.0))?;
        let Velocity { conditional, guidance } = self.small.velocity(&small, level)?;
        let enlarge = |small: &Tensor| resample(small, &rows.t()?, &columns.t()?)? * 2.0;
        let denoised = enlarge(&(small - (conditional * level)?)?)?;
        Ok(Velocity {
            conditional: ((x - denoised)? / sigma)?,
            guidance: guidance.map(|guidance| enlarge(&guidance)? * (level / sigma)).transpose()?,
        })
    }
}

/// `[small, full]`: a DCT of `full` values, then the inverse DCT of its lowest frequencies.
fn low_pass(full: usize) -> Result<Tensor> {
    let small = Coarse::side(full);
    dct(small, small)?.t()?.matmul(&dct(small, full)?)
}

/// The first rows of the orthonormal DCT-II of `size` values.
fn dct(frequencies: usize, size: usize) -> Result<Tensor> {
    let entry = |index: usize| {
        let (k, j, n) = ((index / size) as f64, (index % size) as f64, size as f64);
        (if k == 0.0 { 1.0 } else { 2.0 } / n).sqrt() * (PI * k * (2.0 * j + 1.0) / (2.0 * n)).cos()
    };
    Tensor::from_iter((0..frequencies * size).map(entry), &Device::Cpu)?.reshape((frequencies, size))
}

/// `rows · x · columnsᵀ` for each channel. It runs on the host, so that the device needs no BLAS.
fn resample(x: &Tensor, rows: &Tensor, columns: &Tensor) -> Result<Tensor> {
    let along_rows = |values: Tensor, matrix: &Tensor| {
        let mut shape = values.dims().to_vec();
        shape[values.rank() - 1] = matrix.dim(0)?;
        values.flatten_to(D::Minus2)?.matmul(&matrix.to_dtype(x.dtype())?.t()?)?.reshape(shape)?.t()?.contiguous()
    };
    along_rows(along_rows(x.to_device(&Device::Cpu)?, columns)?, rows)?.to_device(x.device())
}
