//! `--from`: a PNG's settings as a layer beneath the user's, with the files that it names found again.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use animaflow_anima::{Part, Source};
use animaflow_ops::{DeviceChoice, card_capacity};
use anyhow::Result;

use super::{Dialect, FileClue, Metadata, loras};
use crate::loras::syntax::take_tags;
use crate::models::{self, FileHash, Kind, Library, Model};
use crate::settings::table::{
    DENOISE, DETAIL, DIT, FROM, HIRES, IMAGE, MASK, MASK_BLUR, MODEL, OPTIONS, SAMPLER, SCHEDULER,
};
use crate::settings::values::quote;
use crate::{Blame, Config, Observer, Settings, Start, bad_input, input};

/// The settings that decide which files a replay has to find.
const ABOUT_FILES: [&str; 7] = ["from", "model", "dit", "text-encoder", "vae", "image", "mask"];

/// The PNGs read so far, so that many jobs from one PNG search and speak once.
#[derive(Default)]
pub struct Replays(HashMap<Settings, Arc<Replay>>);

pub struct Replay {
    pub(super) png: PathBuf,
    pub(super) metadata: Metadata,
    /// What the PNG says, with the paths of its files on this machine.
    settings: Settings,
    /// The first so many of its LoRAs, once they have been found.
    loras: Mutex<HashMap<usize, Settings>>,
}

impl Replays {
    /// `None` if `given` names no PNG.
    pub fn get(&mut self, given: &Settings, config: &Config, observer: &dyn Observer) -> Result<Option<Arc<Replay>>> {
        let Some(png) = given.value(&FROM).flatten() else { return Ok(None) };
        let key = given.only(&ABOUT_FILES);
        if let Some(replay) = self.0.get(&key) {
            return Ok(Some(replay.clone()));
        }
        let metadata = Metadata::read(&png)?;
        let mut replay =
            Replay { settings: Settings::from_pairs(&metadata.settings)?, png, metadata, loras: Mutex::default() };
        replay.find_networks(given, config, observer)?;
        replay.find_pictures(given, observer)?;
        for setting in &replay.metadata.unsupported {
            observer.notice(&format!("{}: cannot honour {setting}", replay.png.display()));
        }
        Ok(Some(self.0.entry(key).or_insert(Arc::new(replay)).clone()))
    }
}

impl Replay {
    pub fn dialect(&self) -> Dialect {
        self.metadata.dialect
    }

    /// All that the PNG says, but its LoRAs.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Those of the settings that still make sense beneath `above`, in a job that starts from `start`.
    pub fn beneath(&self, above: &Settings, start: Option<&Start>) -> Settings {
        let mut stale = Vec::new();
        // A scheduler that was only its sampler's default does not bind another sampler.
        let default_of = |settings: &Settings| settings.value(&SAMPLER).map(|sampler| sampler.default_scheduler());
        let own_default = default_of(&self.settings);
        if self.settings.value(&SCHEDULER) == own_default
            && default_of(above).is_some_and(|new| Some(new) != own_default)
        {
            stale.push(SCHEDULER.name);
        }
        if start.is_some_and(|start| self.is_finished_in(start)) {
            stale.extend(["width", "height", "sigmas", HIRES.name]);
            stale.extend(OPTIONS.iter().filter(|spec| spec.serves.contains(&HIRES.name)).map(|spec| spec.name));
        }
        self.settings.without(&stale)
    }

    /// ComfyUI draws step noise on a card that its PNGs do not name. People mostly repeat their own pictures.
    pub fn step_noise(&self, device: DeviceChoice, observer: &dyn Observer) -> String {
        let (noise, taken) = match card_capacity(device) {
            Some(capacity) => (format!("cuda:{capacity}"), format!("taking this machine's card, cuda:{capacity}")),
            None => ("cpu".to_owned(), "there is no card here, so the picture will differ".to_owned()),
        };
        let png = self.png.display();
        observer
            .notice(&format!("{png} has the step noise of the card that made it; {taken}; --step-noise names another"));
        noise
    }

    /// Whether the job works on a finished picture, which has its size and needs no enlarging, instead of repeating how
    /// the PNG came about.
    fn is_finished_in(&self, start @ Start { image, .. }: &Start) -> bool {
        let is_the_recorded = |clue: &FileClue| match &clue.sha256 {
            Some(digits) => image.file.sha256.starts_with(digits),
            None => clue.names(&image.path),
        };
        !self.metadata.files.get(IMAGE.name).is_some_and(is_the_recorded)
            && (start.is_partial() || image.size == (self.metadata.width, self.metadata.height))
    }

    fn find_networks(&mut self, given: &Settings, config: &Config, observer: &dyn Observer) -> Result<()> {
        let places = given.over(&config.places_beneath(given));
        let named = places.get(MODEL.name);
        let library = Library::open(named, &config.folders, observer)?;
        // A model that the user named by itself is not to be overruled by a copy of the PNG's.
        let is_folder =
            |model: &str| models::catalogue().named(model).is_none() && !models::expand_home(model).is_file();
        for part in Part::ALL.into_iter().filter(|_| given.get(MODEL.name).is_none_or(is_folder)) {
            let Some(clue) = self.metadata.files.get(role(part)).filter(|_| given.get(role(part)).is_none()) else {
                continue;
            };
            if let Some(path) = models::find_again(&library, Kind::Network(part), clue, observer)? {
                self.settings.set(role(part), &path.to_string_lossy())?;
            }
        }
        let found = given.over(&self.settings);
        if found.value(&MODEL).or(found.value(&DIT)).is_some() {
            return Ok(());
        }
        let png = self.png.display();
        let Some(dit) = self.metadata.files.get(DIT.name) else {
            observer.notice(&format!("{png} names no model; using the default"));
            return Ok(());
        };
        if let Some(name) = models::catalogue_name_of(dit)? {
            self.settings = self.settings.without(&Part::ALL.map(role));
            return self.settings.set(MODEL.name, name);
        }
        // The config may name the very file.
        for known in [&config.defaults].into_iter().chain(config.models.values()) {
            let Some(path) = known.value(&DIT).or(known.value(&MODEL)).map(models::expand_home) else { continue };
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let hash = || FileHash::start(&Source::File(path.clone())).wait_showing(&name, observer).map(Some);
            if path.is_file() && dit.names(&path) && dit.fits(&name, hash)? {
                return self.settings.set(DIT.name, &path.to_string_lossy());
            }
        }
        bad_input!(
            "{png} was made with {dit}, which is not in the catalogue; give --model the folder that holds it, or another model"
        )
    }

    /// The PNG's LoRAs, and how many of them are tags. A new prompt replaces the old one with its tags.
    pub fn loras(&self, new_prompt: Option<&str>, model: &Model, observer: &dyn Observer) -> Result<(Settings, usize)> {
        let all = &self.metadata.loras;
        let new_tags = new_prompt.map(take_tags).transpose().blame_input()?.map_or(0, |(_, tags)| tags.len());
        let tagged = match (self.metadata.tagged_loras, self.metadata.dialect) {
            (Some(count), _) => count.min(all.len()),
            (None, Dialect::A1111) => all.len(),
            // The first release did not record which were tags. Who writes tags now probably did so then.
            (None, Dialect::Animaflow) if new_tags > 0 => all.len(),
            (None, _) => 0,
        };
        let (kept, dropped) = all.split_at(all.len() - if new_prompt.is_some() { tagged } else { 0 });
        if !dropped.is_empty() {
            let names: Vec<_> = dropped.iter().map(|lora| quote(&lora.file.name)).collect();
            let (png, names) = (self.png.display(), names.join(", "));
            observer.notice(&format!("the new prompt replaces the <lora:...> tags of {png}: {names}"));
        }
        let mut found = self.loras.lock().unwrap_or_else(PoisonError::into_inner);
        let settings = match found.entry(kept.len()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(loras::find(&self.png, kept, model.library())?),
        };
        Ok((settings.clone(), tagged - dropped.len()))
    }

    /// Whether the PNG was made with this diffusion model. The user is told of each file that differs.
    pub fn compare(&self, model: &Model, observer: &dyn Observer) -> Result<bool> {
        let mut is_same = self.metadata.files.contains_key(DIT.name);
        for part in Part::ALL {
            let Some(clue) = self.metadata.files.get(role(part)) else { continue };
            if let Some(other) = model.other_than(part, clue, observer)? {
                is_same &= part != Part::Dit;
                observer
                    .notice(&format!("{} was made with the {part} {clue}; using {other} instead", self.png.display()));
            }
        }
        Ok(is_same)
    }

    pub(super) fn places_of(&self, clue: &FileClue) -> [PathBuf; 2] {
        [self.png.with_file_name(&clue.name), PathBuf::from(&clue.name)]
    }

    /// A picture is looked for beside the PNG and in the current folder, and only its hash proves it.
    pub(super) fn picture(&self, clue: &FileClue) -> Option<String> {
        let is_it = |path: &PathBuf| input::hash_of(path).is_ok_and(|hash| clue.sha256.as_ref() == Some(&hash));
        Some(Path::new(".").join(self.places_of(clue).into_iter().find(is_it)?).to_string_lossy().into_owned())
    }

    fn find_pictures(&mut self, given: &Settings, observer: &dyn Observer) -> Result<()> {
        let is_itself = |image: PathBuf| {
            image.canonicalize().is_ok_and(|image| self.png.canonicalize().is_ok_and(|png| png == image))
        };
        // To work on the picture itself is a new pass, and no repeat of the one that made it.
        if given.value(&IMAGE).is_some_and(|image| image.is_none_or(is_itself)) {
            self.settings = self.settings.without(&[DENOISE.name, DETAIL.name, MASK_BLUR.name]);
            return Ok(());
        }
        for setting in [&IMAGE, &MASK] {
            let role = setting.name;
            let Some(clue) = self.metadata.files.get(role) else { continue };
            let png = self.png.display();
            let is_it = |path: &Path| input::hash_of(path).is_ok_and(|hash| clue.sha256.as_ref() == Some(&hash));
            match given.value(setting) {
                Some(Some(path)) if clue.sha256.is_some() && path.is_file() && !is_it(&path) => {
                    observer
                        .notice(&format!("{png} was made with the {role} {clue}; using {} instead", path.display()));
                }
                Some(_) => {}
                None => match self.picture(clue) {
                    Some(path) => self.settings.set(role, &path)?,
                    None => bad_input!(
                        "{png} was made with the {role} {clue}; name that file with --{role}, or give --{role} none"
                    ),
                },
            }
        }
        Ok(())
    }
}

fn role(part: Part) -> &'static str {
    part.flag().trim_start_matches('-')
}

impl FileClue {
    /// By its hash or, if the PNG gave none, by its name.
    pub(crate) fn fits(&self, file_name: &str, sha256: impl FnOnce() -> Result<Option<String>>) -> Result<bool> {
        Ok(match &self.sha256 {
            Some(digits) => sha256()?.is_some_and(|hash| hash.starts_with(digits)),
            None => self.names(file_name.as_ref()),
        })
    }

    pub(super) fn names(&self, path: &Path) -> bool {
        models::is_called(path, &self.name)
    }
}

impl std::fmt::Display for FileClue {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&if self.name.is_empty() { "(no name given)".to_owned() } else { quote(&self.name) })?;
        self.sha256.iter().try_for_each(|hash| write!(f, " (SHA-256 {hash:.10})"))
    }
}
