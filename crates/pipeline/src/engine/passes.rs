//! A job's passes, each from the picture before it: the first, one for each patch of a detail, and hires.

use animaflow_files::pixels::flatten;
use animaflow_job::{Detail, Job, Start};
use anyhow::{Context, Result};
use image::DynamicImage;

use super::{Engine, JobFiles};
use crate::canvas::{Canvas, Original};
use crate::picture::{Picture, Timings};

impl Engine {
    pub(super) fn render_passes(&mut self, job: &Job, files: &JobFiles) -> Result<Picture> {
        let first = Job { hires: None, ..job.clone() };
        let picture = match &job.start {
            None => self.draw(&first, files, None)?,
            Some(start) if start.is_partial() => self.repaint(&first, files, start)?,
            Some(start) => self.draw(&first, files, Some(&Original::read(start)?.canvas((job.width, job.height))?))?,
        };
        let Some(pass) = job.second_pass() else { return Ok(Picture { job: job.clone(), ..picture }) };
        let upscaler = job.hires.as_ref().and_then(|hires| hires.upscaler.as_ref());
        let pixels = DynamicImage::from(picture.pixels.clone());
        let pixels = upscaler.map(|file| self.enlarge(&pixels, file)).transpose()?.unwrap_or(pixels);
        let second = self.draw(&pass, files, Some(&Canvas::covering(&pixels, (pass.width, pass.height))))?;
        Ok(Picture { job: job.clone(), ..after(picture, second) })
    }

    /// Each patch sees those before it repainted.
    fn repaint(&mut self, job: &Job, files: &JobFiles, start: &Start) -> Result<Picture> {
        let (mut original, size) = (Original::read(start)?, (job.width, job.height));
        let patches =
            start.detail.as_ref().map_or(vec![None], |detail| detail.patches.iter().copied().map(Some).collect());
        let mut so_far: Option<Picture> = None;
        for patch in patches {
            let canvas = patch.map_or_else(|| original.canvas(size), |patch| original.detail(patch, size))?;
            let detail = start
                .detail
                .as_ref()
                .zip(patch)
                .map(|(detail, patch)| Detail { area: detail.area, patches: [patch].into() });
            let (width, height) = canvas.pixels.dimensions();
            let pass = Job { width, height, start: Some(Start { detail, ..start.clone() }), ..job.clone() };
            let picture = self.draw(&pass, files, Some(&canvas))?;
            canvas.inpainting.iter().try_for_each(|inpainting| original.repaint(inpainting, picture.pixels.clone()))?;
            so_far = Some(so_far.into_iter().fold(picture, |last, first| after(first, last)));
        }
        let Original { pixels, profile, .. } = original;
        Ok(Picture {
            pixels: flatten(&pixels),
            repainted: Some(pixels),
            profile,
            ..so_far.context("there is nothing to repaint")?
        })
    }
}

/// The later picture, with the work of both.
fn after(first: Picture, second: Picture) -> Picture {
    let (a, b) = (first.timings, second.timings);
    let timings = Timings {
        load_s: a.load_s + b.load_s,
        encode_s: a.encode_s + b.encode_s,
        sample_s: a.sample_s + b.sample_s,
        decode_s: a.decode_s + b.decode_s,
        total_s: a.total_s + b.total_s,
    };
    let steps = first.steps.into_iter().chain(second.steps).collect();
    Picture { steps, evaluations: first.evaluations + second.evaluations, timings, ..second }
}
