//! Many small layers, each with one row of input.

use candle_core::{DType, Result, Tensor, bail};
use rayon::prelude::*;

use crate::backend::Form;
use crate::{Backend, HostTensor, Linear, Op};

/// BatchedWeights without bias. One that has fewer outputs than the others is followed by zeros.
pub struct BatchedLinear {
    layers: BatchedWeights,
    outputs: usize,
}

enum BatchedWeights {
    /// `[layers, outputs, inputs]`, which a GPU takes in one launch.
    Batch(Tensor),
    Cpu(Vec<Linear>),
}

impl BatchedLinear {
    pub fn new(backend: &Backend, weights: &[HostTensor]) -> Result<Self> {
        let Some(outputs) = weights.iter().map(|weight| weight.shape()[0]).max() else {
            bail!("a batched layer is empty")
        };
        let layers = match backend.form(Op::Linear) {
            Form::Cpu(_) => {
                let layers = weights.chunks(1).map(|weight| Linear::new(backend, weight, None));
                BatchedWeights::Cpu(layers.collect::<Result<_>>()?)
            }
            _ => {
                let (device, dtype) = (backend.device(), backend.activations());
                let batch = Tensor::zeros((weights.len(), outputs, weights[0].matrix_shape()?.1), dtype, device)?;
                for (index, weight) in weights.iter().enumerate() {
                    batch.get(index)?.slice_set(&weight.to_tensor(device, dtype)?, 0, 0)?;
                }
                BatchedWeights::Batch(batch)
            }
        };
        Ok(Self { layers, outputs })
    }

    /// From `[layers, inputs]` to `[layers, outputs]`, f32.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match &self.layers {
            BatchedWeights::Batch(weights) => x.unsqueeze(1)?.matmul(&weights.t()?)?.squeeze(1)?.to_dtype(DType::F32),
            BatchedWeights::Cpu(layers) => {
                let row = |(index, layer): (usize, &Linear)| {
                    let row = layer.forward(&x.narrow(0, index, 1)?)?;
                    row.pad_with_zeros(1, 0, self.outputs - row.dim(1)?)
                };
                Tensor::cat(&layers.par_iter().enumerate().map(row).collect::<Result<Vec<_>>>()?, 0)
            }
        }
    }
}
