//! Activations in 8 bits. A token's scale needs its whole row, so they are made by the norm or GELU before a layer.

use candle_core::{D, DType, Device, Result, Tensor};

use super::{LARGEST, ROUNDER, SMALLEST_SCALE, ensure_groups};
use crate::backend::Form;
use crate::norm::ensure_modulation_fits;
use crate::{Backend, Gated, Op, cpu, ensure_indexable};

/// Rotated rows, each as a scale times integers. A row that held NaN or infinity has such a scale.
#[derive(Clone)]
pub struct Quantised {
    /// `[tokens, width]`, contiguous. candle has no i8, so these are its bits as u8.
    pub(crate) codes: Tensor,
    /// `[tokens]`, f32
    pub(crate) scales: Tensor,
    pub(crate) group: usize,
}

impl Quantised {
    /// The rotated rows that the integers stand for, in f32 and on the CPU.
    pub fn to_f32(&self) -> Result<Tensor> {
        from_bits(&self.codes.to_device(&Device::Cpu)?)?
            .broadcast_mul(&self.scales.to_device(&Device::Cpu)?.unsqueeze(1)?)
    }
}

impl Backend {
    /// Rotates and quantises each row of `x`, after GELU if asked.
    pub fn quantise(&self, x: &Tensor, group: usize, gelu: bool) -> Result<Quantised> {
        ensure_groups(x.dims2()?.1, group)?;
        ensure_indexable(x.device(), x.dims())?;
        match self.form(Op::Quantise) {
            Form::Cpu(_) => cpu::int8::quantise(x, group, gelu),
            #[cfg(feature = "cuda")]
            Form::Cuda(gpu) if gpu.can_quantise(self.activations(), x.dim(1)?, group) => gpu.quantise(x, group, gelu),
            _ => {
                let wide = x.to_dtype(DType::F32)?;
                let (codes, scales) = integers(&rotated(&if gelu { wide.gelu_erf()? } else { wide }, group)?)?;
                Ok(Quantised { codes: to_bits(&codes)?, scales: scales.squeeze(1)?, group })
            }
        }
    }

    /// [`modulate`](Self::modulate) and then [`quantise`](Self::quantise), in one pass.
    pub fn modulate_quantised(
        &self,
        stream: &Tensor,
        update: Option<&Gated>,
        shift: &Tensor,
        scale: &Tensor,
        group: usize,
    ) -> Result<(Tensor, Quantised)> {
        ensure_modulation_fits(stream, update, shift, scale)?;
        ensure_groups(stream.dim(1)?, group)?;
        match self.form(Op::Quantise) {
            Form::Cpu(_) => cpu::int8::modulate(stream, update, shift, scale, group),
            #[cfg(feature = "cuda")]
            Form::Cuda(gpu)
                if gpu.can_quantise(self.activations(), shift.elem_count(), group)
                    && crate::cuda::Gpu::can_modulate(shift.elem_count()) =>
            {
                gpu.modulate_quantised(stream, update, shift, scale, group)
            }
            _ => {
                let (stream, normed) = self.modulate(stream, update, shift, scale)?;
                Ok((stream, self.quantise(&normed, group, false)?))
            }
        }
    }
}

/// The plain form of [`rotate`](super::rotate).
fn rotated(x: &Tensor, group: usize) -> Result<Tensor> {
    (0..group.ilog2()).step_by(2).try_fold(x.clone(), |x, power| {
        let quarters = x.reshape(((), 4, 1 << power))?.chunk(4, 1)?;
        let half = ((((&quarters[0] + &quarters[1])? + &quarters[2])? + &quarters[3])? * 0.5)?;
        let turned = quarters.iter().rev().map(|quarter| &half - quarter).collect::<Result<Vec<_>>>()?;
        Tensor::cat(&turned, 1)?.reshape(x.shape())
    })
}

/// Whole numbers in ±127 and the scale of each row along the last axis, all in f32.
pub(super) fn integers(x: &Tensor) -> Result<(Tensor, Tensor)> {
    let peaks = x.abs()?.max_keepdim(D::Minus1)?;
    // candle would divide by a number as a product with its reciprocal, which rounds differently.
    let scales = (&peaks / (peaks.zeros_like()? + f64::from(LARGEST))?)?.maximum(SMALLEST_SCALE)?;
    // A maximum may pass over NaN, and a sum does not.
    let scales = (scales + (x * 0.0)?.sum_keepdim(D::Minus1)?)?;
    Ok((nearest(&x.broadcast_div(&scales)?)?, scales))
}

/// candle's own `round` takes ties away from zero.
pub(super) fn nearest(x: &Tensor) -> Result<Tensor> {
    (x + f64::from(ROUNDER))? - f64::from(ROUNDER)
}

fn to_bits(codes: &Tensor) -> Result<Tensor> {
    codes.lt(0.0)?.where_cond(&(codes + 256.0)?, codes)?.to_dtype(DType::U8)
}

pub(super) fn from_bits(bits: &Tensor) -> Result<Tensor> {
    let unsigned = bits.to_dtype(DType::F32)?;
    unsigned.gt(f64::from(LARGEST))?.where_cond(&(&unsigned - 256.0)?, &unsigned)
}
