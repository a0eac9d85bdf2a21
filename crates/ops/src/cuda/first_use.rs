//! The check at start sees small shapes only, and the libraries choose other kernels for large ones. So when a shape is
//! first used, a few rows of its result are worked out again on the CPU.

use std::fmt::Display;

use candle_core::{DType, Device, Error, Result, Tensor};

use super::product::Epilogue;
use super::{Gpu, lock};
use crate::{Backend, Precision, relative_error};

/// Far above any rounding, even in 8 bits, and far below what a wrong index gives.
const TOLERANCE: f64 = 0.05;
/// Rows that lie together at each place that is looked at.
const RUN: usize = 2;

impl Gpu {
    /// Whether the result for this problem can be used. `compare` gives a part of it, and what that should be.
    pub(super) fn vouch(
        &self,
        problem: impl Display,
        compare: impl FnOnce() -> Result<(Tensor, Tensor)>,
    ) -> Result<bool> {
        let problem = problem.to_string();
        if let Some(&verdict) = lock(&self.verdicts).get(&problem) {
            return Ok(verdict);
        }
        if self.is_capturing() {
            return Ok(true);
        }
        let (got, want) = compare()?;
        // An input of zeros, or one that holds NaN, says nothing about the kernel.
        if !want.abs()?.sum_all()?.to_scalar::<f32>()?.is_normal() {
            return Ok(true);
        }
        let error = relative_error(&got, &want)?;
        let verdict = error <= TOLERANCE;
        if !verdict {
            self.give_way(&problem, &Error::Msg(format!("it is off by {error:.1e}")));
        }
        lock(&self.verdicts).insert(problem, verdict);
        Ok(verdict)
    }
}

/// The first, the middle and the last few along an axis, on the CPU.
pub fn few(x: &Tensor, axis: usize) -> Result<Tensor> {
    let (side, run) = (x.dim(axis)?, RUN.min(x.dim(axis)?));
    // Without the copy, candle would bring over all that the view is part of.
    let part = |first| x.narrow(axis, first, run)?.force_contiguous()?.to_device(&Device::Cpu);
    Tensor::cat(&[0, (side - run) / 2, side - run].into_iter().map(part).collect::<Result<Vec<_>>>()?, axis)
}

/// Some of `result`, and the same of `x · weightᵀ` with its bias and GELU.
pub fn of_product(result: &Tensor, x: &Tensor, weight: &Tensor, epilogue: Epilogue) -> Result<(Tensor, Tensor)> {
    let wide = |x: &Tensor| few(x, 0)?.to_dtype(DType::F32);
    let mut want = wide(x)?.matmul(&wide(weight)?.t()?)?;
    if let Some(bias) = epilogue.bias {
        want = want.broadcast_add(&wide(bias)?)?;
    }
    Ok((few(&few(result, 0)?, 1)?, if epilogue.gelu { want.gelu_erf()? } else { want }))
}

/// Some of `result`, and the same of the last head's attention.
pub fn of_attention(result: &Tensor, [q, k, v]: [&Tensor; 3], padding: usize, int8: bool) -> Result<(Tensor, Tensor)> {
    let last_head =
        |x: &Tensor| x.narrow(1, x.dim(1)? - 1, 1)?.force_contiguous()?.to_device(&Device::Cpu)?.to_dtype(DType::F32);
    let (got, twin) = (last_head(&few(&result.reshape(q.shape())?, 0)?)?, Backend::plain(&Device::Cpu, Precision::F32));
    let (q, k, v) = (last_head(&few(q, 0)?)?, last_head(k)?, last_head(v)?);
    let want =
        if int8 { twin.int8_attention(&q, &k, &v) } else { twin.cross_attention(&q, &twin.keys(&k, &v, padding)?) };
    Ok((got.squeeze(1)?, want?))
}
