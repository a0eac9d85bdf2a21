//! The user's config file: defaults, presets, settings for one model, and folders to search.

mod read;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::read::scalar;
use crate::models::{Model, SearchFolders, catalogue, expand_home};
use crate::settings::table::{DIT, MODEL, PRESET, TEXT_ENCODER, TOKENIZERS, VAE};
use crate::settings::values::quote;
use crate::{Settings, bad_input, loras, message};

/// The settings that say where a model's files are.
pub(crate) const PLACES: [&str; 5] =
    [MODEL.spec.name, DIT.spec.name, TEXT_ENCODER.spec.name, VAE.spec.name, TOKENIZERS.spec.name];

/// The default is that of a user without a file: the built-in presets and nothing else.
#[derive(Clone, Debug)]
pub struct Config {
    pub path: PathBuf,
    pub text: String,
    pub defaults: Settings,
    /// By their names in lower case.
    pub presets: BTreeMap<String, Settings>,
    /// By [`model_key`].
    pub models: BTreeMap<String, Settings>,
    pub folders: SearchFolders,
    pub wildcard_folders: Vec<PathBuf>,
    /// Defaults for the options that are no part of a job, such as `device`. The command line checks their values.
    pub options: Vec<ConfigOption>,
    /// The settings that name files, which are looked for only when a job needs them.
    files: Vec<ConfigOption>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigOption {
    pub name: &'static str,
    pub value: String,
    pub line: usize,
}

impl Default for Config {
    fn default() -> Self {
        let mut config = Self {
            path: PathBuf::new(),
            text: String::new(),
            defaults: Settings::default(),
            presets: BTreeMap::new(),
            models: BTreeMap::new(),
            folders: SearchFolders::default(),
            wildcard_folders: Vec::new(),
            options: Vec::new(),
            files: Vec::new(),
        };
        config.add(include_str!("../../../../configs/presets.toml")).expect("the built-in presets are valid");
        config
    }
}

impl Config {
    /// Where the user's file is, if there is one.
    pub fn usual_path() -> Option<PathBuf> {
        let chosen = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        Some(chosen.or_else(dirs::config_dir)?.join("animaflow").join("config.toml"))
    }

    /// `settings`, with their preset's in place of its name.
    pub fn with_preset(&self, settings: &Settings) -> Result<Settings> {
        let Some(name) = settings.value(&PRESET) else { return Ok(settings.clone()) };
        let Some(preset) = self.presets.get(&name.to_lowercase()) else {
            let known: Vec<_> = self.presets.keys().map(String::as_str).collect();
            bad_input!("preset: {} is not one of {}", quote(&name), known.join(", "))
        };
        Ok(settings.over(preset).without(&[PRESET.name]))
    }

    /// Where the file says that the model's files are, as far as that fits the model which `chosen` names.
    pub(crate) fn places_beneath(&self, chosen: &Settings) -> Settings {
        let places = self.defaults.only(&PLACES);
        let is_folder = |model: String| catalogue().named(&model).is_none() && expand_home(model).is_dir();
        match chosen.value(&MODEL) {
            // The demo's networks fit only each other.
            Some(name) if catalogue().named(&name).is_some_and(|entry| entry.dit.is_none()) => Settings::default(),
            Some(_) => places.without(&[MODEL.name, DIT.name]),
            // `--model turbo --dit FILE` would run the file as Turbo.
            None if chosen.value(&DIT).is_some() && !places.value(&MODEL).is_some_and(is_folder) => {
                places.without(&[MODEL.name])
            }
            None => places,
        }
    }

    /// Adds the line to an error about a file that this config names, and `given` does not.
    pub(crate) fn with_line(&self, error: anyhow::Error, given: &Settings) -> anyhow::Error {
        let text = message(&error);
        let is_mentioned = |path: &str| {
            let is_apart = |next: Option<char>| next.is_none_or(|next| " \":;,".contains(next));
            let mut places = text.match_indices(path).map(|(at, _)| (&text[..at], &text[at + path.len()..]));
            places.any(|(before, after)| is_apart(before.chars().next_back()) && is_apart(after.chars().next()))
        };
        let is_meant = |ConfigOption { name, value, .. }: &&ConfigOption| {
            let path = loras::syntax::setting(value).ok().flatten().map_or(value.as_str(), |(path, _)| path);
            given.get(name).is_none()
                && catalogue().named(path).is_none()
                && (is_mentioned(path) || is_mentioned(&expand_home(path).to_string_lossy()))
        };
        match self.files.iter().find(is_meant) {
            Some(file) => error.context(format!("{}, line {}", self.path.display(), file.line)),
            None => error,
        }
    }

    /// The `[model.NAME]` table that gives `NAME` its meaning, by saying where that model is.
    pub(crate) fn definition(&self, name: &str) -> Option<&Settings> {
        self.models.get(&model_key(name)).filter(|table| table.value(&MODEL).or(table.value(&DIT)).is_some())
    }

    pub(crate) fn table_of(&self, model: &Model) -> Option<&Settings> {
        self.models.get(&model_key(model.name()))
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}

/// One spelling for a model's name in the catalogue and its aliases, and for a file's name with or without its ending.
fn model_key(name: &str) -> String {
    let name = catalogue().named(name).map_or(name, |entry| &entry.name).to_lowercase();
    name.trim_end_matches(".safetensors").trim_end_matches(".gguf").to_owned()
}
