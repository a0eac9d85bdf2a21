//! Planning a job's controls: each `control` takes the next of `control-image`, `control-mask` and `control-range`.

use anyhow::Result;

use crate::input::Inputs;
use crate::models::Kind;
use crate::settings::Setting;
use crate::settings::table::{CONTROL, CONTROL_IMAGE, CONTROL_MASK, CONTROL_RANGE};
use crate::{ControlChoice, Job, Observer, Settings, bad_input};

pub const MAX_CONTROLS: usize = 8;

pub fn of_job(
    job: &Job,
    settings: &Settings,
    inputs: &mut Inputs,
    observer: &dyn Observer,
) -> Result<Vec<ControlChoice>> {
    let files: Vec<_> = settings.values(&CONTROL).into_iter().flatten().collect();
    if files.len() > MAX_CONTROLS {
        bad_input!("a picture can have {MAX_CONTROLS} controls; give fewer");
    }
    let count = files.len();
    let (mut images, mut masks) = (each(settings, &CONTROL_IMAGE, count)?, each(settings, &CONTROL_MASK, count)?);
    let mut ranges = each(settings, &CONTROL_RANGE, count)?;
    let mut controls = Vec::new();
    for (name, strength) in files {
        let image = match (images.next().flatten(), &job.start) {
            (Some(path), _) => inputs.open(&path, false, observer)?,
            (None, Some(start)) => start.image.clone(),
            (None, None) => {
                bad_input!("the control {name} needs a picture; give a --control-image for each --control, or --image")
            }
        };
        let mask = match masks.next() {
            Some(path) => path.map(|path| inputs.open(&path, true, observer)).transpose()?,
            None => job.start.as_ref().and_then(|start| start.mask.clone()),
        };
        let ((width, height), (to_width, to_height)) = (image.size, job.final_size());
        if (f64::from(width * to_height) / f64::from(height * to_width)).ln().abs() > 0.02 {
            let path = image.path.display();
            observer.notice(&format!(
                "{path} is {width}x{height}, so it is cropped to the shape of {to_width}x{to_height}"
            ));
        }
        let file = job.model.library().locate(Kind::Control, &name)?;
        controls.push(ControlChoice { file, strength, image, mask, range: ranges.next().unwrap_or(0.0..=1.0) });
    }
    Ok(controls)
}

fn each<T>(settings: &Settings, setting: &Setting<T>, controls: usize) -> Result<std::vec::IntoIter<T>> {
    let values = settings.values(setting);
    if controls > 0 && values.len() > controls {
        bad_input!(
            "{} is given {} times, for {controls} of --control; give at most one for each",
            setting.name,
            values.len()
        );
    }
    Ok(values.into_iter())
}
