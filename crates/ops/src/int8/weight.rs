//! A weight in 8 bits, before a backend packs or uploads it.

use candle_core::{Result, bail};

use super::ensure_groups;
use crate::{Bytes, HostTensor, Merged, cpu};

/// With more inputs a sum of products could pass the range of i32.
const MOST_INPUTS: usize = (1 << 17) - 1;
/// The group of the public ConvRot files.
const USUAL_GROUP: usize = 256;

/// `[outputs, inputs]`, where row `r` of the rotated weight is `scales[r]` times that row of the codes.
#[derive(Clone)]
pub struct Int8Weight {
    /// Row-major i8.
    pub(crate) codes: Bytes,
    pub(crate) scales: Vec<f32>,
    pub(crate) inputs: usize,
    pub(crate) group: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    /// Up or down by chance, in a pattern that is the same in every run. It keeps, on average, a change that is much
    /// smaller than one step, which rounding to nearest would lose.
    Stochastic,
}

impl Int8Weight {
    /// A file's own integers, with a scale for each row. `group` is 1 if they are not rotated.
    pub fn new(codes: Bytes, scales: Vec<f32>, group: usize) -> Result<Self> {
        let inputs = codes.size().checked_div(scales.len()).unwrap_or(0);
        if !(1..=MOST_INPUTS).contains(&inputs) || inputs * scales.len() != codes.size() {
            bail!("{} codes and {} scales are not rows of at most {MOST_INPUTS} inputs", codes.size(), scales.len());
        }
        ensure_groups(inputs, group)?;
        Ok(Self { codes, scales, inputs, group })
    }

    pub fn quantise(weight: &HostTensor, group: usize, rounding: Rounding) -> Result<Self> {
        Merged::from(weight.clone()).quantised(group, rounding)
    }

    /// The usual group, or for a narrow layer the largest that divides its inputs.
    pub fn group_for(inputs: usize) -> usize {
        USUAL_GROUP.min(1 << (inputs.max(1).trailing_zeros() & !1))
    }

    pub fn group(&self) -> usize {
        self.group
    }

    pub fn outputs(&self) -> usize {
        self.scales.len()
    }
}

/// Multiplies each group of values by a Kronecker power of ½[[1,1,1,−1],[1,1,−1,1],[1,−1,1,1],[−1,1,1,1]], one
/// factor at a time. That is ConvRot's rotation and its own inverse.
pub fn rotate(values: &mut [f32], group: usize) {
    cpu::int8::rotate(values, group);
}
