//! The product of quantised rows with an 8-bit weight.

use candle_core::{DType, Device, Result, Tensor, bail};

use super::rows::from_bits;
use crate::backend::Form;
use crate::{Backend, HostTensor, Int8Weight, Op, Quantised, cpu, ensure_indexable};

pub struct Layer {
    pub backend: Backend,
    pub group: usize,
    inputs: usize,
    weight: Weight,
}

enum Weight {
    /// The plain form and the GPU's both read it as it is.
    Rows(Product),
    Cpu(cpu::int8::Layer),
}

impl Layer {
    pub fn new(backend: &Backend, stack: &[Int8Weight], bias: Option<&HostTensor>) -> Result<Self> {
        let Some(&Int8Weight { inputs, group, .. }) = stack.first() else { bail!("a layer needs a weight") };
        let outputs: usize = stack.iter().map(Int8Weight::outputs).sum();
        let ragged = stack.iter().any(|part| (part.inputs, part.group) != (inputs, group));
        if ragged || bias.is_some_and(|bias| bias.shape() != [outputs]) {
            bail!("these 8-bit weights and their bias do not make one layer");
        }
        let weight = match backend.form(Op::Int8Linear) {
            Form::Cpu(_) => Weight::Cpu(cpu::int8::Layer::new(backend.int8_kernel(), stack, bias)?),
            _ => Weight::Rows(Product::new(backend.device(), stack, bias)?),
        };
        Ok(Self { backend: backend.clone(), group, inputs, weight })
    }

    /// `sum · the token's scale · the row's scale + bias`, and then GELU if asked.
    pub fn forward(&self, x: &Quantised, gelu: bool) -> Result<Tensor> {
        if (x.codes.dim(1)?, x.group) != (self.inputs, self.group) {
            bail!("a layer of {} inputs in groups of {} does not fit {:?}", self.inputs, self.group, x.codes.shape());
        }
        let activations = self.backend.activations();
        #[cfg(feature = "cuda")]
        if let (Weight::Rows(weight), Form::Cuda(gpu)) = (&self.weight, self.backend.form(Op::Int8Linear))
            && let Some(result) = gpu.int8_product(x, weight, gelu, activations)?
        {
            return Ok(result);
        }
        match &self.weight {
            Weight::Rows(weight) => weight.forward(x, gelu)?.to_dtype(activations),
            Weight::Cpu(weight) => weight.forward(x, gelu),
        }
    }
}

/// The weight stays in 8 bits. The plain form widens it for each use.
pub struct Product {
    /// `[outputs, inputs]`
    pub codes: Tensor,
    pub scales: Tensor,
    pub bias: Option<Tensor>,
}

impl Product {
    fn new(device: &Device, stack: &[Int8Weight], bias: Option<&HostTensor>) -> Result<Self> {
        let upload = |part: &Int8Weight| Tensor::from_slice(&part.codes[..], (part.outputs(), part.inputs), device);
        Ok(Self {
            codes: Tensor::cat(&stack.iter().map(upload).collect::<Result<Vec<_>>>()?, 0)?,
            scales: Tensor::from_iter(stack.iter().flat_map(|part| part.scales.iter().copied()), device)?,
            bias: bias.map(|bias| bias.to_tensor(device, DType::F32)).transpose()?,
        })
    }

    pub fn forward(&self, x: &Quantised, gelu: bool) -> Result<Tensor> {
        ensure_indexable(x.codes.device(), &[x.codes.dim(0)?, self.codes.dim(0)?])?;
        let sums = from_bits(&x.codes)?.matmul(&from_bits(&self.codes)?.t()?)?;
        let mut result = sums.broadcast_mul(&x.scales.unsqueeze(1)?)?.broadcast_mul(&self.scales)?;
        if let Some(bias) = &self.bias {
            result = result.broadcast_add(bias)?;
        }
        if gelu { result.gelu_erf() } else { Ok(result) }
    }
}
