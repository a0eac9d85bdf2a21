//! What a graph's first pass starts from, and the second pass that refines an enlargement of it.

use super::graph::At;
use super::nodes::Meaning;
use super::{Pass, Reader, file_of};
use crate::options::{Setting, values};

const RESIZERS: [&str; 4] = ["ImageScale", "ImageScaleBy", "LatentUpscale", "LatentUpscaleBy"];
const UPSCALER: &str = "ImageUpscaleWithModel";

/// The nodes that a pass's latent comes through, back to another pass or to where it began.
fn way_to<'a>(pass: &Pass<'a>) -> Vec<At<'a>> {
    pass.source(&["latent_image"]).map_or(Vec::new(), |at| at.chain(&["samples", "pixels", "image"]))
}

pub(super) fn starts_afresh(pass: &Pass) -> bool {
    way_to(pass).last().is_none_or(|at| Pass::of(*at).is_none())
}

fn size_of(at: At) -> Option<String> {
    // A side of 0 keeps the shape.
    let side = |name| at.text(name).filter(|side| side != "0");
    Some(format!("{}x{}", side("width")?, side("height")?))
}

impl<'a> Reader<'a> {
    fn picture_size(&self) -> Option<String> {
        (self.metadata.width > 0).then(|| format!("{}x{}", self.metadata.width, self.metadata.height))
    }

    pub(super) fn latent(&mut self, pass: &Pass<'a>) {
        let (way, denoise) = (way_to(pass), pass.text(&["denoise"]));
        if let Some(masked) = way.iter().find(|at| at.is(&["SetLatentNoiseMask"])) {
            self.understood.insert(masked.id);
            self.metadata.set_file(Setting::Mask, masked.source("mask").and_then(file_of).unwrap_or_default());
        }
        if way.iter().any(|at| at.has("pixels")) {
            self.metadata.set_file(Setting::Image, way.last().copied().and_then(file_of).unwrap_or_default());
            self.metadata.set(Setting::Denoise, denoise.as_deref().unwrap_or("1"));
            if let Some((&resizer, size)) =
                way.iter().filter(|at| at.is(&["ImageScale"])).find_map(|at| Some((at, size_of(*at)?)))
            {
                self.understood.insert(resizer.id);
                self.metadata.set(Setting::Size, &size);
                self.expect(resizer, "upscale_method", |value| value == "lanczos");
                self.expect(resizer, "crop", |value| value == "center");
            }
            return;
        }
        denoise.filter(|denoise| denoise != "1").inspect(|denoise| self.metadata.refuse("denoise", denoise));
        let Some(&empty) = way.last() else { return };
        self.expect(empty, "batch_size", |value| value == "1");
        if matches!(empty.meaning(), Some(Meaning::EmptyLatent)) {
            self.understood.insert(empty.id);
            size_of(empty).inspect(|size| self.metadata.set(Setting::Size, size));
        }
    }

    /// The picture's own, if the graph did not give one.
    pub(super) fn default_size(&mut self) {
        if self.metadata.options.size.is_none()
            && (self.picture_size().is_some() || self.metadata.file(Setting::Image).is_none())
        {
            self.set(Setting::Size, self.picture_size());
        }
    }

    /// Reads `second` if it refines an enlargement of what `first` made.
    pub(super) fn hires(&mut self, first: &Pass<'a>, second: &Pass<'a>) -> Option<()> {
        let way = way_to(second);
        way.last().filter(|at| at.id == first.0[0].id)?;
        let (resizer, upscaler) = (way.iter().find(|at| at.is(&RESIZERS)), way.iter().find(|at| at.is(&[UPSCALER])));
        let factor = resizer.and_then(|at| at.number("scale_by")).filter(|_| upscaler.is_none());
        // An upscaler's own scale is in its file alone.
        let enlargement =
            factor.map(|factor| factor.to_string()).or_else(|| size_of(*resizer?)).or_else(|| self.picture_size());
        let enlargement = enlargement.filter(|_| resizer.or(upscaler).is_some())?;
        self.understand(second);
        self.understood.extend(resizer.into_iter().chain(upscaler).map(|at| at.id));
        // A graph may save both passes, and gives each the same text.
        if self.metadata.options.size == Some((self.metadata.width, self.metadata.height)) {
            return Some(());
        }
        if let Some(factor) = factor.filter(|_| self.metadata.width > 0 && self.metadata.options.size.is_none()) {
            let [width, height] =
                [self.metadata.width, self.metadata.height].map(|side| (f64::from(side) / factor / 8.0).round() * 8.0);
            self.metadata.set(Setting::Size, &format!("{width}x{height}"));
        }
        self.metadata.set(Setting::Hires, &enlargement);
        self.metadata.options.hires?;
        self.set(Setting::HiresDenoise, second.text(&["denoise"]));
        self.set(Setting::HiresSteps, second.text(&["steps"]));
        if second.text(&["cfg"]) != first.text(&["cfg"]) {
            self.set(Setting::HiresCfg, second.text(&["cfg"]));
        }
        let shape = |(width, height): (u32, u32)| (100.0 * f64::from(width) / f64::from(height)).round();
        // Ours always crops, where ComfyUI may stretch.
        if values::size(&enlargement)
            .ok()
            .zip(self.metadata.options.size)
            .is_some_and(|(new, old)| shape(new) != shape(old))
        {
            resizer.inspect(|&&at| self.expect(at, "crop", |value| value == "center"));
        }
        self.file(Setting::Upscaler, upscaler.and_then(|at| at.source("upscale_model")));
        match resizer {
            Some(at) if at.has("samples") => {
                self.metadata.unsupported.push("enlarging the latent instead of the picture".into())
            }
            Some(&at) => self.expect(at, "upscale_method", |value| value == "lanczos"),
            None => {}
        }
        for inputs in [
            &["model"][..],
            &["positive", "conditioning"],
            &["negative"],
            &["seed", "noise_seed"],
            &["sampler_name"],
            &["scheduler"],
        ] {
            let own = |pass: &Pass<'a>| (pass.source(inputs).map(|at| at.id), pass.text(inputs));
            if own(first) != own(second) {
                self.metadata.unsupported.push(format!("the second pass's own {}", inputs[0]));
            }
        }
        Some(())
    }
}
