//! A cheap look at a picture that is still being sampled: each latent cell's colour is a linear map of its channels.

use std::sync::LazyLock;

use animaflow_anima::LATENT_CHANNELS;
use animaflow_models::Model;
use anyhow::Result;
use candle_core::Tensor;
use image::{Rgb, RgbImage};

/// Red, green and blue for each channel, and last the bias.
type Palette = [[f32; 3]; LATENT_CHANNELS + 1];

/// The published factors of Wan 2.1's latent space, which Anima uses.
const ANIMA: Palette = [
    [-0.1299, -0.1692, 0.2932],
    [0.0671, 0.0406, 0.0442],
    [0.3568, 0.2548, 0.1747],
    [0.0372, 0.2344, 0.1420],
    [0.0313, 0.0189, -0.0328],
    [0.0296, -0.0956, -0.0665],
    [-0.3477, -0.4059, -0.2925],
    [0.0166, 0.1902, 0.1975],
    [-0.0412, 0.0267, -0.1364],
    [-0.1293, 0.0740, 0.1636],
    [0.0680, 0.3019, 0.1128],
    [0.0032, 0.0581, 0.0639],
    [-0.1251, 0.0927, 0.1699],
    [0.0060, -0.0633, 0.0005],
    [0.3477, 0.2275, 0.2950],
    [0.1984, 0.0913, 0.1861],
    [-0.1835, -0.0868, -0.3360],
];

static DEMO: LazyLock<Palette> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../models/demo/preview.json")).expect("the demo's palette is valid")
});

/// Gets an estimate after each evaluation, which costs a copy of the latent.
pub type Previewer = Box<dyn Fn(Estimate) + Send + Sync>;

/// What the model takes the finished latent to be. Whoever shows it turns it into pixels, so sampling does not wait.
pub struct Estimate {
    latent: Tensor,
    palette: &'static Palette,
}

impl Estimate {
    /// `latent` is in model space, on the CPU.
    pub fn new(latent: Tensor, model: &Model) -> Self {
        Self { latent, palette: if model.catalogue_name() == Some("demo") { &DEMO } else { &ANIMA } }
    }

    /// One for each latent cell.
    pub fn pixels(&self) -> Result<RgbImage> {
        let ((_, height, width), values) = (self.latent.dims3()?, self.latent.flatten_all()?.to_vec1::<f32>()?);
        Ok(RgbImage::from_fn(width as u32, height as u32, |x, y| {
            let channels = values[y as usize * width + x as usize..].iter().step_by(height * width).chain(&[1.0]);
            let level =
                |colour: usize| channels.clone().zip(self.palette).map(|(value, row)| value * row[colour]).sum::<f32>();
            Rgb([0, 1, 2].map(|colour| (255.0 * ((level(colour) + 1.0) / 2.0).clamp(0.0, 1.0)) as u8))
        }))
    }
}
