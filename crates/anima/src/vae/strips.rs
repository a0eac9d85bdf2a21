//! Running local layers over a picture a strip at a time, with exactly the overlap that makes the result the whole one.

use std::ops::Range;

use animaflow_ops::Resample;
use candle_core::{Result, Tensor};

use super::blocks::LocalLayer;

/// The layers' result, computed at most `strip_rows` of its rows at a time.
pub fn run(layers: &[LocalLayer], x: &Tensor, strip_rows: usize) -> Result<Tensor> {
    let mut heights = vec![x.dim(0)?];
    for layer in layers {
        heights.push(layer.reach().0.side(heights[heights.len() - 1]));
    }
    let total = heights[layers.len()];
    let rows = total.div_ceil(total.div_ceil(strip_rows.max(1)));
    let strips = (0..total).step_by(rows).map(|first| strip(layers, &heights, x, first..total.min(first + rows)));
    Tensor::cat(&strips.collect::<Result<Vec<_>>>()?, 0)
}

/// Rows at a cut edge see padding where there should be neighbours, so each layer gets spare rows and drops them after.
fn strip(layers: &[LocalLayer], heights: &[usize], x: &Tensor, wanted: Range<usize>) -> Result<Tensor> {
    let mut needed = vec![wanted];
    for (layer, &height) in layers.iter().zip(heights).rev() {
        let Range { start, end } = needed[0];
        let (start, end) = match layer.reach() {
            (Resample::Same, depth) => (start.saturating_sub(depth), end + depth),
            (Resample::Up, _) => (start.saturating_sub(1) / 2, end / 2 + 1),
            (Resample::Down, _) => (2 * start, 2 * end + 2),
        };
        needed.insert(0, start..end.min(height));
    }
    let mut x = x.narrow(0, needed[0].start, needed[0].len())?;
    for (layer, rows) in layers.iter().zip(needed.windows(2)) {
        let origin = layer.reach().0.side(rows[0].start);
        x = layer.forward(&x)?.narrow(0, rows[1].start - origin, rows[1].len())?;
    }
    Ok(x)
}
