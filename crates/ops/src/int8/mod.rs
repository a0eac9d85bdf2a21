//! Products in 8 bits, as in ComfyUI's INT8 ConvRot.
//!
//! A row of weights or of activations is rotated, which spreads its outliers, and then becomes a scale
//! `s = max|x| / 127` and the integers nearest to `x / s`. A product's sum is exact, and is scaled afterwards.

mod attention;
mod layer;
mod rows;
mod weight;

pub(crate) use layer::Layer;
#[cfg(feature = "cuda")]
pub(crate) use layer::Product;
pub use rows::Quantised;
pub use weight::{Int8Weight, Rounding, rotate};

/// The largest code of an activation. A file's weights may also hold −128.
pub(crate) const LARGEST: f32 = 127.0;
/// In attention, the shares of this many keys have a scale of their own.
pub(crate) const TILE: usize = 64;
/// The share of such a tile's largest logit.
pub(crate) const FULL_SHARE: f32 = 255.0;
/// The scale of a row of zeros.
pub(crate) const SMALLEST_SCALE: f32 = 1e-30;
/// Adding 1.5 · 2²³ rounds to a whole number, ties to even, and leaves it in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// ConvRot turns groups of 4ⁿ features. A group of 1 is no rotation.
pub(crate) fn ensure_groups(width: usize, group: usize) -> candle_core::Result<()> {
    if !group.is_power_of_two() || !group.ilog2().is_multiple_of(2) || !width.is_multiple_of(group) {
        candle_core::bail!("ConvRot cannot turn {width} features in groups of {group}");
    }
    Ok(())
}
