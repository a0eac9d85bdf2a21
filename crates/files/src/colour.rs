//! Between a picture's own colour profile and sRGB, which is what the model knows.

use std::sync::Arc;

use anyhow::Result;
use image::RgbImage;
use moxcms::{ColorProfile, DataColorSpace, Layout, ProfileText, Transform8BitExecutor, TransformOptions};

pub enum Colours {
    /// sRGB under any name. Converting it would only add rounding.
    Same,
    Rgb {
        to_srgb: Arc<Transform8BitExecutor>,
        from_srgb: Arc<Transform8BitExecutor>,
    },
}

impl Colours {
    /// `None` if the profile is damaged, or is for inks.
    pub fn of(profile: &[u8]) -> Option<Self> {
        let (own, srgb) = (ColorProfile::new_from_slice(profile).ok()?, ColorProfile::new_srgb());
        let own = grey_as_rgb(&own).unwrap_or(own);
        let transform = |from: &ColorProfile, to| {
            from.create_transform_8bit(Layout::Rgb, to, Layout::Rgb, TransformOptions::default()).ok()
        };
        (own.color_space == DataColorSpace::Rgb).then_some(())?;
        let (to_srgb, from_srgb) = (transform(&own, &srgb)?, transform(&srgb, &own)?);
        let probes = RgbImage::from_fn(36, 6, |x, y| [x % 6, x / 6, y].map(|step| 51 * step as u8).into());
        let is_same = converted(&*to_srgb, &probes).ok()?.iter().zip(probes.iter()).all(|(a, b)| a.abs_diff(*b) <= 2);
        Some(if is_same { Self::Same } else { Self::Rgb { to_srgb, from_srgb } })
    }

    /// The colours of a picture that may gain colour, and the profile to save it with.
    pub fn with_profile(profile: Option<Vec<u8>>) -> (Self, Option<Vec<u8>>) {
        let Some((colours, profile)) = profile.and_then(|profile| Some((Self::of(&profile)?, profile))) else {
            return (Self::Same, None);
        };
        let in_colour = ColorProfile::new_from_slice(&profile).ok().and_then(|own| grey_as_rgb(&own)?.encode().ok());
        (colours, in_colour.or(Some(profile)))
    }

    pub fn for_the_model(&self, pixels: RgbImage) -> Result<RgbImage> {
        if let Self::Rgb { to_srgb, .. } = self { converted(&**to_srgb, &pixels) } else { Ok(pixels) }
    }

    pub fn for_the_picture(&self, pixels: RgbImage) -> Result<RgbImage> {
        if let Self::Rgb { from_srgb, .. } = self { converted(&**from_srgb, &pixels) } else { Ok(pixels) }
    }
}

/// A grey profile cannot go with RGB pixels. This one gives the same values the same greys, so none has to change.
fn grey_as_rgb(grey: &ColorProfile) -> Option<ColorProfile> {
    let curve = grey.gray_trc.clone().filter(|_| grey.color_space == DataColorSpace::Gray)?;
    let mut rgb = ColorProfile::new_srgb();
    (rgb.red_trc, rgb.green_trc, rgb.blue_trc) = (Some(curve.clone()), Some(curve.clone()), Some(curve));
    (rgb.cicp, rgb.creation_date_time) = (None, grey.creation_date_time);
    rgb.description = Some(ProfileText::PlainString("sRGB's primaries with a grey profile's curve".into()));
    Some(rgb)
}

fn converted(transform: &Transform8BitExecutor, pixels: &RgbImage) -> Result<RgbImage> {
    let mut result = pixels.clone();
    transform.transform(pixels, &mut result)?;
    Ok(result)
}
