//! The weights of a scoring network, and pictures as such a network takes them.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use image::RgbImage;

pub struct Weights(HashMap<String, Tensor>);

impl Weights {
    /// Reads a safetensors file, or PyTorch's archive if the name says so. Neither can run code.
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self(match path.extension().and_then(|ending| ending.to_str()) {
            Some("bin" | "pt" | "pth") => candle_core::pickle::read_all(path)?.into_iter().collect(),
            _ => candle_core::safetensors::load(path, &Device::Cpu)?,
        }))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn shape<const RANK: usize>(&self, name: &str) -> Result<[usize; RANK]> {
        let tensor = self.0.get(name).with_context(|| format!("it has no tensor {name}"))?;
        tensor.dims().try_into().ok().with_context(|| format!("its tensor {name} does not have {RANK} dimensions"))
    }

    pub fn into_builder(self) -> VarBuilder<'static> {
        VarBuilder::from_tensors(self.0, DType::F32, &Device::Cpu)
    }
}

/// `[1, 3, height, width]`: values from 0 to 1, less `mean`, over `deviation`.
pub fn normalised(pixels: &RgbImage, mean: [f32; 3], deviation: [f32; 3]) -> candle_core::Result<Tensor> {
    let shape = (1, pixels.height() as usize, pixels.width() as usize, 3);
    let values = (Tensor::from_slice(pixels.as_raw(), shape, &Device::Cpu)?.to_dtype(DType::F32)? / 255.0)?;
    let (mean, deviation) = (Tensor::new(&mean, &Device::Cpu)?, Tensor::new(&deviation, &Device::Cpu)?);
    values.broadcast_sub(&mean)?.broadcast_div(&deviation)?.permute((0, 3, 1, 2))?.contiguous()
}
