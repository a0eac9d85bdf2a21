//! What a control adds to one layer's input `n`, given the embedding `e`:
//!
//! ```text
//! c = e + depth_embed      gamma, beta = cond_to_film(c)
//! n + strength · up(silu(mid([c, silu(down(n))]) · (1 + gamma) + beta))
//! ```

use animaflow_ops::{Backend, HostTensor, Linear};
use candle_core::{Result, Tensor};

use crate::checkpoint::{BAND, Biased, Unclaimed};

pub struct LlliteModule {
    down: Biased,
    mid: Biased,
    up: Biased,
    cond_to_film: Biased,
    depth_embed: Tensor,
}

/// A module with all that does not depend on `n` worked out.
pub struct Correction {
    down: Linear,
    /// The columns of `mid` that meet `n`.
    mid: Linear,
    /// Both `[tokens, hidden]`.
    factor: Tensor,
    offset: Tensor,
    up: Linear,
}

impl LlliteModule {
    pub fn new(tensors: &mut Unclaimed, name: &str, width: usize, embedding: usize) -> anyhow::Result<Self> {
        let hidden = tensors.side(&format!("{name}.down"), 0)?;
        Ok(Self {
            down: tensors.layer(&format!("{name}.down"), &[hidden, width])?,
            mid: tensors.layer(&format!("{name}.mid"), &[hidden, embedding + hidden])?,
            up: tensors.layer(&format!("{name}.up"), &[width, hidden])?,
            cond_to_film: tensors.layer(&format!("{name}.cond_to_film"), &[2 * hidden, embedding])?,
            depth_embed: tensors.take(&format!("{name}.depth_embed"), &[embedding])?,
        })
    }

    pub fn prepare(&self, embedding: &Tensor, strength: f64, backend: &Backend) -> Result<Correction> {
        let (device, own, hidden) = (backend.device(), embedding.dim(1)?, self.down.bias.dim(0)?);
        let c = embedding.broadcast_add(&self.depth_embed.to_device(device)?)?;
        let of_c = |weight: Tensor, bias: Tensor| {
            c.matmul(&weight.contiguous()?.to_device(device)?.t()?)?.broadcast_add(&bias.to_device(device)?)
        };
        let Biased { weight, bias } = &self.cond_to_film;
        let film = |half: usize| of_c(weight.narrow(0, half * hidden, hidden)?, bias.narrow(0, half * hidden, hidden)?);
        let factor = (film(0)? + 1.0)?;
        let offset = ((of_c(self.mid.weight.narrow(1, 0, own)?, self.mid.bias.clone())? * &factor)? + film(1)?)?;
        let linear = |weight: &Tensor, bias: Option<&Tensor>| {
            let bias = bias.map(HostTensor::from_tensor).transpose()?;
            Linear::new(backend, &[HostTensor::from_tensor(weight)?], bias.as_ref())
        };
        let up = self.up.times(strength)?;
        Ok(Correction {
            down: linear(&self.down.weight, Some(&self.down.bias))?,
            mid: linear(&self.mid.weight.narrow(1, own, hidden)?, None)?,
            factor: factor.to_dtype(backend.activations())?,
            offset: offset.to_dtype(backend.activations())?,
            up: linear(&up.weight, Some(&up.bias))?,
        })
    }
}

impl Correction {
    pub fn forward(&self, n: &Tensor) -> Result<Tensor> {
        let narrow = self.down.forward(n)?;
        let (tokens, hidden) = narrow.dims2()?;
        let height = if n.device().is_cpu() { (BAND / hidden).max(1) } else { tokens };
        let band = |first: usize| {
            let part = |x: &Tensor| x.narrow(0, first, height.min(tokens - first));
            let mixed = self.mid.forward(&part(&narrow)?.silu()?)?;
            ((mixed * part(&self.factor)?)? + part(&self.offset)?)?.silu()
        };
        let bands = (0..tokens).step_by(height).map(band).collect::<Result<Vec<_>>>()?;
        self.up.forward_onto(&Tensor::cat(&bands, 0)?, n)
    }
}
