//! From pixels to the bytes of a file.

use std::borrow::Cow;

use anyhow::{Result, anyhow, ensure};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ExtendedColorType, ImageEncoder};
use png::{BitDepth, ColorType};
use webp::{PixelLayout, WebPConfig};

use super::{Encoding, Format, Quality, exif, jpeg};
use crate::pixels::flatten;

/// What a file holds beside its pixels.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras<'a> {
    /// The ICC profile of the pixels.
    pub profile: Option<&'a [u8]>,
    /// Keywords with their texts, which hold no NUL.
    pub texts: &'a [(&'a str, String)],
}

impl Extras<'_> {
    /// A profile is for one colour space, which its header names. That of a CMYK JPEG no longer fits its pixels.
    fn profile_for(&self, has_colour: bool) -> Option<&[u8]> {
        self.profile.filter(|profile| profile.get(16..20) == Some(if has_colour { b"RGB " } else { b"GRAY" }))
    }

    fn exif(&self) -> Result<Option<Vec<u8>>> {
        (!self.texts.is_empty()).then(|| exif::write(self.texts)).transpose()
    }
}

/// [`Format::would_lose`] says what the format cannot hold.
pub fn encode(pixels: &DynamicImage, Encoding { format, quality }: Encoding, extras: Extras) -> Result<Vec<u8>> {
    match format {
        Format::Png => to_png(pixels, extras),
        Format::Jpeg => to_jpeg(pixels, quality, extras),
        Format::Webp => to_webp(pixels, quality, extras),
    }
}

fn to_png(pixels: &DynamicImage, extras: Extras) -> Result<Vec<u8>> {
    let mut info = png::Info::with_size(pixels.width(), pixels.height());
    info.color_type = match (pixels.color().has_color(), pixels.has_alpha()) {
        (false, false) => ColorType::Grayscale,
        (false, true) => ColorType::GrayscaleAlpha,
        (true, false) => ColorType::Rgb,
        (true, true) => ColorType::Rgba,
    };
    info.icc_profile = extras.profile_for(pixels.color().has_color()).map(Cow::from);
    let samples: Cow<[u8]> = match pixels.as_flat_samples_u16() {
        None => pixels.as_bytes().into(),
        Some(deep) => {
            info.bit_depth = BitDepth::Sixteen;
            deep.samples.iter().flat_map(|sample| sample.to_be_bytes()).collect()
        }
    };
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::with_info(&mut bytes, info)?;
    encoder.set_compression(png::Compression::Fast);
    for (keyword, text) in extras.texts {
        // Every reader knows `tEXt`, but they disagree on its bytes beyond ASCII.
        match text.is_ascii() {
            true => encoder.add_text_chunk((*keyword).to_owned(), text.clone())?,
            false => encoder.add_itxt_chunk((*keyword).to_owned(), text.clone())?,
        }
    }
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&samples)?;
    writer.finish()?;
    Ok(bytes)
}

fn to_jpeg(pixels: &DynamicImage, Quality(quality): Quality, extras: Extras) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut encoder = JpegEncoder::new_with_quality(&mut bytes, quality);
    if let Some(exif) = extras.exif()? {
        // The encoder would let the segment's length wrap around.
        ensure!(exif.len() <= jpeg::MOST_EXIF_BYTES, "the settings are too long for a JPEG; use png or webp");
        encoder.set_exif_metadata(exif)?;
    }
    if let Some(profile) = extras.profile_for(true) {
        encoder.set_icc_profile(profile.to_vec())?;
    }
    encoder.write_image(&flatten(pixels), pixels.width(), pixels.height(), ExtendedColorType::Rgb8)?;
    Ok(bytes)
}

fn to_webp(pixels: &DynamicImage, Quality(quality): Quality, extras: Extras) -> Result<Vec<u8>> {
    let (width, height, has_alpha) = (pixels.width(), pixels.height(), pixels.has_alpha());
    Format::Webp.check_size((width, height))?;
    let mut config = WebPConfig::new().map_err(|()| anyhow!("libwebp is of another version"))?;
    match quality {
        100 => (config.lossless, config.exact) = (1, 1),
        // The usual conversion to YUV makes thin coloured lines dull.
        _ => (config.quality, config.use_sharp_yuv) = (quality.into(), 1),
    }
    let (samples, layout) = match has_alpha {
        true => (pixels.to_rgba8().into_raw(), PixelLayout::Rgba),
        false => (pixels.to_rgb8().into_raw(), PixelLayout::Rgb),
    };
    let plain = webp::Encoder::new(&samples, layout, width, height).encode_advanced(&config);
    let plain = plain.map_err(|error| anyhow!("cannot make a WebP: {error:?}"))?;

    // Only the extended form has room for more than pixels. It starts with a chunk that says what follows.
    let (profile, exif) = (extras.profile_for(true), extras.exif()?);
    let flags = u8::from(profile.is_some()) << 5 | u8::from(has_alpha) << 4 | u8::from(exif.is_some()) << 3;
    let sides = [width, height].map(|side| (side - 1).to_le_bytes());
    let header = riff_chunk(b"VP8X", &[&[flags, 0, 0, 0], &sides[0][..3], &sides[1][..3]].concat());
    let chunks = &plain[b"RIFF....WEBP".len()..];
    let picture = if chunks.starts_with(b"VP8X") { &chunks[header.len()..] } else { chunks };
    let profile = profile.map(|profile| riff_chunk(b"ICCP", profile)).unwrap_or_default();
    let exif = exif.map(|exif| riff_chunk(b"EXIF", &exif)).unwrap_or_default();
    Ok(riff_chunk(b"RIFF", &[b"WEBP", &header[..], &profile, picture, &exif].concat()))
}

fn riff_chunk(name: &[u8; 4], contents: &[u8]) -> Vec<u8> {
    let padding = &[0][..contents.len() % 2];
    [name, &(contents.len() as u32).to_le_bytes()[..], contents, padding].concat()
}
