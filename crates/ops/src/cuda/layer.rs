//! A weight matrix on the GPU, as a linear layer or as a 3×3 convolution.

use std::sync::Arc;

use candle_core::{DType, Result, Tensor};

use super::Gpu;
use super::fused::{PACK, Taps};
use super::memory::packed;
use super::product::Epilogue;
use crate::conv::Window;
use crate::{HostTensor, Resample};

/// A convolution without cuDNN unrolls about this many values at a time.
const UNROLLED_VALUES: usize = 1 << 26;

pub struct Layer {
    gpu: Arc<Gpu>,
    /// `[outputs, inputs]`. For a convolution the inputs are 3 rows of 3 taps of all the channels.
    weight: Tensor,
    bias: Option<Tensor>,
    pub slopes: Option<Tensor>,
    dtype: DType,
}

impl Layer {
    /// In f32, narrower weights stay as they are and are widened for each use, which halves their memory.
    pub fn new(gpu: &Arc<Gpu>, dtype: DType, stack: &[HostTensor], bias: Option<&HostTensor>) -> Result<Self> {
        let stored = stack[0].dtype();
        let kept = if dtype == DType::F32 && stack.iter().all(|part| part.dtype() == stored) { stored } else { dtype };
        Self::holding(gpu, dtype, gpu.upload(stack, kept)?, bias)
    }

    pub fn holding(gpu: &Arc<Gpu>, dtype: DType, weight: Tensor, bias: Option<&HostTensor>) -> Result<Self> {
        let bias = bias.map(|bias| bias.to_tensor(&gpu.device, DType::F32)).transpose()?;
        Ok(Self { gpu: gpu.clone(), weight, bias, slopes: None, dtype })
    }

    pub fn linear(&self, x: &Tensor, skip: Option<&Tensor>, gelu: bool) -> Result<Tensor> {
        let product = self.gpu.unwritten((x.dim(0)?, self.weight.dim(0)?), self.dtype)?;
        if skip.is_some_and(|skip| skip.dims() != product.dims()) {
            candle_core::bail!("a layer's result of {:?} does not fit what it is added to", product.shape());
        }
        let bias = self.bias.as_ref();
        if skip.is_none() {
            return self
                .gpu
                .product(x, &self.weight, &product, Epilogue { scales: None, bias, gelu })
                .map(|()| product);
        }
        self.gpu.product(x, &self.weight, &product, Epilogue::default())?;
        self.gpu.finish(product, bias, skip, gelu, None)
    }

    /// From `[pixels, inputs]` to `[pixels, outputs]`.
    pub fn conv(&self, pixels: &Tensor, window: Window, skip: Option<&Tensor>) -> Result<Tensor> {
        let picture = pixels.to_dtype(self.dtype)?.reshape((window.height, window.width, ()))?;
        let (height, width) = window.output();
        // Tensor cores need whole packs of outputs, and the last convolution of a picture has three.
        let outputs = self.weight.dim(0)?;
        // It is widened first, since a card before capability 80 cannot copy rows of bf16.
        let weight =
            self.weight.to_dtype(self.dtype)?.pad_with_zeros(0, 0, outputs.next_multiple_of(PACK) - outputs)?;
        let product = self.gpu.unwritten((height * width, weight.dim(0)?), self.dtype)?;
        if !self.by_cudnn(&picture, &weight, window, &product)? {
            self.in_strips(&picture, &weight, window, &product)?;
        }
        self.gpu.finish(
            packed(&product.narrow(1, 0, outputs)?, self.dtype)?,
            self.bias.as_ref(),
            skip,
            false,
            self.slopes.as_ref(),
        )
    }

    /// cuDNN would take f32 products in TF32. The encoder's three halvings are not worth plans of their own.
    fn by_cudnn(&self, picture: &Tensor, weight: &Tensor, window: Window, product: &Tensor) -> Result<bool> {
        let (height, width) = window.output();
        let picture = match window.resample {
            _ if self.dtype == DType::F32 || !self.gpu.has_cudnn() => return Ok(false),
            Resample::Down => return Ok(false),
            Resample::Same => picture.clone(),
            Resample::Up => {
                let nearest = Taps { side: 1, stride: 1, before: 0, zoom: 2 };
                self.gpu.unroll(picture, nearest, width, 0..height * width)?.reshape((height, width, ()))?
            }
        };
        self.gpu.convolve(&picture, weight, product)
    }

    fn in_strips(&self, picture: &Tensor, weight: &Tensor, window: Window, product: &Tensor) -> Result<()> {
        let taps = match window.resample {
            Resample::Same => Taps { side: 3, stride: 1, before: 1, zoom: 1 },
            Resample::Up => Taps { side: 3, stride: 1, before: 1, zoom: 2 },
            Resample::Down => Taps { side: 3, stride: 2, before: 0, zoom: 1 },
        };
        let count = product.dim(0)?;
        // A round number of rows keeps each strip of the product aligned.
        let strip = UNROLLED_VALUES.div_ceil(weight.dim(1)?).next_multiple_of(256);
        for first in (0..count).step_by(strip) {
            let pixels = first..count.min(first + strip);
            let part = product.narrow(0, first, pixels.len())?;
            let unrolled = self.gpu.unroll(picture, taps, window.output().1, pixels)?;
            self.gpu.product(&unrolled, weight, &part, Epilogue::default())?;
        }
        Ok(())
    }
}
