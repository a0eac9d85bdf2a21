//! Planning the passes that start from a picture: `image`, `mask`, `detail` and `hires`.

use animaflow_anima::LATENT_SCALE;
use animaflow_files::{bad_input, codec};
use animaflow_models::{Kind, Observer};
use anyhow::Result;

use super::{Locate, Resolved};
use crate::job::{Hires, Job, MAX_PASSES, Schedule, Start};
use crate::options::values::{Enlargement, SIDES};
use crate::options::{Options, Setting};
use crate::record::PassKind;

const CELL: u32 = LATENT_SCALE as u32;
const DEFAULT_DENOISE: f64 = 0.6;
const DEFAULT_DETAIL_DENOISE: f64 = 0.4;
const DEFAULT_HIRES_DENOISE: f64 = 0.35;
/// Each tile gets the whole prompt, and with more noise draws its subject again.
const DEFAULT_TILE_DENOISE: f64 = 0.2;
/// A picture of more pixels than this is taken for a photograph, and reduced to the most that Anima was trained on.
const LARGEST_KEPT_AREA: f64 = 2048.0 * 2048.0;
pub const TRAINED_AREA: f64 = 1536.0 * 1536.0;

/// The size to work at, where `chosen` leaves it open: the picture's own, or at least its shape.
pub fn size_from(start: &Start, chosen: &Options, observer: &dyn Observer) -> Options {
    let (width, height) = (f64::from(start.size().0), f64::from(start.size().1));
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
    let to_cells = if start.is_partial() && scale == 1.0 { f64::ceil } else { f64::round };
    let sides = [width, height].map(|side| to_cells(side * scale / f64::from(CELL)) as u32 * CELL);
    let [new_width, new_height] = sides.map(|side| side.clamp(*SIDES.start(), *SIDES.end()));
    if given == [None, None] && !start.is_partial() && (new_width, new_height) != start.size() {
        let name = start.base.name();
        observer.notice(&format!(
            "{name} is {width}x{height} and becomes {new_width}x{new_height}; --size sets another size"
        ));
    }
    Options { size: Some((new_width, new_height)), ..Options::default() }
}

/// Gives a job its denoise and its hires pass, and checks the list of its passes.
pub fn complete(job: &mut Job, resolved: &Resolved, locate: Locate) -> Result<()> {
    job.denoise = denoise(resolved.options.denoise, job.start.as_ref(), &job.schedule)?;
    job.hires = hires(job, resolved, locate)?;
    if job.start.is_none() && job.hires.is_none() && job.upscales.is_empty() {
        return Ok(());
    }
    let (width, height) = job.final_size();
    if !codec::is_within_limits(width, height) {
        bad_input!("the result would be {width}x{height}, and {}; make it smaller", codec::LIMITS);
    }
    if job.pass_names().len() > MAX_PASSES {
        bad_input!(
            "a picture can have {MAX_PASSES} passes; go on from a copy that `animaflow convert --no-metadata` makes, as --image"
        );
    }
    Ok(())
}

fn denoise(given: Option<f64>, start: Option<&Start>, schedule: &Schedule) -> Result<f64> {
    let is_partial = given.is_some_and(|denoise| denoise < 1.0);
    match (start, schedule) {
        (None | Some(Start { pass: PassKind::Hires, .. }), _) if is_partial => {
            bad_input!("denoise needs --image; for the pass that --hires adds, give --hires-denoise")
        }
        (_, Schedule::Explicit(_)) if is_partial => {
            bad_input!("sigmas take the place of denoise; leave it out, and start the sigmas below 1")
        }
        (Some(Start { detail: Some(_), .. }), Schedule::Rule { .. }) => Ok(given.unwrap_or(DEFAULT_DETAIL_DENOISE)),
        (Some(Start { pass: PassKind::Draw, .. }), Schedule::Rule { .. }) => Ok(given.unwrap_or(DEFAULT_DENOISE)),
        _ => Ok(given.unwrap_or(1.0)),
    }
}

fn hires(job: &Job, Resolved { options, continuation, .. }: &Resolved, locate: Locate) -> Result<Option<Hires>> {
    let Some(enlargement) = options.hires.flatten() else { return Ok(None) };
    let (size, tile) = (job.first_size(), options.hires_tile.flatten().map(|side| side.next_multiple_of(CELL)));
    let sides = match enlargement {
        Enlargement::By(factor) => [size.0, size.1].map(|side| f64::from(side) * factor),
        Enlargement::To(width, height) => [width, height].map(f64::from),
    };
    let [width, height] = sides.map(|side| (side / f64::from(CELL)).round() as u32 * CELL);
    if width.max(height) > *SIDES.end() && tile.is_none() {
        bad_input!(
            "hires gives {width}x{height}, and a side has at most {}; lower it or the size, or give --hires-tile",
            SIDES.end()
        );
    }
    if width + CELL <= size.0 || height + CELL <= size.1 || width.min(height) < *SIDES.start() {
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
        tile,
        shortcut: continuation.shortcut.clone(),
        denoise: options.hires_denoise.unwrap_or(if tile.is_some() {
            DEFAULT_TILE_DENOISE
        } else {
            DEFAULT_HIRES_DENOISE
        }),
        steps: options.hires_steps.unwrap_or(job.steps().div_ceil(2)),
        factor: if let Enlargement::By(factor) = enlargement { Some(factor) } else { None },
    }))
}
