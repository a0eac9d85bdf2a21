//! A weight with LoRAs still to be added, so that the device that will hold it can add them.

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::{HostTensor, cpu};

/// `up · down`, both f32 and on the CPU.
#[derive(Clone)]
pub struct LowRank {
    pub up: Tensor,
    pub down: Tensor,
}

/// `stored` plus each of `added` in turn. The sum is taken in f32 and rounded once.
#[derive(Clone)]
pub struct Merged {
    pub stored: HostTensor,
    pub added: Vec<LowRank>,
}

impl From<HostTensor> for Merged {
    fn from(stored: HostTensor) -> Self {
        Self { stored, added: Vec::new() }
    }
}

impl Merged {
    /// The sum as `dtype`. With nothing to add it is the stored weight, in its own type.
    pub fn on_host(&self, dtype: DType) -> Result<HostTensor> {
        let (rows, columns) = self.stored.matrix_shape()?;
        for LowRank { up, down } in &self.added {
            if (up.dim(0)?, up.dim(1)?, down.dim(1)?) != (rows, down.dim(0)?, columns) {
                bail!("{:?} times {:?} cannot be added to {:?}", up.shape(), down.shape(), self.stored.shape());
            }
        }
        if self.added.is_empty() { Ok(self.stored.clone()) } else { cpu::merge(&self.stored, &self.added, dtype) }
    }

    /// The sum, taken on `device`.
    pub fn on(&self, device: &Device, dtype: DType) -> Result<Tensor> {
        let add = |sum: Tensor, LowRank { up, down }: &LowRank| {
            sum + up.to_device(device)?.matmul(&down.to_device(device)?)?
        };
        self.added.iter().try_fold(self.stored.to_tensor(device, DType::F32)?, add)?.to_dtype(dtype)
    }
}
