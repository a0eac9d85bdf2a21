//! Self-attention with both of its products in 8 bits, after SageAttention.

use candle_core::{D, DType, Result, Tensor, bail};

use super::rows::{integers, nearest};
use super::{FULL_SHARE, TILE};
use crate::backend::Form;
use crate::norm::ensure_head_norm_fits;
use crate::{Backend, HeadNorms, Op, cpu};

/// The logit of the keys that fill the last tile.
const HIDDEN: f64 = -1e30;
/// The plain form holds at most this many scores at a time.
const SCORES: usize = 1 << 24;

impl Backend {
    /// As [`attention`](Self::attention), to about 1%.
    ///
    /// The keys lose their mean, which softmax ignores. Queries and keys have a scale for each token of each head,
    /// and values one for each channel. The shares are unsigned, and the total is that of the rounded ones.
    pub fn int8_attention(&self, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
        ensure_fit(q, k, v)?;
        if let Form::Cpu(_) = self.form(Op::Int8Attention) {
            return cpu::int8::attention(self.int8_kernel(), q, k, v);
        }
        #[cfg(feature = "cuda")]
        if let Form::Cuda(gpu) = self.form(Op::Int8Attention)
            && let Some(result) = gpu.int8_attention([q, k, v], None, self.activations())?
        {
            return Ok(result);
        }
        plain(q, k, v)?.to_dtype(self.activations())
    }

    /// The same after the head norms of `q` and `k`, which a GPU takes as it quantises them.
    pub fn normed_int8_attention(&self, q: &Tensor, k: &Tensor, v: &Tensor, norms: HeadNorms) -> Result<Tensor> {
        let rope = Some(norms.rope);
        ensure_fit(q, k, v)?;
        ensure_head_norm_fits(q, norms.q, rope)?;
        ensure_head_norm_fits(k, norms.k, rope)?;
        #[cfg(feature = "cuda")]
        if let Form::Cuda(gpu) = self.form(Op::Int8Attention)
            && let Some(result) = gpu.int8_attention([q, k, v], Some(norms), self.activations())?
        {
            return Ok(result);
        }
        self.int8_attention(&self.head_norm(q, norms.q, rope)?, &self.head_norm(k, norms.k, rope)?, v)
    }
}

fn ensure_fit(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<()> {
    let ((_, heads, size), (keys, ..)) = (q.dims3()?, k.dims3()?);
    if k.dims() != [keys, heads, size] || v.dims() != k.dims() || keys == 0 {
        bail!("queries of {:?} do not go with keys of {:?} and values of {:?}", q.shape(), k.shape(), v.shape());
    }
    Ok(())
}

fn plain(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
    let ((tokens, heads, size), keys) = (q.dims3()?, k.dim(0)?);
    let padded = keys.next_multiple_of(TILE);
    let by_head = |x: &Tensor| x.to_dtype(DType::F32)?.transpose(0, 1)?.contiguous();
    let rounded = |x: &Tensor| integers(x).and_then(|(codes, scales)| codes.broadcast_mul(&scales));
    let (q, k) = ((rounded(&by_head(q)?)? / (size as f64).sqrt())?, by_head(k)?);
    let k = rounded(&k.broadcast_sub(&k.mean_keepdim(1)?)?)?.pad_with_zeros(1, 0, padded - keys)?;
    let v = rounded(&by_head(v)?.t()?.contiguous()?)?.pad_with_zeros(2, 0, padded - keys)?;
    let real = (Tensor::zeros(keys, DType::F32, q.device())? + 1.0)?.pad_with_zeros(0, 0, padded - keys)?;
    let mask = ((1.0 - real)? * HIDDEN)?;
    let chunk = (SCORES / (heads * padded)).max(1);
    let chunks = (0..tokens).step_by(chunk).map(|first| {
        let count = chunk.min(tokens - first);
        let logits = q.narrow(1, first, count)?.contiguous()?.matmul(&k.t()?)?.broadcast_add(&mask)?;
        let tiles = logits.reshape((heads, count, padded / TILE, TILE))?;
        let peaks = tiles.max_keepdim(3)?;
        let shares = nearest(&(tiles.broadcast_sub(&peaks)?.exp()? * f64::from(FULL_SHARE))?)?;
        let worth = peaks.broadcast_sub(&peaks.max_keepdim(2)?)?.exp()?;
        let shares = shares.broadcast_mul(&worth)?.flatten_from(2)?;
        shares.matmul(&v.t()?)?.broadcast_div(&shares.sum_keepdim(2)?)?.transpose(0, 1)?.flatten_from(D::Minus2)
    });
    Tensor::cat(&chunks.collect::<Result<Vec<_>>>()?, 0)
}
