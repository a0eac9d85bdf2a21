//! Between a picture's own colour profile and sRGB, which is what the model knows.

use std::sync::Arc;

use anyhow::Result;
use image::{DynamicImage, RgbImage};
use moxcms::{ColorProfile, DataColorSpace, Layout, Transform8BitExecutor, TransformOptions};

pub enum Colours {
    /// sRGB under any name. Converting it would only add rounding.
    Same,
    Rgb {
        to_srgb: Arc<Transform8BitExecutor>,
        from_srgb: Arc<Transform8BitExecutor>,
    },
    /// The sRGB of each grey.
    Grey(Vec<u8>),
}

impl Colours {
    /// `None` if the profile is damaged, or is for inks.
    pub fn of(profile: &[u8]) -> Option<Self> {
        let (own, srgb) = (ColorProfile::new_from_slice(profile).ok()?, ColorProfile::new_srgb());
        let transform = |from: &ColorProfile, layout, to| {
            from.create_transform_8bit(layout, to, Layout::Rgb, TransformOptions::default()).ok()
        };
        if own.color_space == DataColorSpace::Gray {
            let mut table = vec![0; 3 * 256];
            transform(&own, Layout::Gray, &srgb)?.transform(&Vec::from_iter(0..=u8::MAX), &mut table).ok()?;
            return Some(Self::Grey(table));
        }
        (own.color_space == DataColorSpace::Rgb).then_some(())?;
        let (to_srgb, from_srgb) = (transform(&own, Layout::Rgb, &srgb)?, transform(&srgb, Layout::Rgb, &own)?);
        let probes = RgbImage::from_fn(36, 6, |x, y| [x % 6, x / 6, y].map(|step| 51 * step as u8).into());
        let is_same = converted(&*to_srgb, &probes).ok()?.iter().zip(probes.iter()).all(|(a, b)| a.abs_diff(*b) <= 2);
        Some(if is_same { Self::Same } else { Self::Rgb { to_srgb, from_srgb } })
    }

    /// A grey profile cannot stay with a picture that gains colour, so it is applied to the picture itself.
    pub fn settle(picture: &mut DynamicImage, profile: Option<Vec<u8>>) -> (Self, Option<Vec<u8>>) {
        match profile.as_deref().and_then(Self::of) {
            None => (Self::Same, None),
            Some(Self::Grey(table)) => {
                let mut pixels = picture.to_rgba8();
                for pixel in pixels.pixels_mut() {
                    let grey = usize::from(pixel[0]);
                    pixel.0[..3].copy_from_slice(&table[3 * grey..][..3]);
                }
                let pixels = DynamicImage::from(pixels);
                *picture = if picture.has_alpha() { pixels } else { pixels.into_rgb8().into() };
                (Self::Same, None)
            }
            Some(colours) => (colours, profile),
        }
    }

    pub fn for_the_model(&self, pixels: RgbImage) -> Result<RgbImage> {
        if let Self::Rgb { to_srgb, .. } = self { converted(&**to_srgb, &pixels) } else { Ok(pixels) }
    }

    pub fn for_the_picture(&self, pixels: RgbImage) -> Result<RgbImage> {
        if let Self::Rgb { from_srgb, .. } = self { converted(&**from_srgb, &pixels) } else { Ok(pixels) }
    }
}

fn converted(transform: &Transform8BitExecutor, pixels: &RgbImage) -> Result<RgbImage> {
    let mut result = pixels.clone();
    transform.transform(pixels, &mut result)?;
    Ok(result)
}
