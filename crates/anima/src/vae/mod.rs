//! The VAE. It was made for video, but for one frame it is a 2D network.
//!
//! Pictures are f32 `[height, width, 3]` from −1 to 1. Latents here are in VAE space; the DiT works in model space.

mod blocks;
mod strips;

use animaflow_ops::{Backend, Conv, Linear, Resample};
use candle_core::{DType, Result, Tensor};

use self::blocks::{LocalLayer, Middle, load_conv, pointwise};
use crate::scope::Scope;
use crate::{LATENT_CHANNELS, LATENT_SCALE, Weights};

/// A larger picture goes through in strips of about this many pixels, which bounds the memory and changes no value.
pub const STRIP_PIXELS: usize = 1 << 20;

const MEAN: [f32; LATENT_CHANNELS] = [
    -0.7571, -0.7089, -0.9113, 0.1075, -0.1745, 0.9653, -0.1517, 1.5508, 0.4134, -0.0715, 0.5517, -0.3632, -0.1922,
    -0.9497, 0.2503, -0.2921,
];
const DEVIATION: [f32; LATENT_CHANNELS] = [
    2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743, 3.2687, 2.1526, 2.8652, 1.5579, 1.6382, 1.1253,
    2.8251, 1.9160,
];

fn per_channel(values: &[f32], like: &Tensor) -> Result<Tensor> {
    Tensor::from_slice(values, (LATENT_CHANNELS, 1, 1), like.device())
}

pub fn to_vae_space(latent: &Tensor) -> Result<Tensor> {
    latent.broadcast_mul(&per_channel(&DEVIATION, latent)?)?.broadcast_add(&per_channel(&MEAN, latent)?)
}

pub fn to_model_space(latent: &Tensor) -> Result<Tensor> {
    latent.broadcast_sub(&per_channel(&MEAN, latent)?)?.broadcast_div(&per_channel(&DEVIATION, latent)?)
}

pub struct Decoder {
    backend: Backend,
    conv2: Linear,
    conv1: Conv,
    middle: Middle,
    /// The upsamples and the head, none of which looks further than a few rows.
    local: Vec<LocalLayer>,
}

impl Decoder {
    pub fn load(weights: &Weights, backend: &Backend) -> anyhow::Result<Self> {
        let top = Scope::new(weights, backend);
        let scope = top.at("decoder");
        let upsamples = scope.each("upsamples").map(|layer| LocalLayer::load(&layer, Resample::Up));
        Ok(Self {
            backend: backend.clone(),
            conv2: top.linear("conv2")?,
            conv1: load_conv(&scope.at("conv1"), Resample::Same)?,
            middle: Middle::load(&scope.at("middle"))?,
            local: upsamples.chain([LocalLayer::head(&scope.at("head"))]).collect::<anyhow::Result<_>>()?,
        })
    }

    /// The picture, not clamped, on the CPU.
    pub fn decode(&self, latent: &Tensor, strip_pixels: usize) -> Result<Tensor> {
        let x = latent.to_device(self.backend.device())?.permute((1, 2, 0))?.to_dtype(self.backend.activations())?;
        let x = self.middle.forward(&self.conv1.forward(&pointwise(&self.conv2, &x)?, None)?)?;
        let rows = strip_pixels / (latent.dim(2)? * LATENT_SCALE);
        strips::run(&self.local, &x, rows)?.to_dtype(DType::F32)?.to_device(&candle_core::Device::Cpu)
    }
}

pub struct Encoder {
    backend: Backend,
    /// The first convolution and the downsamples.
    local: Vec<LocalLayer>,
    middle: Middle,
    head: LocalLayer,
    conv1: Linear,
}

impl Encoder {
    pub fn load(weights: &Weights, backend: &Backend) -> anyhow::Result<Self> {
        let top = Scope::new(weights, backend);
        let scope = top.at("encoder");
        let first = load_conv(&scope.at("conv1"), Resample::Same).map(|conv| LocalLayer::Conv(conv, Resample::Same));
        let downsamples = scope.each("downsamples").map(|layer| LocalLayer::load(&layer, Resample::Down));
        Ok(Self {
            backend: backend.clone(),
            local: [first].into_iter().chain(downsamples).collect::<anyhow::Result<_>>()?,
            middle: Middle::load(&scope.at("middle"))?,
            head: LocalLayer::head(&scope.at("head"))?,
            conv1: top.linear("conv1")?,
        })
    }

    /// The latent's mean. The picture's sides must be multiples of 8.
    pub fn encode(&self, picture: &Tensor, strip_pixels: usize) -> Result<Tensor> {
        let x = picture.to_device(self.backend.device())?.to_dtype(self.backend.activations())?;
        let x = strips::run(&self.local, &x, strip_pixels / (picture.dim(1)? * LATENT_SCALE))?;
        let moments = pointwise(&self.conv1, &self.head.forward(&self.middle.forward(&x)?)?)?;
        moments.narrow(2, 0, LATENT_CHANNELS)?.permute((2, 0, 1))?.to_dtype(DType::F32)?.contiguous()
    }
}
