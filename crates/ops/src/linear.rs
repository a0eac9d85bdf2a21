//! `x Wᵀ + b`.

use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::backend::Form;
use crate::{Backend, Gated, HostTensor, Int8Weight, Merged, Op, Quantised, Rounding, cpu, ensure_indexable, int8};

/// A linear layer over `[rows, inputs]`. A clone shares its weights.
#[derive(Clone)]
pub struct Linear(Arc<Layer>);

enum Layer {
    Plain(PlainLinear),
    Cpu(cpu::Layer),
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::Layer),
    Int8(int8::Layer),
    SideBySide(Vec<Linear>),
}

/// A layer's input. Every layer takes floats; the operation before an 8-bit one can save it a pass.
#[derive(Clone)]
pub enum Operand {
    Float(Tensor),
    Int8(Quantised),
}

fn ensure_one_layer<'a>(stack: impl Iterator<Item = &'a HostTensor>, bias: Option<&HostTensor>) -> Result<()> {
    let shapes = stack.map(HostTensor::matrix_shape).collect::<Result<Vec<_>>>()?;
    let outputs: usize = shapes.iter().map(|shape| shape.0).sum();
    let ragged = shapes.iter().any(|shape| shape.1 != shapes[0].1);
    if shapes.is_empty() || ragged || bias.is_some_and(|bias| bias.shape() != [outputs]) {
        bail!("weights of shapes {shapes:?} and their bias do not make one layer");
    }
    Ok(())
}

impl Linear {
    /// One layer from matrices of `[outputs, inputs]`, whose outputs come side by side.
    pub fn new(backend: &Backend, stack: &[HostTensor], bias: Option<&HostTensor>) -> Result<Self> {
        ensure_one_layer(stack.iter(), bias)?;
        Ok(Self(Arc::new(match backend.form(Op::Linear) {
            Form::Plain => Layer::Plain(PlainLinear::new(backend.device(), backend.activations(), stack, bias)?),
            Form::Cpu(kernel) => Layer::Cpu(cpu::Layer::new(*kernel, backend.precision(), stack, bias)?),
            #[cfg(feature = "cuda")]
            Form::Cuda(gpu) => Layer::Cuda(crate::cuda::Layer::new(gpu, backend.activations(), stack, bias)?),
        })))
    }

    /// As [`new`](Self::new), from weights with LoRAs. A GPU adds them itself.
    pub fn merged(backend: &Backend, stack: &[Merged], bias: Option<&HostTensor>) -> Result<Self> {
        let dtype = backend.precision().dtype();
        ensure_one_layer(stack.iter().map(|part| &part.stored), bias)?;
        let has_loras = stack.iter().any(|part| !part.added.is_empty());
        let layer = match backend.form(Op::Linear) {
            Form::Cpu(kernel) if has_loras => {
                Layer::Cpu(cpu::Layer::merged(*kernel, backend.precision(), stack, bias)?)
            }
            #[cfg(feature = "cuda")]
            Form::Cuda(gpu) if has_loras => {
                let parts = stack.iter().map(|part| part.on(backend.device(), dtype)).collect::<Result<Vec<_>>>()?;
                Layer::Cuda(crate::cuda::Layer::holding(gpu, dtype, Tensor::cat(&parts, 0)?, bias)?)
            }
            _ => {
                return Self::new(
                    backend,
                    &stack.iter().map(|part| part.on_host(dtype)).collect::<Result<Vec<_>>>()?,
                    bias,
                );
            }
        };
        Ok(Self(Arc::new(layer)))
    }

    /// As [`new`](Self::new), from 8-bit weights that are rotated alike. It rounds its inputs to 8 bits too.
    pub fn int8(backend: &Backend, stack: &[Int8Weight], bias: Option<&HostTensor>) -> Result<Self> {
        int8::Layer::new(backend, stack, bias).map(|layer| Self(Arc::new(Layer::Int8(layer))))
    }

    /// As [`int8`](Self::int8), from floats that are rotated in the usual groups and rounded to nearest.
    pub fn quantised(backend: &Backend, stack: &[HostTensor], bias: Option<&HostTensor>) -> Result<Self> {
        let quantise = |part: &HostTensor| {
            Int8Weight::quantise(part, Int8Weight::group_for(part.matrix_shape()?.1), Rounding::Nearest)
        };
        Self::int8(backend, &stack.iter().map(quantise).collect::<Result<Vec<_>>>()?, bias)
    }

    /// Layers that read the same input and are too unlike to be one product.
    pub fn side_by_side(layers: Vec<Self>) -> Self {
        Self(Arc::new(Layer::SideBySide(layers)))
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.run(&Operand::Float(x.clone()), false)
    }

    /// The layer and then GELU, in its exact erf form.
    pub fn forward_gelu(&self, x: &Tensor) -> Result<Tensor> {
        self.run(&Operand::Float(x.clone()), true)
    }

    /// The layer's result plus `base`, in the same pass.
    pub fn forward_onto(&self, x: &Tensor, base: &Tensor) -> Result<Tensor> {
        match &*self.0 {
            Layer::Cpu(layer) => layer.linear(x, Some(base), false),
            #[cfg(feature = "cuda")]
            Layer::Cuda(layer) => layer.linear(x, Some(base), false),
            _ => self.forward(x)? + base,
        }
    }

    pub fn apply(&self, x: &Operand) -> Result<Tensor> {
        self.run(x, false)
    }

    /// The layer and then GELU, in the form that `next` takes.
    pub fn gelu_for(&self, next: &Self, x: &Operand) -> Result<Operand> {
        match &*next.0 {
            Layer::Int8(next) => next.backend.quantise(&self.run(x, false)?, next.group, true).map(Operand::Int8),
            _ => self.run(x, true).map(Operand::Float),
        }
    }

    fn run(&self, x: &Operand, gelu: bool) -> Result<Tensor> {
        match (&*self.0, x) {
            (Layer::SideBySide(layers), x) => {
                Tensor::cat(&layers.iter().map(|layer| layer.run(x, gelu)).collect::<Result<Vec<_>>>()?, 1)
            }
            (Layer::Int8(layer), Operand::Int8(x)) => layer.forward(x, gelu),
            (Layer::Int8(layer), Operand::Float(x)) => {
                layer.forward(&layer.backend.quantise(x, layer.group, false)?, gelu)
            }
            (_, Operand::Int8(_)) => bail!("rows in 8 bits were made for another layer"),
            // In half precision candle's GELU would round each of its intermediate values.
            (Layer::Plain(layer), Operand::Float(x)) if gelu => {
                layer.forward(x)?.to_dtype(DType::F32)?.gelu_erf()?.to_dtype(x.dtype())
            }
            (Layer::Plain(layer), Operand::Float(x)) => layer.forward(x),
            (Layer::Cpu(layer), Operand::Float(x)) => layer.linear(x, None, gelu),
            #[cfg(feature = "cuda")]
            (Layer::Cuda(layer), Operand::Float(x)) => layer.linear(x, None, gelu),
        }
    }
}

impl Backend {
    /// [`modulate`](Self::modulate), with the normed rows in the form that `layer` takes.
    pub fn modulate_for(
        &self,
        layer: &Linear,
        stream: &Tensor,
        update: Option<&Gated>,
        shift: &Tensor,
        scale: &Tensor,
    ) -> Result<(Tensor, Operand)> {
        if let Layer::Int8(layer) = &*layer.0 {
            let (stream, rows) = self.modulate_quantised(stream, update, shift, scale, layer.group)?;
            return Ok((stream, Operand::Int8(rows)));
        }
        self.modulate(stream, update, shift, scale).map(|(stream, rows)| (stream, Operand::Float(rows)))
    }
}

pub(crate) struct PlainLinear {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl PlainLinear {
    pub fn new(device: &Device, dtype: DType, stack: &[HostTensor], bias: Option<&HostTensor>) -> Result<Self> {
        let parts = stack.iter().map(|part| part.to_tensor(device, dtype)).collect::<Result<Vec<_>>>()?;
        Ok(Self { weight: Tensor::cat(&parts, 0)?, bias: bias.map(|bias| bias.to_tensor(device, dtype)).transpose()? })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        ensure_indexable(x.device(), &[x.dim(0)?, self.weight.dim(0)?.max(self.weight.dim(1)?)])?;
        let product = x.contiguous()?.matmul(&self.weight.t()?)?;
        match &self.bias {
            Some(bias) => product.broadcast_add(bias),
            None => Ok(product),
        }
    }
}
