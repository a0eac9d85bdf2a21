//! The norms, each fused with the elementwise work around it. Their parameters and their arithmetic are f32.

use candle_core::{D, DType, Device, Result, Tensor, bail};

use crate::backend::Form;
#[cfg(feature = "cuda")]
use crate::cuda::Gpu;
use crate::{Backend, Op, cpu, ensure_indexable};

pub(crate) const EPSILON: f64 = 1e-6;
/// The VAE divides by a pixel's length, but never by less than this.
pub(crate) const SHORTEST_PIXEL: f64 = 1e-12;

/// A sub-layer's result, waiting to be added to the stream as `gate · value`.
#[derive(Clone)]
pub struct Gated {
    /// `[tokens, width]`
    pub value: Tensor,
    /// `[width]`, f32
    pub gate: Tensor,
}

/// Rotary position angles. Value j of a head is paired with value j + d/2.
pub struct Rope {
    /// Both `[tokens, d/2]`, f32.
    pub(crate) cos: Tensor,
    pub(crate) sin: Tensor,
}

impl Rope {
    /// `angle(token, pair)` is in radians.
    pub fn new(tokens: usize, pairs: usize, device: &Device, angle: impl Fn(usize, usize) -> f64) -> Result<Self> {
        let turns = (0..tokens * pairs).map(|index| angle(index / pairs, index % pairs).sin_cos());
        let (sin, cos): (Vec<f32>, Vec<f32>) = turns.map(|(sin, cos)| (sin as f32, cos as f32)).unzip();
        let table = |values| Tensor::from_vec(values, (tokens, pairs), device);
        Ok(Self { cos: table(cos)?, sin: table(sin)? })
    }
}

/// The weights of a self-attention's [`head_norm`](Backend::head_norm)s, and their angles.
#[derive(Clone, Copy)]
pub struct HeadNorms<'a> {
    pub q: &'a Tensor,
    pub k: &'a Tensor,
    pub rope: &'a Rope,
}

/// `weight · x / sqrt(mean(x²) + ε)` over the last axis of an f32 tensor.
pub fn rms_norm(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    x.broadcast_div(&(x.sqr()?.mean_keepdim(D::Minus1)? + EPSILON)?.sqrt()?)?.broadcast_mul(weight)
}

pub(crate) fn ensure_modulation_fits(
    stream: &Tensor,
    update: Option<&Gated>,
    shift: &Tensor,
    scale: &Tensor,
) -> Result<()> {
    let (_, width) = stream.dims2()?;
    let fits = |update: &Gated| update.value.dims() == stream.dims() && update.gate.dims() == [width];
    if shift.dims() != [width] || scale.dims() != [width] || !update.is_none_or(fits) {
        bail!("the modulation does not fit a stream of {:?}", stream.shape());
    }
    ensure_indexable(stream.device(), stream.dims())
}

pub(crate) fn ensure_head_norm_fits(x: &Tensor, weight: &Tensor, rope: Option<&Rope>) -> Result<()> {
    let (tokens, _, size) = x.dims3()?;
    if weight.dims() != [size] || rope.is_some_and(|rope| size % 2 != 0 || rope.cos.dims() != [tokens, size / 2]) {
        bail!("the norm or the angles do not fit heads of {:?}", x.shape());
    }
    ensure_indexable(x.device(), x.dims())
}

impl Backend {
    /// Adds `update` to the f32 `stream`, and returns the new stream and its `ln(x) · (1 + scale) + shift`.
    ///
    /// The stream is f32 in every precision: with real weights it passes f16's range.
    pub fn modulate(
        &self,
        stream: &Tensor,
        update: Option<&Gated>,
        shift: &Tensor,
        scale: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        ensure_modulation_fits(stream, update, shift, scale)?;
        match self.form(Op::Modulate) {
            Form::Cpu(_) => cpu::modulate(stream, update, shift, scale),
            #[cfg(feature = "cuda")]
            Form::Cuda(gpu) if Gpu::can_modulate(shift.elem_count()) => {
                gpu.modulate(stream, update, shift, scale, self.activations())
            }
            _ => {
                let stream = match update {
                    Some(Gated { value, gate }) => (stream + value.to_dtype(DType::F32)?.broadcast_mul(gate)?)?,
                    None => stream.clone(),
                };
                let centred = stream.broadcast_sub(&stream.mean_keepdim(1)?)?;
                let normed = rms_norm(&centred, &(scale + 1.0)?)?.broadcast_add(shift)?;
                Ok((stream, normed.to_dtype(self.activations())?))
            }
        }
    }

    /// The RMS norm of each head of `[tokens, heads, d]`, then its rotation. `x` may be a range of heads within a wider
    /// tensor; the result is contiguous.
    pub fn head_norm(&self, x: &Tensor, weight: &Tensor, rope: Option<&Rope>) -> Result<Tensor> {
        ensure_head_norm_fits(x, weight, rope)?;
        match self.form(Op::HeadNorm) {
            Form::Cpu(_) => cpu::head_norm(x, weight, rope),
            #[cfg(feature = "cuda")]
            Form::Cuda(gpu) if Gpu::can_norm_heads(weight.elem_count()) => {
                gpu.head_norm(x, weight, rope, self.activations())
            }
            _ => {
                let normed = rms_norm(&x.contiguous()?.to_dtype(DType::F32)?, weight)?;
                let Some(Rope { cos, sin }) = rope else { return normed.to_dtype(self.activations()) };
                let turned = candle_nn::rotary_emb::rope_thd(&normed.unsqueeze(0)?, cos, sin)?;
                turned.squeeze(0)?.to_dtype(self.activations())
            }
        }
    }

    /// `gamma · √C · x / ‖x‖` over the channels of each pixel, and then SiLU if asked.
    pub fn pixel_norm(&self, x: &Tensor, gamma: &Tensor, silu: bool) -> Result<Tensor> {
        let (_, _, channels) = x.dims3()?;
        if gamma.dims() != [channels] {
            bail!("a norm of {:?} does not fit pixels of {:?}", gamma.shape(), x.shape());
        }
        ensure_indexable(x.device(), x.dims())?;
        match self.form(Op::PixelNorm) {
            Form::Cpu(_) => cpu::pixel_norm(&x.flatten_to(1)?, gamma, silu)?.reshape(x.shape()),
            #[cfg(feature = "cuda")]
            Form::Cuda(gpu) if Gpu::can_norm_pixels(channels) => gpu.pixel_norm(x, gamma, silu, self.activations()),
            _ => {
                let wide = x.to_dtype(DType::F32)?;
                let length = wide.sqr()?.sum_keepdim(2)?.sqrt()?.maximum(SHORTEST_PIXEL)?;
                let normed = wide.broadcast_div(&length)?.broadcast_mul(&(gamma * (channels as f64).sqrt())?)?;
                if silu { normed.silu()? } else { normed }.to_dtype(self.activations())
            }
        }
    }
}
