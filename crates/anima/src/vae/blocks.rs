//! The VAE's building blocks, over `[height, width, channels]`.

use animaflow_ops::{Backend, Conv, HostTensor, Linear, Resample};
use candle_core::{Device, IndexOp, Result, Tensor};

use crate::scope::Scope;

/// A causal convolution puts empty frames before its input, so only the kernel's last frame meets data.
pub fn load_conv(scope: &Scope, resample: Resample) -> anyhow::Result<Conv> {
    let mut kernel = scope.host("weight")?;
    if let [_, _, frames, _, _] = *kernel.shape() {
        kernel = HostTensor::from_tensor(&kernel.to_tensor(&Device::Cpu, kernel.dtype())?.i((.., .., frames - 1))?)?;
    }
    Ok(Conv::new(scope.backend, &kernel, &scope.host("bias")?, resample)?)
}

/// A 1×1 convolution.
pub fn pointwise(layer: &Linear, x: &Tensor) -> Result<Tensor> {
    layer.forward(&x.flatten_to(1)?)?.reshape((x.dim(0)?, x.dim(1)?, ()))
}

/// Norm, SiLU, convolution.
pub struct Activated {
    backend: Backend,
    gamma: Tensor,
    conv: Conv,
}

impl Activated {
    fn load(scope: &Scope, norm: usize, conv: usize) -> anyhow::Result<Self> {
        let gamma = scope.at(norm).vector("gamma")?;
        Ok(Self { backend: scope.backend.clone(), gamma, conv: load_conv(&scope.at(conv), Resample::Same)? })
    }

    fn activate(&self, x: &Tensor) -> Result<Tensor> {
        self.backend.pixel_norm(x, &self.gamma, true)
    }
}

pub struct Residual {
    first: Activated,
    second: Activated,
    shortcut: Option<Linear>,
}

impl Residual {
    fn load(scope: &Scope) -> anyhow::Result<Self> {
        Ok(Self {
            first: Activated::load(&scope.at("residual"), 0, 2)?,
            second: Activated::load(&scope.at("residual"), 3, 6)?,
            shortcut: scope.has("shortcut.weight").then(|| scope.linear("shortcut")).transpose()?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        // Each of these is as large as the picture, so each replaces the one before.
        let mut y = self.first.conv.forward(&self.first.activate(x)?, None)?;
        y = self.second.activate(&y)?;
        let skip = self.shortcut.as_ref().map_or(Ok(x.clone()), |shortcut| pointwise(shortcut, x))?;
        self.second.conv.forward(&y, Some(&skip))
    }
}

/// A layer whose result at a pixel depends on that pixel's neighbours alone.
pub enum LocalLayer {
    Residual(Box<Residual>),
    Conv(Conv, Resample),
    Head(Activated),
}

impl LocalLayer {
    pub fn load(scope: &Scope, resample: Resample) -> anyhow::Result<Self> {
        Ok(match scope.has("resample.1.weight") {
            true => Self::Conv(load_conv(&scope.at("resample.1"), resample)?, resample),
            false => Self::Residual(Box::new(Residual::load(scope)?)),
        })
    }

    pub fn head(scope: &Scope) -> anyhow::Result<Self> {
        Activated::load(scope, 0, 2).map(Self::Head)
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Residual(block) => block.forward(x),
            Self::Conv(conv, _) => conv.forward(x, None),
            Self::Head(head) => head.conv.forward(&head.activate(x)?, None),
        }
    }

    /// What it does to the size, and how many convolutions deep it is.
    pub fn reach(&self) -> (Resample, usize) {
        match self {
            Self::Residual(_) => (Resample::Same, 2),
            Self::Conv(_, resample) => (*resample, 1),
            Self::Head(_) => (Resample::Same, 1),
        }
    }
}

/// The only place where every pixel sees every other: one head of attention between two residual blocks.
pub struct Middle {
    backend: Backend,
    before: Residual,
    gamma: Tensor,
    to_qkv: Linear,
    proj: Linear,
    after: Residual,
}

impl Middle {
    pub fn load(scope: &Scope) -> anyhow::Result<Self> {
        Ok(Self {
            backend: scope.backend.clone(),
            before: Residual::load(&scope.at(0))?,
            gamma: scope.vector("1.norm.gamma")?,
            to_qkv: scope.linear("1.to_qkv")?,
            proj: scope.linear("1.proj")?,
            after: Residual::load(&scope.at(2))?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.before.forward(x)?;
        let normed = self.backend.pixel_norm(&x, &self.gamma, false)?.flatten_to(1)?;
        let qkv = self.to_qkv.forward(&normed)?.reshape(((), 3, x.dim(2)?))?.chunk(3, 1)?;
        let attended = self.proj.forward(&self.backend.attention(&qkv[0], &qkv[1], &qkv[2])?)?;
        self.after.forward(&(attended.reshape(x.shape())? + x)?)
    }
}
