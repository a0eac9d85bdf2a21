//! LPIPS on AlexNet (Zhang et al., 2018), version 0.1, with the tensor names of the `lpips` package.

use std::path::Path;

use animaflow_files::Blame;
use anyhow::{Context, Result};
use candle_core::{Module, Tensor};
use candle_nn::{Conv2d, Conv2dConfig};
use image::RgbImage;

use super::weights::{Weights, normalised};

/// A smaller picture has no pixel left after the second pooling.
pub const SMALLEST_SIDE: u32 = 31;
/// ImageNet's statistics, which the package applies to values from −1 to 1 as (−0.030, −0.088, −0.188) and so on.
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];
/// The name, stride and padding of each convolution, and whether pooling comes before it.
const ALEXNET: [(&str, usize, usize, bool); 5] = [
    ("net.slice1.0", 4, 2, false),
    ("net.slice2.3", 1, 2, true),
    ("net.slice3.6", 1, 1, true),
    ("net.slice4.8", 1, 1, false),
    ("net.slice5.10", 1, 1, false),
];

pub struct Lpips {
    layers: Vec<Layer>,
}

struct Layer {
    pooled: bool,
    conv: Conv2d,
    /// What a difference in each channel counts for: `[1, channels, 1, 1]`.
    importance: Tensor,
}

/// Each layer's output, of unit length at every position.
pub struct Features(Vec<Tensor>);

impl Lpips {
    pub fn load(path: &Path) -> Result<Self> {
        Weights::read(path).and_then(Self::new).blame_input().with_context(|| {
            format!(
                "cannot read LPIPS weights from {}, which scripts/export_lpips.py should have written",
                path.display()
            )
        })
    }

    fn new(weights: Weights) -> Result<Self> {
        let shapes = ALEXNET.iter().map(|(name, ..)| weights.shape(&format!("{name}.weight")));
        let shapes: Vec<[usize; 4]> = shapes.collect::<Result<_>>()?;
        let builder = weights.into_builder();
        let (mut layers, mut inputs) = (Vec::new(), 3);
        for (index, ((name, stride, padding, pooled), [channels, _, side, _])) in
            ALEXNET.into_iter().zip(shapes).enumerate()
        {
            let config = Conv2dConfig { stride, padding, ..Default::default() };
            let conv = candle_nn::conv2d(inputs, channels, side, config, builder.pp(name))?;
            let importance = builder.get((1, channels, 1, 1), &format!("lin{index}.model.1.weight"))?;
            layers.push(Layer { pooled, conv, importance });
            inputs = channels;
        }
        Ok(Self { layers })
    }

    pub fn features(&self, pixels: &RgbImage) -> Result<Features> {
        let mut x = normalised(pixels, MEAN, DEVIATION)?;
        let mut features = Vec::new();
        for layer in &self.layers {
            if layer.pooled {
                x = x.max_pool2d_with_stride(3, 2)?;
            }
            x = layer.conv.forward(&x)?.relu()?;
            features.push(x.broadcast_div(&(x.sqr()?.sum_keepdim(1)?.sqrt()? + 1e-10)?)?);
        }
        Ok(Features(features))
    }

    pub fn distance(&self, a: &Features, b: &Features) -> Result<f64> {
        let mut total = 0.0;
        for (layer, (a, b)) in self.layers.iter().zip(a.0.iter().zip(&b.0)) {
            let weighted = (a - b)?.sqr()?.broadcast_mul(&layer.importance)?;
            total += f64::from(weighted.sum(1)?.mean_all()?.to_scalar::<f32>()?);
        }
        Ok(total)
    }
}
