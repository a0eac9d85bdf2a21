//! The 8-bit products. Their sums are exact and their roundings fixed, so every instruction set gives the same bits.

mod attention;
mod layer;
mod rows;
mod tile;

pub(crate) use attention::attention;
pub(crate) use layer::Layer;
pub(crate) use rows::{modulate, quantise, quantise_weight, rotate};
pub(crate) use tile::Int8Kernel;
