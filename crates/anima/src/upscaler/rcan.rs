//! The residual channel attention network.

use animaflow_ops::Conv;
use candle_core::{DType, Result, Tensor};

use super::parts::{Builder, COLOURS, Network, net_scale, shuffle, unshuffle};

/// A network with a mean to subtract works on values up to this.
const RANGE: f64 = 255.0;

pub struct Rcan {
    unshuffled: usize,
    scale: usize,
    /// What subtracts the mean colour, and what adds it again.
    means: Option<(Pointwise, Pointwise)>,
    head: Conv,
    groups: Vec<(Vec<AttentionBlock>, Conv)>,
    trunk: Conv,
    /// Each with the factor of the shuffle after it.
    enlarging: Vec<(Conv, usize)>,
    last: Conv,
}

impl Rcan {
    pub fn new(builder: &mut Builder) -> anyhow::Result<Self> {
        let head = if builder.tensors.has("head.1.weight") { "head.1" } else { "head.0" };
        let (width, unshuffled) = (builder.tensors.side(head, 0)?, builder.shuffle_factor(head, 1)?);
        let mut groups = Vec::new();
        let group_count = builder.tensors.count("body").saturating_sub(1);
        for name in (0..group_count).map(|group| format!("body.{group}.body")) {
            let count = builder.tensors.count(&name).saturating_sub(1);
            let blocks = (0..count).map(|block| AttentionBlock::new(builder, &format!("{name}.{block}.body"), width));
            let blocks = blocks.collect::<anyhow::Result<_>>()?;
            groups.push((blocks, builder.conv(&format!("{name}.{count}"), width, width)?));
        }
        let (mut enlarging, mut grown) = (Vec::new(), 1_usize);
        for name in (0..builder.tensors.count("tail.0")).map(|index| format!("tail.0.{}", 2 * index)) {
            let factor = (builder.tensors.side(&name, 0)? / width).isqrt().max(1);
            enlarging.push((builder.conv(&name, width, width * factor * factor)?, factor));
            grown = grown.saturating_mul(factor);
        }
        let has_means = builder.tensors.has("sub_mean.weight");
        let mut mean = |name| Pointwise::new(builder, name, COLOURS, COLOURS);
        let means = if has_means { Some((mean("sub_mean")?, mean("add_mean")?)) } else { None };
        Ok(Self {
            unshuffled,
            scale: net_scale(grown, unshuffled)?,
            means,
            head: builder.conv(head, COLOURS * unshuffled * unshuffled, width)?,
            groups,
            trunk: builder.conv(&format!("body.{group_count}"), width, width)?,
            enlarging,
            last: builder.conv("tail.1", width, COLOURS)?,
        })
    }
}

impl Network for Rcan {
    fn scale(&self) -> usize {
        self.scale
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.means.as_ref().map_or(Ok(x.clone()), |(subtract, _)| subtract.forward(&(x * RANGE)?))?;
        let features = self.head.forward(&unshuffle(&x, self.unshuffled, self.unshuffled)?, None)?;
        let mut y = features.clone();
        for (blocks, conv) in &self.groups {
            y = conv.forward(&blocks.iter().try_fold(y.clone(), |x, block| block.forward(&x))?, Some(&y))?;
        }
        y = self.trunk.forward(&y, Some(&features))?;
        for (conv, factor) in &self.enlarging {
            y = shuffle(&conv.forward(&y, None)?, *factor)?;
        }
        let y = self.last.forward(&y, None)?;
        self.means.as_ref().map_or(Ok(y.clone()), |(_, add)| add.forward(&y)? / RANGE)
    }
}

struct AttentionBlock {
    first: Conv,
    second: Conv,
    squeeze: Pointwise,
    excite: Pointwise,
}

impl AttentionBlock {
    fn new(builder: &mut Builder, name: &str, width: usize) -> anyhow::Result<Self> {
        let squeezed = builder.tensors.side(&format!("{name}.3.conv_du.0"), 0)?;
        Ok(Self {
            first: builder.conv(&format!("{name}.0"), width, width)?.with_slopes(builder.backend, vec![0.0; width])?,
            second: builder.conv(&format!("{name}.2"), width, width)?,
            squeeze: Pointwise::new(builder, &format!("{name}.3.conv_du.0"), width, squeezed)?,
            excite: Pointwise::new(builder, &format!("{name}.3.conv_du.2"), squeezed, width)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let residual = self.second.forward(&self.first.forward(x, None)?, None)?;
        // As a product: candle sums along a leading axis one value at a time.
        let (height, width, channels) = residual.dims3()?;
        let shares = (Tensor::ones((1, height), DType::F32, x.device())? / height as f64)?;
        let columns = shares.matmul(&residual.to_dtype(DType::F32)?.flatten_from(1)?)?;
        let mean = columns.reshape((1, width, channels))?.mean_keepdim(1)?;
        let gate = (self.excite.forward(&self.squeeze.forward(&mean)?.relu()?)?.neg()?.exp()? + 1.0)?.recip()?;
        x + residual.broadcast_mul(&gate.to_dtype(x.dtype())?)?
    }
}

/// A 1×1 convolution of very few values, in f32.
struct Pointwise {
    weight: Tensor,
    bias: Tensor,
}

impl Pointwise {
    fn new(builder: &mut Builder, name: &str, inputs: usize, outputs: usize) -> anyhow::Result<Self> {
        let (layer, device) = (builder.tensors.layer(name, &[outputs, inputs, 1, 1])?, builder.backend.device());
        Ok(Self { weight: layer.weight.flatten_from(1)?.to_device(device)?, bias: layer.bias.to_device(device)? })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let sums = x.to_dtype(DType::F32)?.flatten_to(1)?.matmul(&self.weight.t()?)?.broadcast_add(&self.bias)?;
        sums.reshape((x.dim(0)?, x.dim(1)?, ()))?.to_dtype(x.dtype())
    }
}
