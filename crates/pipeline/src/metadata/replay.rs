//! `--from`: a PNG's settings as a layer beneath the user's, with the files that it names found again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use animaflow_anima::Part;
use anyhow::Result;

use super::{FileClue, Metadata, loras};
use crate::models::{self, Model};
use crate::settings::table::{FROM, IMAGE, MASK, SAMPLER, SCHEDULER};
use crate::settings::values::quote;
use crate::{Observer, Settings, bad_input, input};

/// The settings that decide which files a replay has to find.
const ABOUT_FILES: [&str; 7] = ["from", "model", "dit", "text-encoder", "vae", "image", "mask"];

/// The PNGs read so far, so that many jobs from one PNG search and speak once.
#[derive(Default)]
pub struct Replays(HashMap<Vec<(&'static str, String)>, Arc<Replay>>);

pub struct Replay {
    png: PathBuf,
    metadata: Metadata,
    /// What the PNG says, with the paths of its files on this machine.
    settings: Settings,
    loras: OnceLock<Settings>,
}

impl Replays {
    /// `None` if `given` names no PNG.
    pub fn get(&mut self, given: &Settings, observer: &dyn Observer) -> Result<Option<Arc<Replay>>> {
        let Some(png) = given.value(&FROM).flatten() else { return Ok(None) };
        let key =
            given.iter().filter(|(name, _)| ABOUT_FILES.contains(name)).map(|(name, value)| (name, value.to_owned()));
        let key: Vec<_> = key.collect();
        if let Some(replay) = self.0.get(&key) {
            return Ok(Some(replay.clone()));
        }
        let metadata = Metadata::read(&png)?;
        let mut replay =
            Replay { settings: Settings::from_pairs(&metadata.settings)?, png, metadata, loras: OnceLock::new() };
        replay.find_networks(given, observer)?;
        replay.find_pictures(given, observer)?;
        for setting in &replay.metadata.unsupported {
            observer.notice(&format!("{}: cannot honour {setting}", replay.png.display()));
        }
        Ok(Some(self.0.entry(key).or_insert(Arc::new(replay)).clone()))
    }
}

impl Replay {
    /// `given` over the PNG's settings. A scheduler that was only its sampler's default does not bind another sampler.
    pub fn beneath(&self, given: &Settings) -> Settings {
        let default_of = |settings: &Settings| settings.value(&SAMPLER).map(|sampler| sampler.default_scheduler());
        let mut recorded = self.settings.clone();
        let was_default = recorded.value(&SCHEDULER) == default_of(&recorded);
        if was_default && default_of(given).is_some_and(|default| Some(default) != default_of(&recorded)) {
            recorded.remove("scheduler");
        }
        given.over(&recorded)
    }

    fn find_networks(&mut self, given: &Settings, observer: &dyn Observer) -> Result<()> {
        if given.get("model").is_none() && given.get("dit").is_none() {
            let Some(dit) = self.metadata.files.get("dit") else {
                observer.notice(&format!("{} names no model; using the default", self.png.display()));
                return Ok(());
            };
            let Some(name) = models::catalogue_name_of(dit)? else {
                bad_input!(
                    "{} was made with {dit}, which is not in the catalogue; give --model the folder that holds it, or another model",
                    self.png.display()
                )
            };
            return self.settings.set("model", name);
        }
        let Some(folder) = given.get("model") else { return Ok(()) };
        for part in Part::ALL.into_iter().filter(|part| given.get(role(*part)).is_none()) {
            let Some(clue) = self.metadata.files.get(role(part)) else { continue };
            if let Some(path) = models::find_again(folder, part, clue, observer)? {
                self.settings.set(role(part), &path.to_string_lossy())?;
            }
        }
        Ok(())
    }

    /// `chosen`, with the PNG's LoRAs unless it lists its own. Where they are depends on the model.
    pub fn with_loras(&self, chosen: &Settings, model: &Model) -> Result<Settings> {
        let found = match self.loras.get() {
            _ if chosen.get("lora").is_some() => return Ok(chosen.clone()),
            Some(found) => found.clone(),
            None => loras::find(&self.png, &self.metadata.loras, model.folder())?,
        };
        Ok(chosen.over(self.loras.get_or_init(|| found)))
    }

    /// Says which of the model's files are not those that the PNG was made with.
    pub fn compare(&self, model: &Model, observer: &dyn Observer) -> Result<()> {
        for part in Part::ALL {
            let Some(clue) = self.metadata.files.get(role(part)) else { continue };
            if let Some(other) = model.other_than(part, clue, observer)? {
                observer
                    .notice(&format!("{} was made with the {part} {clue}; using {other} instead", self.png.display()));
            }
        }
        Ok(())
    }

    /// A picture is looked for beside the PNG and in the current folder, and only its hash proves it.
    fn find_pictures(&mut self, given: &Settings, observer: &dyn Observer) -> Result<()> {
        if given.value(&IMAGE) == Some(None) {
            self.settings.remove("denoise");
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
                None => match [self.png.with_file_name(&clue.name), PathBuf::from(&clue.name)]
                    .iter()
                    .find(|path| is_it(path))
                {
                    Some(path) => self.settings.set(role, &Path::new(".").join(path).to_string_lossy())?,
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
        [path.file_name(), path.file_stem()].contains(&Some(self.name.as_ref()))
    }
}

impl std::fmt::Display for FileClue {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&if self.name.is_empty() { "(no name given)".to_owned() } else { quote(&self.name) })?;
        self.sha256.iter().try_for_each(|hash| write!(f, " (SHA-256 {hash:.10})"))
    }
}
