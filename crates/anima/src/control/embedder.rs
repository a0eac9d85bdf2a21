//! From the control picture to one vector for each token. It runs once for a picture, on the CPU and in f32.

use anyhow::{Context, ensure};
use candle_core::{D, DType, Result, Tensor};

use crate::checkpoint::{Biased, Unclaimed};

const PREFIX: &str = "lllite_conditioning1";
const EPSILON: f64 = 1e-5;
const USUAL_DILATIONS: &str = "1,2,4,8";

pub struct Embedder {
    stem: [ConvNorm; 3],
    /// In these the norm comes before the convolution.
    residuals: Vec<[ConvNorm; 2]>,
    pyramid: Option<Pyramid>,
    proj: Biased,
    out_norm: Biased,
}

/// Convolutions at several dilations, and the picture's mean, joined.
struct Pyramid {
    branches: Vec<ConvNorm>,
    global: ConvNorm,
    proj: ConvNorm,
}

/// A convolution, and a group norm with SiLU.
struct ConvNorm {
    conv: Biased,
    dilation: usize,
    norm: Biased,
}

impl Embedder {
    pub fn new(tensors: &mut Unclaimed, dilations: Option<&str>) -> anyhow::Result<Self> {
        let side = |name: &str, axis| tensors.side(&format!("{PREFIX}.{name}"), axis);
        let (channels, half, full, width) = (side("conv1", 1)?, side("conv1", 0)?, side("conv3", 0)?, side("proj", 0)?);
        ensure!(matches!(channels, 3 | 4), "it takes pictures of {channels} channels, not 3 or 4; use another file");
        let (blocks, branches) =
            (tensors.count(&format!("{PREFIX}.resblocks")), tensors.count(&format!("{PREFIX}.aspp.branches")));
        let mut unit = |conv: String, norm: String, [outputs, inputs, side]: [usize; 3], dilation| {
            let conv = tensors.layer(&format!("{PREFIX}.{conv}"), &[outputs, inputs, side, side])?;
            anyhow::Ok(ConvNorm { conv, dilation, norm: tensors.layer(&format!("{PREFIX}.{norm}"), &[outputs])? })
        };
        let mut numbered =
            |place: &str, n: usize, shape| unit(format!("{place}conv{n}"), format!("{place}norm{n}"), shape, 1);
        let stem = [
            numbered("", 1, [half, channels, 4])?,
            numbered("", 2, [half, half, 3])?,
            numbered("", 3, [full, half, 4])?,
        ];
        let mut residuals = Vec::new();
        for place in (0..blocks).map(|block| format!("resblocks.{block}.")) {
            residuals.push([numbered(&place, 1, [full, full, 3])?, numbered(&place, 2, [full, full, 3])?]);
        }
        let mut pyramid = None;
        if branches > 0 {
            let read = |text: &str| text.trim().parse::<u8>().ok().filter(|&dilation| dilation > 0).map(usize::from);
            let dilations: Option<Vec<_>> = dilations.unwrap_or(USUAL_DILATIONS).split(',').map(read).collect();
            let dilations = dilations.filter(|dilations| dilations.len() == branches);
            let dilations =
                dilations.context("its lllite.aspp_dilations do not fit its tensors; use an undamaged file")?;
            let mut named =
                |name: &str, shape, dilation| unit(format!("aspp.{name}.0"), format!("aspp.{name}.1"), shape, dilation);
            let branch = |(index, dilation)| {
                named(&format!("branches.{index}"), [full, full, if dilation == 1 { 1 } else { 3 }], dilation)
            };
            pyramid = Some(Pyramid {
                branches: dilations.into_iter().enumerate().map(branch).collect::<anyhow::Result<_>>()?,
                global: named("global_conv", [full, full, 1], 1)?,
                proj: named("proj", [full, (branches + 1) * full, 1], 1)?,
            });
        }
        let proj = tensors.layer(&format!("{PREFIX}.proj"), &[width, full, 1, 1])?;
        Ok(Self { stem, residuals, pyramid, proj, out_norm: tensors.layer(&format!("{PREFIX}.out_norm"), &[width])? })
    }

    pub fn channels(&self) -> usize {
        self.stem[0].conv.weight.dims()[1]
    }

    pub fn width(&self) -> usize {
        self.proj.bias.elem_count()
    }

    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let mut x = self.stem.iter().try_fold(input.clone(), |x, unit| unit.forward(&x))?;
        for units in &self.residuals {
            x = (&x + units.iter().try_fold(x.clone(), |x, unit| convolve(&unit.conv, &unit.activate(&x)?, 1))?)?;
        }
        if let Some(Pyramid { branches, global, proj }) = &self.pyramid {
            let mut joined = branches.iter().map(|unit| unit.forward(&x)).collect::<Result<Vec<_>>>()?;
            joined.push(global.forward(&x.mean_keepdim(2)?.mean_keepdim(1)?)?.broadcast_as(x.shape())?);
            x = proj.forward(&Tensor::cat(&joined, 0)?)?;
        }
        let tokens = convolve(&self.proj, &x, 1)?.flatten_from(1)?.t()?.contiguous()?;
        standardised(&tokens)?.broadcast_mul(&self.out_norm.weight)?.broadcast_add(&self.out_norm.bias)
    }
}

impl ConvNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.activate(&convolve(&self.conv, x, self.dilation)?)
    }

    fn activate(&self, x: &Tensor) -> Result<Tensor> {
        let groups = 1 << x.dim(0)?.trailing_zeros().min(3);
        let normed = standardised(&x.reshape((groups, ()))?)?.reshape(x.shape())?;
        normed.broadcast_mul(&by_channel(&self.norm.weight)?)?.broadcast_add(&by_channel(&self.norm.bias)?)?.silu()
    }
}

/// Over `[channels, height, width]`. A kernel of 4 has a stride of 4, and one of 3 keeps the size.
fn convolve(Biased { weight, bias }: &Biased, x: &Tensor, dilation: usize) -> Result<Tensor> {
    let (padding, stride) = match weight.dim(2)? {
        3 => (dilation, 1),
        side => (0, side),
    };
    let sums = x.contiguous()?.unsqueeze(0)?.conv2d(weight, padding, stride, dilation, 1)?;
    sums.squeeze(0)?.broadcast_add(&by_channel(bias)?)
}

fn by_channel(values: &Tensor) -> Result<Tensor> {
    values.reshape(((), 1, 1))
}

/// Each row with mean 0 and variance 1. In f64, because line art is nearly constant.
fn standardised(rows: &Tensor) -> Result<Tensor> {
    let rows = rows.to_dtype(DType::F64)?;
    let centred = rows.broadcast_sub(&rows.mean_keepdim(D::Minus1)?)?;
    centred.broadcast_div(&(centred.sqr()?.mean_keepdim(D::Minus1)? + EPSILON)?.sqrt()?)?.to_dtype(DType::F32)
}
