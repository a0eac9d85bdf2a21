//! Bringing a picture to the size that the model works at, and a repainted part back into the picture.

use animaflow_anima::LATENT_SCALE;
use animaflow_files::colour::Colours;
use animaflow_files::pixels::{flatten, in_form_of};
use animaflow_job::input::mask;
use animaflow_job::options::values::SIDES;
use animaflow_job::{Rectangle, Start};
use anyhow::Result;
use image::imageops::FilterType;
use image::{DynamicImage, GenericImageView, GrayImage, Luma, RgbImage};

const CELL: u32 = LATENT_SCALE as u32;
/// Without `mask-blur`, a detail fades in over this share of its shorter side.
const DETAIL_FADE: u32 = 8;

/// What a pass starts from.
pub struct Canvas {
    /// In sRGB, at the size of the pass.
    pub pixels: RgbImage,
    pub inpainting: Option<Inpainting>,
}

/// A part of the original, and a mask of that part's size.
pub struct Inpainting {
    pub window: Rectangle,
    pub mask: GrayImage,
}

/// The picture that a job starts from, at its own size, depth and transparency, and in its own colours.
pub struct Original {
    pub pixels: DynamicImage,
    pub profile: Option<Vec<u8>>,
    colours: Colours,
    mask: Option<GrayImage>,
    mask_blur: Option<u32>,
}

impl Canvas {
    /// Scales the picture to cover `size`, and cuts what is over equally from both ends.
    pub fn covering(picture: &DynamicImage, (width, height): (u32, u32)) -> Self {
        let (own_width, own_height) = picture.dimensions();
        let kept = match is_within_a_cell((width, height), picture.dimensions()) {
            true => (width, height),
            false => (
                (own_height * width).div_ceil(height).min(own_width),
                (own_width * height).div_ceil(width).min(own_height),
            ),
        };
        let middle = picture.crop_imm((own_width - kept.0) / 2, (own_height - kept.1) / 2, kept.0, kept.1);
        Self { pixels: resized(flatten(&middle), (width, height)), inpainting: None }
    }
}

impl Original {
    pub fn read(Start { image, mask, mask_blur, .. }: &Start) -> Result<Self> {
        let decoded = image.decode()?;
        let mut pixels = decoded.pixels;
        let (colours, profile) = Colours::settle(&mut pixels, decoded.profile);
        if mask.as_ref().is_some_and(|mask| mask.file.sha256 == image.file.sha256) {
            // The transparency is the mask, and the picture is whole beneath it.
            pixels = in_form_of(pixels.color(), false, pixels);
        }
        let mask = mask.as_ref().map(|mask| mask.mask_levels(image.size)).transpose()?;
        Ok(Self { pixels, profile, colours, mask, mask_blur: *mask_blur })
    }

    /// The whole picture, for a pass of this size.
    pub fn canvas(&self, size: (u32, u32)) -> Result<Canvas> {
        let Some(mut mask) = self.mask.clone() else {
            return Ok(Canvas::covering(&self.colours.for_the_model(flatten(&self.pixels))?.into(), size));
        };
        self.mask_blur.inspect(|&pixels| mask::soften(&mut mask, pixels));
        self.cut(Inpainting { window: Rectangle::whole(mask.dimensions()), mask }, size)
    }

    /// A patch and what lies around it, enlarged to as many pixels as `size` has.
    pub fn detail(&self, patch: Rectangle, size: (u32, u32)) -> Result<Canvas> {
        let window = patch.window(size, self.pixels.dimensions());
        let level = |x, y| {
            if patch.contains(x, y) {
                self.mask.as_ref().map_or(Luma([u8::MAX]), |mask| mask[(x, y)])
            } else {
                Luma([0])
            }
        };
        let mut mask = GrayImage::from_fn(window.width, window.height, |x, y| level(window.x + x, window.y + y));
        mask::soften(&mut mask, self.mask_blur.unwrap_or(patch.width.min(patch.height) / DETAIL_FADE));
        let scale = (f64::from(size.0 * size.1) / f64::from(window.width * window.height)).sqrt();
        let side = |side: u32| {
            ((f64::from(side) * scale / f64::from(CELL)).round() as u32 * CELL).clamp(*SIDES.start(), *SIDES.end())
        };
        self.cut(Inpainting { window, mask }, (side(window.width), side(window.height)))
    }

    fn cut(&self, inpainting: Inpainting, size: (u32, u32)) -> Result<Canvas> {
        let Rectangle { x, y, width, height } = inpainting.window;
        let flat = self.colours.for_the_model(flatten(&self.pixels.crop_imm(x, y, width, height)))?;
        let pixels = match is_within_a_cell((width, height), size) {
            true => RgbImage::from_fn(size.0, size.1, |x, y| flat[(x.min(width - 1), y.min(height - 1))]),
            false => resized(flat, size),
        };
        Ok(Canvas { pixels, inpainting: Some(inpainting) })
    }

    /// Lays `painted` over its window, through the mask.
    pub fn repaint(&mut self, Inpainting { window, mask }: &Inpainting, painted: RgbImage) -> Result<()> {
        let (size, form) = (mask.dimensions(), self.pixels.color());
        let painted = if is_within_a_cell(size, painted.dimensions()) { painted } else { resized(painted, size) };
        let painted = self.colours.for_the_picture(painted)?;
        let mut result = std::mem::take(&mut self.pixels).into_rgba16();
        for (x, y, level) in mask.enumerate_pixels().filter(|(_, _, level)| level[0] > 0) {
            let pixel = &mut result[(window.x + x, window.y + y)];
            let new = f64::from(level[0]) / 255.0;
            let old = (1.0 - new) * f64::from(pixel[3]) / 65535.0;
            for (value, fresh) in pixel.0.iter_mut().zip(painted[(x, y)].0) {
                *value = ((old * f64::from(*value) + new * f64::from(fresh) * 257.0) / (old + new)).round() as u16;
            }
            pixel[3] = ((old + new) * 65535.0).round() as u16;
        }
        self.pixels = in_form_of(form, form.has_alpha(), result.into());
        Ok(())
    }
}

impl Inpainting {
    /// The highest level in each latent cell of a canvas of `size`, so that the thinnest stroke is repainted.
    pub fn cells(&self, size: (u32, u32)) -> GrayImage {
        let (width, height) = self.mask.dimensions();
        let covered = if is_within_a_cell((width, height), size) { (width, height) } else { size };
        let span = |cell: u32, side: u32, covered: u32| {
            cell * CELL * side / covered..((cell + 1) * CELL * side).div_ceil(covered).min(side)
        };
        GrayImage::from_fn(size.0 / CELL, size.1 / CELL, |column, row| {
            let pixels = span(row, height, covered.1).flat_map(|y| span(column, width, covered.0).map(move |x| (x, y)));
            Luma([pixels.map(|at| self.mask[at][0]).max().unwrap_or(0)])
        })
    }
}

/// Such sizes are matched by cutting or padding, since resampling would blur every pixel for the sake of a few.
fn is_within_a_cell(smaller: (u32, u32), larger: (u32, u32)) -> bool {
    (smaller.0..smaller.0 + CELL).contains(&larger.0) && (smaller.1..smaller.1 + CELL).contains(&larger.1)
}

fn resized(picture: RgbImage, (width, height): (u32, u32)) -> RgbImage {
    DynamicImage::from(picture).resize_exact(width, height, FilterType::Lanczos3).into_rgb8()
}
