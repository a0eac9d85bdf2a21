//! A job's controls, from their files and pictures to what the DiT takes.

use std::sync::Arc;

use animaflow_anima::Control;
use animaflow_anima::control::{ControlFile, Levels};
use animaflow_files::Blame;
use animaflow_job::{ControlChoice, Job, Rectangle};
use animaflow_models::Observer;
use animaflow_ops::Backend;
use anyhow::Result;
use image::{DynamicImage, GenericImageView};

use super::checkpoint::Checkpoint;
use crate::canvas::{Canvas, Inpainting};
use crate::provenance::Opened;

/// The files of the last job's controls, each under itself and the DiT that it was fitted to.
#[derive(Default)]
pub struct Controls(Vec<([Opened; 2], Arc<ControlFile>)>);

impl Controls {
    pub fn open(&mut self, job: &Job, checkpoint: &Checkpoint, observer: &dyn Observer) -> Result<()> {
        let earlier = std::mem::take(&mut self.0);
        for control in &job.controls {
            let source = control.file.fetch(observer)?;
            let key = [Opened::new(source.clone()), checkpoint.files.dit.clone()];
            let file = match earlier.iter().find(|(known, _)| *known == key) {
                Some((_, file)) => file.clone(),
                None => ControlFile::open(&source, &checkpoint.dit).blame_input()?.into(),
            };
            let is_detail = job.start.as_ref().is_some_and(|start| start.detail.is_some());
            let remark = match (file.takes_a_mask(), &control.mask) {
                (true, None) if !is_detail => Some("is for inpainting and has no mask, so it keeps the whole picture"),
                (false, Some(_)) if !has_the_jobs_mask(control, job) => {
                    Some("takes no mask, so control-mask has no effect")
                }
                _ => None,
            };
            for remark in remark.into_iter().chain(file.spread.then_some("is mapped from 28 blocks onto 40")) {
                observer.notice(&format!("{source} {remark}"));
            }
            self.0.push((key, file));
        }
        Ok(())
    }

    pub fn split_projections(&self) -> bool {
        self.0.iter().any(|(_, file)| file.splits_projections())
    }

    pub fn files(&self) -> impl Iterator<Item = &Opened> {
        self.0.iter().map(|([file, _], _)| file)
    }

    /// For one pass. A detail pass sees the part of each picture that its window covers.
    pub fn embed(&self, job: &Job, canvas: Option<&Canvas>, backend: &Backend) -> Result<Vec<Control>> {
        let detail = job.start.as_ref().filter(|start| start.detail.is_some());
        let detail = detail.zip(canvas.and_then(|canvas| canvas.inpainting.as_ref()));
        let cut = |picture: DynamicImage| match detail {
            Some((start, Inpainting { window, .. })) => part_of(&picture, *window, start.image.size),
            None => picture,
        };
        let embed = |(control, (_, file)): (&ControlChoice, &(_, Arc<ControlFile>))| {
            let image = cut(control.image.decode()?.pixels).into_rgb8();
            let mask = match (detail, &control.mask) {
                (Some((_, patch)), _) if has_the_jobs_mask(control, job) => Some(patch.mask.clone()),
                (_, Some(mask)) => Some(cut(mask.mask_levels(mask.size)?.into()).into_luma8()),
                (_, None) => None,
            };
            let levels =
                |(width, height): (u32, u32), values| Levels { width: width as usize, height: height as usize, values };
            let mask = mask.as_ref().map(|mask| levels(mask.dimensions(), mask.as_raw()));
            let input = file.input(&levels(image.dimensions(), image.as_raw()), mask.as_ref(), job.latent_size())?;
            let sigma = |share: f64| job.shift * (1.0 - share) / (job.shift * (1.0 - share) + share);
            file.control(
                &file.embed(&input)?,
                control.strength,
                sigma(*control.range.end())..=sigma(*control.range.start()),
                backend,
            )
        };
        // At strength 0 the picture is the one without the control, to the bit.
        job.controls.iter().zip(&self.0).filter(|(control, _)| control.strength != 0.0).map(embed).collect()
    }
}

fn has_the_jobs_mask(control: &ControlChoice, job: &Job) -> bool {
    let own = job.start.as_ref().and_then(|start| start.mask.as_ref());
    control.mask.as_ref().map(|mask| &mask.file) == own.map(|mask| &mask.file)
}

/// What lies under `window` when `picture` is laid over one of `size`, centred and covering it.
fn part_of(picture: &DynamicImage, window: Rectangle, size: (u32, u32)) -> DynamicImage {
    let (width, height) = picture.dimensions();
    let scale = (f64::from(width) / f64::from(size.0)).min(f64::from(height) / f64::from(size.1));
    let start =
        |at: u32, side: u32, own: u32| ((f64::from(at) - f64::from(side) / 2.0) * scale + f64::from(own) / 2.0) as u32;
    let length = |length: u32| (f64::from(length) * scale).ceil() as u32;
    picture.crop_imm(
        start(window.x, size.0, width),
        start(window.y, size.1, height),
        length(window.width),
        length(window.height),
    )
}
