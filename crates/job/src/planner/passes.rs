//! Planning the passes that start from a picture: `image`, `mask`, `detail` and `hires`.

use animaflow_anima::LATENT_SCALE;
use animaflow_files::bad_input;
use animaflow_models::{Kind, Observer};
use anyhow::Result;

use super::Locate;
use crate::job::{Hires, Job, Schedule, Start};
use crate::options::values::{Enlargement, SIDES};
use crate::options::{Options, Setting};

const CELL: u32 = LATENT_SCALE as u32;
const DEFAULT_DENOISE: f64 = 0.6;
const DEFAULT_DETAIL_DENOISE: f64 = 0.4;
const DEFAULT_HIRES_DENOISE: f64 = 0.35;
/// A picture of more pixels than this is taken for a photograph, and reduced to the most that Anima was trained on.
const LARGEST_KEPT_AREA: f64 = 2048.0 * 2048.0;
const TRAINED_AREA: f64 = 1536.0 * 1536.0;

/// The size to work at, where `chosen` leaves it open: the picture's own, or at least its shape.
pub fn size_from(start: &Start, chosen: &Options, observer: &dyn Observer) -> Options {
    let (width, height) = (f64::from(start.image.size.0), f64::from(start.image.size.1));
    let given = chosen.sides().map(|side| side.map(f64::from));
    let scale = match given {
        [Some(_), Some(_)] => return Options::default(),
        [Some(side), None] => side / width,
        [None, Some(side)] => side / height,
        [None, None] => {
            let by_area =
                if width * height > LARGEST_KEPT_AREA { (TRAINED_AREA / (width * height)).sqrt() } else { 1.0 };
            by_area.min(f64::from(*SIDES.end()) / width.max(height))
        }
    };
    // Under a mask no pixel may be cut off, so the picture is padded.
    let to_cells = if start.mask.is_some() && scale == 1.0 { f64::ceil } else { f64::round };
    let sides = [width, height].map(|side| to_cells(side * scale / f64::from(CELL)) as u32 * CELL);
    let [new_width, new_height] = sides.map(|side| side.clamp(*SIDES.start(), *SIDES.end()));
    if given == [None, None] && start.mask.is_none() && (new_width, new_height) != start.image.size {
        let name = start.image.path.display();
        observer.notice(&format!(
            "{name} is {width}x{height} and becomes {new_width}x{new_height}; --size sets another size"
        ));
    }
    Options { size: Some((new_width, new_height)), ..Options::default() }
}

/// Gives a job its denoise and its hires pass.
pub fn complete(job: &mut Job, options: &Options, locate: Locate, observer: &dyn Observer) -> Result<()> {
    let (start, size) = (job.start.as_ref(), (job.width, job.height));
    job.denoise = denoise(options.denoise, start, &job.schedule)?;
    start.iter().for_each(|start| explain_inpainting(start, size, observer));
    job.hires = hires(job, options, locate)?;
    if job.hires.is_some() && job.model.catalogue_name() == Some("demo") {
        observer
            .notice("the demo model has seen one size only, so its hires pass gives a poor picture; Anima's does not");
    }
    Ok(())
}

/// Says so if the model works at another size than the result has.
fn explain_inpainting(start: &Start, size: (u32, u32), observer: &dyn Observer) {
    let (width, height) = start.image.size;
    if start.mask.is_some()
        && start.detail.is_none()
        && size != (width.next_multiple_of(CELL), height.next_multiple_of(CELL))
    {
        let (name, (at_width, at_height)) = (start.image.path.display(), size);
        observer
            .notice(&format!("{name} is repainted at {at_width}x{at_height}, and the result stays {width}x{height}"));
    }
}

fn denoise(given: Option<f64>, start: Option<&Start>, schedule: &Schedule) -> Result<f64> {
    let is_partial = given.is_some_and(|denoise| denoise < 1.0);
    match (start, schedule) {
        (None, _) if is_partial => {
            bad_input!("denoise needs --image; for the pass that --hires adds, give --hires-denoise")
        }
        (_, Schedule::Explicit(_)) if is_partial => {
            bad_input!("sigmas take the place of denoise; leave it out, and start the sigmas below 1")
        }
        (Some(Start { detail: Some(_), .. }), Schedule::Rule { .. }) => Ok(given.unwrap_or(DEFAULT_DETAIL_DENOISE)),
        (Some(Start { mask: None, .. }), Schedule::Rule { .. }) => Ok(given.unwrap_or(DEFAULT_DENOISE)),
        _ => Ok(given.unwrap_or(1.0)),
    }
}

fn hires(job: &Job, options: &Options, locate: Locate) -> Result<Option<Hires>> {
    let Some(enlargement) = options.hires.flatten() else { return Ok(None) };
    let size = (job.width, job.height);
    let sides = match enlargement {
        Enlargement::By(factor) => [size.0, size.1].map(|side| f64::from(side) * factor),
        Enlargement::To(width, height) => [width, height].map(f64::from),
    };
    let [width, height] = sides.map(|side| (side / f64::from(CELL)).round() as u32 * CELL);
    if job.start.as_ref().is_some_and(Start::is_partial) {
        bad_input!(
            "hires would change the pixels outside the mask or detail; give --hires none, and enlarge the result afterwards"
        );
    }
    if width.max(height) > *SIDES.end() {
        bad_input!("hires gives {width}x{height}, and a side has at most {}; lower it or the size", SIDES.end());
    }
    if width < size.0 || height < size.1 {
        bad_input!("hires {width}x{height} is smaller than the size {}x{}; raise it or lower the size", size.0, size.1);
    }
    Ok(Some(Hires {
        cfg: options.hires_cfg.filter(|cfg| *cfg != job.cfg),
        upscaler: options
            .upscaler
            .iter()
            .flatten()
            .next()
            .map(|name| locate(Setting::Upscaler, Kind::Upscaler, name))
            .transpose()?,
        width,
        height,
        denoise: options.hires_denoise.unwrap_or(DEFAULT_HIRES_DENOISE),
        steps: options.hires_steps.unwrap_or(job.steps().div_ceil(2)),
        factor: if let Enlargement::By(factor) = enlargement { Some(factor) } else { None },
    }))
}
