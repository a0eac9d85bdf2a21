//! ESRGAN's network of residual-in-residual dense blocks.

use animaflow_ops::{Conv, Resample};
use candle_core::{Result, Tensor};

use super::parts::{Builder, COLOURS, Network, net_scale, unshuffle};
use crate::checkpoint::Unclaimed;

const SLOPE: f32 = 0.2;
const RESIDUAL: f64 = 0.2;
/// The enlarged features take 16 times the room, so they are made from this many rows at a time.
const STRIP_ROWS: usize = 128;
/// How many rows beyond a strip the layers after the trunk look.
const REACH: usize = 2;

/// How a file names the layers.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Old,
    RealEsrgan,
    Bsrgan,
}

impl Style {
    pub fn of(tensors: &Unclaimed) -> Option<Self> {
        [Self::Old, Self::RealEsrgan, Self::Bsrgan]
            .into_iter()
            .find(|style| tensors.has(&format!("{}.weight", style.dense(0, 1, 1))))
    }

    /// Of a layer's three names, the one in this style.
    fn pick(self, names: [&str; 3]) -> String {
        names[self as usize].to_owned()
    }

    fn dense(self, block: usize, unit: usize, conv: usize) -> String {
        match self {
            Self::Old => format!("model.1.sub.{block}.RDB{unit}.conv{conv}.0"),
            Self::RealEsrgan => format!("body.{block}.rdb{unit}.conv{conv}"),
            Self::Bsrgan => format!("RRDB_trunk.{block}.RDB{unit}.conv{conv}"),
        }
    }

    fn doubling(self, number: usize) -> String {
        self.pick([&format!("model.{}", 3 * number), &format!("conv_up{number}"), &format!("upconv{number}")])
    }
}

pub struct Rrdb {
    unshuffled: usize,
    scale: usize,
    first: Conv,
    blocks: Vec<[DenseBlock; 3]>,
    trunk: Conv,
    /// The doublings, and the two convolutions after them.
    tail: Vec<Conv>,
}

impl Rrdb {
    pub fn new(builder: &mut Builder, style: Style) -> anyhow::Result<Self> {
        let has = |layer: String| builder.tensors.has(&format!("{layer}.weight"));
        let blocks = (0..).take_while(|&block| has(style.dense(block, 1, 1))).count();
        let doublings = (1..16).take_while(|&number| has(style.doubling(number))).count();
        let first = style.pick(["model.0", "conv_first", "conv_first"]);
        let trunk = style.pick([&format!("model.1.sub.{blocks}"), "conv_body", "trunk_conv"]);
        let (width, unshuffled) = (builder.tensors.side(&first, 0)?, builder.shuffle_factor(&first, 1)?);
        let mut tail = Vec::new();
        for number in 1..=doublings {
            tail.push(leaky(builder, &style.doubling(number), [width, width], Resample::Up)?);
        }
        let after = |offset: usize| format!("model.{}", 3 * doublings + offset);
        tail.push(leaky(builder, &style.pick([&after(2), "conv_hr", "HRconv"]), [width, width], Resample::Same)?);
        tail.push(builder.conv(&style.pick([&after(4), "conv_last", "conv_last"]), width, COLOURS)?);
        let mut block = |block| {
            let mut unit = |unit| DenseBlock::new(builder, width, |conv| style.dense(block, unit, conv));
            Ok([unit(1)?, unit(2)?, unit(3)?])
        };
        Ok(Self {
            blocks: (0..blocks).map(&mut block).collect::<anyhow::Result<_>>()?,
            unshuffled,
            scale: net_scale(1 << doublings, unshuffled)?,
            first: builder.conv(&first, COLOURS * unshuffled * unshuffled, width)?,
            trunk: builder.conv(&trunk, width, width)?,
            tail,
        })
    }
}

impl Network for Rrdb {
    fn scale(&self) -> usize {
        self.scale
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let features = self.first.forward(&unshuffle(x, self.unshuffled, 4)?, None)?;
        let mut y = features.clone();
        for units in &self.blocks {
            y = (&y + units.iter().try_fold(y.clone(), |x, unit| unit.forward(x))? * RESIDUAL)?;
        }
        let y = self.trunk.forward(&y, Some(&features))?;
        let (rows, grown) = (y.dim(0)?, self.scale * self.unshuffled);
        let strip = |first: usize| {
            let (top, end) = (first.saturating_sub(REACH), rows.min(first + STRIP_ROWS));
            let wider = y.narrow(0, top, rows.min(end + REACH) - top)?;
            let enlarged = self.tail.iter().try_fold(wider, |y, conv| conv.forward(&y, None))?;
            enlarged.narrow(0, (first - top) * grown, (end - first) * grown)
        };
        Tensor::cat(&(0..rows).step_by(STRIP_ROWS).map(strip).collect::<Result<Vec<_>>>()?, 0)
    }
}

/// Each convolution reads the input and what all those before it gave.
struct DenseBlock {
    growing: Vec<Conv>,
    /// With the residual's factor in its weights.
    last: Conv,
}

impl DenseBlock {
    fn new(builder: &mut Builder, width: usize, name: impl Fn(usize) -> String) -> anyhow::Result<Self> {
        let growth = builder.tensors.side(&name(1), 0)?;
        let growing =
            (0..4).map(|before| leaky(builder, &name(before + 1), [width + before * growth, growth], Resample::Same));
        let growing = growing.collect::<anyhow::Result<_>>()?;
        let last = builder.tensors.layer(&name(5), &[width, width + 4 * growth, 3, 3])?.times(RESIDUAL)?;
        Ok(Self { growing, last: builder.conv_from(&last, Resample::Same)? })
    }

    fn forward(&self, x: Tensor) -> Result<Tensor> {
        let mut so_far = vec![x];
        for conv in &self.growing {
            so_far.push(conv.forward_joined(&so_far, None)?);
        }
        self.last.forward_joined(&so_far, Some(&so_far[0]))
    }
}

fn leaky(builder: &mut Builder, name: &str, [inputs, outputs]: [usize; 2], resample: Resample) -> anyhow::Result<Conv> {
    let layer = builder.tensors.layer(name, &[outputs, inputs, 3, 3])?;
    Ok(builder.conv_from(&layer, resample)?.with_slopes(builder.backend, vec![SLOPE; outputs])?)
}
