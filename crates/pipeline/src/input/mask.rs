//! Which pixels to repaint.

use image::{GrayImage, Luma, Rgba};

use crate::codec::{Decoded, Format};

/// How far lossy compression moves black and white near an edge.
const RINGING: u8 = 48;
/// An alpha from here up is an editor's rounding, not transparency.
const OPAQUE: u8 = 250;

pub struct Mask {
    /// 0 keeps a pixel and 255 repaints it.
    pub levels: GrayImage,
    /// What marks the part to repaint, for the user to read.
    pub marked_by: &'static str,
}

impl Mask {
    pub fn new(decoded: Decoded) -> Self {
        let pixels = decoded.pixels.into_rgba8();
        let brightness = |&Rgba([red, green, blue, _]): &Rgba<u8>| red.max(green).max(blue);
        let is_white = |pixel: &Rgba<u8>| pixel.0[..3].iter().all(|&value| value >= u8::MAX - RINGING);
        let levels = |level: &dyn Fn(&Rgba<u8>) -> u8| {
            GrayImage::from_fn(pixels.width(), pixels.height(), |x, y| Luma([level(&pixels[(x, y)])]))
        };
        if pixels.pixels().all(|pixel| pixel[3] >= OPAQUE) {
            let margin = if decoded.format == Format::Png { 0 } else { RINGING };
            Self { levels: levels(&|pixel| snapped(brightness(pixel), margin)), marked_by: "white" }
        } else if pixels.pixels().filter(|pixel| pixel[3] > RINGING).all(is_white)
            && pixels.pixels().any(|pixel| pixel[3] > 0)
        {
            // White strokes on an empty layer.
            Self { levels: levels(&|pixel| pixel[3]), marked_by: "white" }
        } else {
            // As ComfyUI's mask editor saves it.
            Self { levels: levels(&|pixel| u8::MAX - pixel[3]), marked_by: "transparent" }
        }
    }

    /// The share of the pixels that may change, from 0 to 1.
    pub fn share(&self) -> f64 {
        self.levels.iter().filter(|&&level| level > 0).count() as f64 / self.levels.len() as f64
    }
}

fn snapped(level: u8, margin: u8) -> u8 {
    match level {
        _ if level < margin => 0,
        _ if level > u8::MAX - margin => u8::MAX,
        _ => level,
    }
}
