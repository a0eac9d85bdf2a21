//! Pixels in another depth, or without their transparency.

use image::{ColorType, DynamicImage, Rgb, RgbImage};

/// 8-bit RGB, with white behind whatever is transparent.
pub fn flatten(picture: &DynamicImage) -> RgbImage {
    if !picture.color().has_alpha() {
        return picture.to_rgb8();
    }
    let pixels = picture.to_rgba8();
    RgbImage::from_fn(pixels.width(), pixels.height(), |x, y| {
        let [red, green, blue, alpha] = pixels[(x, y)].0.map(u32::from);
        Rgb([red, green, blue].map(|value| ((value * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    })
}

/// In colour, at the depth of `form`.
pub fn in_form_of(form: ColorType, alpha: bool, picture: DynamicImage) -> DynamicImage {
    match (form.bytes_per_pixel() > form.channel_count(), alpha) {
        (false, false) => picture.into_rgb8().into(),
        (false, true) => picture.into_rgba8().into(),
        (true, false) => picture.into_rgb16().into(),
        (true, true) => picture.into_rgba16().into(),
    }
}
