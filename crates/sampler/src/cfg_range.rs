//! A lossy speed-up: guidance at some noise levels only.

use std::ops::RangeInclusive;

use candle_core::{Result, Tensor};

use crate::{Field, Velocity};

/// A field that is guided at `levels`, and elsewhere follows the prompt alone.
pub struct CfgRange<'a> {
    /// It saves time if it has a [`Field::conditional`] of its own.
    pub field: &'a mut dyn Field,
    /// See [`levels_of`](crate::levels_of).
    pub levels: RangeInclusive<f64>,
}

impl Field for CfgRange<'_> {
    fn velocity(&mut self, x: &Tensor, sigma: f64) -> Result<Velocity> {
        if self.levels.contains(&sigma) {
            self.field.velocity(x, sigma)
        } else {
            self.field.conditional(x, sigma).map(Velocity::from)
        }
    }
}
