//! Finding again the upscaler and the controls that a PNG names.

use std::path::Path;

use anyhow::Result;

use super::{ControlClue, FileClue, Replay};
use crate::models::{self, Kind, Library, Location};
use crate::settings::table::{CONTROL, CONTROL_IMAGE, CONTROL_MASK, CONTROL_RANGE, HIRES, MASK, UPSCALER};
use crate::{Observer, Settings, bad_input};

impl Replay {
    /// Those of their settings that `above` leaves open.
    pub fn helpers(&self, above: &Settings, library: &Library, observer: &dyn Observer) -> Result<Settings> {
        let (mut settings, is_open) = (Settings::default(), |name: &str| above.get(name).is_none());
        if let Some(clue) =
            self.metadata.files.get(UPSCALER.name).filter(|_| above.is_on(HIRES.name) && is_open(UPSCALER.name))
        {
            settings.set(UPSCALER.name, &self.network(Kind::Upscaler, clue, library, observer)?)?;
        }
        // Controls that the user names take over the pictures and ranges of as many of the PNG's.
        let wanted = if is_open(CONTROL.name) { usize::MAX } else { above.values(&CONTROL).iter().flatten().count() };
        for ControlClue { file, strength, image, mask, start, end } in self.metadata.controls.iter().take(wanted) {
            let picture =
                |clue: &FileClue, name: &str, own: Option<&FileClue>, in_its_place: &str| match self.picture(clue) {
                    // It was the job's own picture, and so it is whichever that is now.
                    _ if own == Some(clue) && above.get(in_its_place).is_some() => {
                        Ok(above.get(in_its_place).unwrap_or_default().to_owned())
                    }
                    Some(path) => Ok(path),
                    None => bad_input!(
                        "{} was made with the {name} {clue}; name that file with --{name}, or give --control none",
                        self.png.display()
                    ),
                };
            let own = |role: &str| self.metadata.files.get(role);
            if is_open(CONTROL.name) {
                settings.set(
                    CONTROL.name,
                    &format!("{}:{strength}", self.network(Kind::Control, file, library, observer)?),
                )?;
            }
            if is_open(CONTROL_IMAGE.name) {
                let path: Result<String> = picture(image, CONTROL_IMAGE.name, own("image"), "image");
                settings.set(CONTROL_IMAGE.name, &path?)?;
            }
            if is_open(CONTROL_MASK.name) {
                let path = mask
                    .as_ref()
                    .map(|mask| picture(mask, CONTROL_MASK.name, own(MASK.name), MASK.name))
                    .transpose()?;
                settings.set(CONTROL_MASK.name, path.as_deref().unwrap_or("none"))?;
            }
            settings.set(CONTROL_RANGE.name, &format!("{start}..{end}"))?;
        }
        Ok(settings)
    }

    /// In the model folder or, if a hash can prove it, beside the PNG or in the current folder.
    fn network(&self, kind: Kind, clue: &FileClue, library: &Library, observer: &dyn Observer) -> Result<String> {
        let mut found = models::find_again(library, kind, clue, observer)?;
        for path in self.places_of(clue).into_iter().filter(|path| clue.sha256.is_some() && path.is_file()) {
            if found.is_none() && models::fits(clue, &Location::file(path.clone()), observer)? {
                found = Some(path);
            }
        }
        let ((noun, flag), png) = (kind.noun_and_flag(), self.png.display());
        match found {
            Some(path) => Ok(Path::new(".").join(path).to_string_lossy().into_owned()),
            None => bad_input!(
                "{png} was made with the {noun} {clue}; give --model the folder that holds it, {flag} its path, or {flag} none"
            ),
        }
    }
}
