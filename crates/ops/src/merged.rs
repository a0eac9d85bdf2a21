//! A weight with LoRAs still to be added, so that the device that will hold it can add them.

use candle_core::{DType, Device, Result, Tensor};

use crate::{HostTensor, Int8Weight, Rounding, cpu, int8};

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
        if self.added.is_empty() { Ok(self.stored.clone()) } else { cpu::Merger::new(self)?.whole(dtype) }
    }

    /// The sum in 8 bits, rotated in groups of this size.
    pub fn quantised(&self, group: usize, rounding: Rounding) -> Result<Int8Weight> {
        int8::ensure_groups(self.stored.matrix_shape()?.1, group)?;
        let (codes, scales) = cpu::int8::quantise_weight(&cpu::Merger::new(self)?, group, rounding);
        Int8Weight::new(codes.into(), scales, group)
    }

    /// The sum, taken on `device`.
    pub fn on(&self, device: &Device, dtype: DType) -> Result<Tensor> {
        let add = |sum: Tensor, LowRank { up, down }: &LowRank| {
            sum + up.to_device(device)?.matmul(&down.to_device(device)?)?
        };
        self.added.iter().try_fold(self.stored.to_tensor(device, DType::F32)?, add)?.to_dtype(dtype)
    }
}
