//! The three formats, and what each can hold.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result};
use image::{DynamicImage, ImageFormat};

use crate::wording::{quote, within};

const LONGEST_WEBP_SIDE: u32 = 16_383;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    #[default]
    Png,
    Jpeg,
    Webp,
}

impl Format {
    /// By the name's ending, in any letter case.
    pub fn of_name(path: &Path) -> Option<Self> {
        path.extension()?.to_str()?.parse().ok()
    }

    /// By a file's first bytes.
    pub fn of_bytes(start: &[u8]) -> Option<Self> {
        let guessed = image::guess_format(start).ok()?;
        [Self::Png, Self::Jpeg, Self::Webp].into_iter().find(|format| format.in_image_crate() == guessed)
    }

    /// What of these pixels the format cannot hold, apart from its compression.
    pub fn would_lose(self, pixels: &DynamicImage) -> Option<&'static str> {
        let is_deep = pixels.color().bytes_per_pixel() > pixels.color().channel_count();
        match self {
            Self::Jpeg if pixels.has_alpha() => Some("a JPEG has no transparency, so white shows through instead"),
            Self::Jpeg | Self::Webp if is_deep => Some("only a PNG keeps 16 bits a channel, so this picture gets 8"),
            _ => None,
        }
    }

    pub fn check_size(self, (width, height): (u32, u32)) -> Result<()> {
        if self == Self::Webp && width.max(height) > LONGEST_WEBP_SIDE {
            crate::bad_input!(
                "a WebP has at most {LONGEST_WEBP_SIDE} pixels a side, and this picture is {width}x{height}; use png or jpg"
            );
        }
        Ok(())
    }

    pub(super) fn in_image_crate(self) -> ImageFormat {
        match self {
            Self::Png => ImageFormat::Png,
            Self::Jpeg => ImageFormat::Jpeg,
            Self::Webp => ImageFormat::WebP,
        }
    }
}

/// The ending of a name, without its dot.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.in_image_crate().extensions_str()[0])
    }
}

impl FromStr for Format {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let endings = [("png", Self::Png), ("jpg", Self::Jpeg), ("jpeg", Self::Jpeg), ("webp", Self::Webp)];
        let found = endings.into_iter().find(|(ending, _)| ending.eq_ignore_ascii_case(text));
        found.map(|(_, format)| format).with_context(|| format!("{} is not one of png, jpg and webp", quote(text)))
    }
}

/// From 1 to 100, for JPEG and WebP. A WebP of 100 is lossless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quality(pub u8);

impl Default for Quality {
    fn default() -> Self {
        Self(92)
    }
}

impl FromStr for Quality {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        within(text, "whole number", 1..=100).map(Self)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Encoding {
    pub format: Format,
    pub quality: Quality,
}

impl Encoding {
    /// In the format that the name's ending asks for, if it asks for one.
    pub fn for_name(self, path: &Path) -> Self {
        Self { format: Format::of_name(path).unwrap_or(self.format), ..self }
    }
}
