//! How far a picture is from a reference, and how well it fits its prompt. All of it runs on the CPU.

mod clip;
mod lpips;
mod pixels;
mod sample;
#[cfg(test)]
mod tests;
mod weights;

use std::path::PathBuf;

use animaflow_files::bad_input;
use animaflow_models::{Hub, HubFile, Observer};
use anyhow::Result;

use self::clip::Clip;
use self::lpips::{Features, Lpips};
pub use self::sample::Sample;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    LatentError,
    Ssim,
    Psnr,
    Lpips,
    ClipScore,
}

impl Metric {
    pub const ALL: [Self; 5] = [Self::LatentError, Self::Ssim, Self::Psnr, Self::Lpips, Self::ClipScore];

    /// Its name in CSV and JSON.
    pub fn key(self) -> &'static str {
        ["latent_error", "ssim", "psnr", "lpips", "clip_score"][self as usize]
    }

    pub fn title(self) -> &'static str {
        ["latent error", "SSIM", "PSNR (dB)", "LPIPS", "CLIP score"][self as usize]
    }

    /// A distance is best at 0, and is compared by ratio. The others are better when higher, and compared by difference.
    pub fn is_distance(self) -> bool {
        matches!(self, Self::LatentError | Self::Lpips)
    }
}

/// A value for each metric that could be measured.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scores([Option<f64>; Metric::ALL.len()]);

impl Scores {
    pub fn get(&self, metric: Metric) -> Option<f64> {
        self.0[metric as usize]
    }

    pub fn set(&mut self, metric: Metric, value: f64) {
        self.0[metric as usize] = Some(value);
    }
}

/// The scores that need a network.
#[derive(Clone, Debug, Default)]
pub struct Networks {
    pub lpips: Option<PathBuf>,
    pub clip: Option<ClipSource>,
}

#[derive(Clone, Debug)]
pub enum ClipSource {
    Hub,
    Folder(PathBuf),
}

impl Networks {
    /// The metrics to expect, whether or not each can be measured.
    pub fn metrics(&self) -> Vec<Metric> {
        let asked = [true, true, true, self.lpips.is_some(), self.clip.is_some()];
        Metric::ALL.into_iter().filter(|&metric| asked[metric as usize]).collect()
    }

    pub fn check_size(&self, width: u32, height: u32) -> Result<()> {
        let (metric, least) = match self.lpips {
            Some(_) => ("LPIPS", lpips::SMALLEST_SIDE),
            None => ("SSIM", pixels::WINDOW as u32),
        };
        if width.min(height) < least {
            bad_input!("{width}x{height} is too small for {metric}, which needs sides of {least} pixels");
        }
        Ok(())
    }
}

pub struct Scorer {
    networks: Networks,
    lpips: Option<Lpips>,
    clip: Option<Clip>,
}

/// A reference, with what is worked out once for all the pictures that are compared with it.
pub struct Target {
    pub sample: Sample,
    features: Option<Features>,
}

impl Scorer {
    /// Loads the networks, and downloads CLIP if need be.
    pub fn new(networks: &Networks, observer: &dyn Observer) -> Result<Self> {
        let lpips = networks.lpips.as_deref().map(Lpips::load).transpose()?;
        let clip = networks.clip.as_ref().map(|source| match source {
            ClipSource::Folder(folder) => Clip::from_folder(folder),
            ClipSource::Hub => clip_from_hub(observer),
        });
        Ok(Self { networks: networks.clone(), lpips, clip: clip.transpose()? })
    }

    pub fn target(&self, sample: Sample) -> Result<Target> {
        self.networks.check_size(sample.pixels.width(), sample.pixels.height())?;
        let features = self.lpips.as_ref().map(|lpips| lpips.features(&sample.pixels)).transpose()?;
        Ok(Target { sample, features })
    }

    /// Without a target there is only the CLIP score, and without a prompt there is no CLIP score.
    pub fn score(&self, sample: &Sample, target: Option<&Target>, prompt: Option<&str>) -> Result<Scores> {
        let mut scores = Scores::default();
        if let Some(Target { sample: reference, features }) = target {
            let ((width, height), wanted) = (sample.pixels.dimensions(), reference.pixels.dimensions());
            if (width, height) != wanted {
                bad_input!("it is {width}x{height} and the reference {}x{}; scores need one size", wanted.0, wanted.1);
            }
            scores.set(Metric::Psnr, pixels::psnr(&reference.pixels, &sample.pixels));
            scores.set(Metric::Ssim, pixels::ssim(&reference.pixels, &sample.pixels));
            if let Some(error) = sample.latent_error(reference)? {
                scores.set(Metric::LatentError, error);
            }
            if let (Some(lpips), Some(features)) = (&self.lpips, features) {
                scores.set(Metric::Lpips, lpips.distance(features, &lpips.features(&sample.pixels)?)?);
            }
        }
        if let (Some(clip), Some(prompt)) = (&self.clip, prompt) {
            scores.set(Metric::ClipScore, clip.score(&sample.pixels, prompt)?);
        }
        Ok(scores)
    }
}

fn clip_from_hub(observer: &dyn Observer) -> Result<Clip> {
    let file = |path, size, sha256: &str| HubFile {
        size: Some(size),
        sha256: Some(sha256.to_owned()),
        ..HubFile::new("openai/clip-vit-base-patch32", path).at("3d74acf9a28c67741b2f4f2ea7635f0aaf6f0268")
    };
    let files = [
        &file("pytorch_model.bin", 605_247_071, "a63082132ba4f97a80bea76823f544493bffa8082296d62d71581a4feff1576f"),
        &file("tokenizer.json", 2_224_041, "b556ac8c99757ffb677208af34bc8c6721572114111a6e0aaf5fa69ff0b8d842"),
    ];
    let paths = Hub::from_env().fetch_all(&files, observer);
    let paths =
        paths.map_err(|error| anyhow::anyhow!("{error:#}. Without a download, `--clip-model DIR` uses a copy"))?;
    Clip::load(&paths[0], &paths[1])
}
