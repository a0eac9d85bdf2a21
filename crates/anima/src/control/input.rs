//! The control picture as ComfyUI prepares it: cropped to the latent's shape, and resized by PyTorch's bicubic.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;

use crate::LATENT_SCALE;

/// From here up, a mask says repaint.
const HALF: u8 = 128;

/// A picture in 8 bits, row by row: RGB, or one channel for a mask.
pub struct Levels<'a> {
    pub width: usize,
    pub height: usize,
    pub values: &'a [u8],
}

/// The outer `Option` of `mask` is whether the network has a channel for one.
pub fn prepare(
    picture: &Levels,
    mask: Option<Option<&Levels>>,
    blanks: bool,
    latent: (usize, usize),
) -> Result<Tensor> {
    let [height, width] = [latent.0, latent.1].map(|side| side.next_multiple_of(2) * LATENT_SCALE);
    let (rows, columns) = crop(picture, height, width);
    let (down, across) = (bicubic(rows, height), bicubic(columns, width));
    let is_repainted = mask.flatten().map(|mask| {
        let (rows, columns) = crop(mask, height, width);
        let nearest = |at: usize, from: &Range<usize>, to: usize| from.start + (2 * at + 1) * from.len() / (2 * to);
        move |y: usize, x: usize| {
            mask.values[nearest(y, &rows, height) * mask.width + nearest(x, &columns, width)] >= HALF
        }
    });
    let value = |index: usize| {
        let (channel, y, x) = (index / (height * width), index / width % height, index % width);
        match (channel, is_repainted.as_ref().is_some_and(|is_repainted| is_repainted(y, x))) {
            (3, true) => 1.0,
            (3, false) => -1.0,
            (_, true) if blanks => 0.0,
            _ => {
                let level =
                    |row: usize, column: usize| f64::from(picture.values[(row * picture.width + column) * 3 + channel]);
                let in_row = |row| across[x].iter().map(|&(column, weight)| weight * level(row, column)).sum::<f64>();
                let sum: f64 = down[y].iter().map(|&(row, weight)| weight * in_row(row)).sum();
                (2.0 * (sum / 255.0).clamp(0.0, 1.0) - 1.0) as f32
            }
        }
    };
    let channels = 3 + usize::from(mask.is_some());
    let values: Vec<f32> = (0..channels * height * width).into_par_iter().map(value).collect();
    Tensor::from_vec(values, (channels, height, width), &Device::Cpu)
}

/// The rows and columns in the middle that have the target's shape.
fn crop(picture: &Levels, height: usize, width: usize) -> (Range<usize>, Range<usize>) {
    let (own, wanted) = (picture.width as f64 / picture.height as f64, width as f64 / height as f64);
    let middle = |side: usize, share: f64| {
        let cut = (((side as f64 - side as f64 * share.min(1.0)) / 2.0).round_ties_even() as usize).min((side - 1) / 2);
        cut..side - cut
    };
    (middle(picture.height, own / wanted), middle(picture.width, wanted / own))
}

/// Each output's four samples and their weights, by the cubic with the constant −0.75.
fn bicubic(from: Range<usize>, to: usize) -> Vec<[(usize, f64); 4]> {
    let taps = |output: usize| {
        let place = (output as f64 + 0.5) * from.len() as f64 / to as f64 - 0.5;
        [-1.0, 0.0, 1.0, 2.0].map(|step| {
            let (sample, d) = (place.floor() + step, (place.floor() + step - place).abs());
            let weight =
                if d <= 1.0 { (1.25 * d - 2.25) * d * d + 1.0 } else { -0.75 * (((d - 5.0) * d + 8.0) * d - 4.0) };
            (from.start + (sample as usize).min(from.len() - 1), weight)
        })
    };
    (0..to).map(taps).collect()
}
