//! A job's one or two passes, each from the picture before it.

use anyhow::Result;

use super::Engine;
use crate::input::{Canvas, flatten};
use crate::{Job, Picture, Start, Timings};

impl Engine {
    pub(super) fn render_passes(&mut self, job: &Job) -> Result<Picture> {
        let read = |start: &Start| Canvas::read(&start.image, start.mask.as_deref(), (job.width, job.height));
        let canvas = job.start.as_ref().map(read).transpose()?;
        let mut picture = self.render_stages(&Job { hires: None, ..job.clone() }, canvas.as_ref())?;
        if let Some(inpainting) = canvas.and_then(|canvas| canvas.inpainting) {
            let repainted = inpainting.finish(picture.pixels);
            picture.pixels = flatten(&repainted);
            picture.repainted = Some(repainted);
        }
        let Some(pass) = job.second_pass() else { return Ok(picture) };
        let enlarged = Canvas::covering(&picture.pixels.into(), (pass.width, pass.height));
        let mut second = self.render_stages(&pass, Some(&enlarged))?;
        picture.steps.append(&mut second.steps);
        Ok(Picture {
            steps: picture.steps,
            job: job.clone(),
            evaluations: picture.evaluations + second.evaluations,
            timings: sum(picture.timings, second.timings),
            ..second
        })
    }
}

fn sum(first: Timings, second: Timings) -> Timings {
    Timings {
        load_s: first.load_s + second.load_s,
        encode_s: first.encode_s + second.encode_s,
        sample_s: first.sample_s + second.sample_s,
        decode_s: first.decode_s + second.decode_s,
        total_s: first.total_s + second.total_s,
    }
}
