//! The pictures of a sheet, reduced by one factor so that together they take bounded memory.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use animaflow_files::codec;
use animaflow_files::pixels::flatten;
use anyhow::Result;
use image::imageops::FilterType;
use image::{DynamicImage, RgbImage};
use rayon::prelude::*;

use super::layout::{Sheet, Tile};

const LONGEST_SIDE: f64 = 512.0;
const MOST_PIXELS: f64 = 24e6;
const TALLEST_SHEET: f64 = 16_000.0;
/// The place of a picture in a run that has none yet.
const EMPTY: (u32, u32) = (128, 128);

pub struct Thumbnails {
    /// The greatest width and the greatest height.
    pub size: (u32, u32),
    pictures: HashMap<PathBuf, RgbImage>,
}

impl Thumbnails {
    /// `cell_size` is the longest side of the largest picture, if the user chose it.
    pub fn read(sheet: &Sheet, cell_size: Option<u32>) -> Result<Self> {
        let tiles = sheet.rows.iter().flat_map(|row| &row.tiles);
        let paths: HashSet<_> = tiles.filter_map(|tile| tile.path.as_ref()).collect();
        let sizes = paths.iter().map(|path| codec::size(path));
        let largest = sizes.collect::<Result<Vec<_>>>()?.into_iter().reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)));
        let largest = largest.unwrap_or(EMPTY);
        let (width, height) = (f64::from(largest.0), f64::from(largest.1));
        let (rows, columns) = (sheet.rows.len() as f64, sheet.columns.len() as f64);
        let by_area = (MOST_PIXELS / (rows * columns * width * height)).sqrt();
        let factor = by_area.min(LONGEST_SIDE / width.max(height)).min(TALLEST_SHEET / (rows * height)).min(1.0);
        let factor = cell_size.map_or(factor, |side| f64::from(side) / width.max(height));
        let reduced =
            |(width, height)| [width, height].map(|side: u32| ((f64::from(side) * factor).round() as u32).max(1));

        let pictures = paths.into_par_iter().map(|path| {
            let pixels = flatten(&codec::read(path)?.pixels);
            let [width, height] = reduced(pixels.dimensions());
            let small = match factor {
                1.0 => pixels,
                ..1.0 => DynamicImage::from(pixels).thumbnail_exact(width, height).into_rgb8(),
                _ => DynamicImage::from(pixels).resize_exact(width, height, FilterType::Lanczos3).into_rgb8(),
            };
            Ok((path.clone(), small))
        });
        Ok(Self { size: reduced(largest).into(), pictures: pictures.collect::<Result<_>>()? })
    }

    pub fn get(&self, tile: &Tile) -> Option<&RgbImage> {
        self.pictures.get(tile.path.as_ref()?)
    }
}
