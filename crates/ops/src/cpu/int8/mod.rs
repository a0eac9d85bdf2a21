//! The 8-bit product. Its sums are exact and its roundings fixed, so every instruction set gives the same bits.

mod layer;
mod rows;
mod tile;

pub(crate) use layer::Layer;
pub(crate) use rows::{modulate, quantise, quantise_weight, rotate};
pub(crate) use tile::Int8Kernel;
