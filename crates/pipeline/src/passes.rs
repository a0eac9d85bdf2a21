//! Planning the passes that start from a picture: `image`, `mask` and `hires`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use animaflow_anima::LATENT_SCALE;
use anyhow::Result;

use crate::input::{InputPicture, Mask};
use crate::settings::table::*;
use crate::settings::values::{Enlargement, SIDES};
use crate::{Hires, Job, Observer, Schedule, Settings, Start, Versions, bad_input};

const CELL: u32 = LATENT_SCALE as u32;
const DEFAULT_DENOISE: f64 = 0.6;
const DEFAULT_HIRES_DENOISE: f64 = 0.35;
/// A picture of more pixels than this is taken for a photograph, and reduced to the most that Anima was trained on.
const LARGEST_KEPT_AREA: f64 = 2048.0 * 2048.0;
const TRAINED_AREA: f64 = 1536.0 * 1536.0;

/// The pictures checked so far, so that one named by many jobs is read once.
#[derive(Default)]
pub struct Inputs(HashMap<(Versions, bool), Arc<InputPicture>>);

impl Inputs {
    pub fn start(&mut self, settings: &Settings, observer: &dyn Observer) -> Result<Option<Start>> {
        let [image, mask] = [&IMAGE, &MASK].map(|picture| settings.value(picture).flatten());
        let Some(image) = image else {
            return match mask {
                Some(_) => bad_input!("a mask needs the picture to repaint; give --image"),
                None => Ok(None),
            };
        };
        let image = self.open(&image, false, observer)?;
        let mask = mask.map(|mask| self.open(&mask, true, observer)).transpose()?;
        if let Some(mask) = mask.as_ref().filter(|mask| !same_shape(mask.size, image.size)) {
            let shown =
                |picture: &InputPicture| format!("{} is {}x{}", picture.path.display(), picture.size.0, picture.size.1);
            bad_input!("the mask {}, but {}; draw the mask over that picture", shown(mask), shown(&image));
        }
        Ok(Some(Start { image, mask }))
    }

    fn open(&mut self, path: &Path, as_mask: bool, observer: &dyn Observer) -> Result<Arc<InputPicture>> {
        let version = (Versions::of([path]), as_mask);
        if let Some(picture) = self.0.get(&version) {
            return Ok(picture.clone());
        }
        let (picture, decoded) = InputPicture::open(path)?;
        if as_mask {
            let mask = Mask::new(decoded);
            let (part, percent) = (mask.marked_by, 100.0 * mask.share());
            observer.notice(&format!("repainting the {part} part of {}: {percent:.1}% of the picture", path.display()));
        }
        Ok(self.0.entry(version).or_insert(Arc::new(picture)).clone())
    }
}

/// Whether one is the other scaled, to within a pixel of the smaller.
fn same_shape(a: (u32, u32), b: (u32, u32)) -> bool {
    (a.0 * b.1).abs_diff(a.1 * b.0) <= a.0.max(a.1).max(b.0).max(b.1)
}

/// The size to work at, where `chosen` leaves it open: the picture's own, or at least its shape.
pub fn size_from(start: &Start, chosen: &Settings, observer: &dyn Observer) -> Result<Settings> {
    let (width, height) = (f64::from(start.image.size.0), f64::from(start.image.size.1));
    let given = [&WIDTH, &HEIGHT].map(|side| chosen.value(side).map(f64::from));
    let scale = match given {
        [Some(_), Some(_)] => return Ok(Settings::default()),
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
    Settings::from_pairs([("size", format!("{new_width}x{new_height}"))])
}

/// Gives a job its denoise and its hires pass.
pub fn complete(job: &mut Job, settings: &Settings, observer: &dyn Observer) -> Result<()> {
    let (start, size) = (job.start.as_ref(), (job.width, job.height));
    job.denoise = denoise(settings, start, &job.schedule)?;
    job.hires = hires(settings, start, size, job.steps())?;
    start.iter().for_each(|start| explain_inpainting(start, size, observer));
    Ok(())
}

/// Says so if the model works at another size than the result has.
fn explain_inpainting(start: &Start, size: (u32, u32), observer: &dyn Observer) {
    let (width, height) = start.image.size;
    if start.mask.is_some() && size != (width.next_multiple_of(CELL), height.next_multiple_of(CELL)) {
        let (name, (at_width, at_height)) = (start.image.path.display(), size);
        observer
            .notice(&format!("{name} is repainted at {at_width}x{at_height}, and the result stays {width}x{height}"));
    }
}

fn denoise(settings: &Settings, start: Option<&Start>, schedule: &Schedule) -> Result<f64> {
    let given = settings.value(&DENOISE);
    let is_partial = given.is_some_and(|denoise| denoise < 1.0);
    match (start, schedule) {
        (None, _) if is_partial => {
            bad_input!("denoise needs --image; for the pass that --hires adds, give --hires-denoise")
        }
        (_, Schedule::Explicit(_)) if is_partial => {
            bad_input!("sigmas take the place of denoise; leave it out, and start the sigmas below 1")
        }
        (Some(Start { mask: None, .. }), Schedule::Rule { .. }) => Ok(given.unwrap_or(DEFAULT_DENOISE)),
        _ => Ok(given.unwrap_or(1.0)),
    }
}

/// The pass that follows one of `size` and `steps`.
fn hires(settings: &Settings, start: Option<&Start>, size: (u32, u32), steps: usize) -> Result<Option<Hires>> {
    let Some(enlargement) = settings.value(&HIRES) else {
        return match ["hires-denoise", "hires-steps"].into_iter().find(|name| settings.get(name).is_some()) {
            Some(name) => bad_input!("{name} needs --hires, as in --hires 1.5"),
            None => Ok(None),
        };
    };
    let sides = match enlargement {
        Enlargement::None => return Ok(None),
        Enlargement::By(factor) => [size.0, size.1].map(|side| f64::from(side) * factor),
        Enlargement::To(width, height) => [width, height].map(f64::from),
    };
    let [width, height] = sides.map(|side| (side / f64::from(CELL)).round() as u32 * CELL);
    if start.is_some_and(|start| start.mask.is_some()) {
        bad_input!(
            "hires would change the pixels outside the mask; give --hires none, and enlarge the result afterwards"
        );
    }
    if width.max(height) > *SIDES.end() {
        bad_input!("hires gives {width}x{height}, and a side has at most {}; lower it or the size", SIDES.end());
    }
    if width < size.0 || height < size.1 {
        bad_input!("hires {width}x{height} is smaller than the size {}x{}; raise it or lower the size", size.0, size.1);
    }
    Ok(Some(Hires {
        width,
        height,
        denoise: settings.value(&HIRES_DENOISE).unwrap_or(DEFAULT_HIRES_DENOISE),
        steps: settings.value(&HIRES_STEPS).unwrap_or(steps.div_ceil(2)),
        factor: if let Enlargement::By(factor) = enlargement { Some(factor) } else { None },
    }))
}
