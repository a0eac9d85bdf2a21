//! A model whose five files are known, and downloading those that are missing.

use animaflow_anima::{Part, Source, Weights};
use animaflow_files::{Blame, is_bad_input};
use anyhow::{Result, anyhow, ensure};

use crate::catalogue::catalogue;
use crate::distilled;
use crate::hub::{Hub, HubFile};
use crate::library::{Library, SearchFolders};
use crate::location::Location;
use crate::observer::Observer;
use crate::roles::ModelFiles;
use crate::stamps::Stamps;

/// The model options, as the user wrote them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ModelChoice {
    pub model: Option<String>,
    pub dit: Option<String>,
    pub text_encoder: Option<String>,
    pub vae: Option<String>,
    pub tokenizers: Option<String>,
    pub folders: SearchFolders,
}

impl ModelChoice {
    pub(crate) fn file_for(&self, part: Part) -> Option<&str> {
        match part {
            Part::Dit => self.dit.as_deref(),
            Part::TextEncoder => self.text_encoder.as_deref(),
            Part::Vae => self.vae.as_deref(),
        }
    }
}

/// A model whose files are known, though some may not be on this machine yet.
#[derive(Debug)]
pub struct Model {
    pub(crate) choice: ModelChoice,
    pub(crate) name: String,
    pub(crate) is_in_catalogue: bool,
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) distilled: Vec<(String, String)>,
    pub(crate) library: Library,
    pub(crate) files: ModelFiles<Location>,
    /// The state of the local files when they were found.
    pub(crate) versions: Stamps,
    /// The diffusion model, if it had yet to be downloaded and so could not say what it is.
    pub(crate) unread: Option<HubFile>,
    pub(crate) hub: Hub,
}

impl Model {
    pub fn choice(&self) -> &ModelChoice {
        &self.choice
    }

    /// The name in the catalogue, or else that of the diffusion model's file.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn catalogue_name(&self) -> Option<&str> {
        self.is_in_catalogue.then_some(&self.name)
    }

    /// Where LoRAs and other files are found by name.
    pub fn library(&self) -> &Library {
        &self.library
    }

    /// What the catalogue recommends for this model, as long option names with their values.
    pub fn settings(&self) -> &[(String, String)] {
        &self.settings
    }

    /// The sampler, steps and CFG that a distilled model needs. Any other model has none.
    pub fn distilled(&self) -> &[(String, String)] {
        &self.distilled
    }

    /// For a job with guidance: how to get Turbo's settings, if the name of a file suggests that it needs them.
    pub fn turbo_advice(&self, lora_names: impl Iterator<Item = String>) -> Option<String> {
        let mut names = std::iter::once(self.name.clone()).chain(lora_names);
        let name = names.find(|name| self.distilled.is_empty() && distilled::mentions_turbo(name))?;
        let options = distilled::turbo(catalogue()).distilled.iter().map(|(key, value)| format!("--{key} {value}"));
        let options = options.collect::<Vec<_>>().join(" ");
        Some(format!("{name} is named like a Turbo model; if it is one, give {options}, as --model turbo has"))
    }

    /// Makes the library read its folders again, and says whether the model is still the one that was found.
    pub fn refresh(&self) -> bool {
        self.library.forget();
        self.versions.changed().is_none() && !self.unread.as_ref().is_some_and(|file| self.hub.has(file))
    }

    /// Whether every file is on this machine.
    pub fn is_local(&self) -> bool {
        self.files.each().filter_map(Location::hub_file).all(|file| self.hub.has(file))
    }

    /// Where a network's file is. Outside the catalogue a hub file is downloaded, since only then is its hash known.
    pub fn hashable(&self, part: Part, observer: &dyn Observer) -> Result<Location> {
        Ok(match &self.files[part] {
            Location::Hub(file) if file.sha256.is_none() => Location::file(self.hub.fetch(file, observer)?),
            location => location.clone(),
        })
    }

    /// Downloads what is missing.
    pub fn fetch(&self, observer: &dyn Observer) -> Result<ModelFiles> {
        let files = self.download(observer).map_err(|error| match is_bad_input(&error) {
            true => error,
            false => anyhow!(
                "{error:#}. Without a download, `--model DIR` uses a ComfyUI folder and `--model demo` a tiny built-in model"
            ),
        })?;
        ensure!(
            self.unread.is_none() || !self.distilled.is_empty() || !distilled::says_it_is_turbo(&files.dit),
            "{} is downloaded, and its header says that it is a Turbo model; run again to get Turbo's settings",
            self.name
        );
        Ok(files)
    }

    fn download(&self, observer: &dyn Observer) -> Result<ModelFiles> {
        let mut files = self.files.clone();
        // Only its header tells whether a hub file is Anima at all, and whether it holds the other networks.
        if let (Location::Hub(file), false) = (&files.dit, self.is_in_catalogue) {
            let dit = Source::File(self.hub.fetch(file, observer)?);
            if let Some(adapter) = diffusers_adapter(file).filter(|_| Weights::open(&dit, Part::Dit).is_err()) {
                self.hub.fetch(&adapter, observer)?;
            }
            Weights::open(&dit, Part::Dit).blame_input()?;
            for part in Weights::parts_in(&dit)?.into_iter().filter(|&part| self.choice.file_for(part).is_none()) {
                files[part] = Location::Local(dit.clone());
            }
        }
        let remote: Vec<_> = files.each().filter_map(Location::hub_file).collect();
        let mut paths = self.hub.fetch_all(&remote, observer)?.into_iter();
        Ok(files.map(|location| match location {
            Location::Local(source) => source.clone(),
            Location::Hub(_) => Source::File(paths.next().expect("a path for each hub file")),
        }))
    }
}

/// diffusers keeps the adapter in a file of its own, beside the transformer's folder.
fn diffusers_adapter(dit: &HubFile) -> Option<HubFile> {
    let name = dit.file_name();
    let root = dit.path.strip_suffix(&format!("transformer/{name}"))?;
    Some(HubFile { path: format!("{root}text_conditioner/{name}"), ..dit.clone() })
}

/// Whether a file is one that `--model` takes, and not a LoRA or another part.
pub fn is_diffusion_model(source: &Source) -> bool {
    Weights::parts_in(source).is_ok_and(|parts| parts.contains(&Part::Dit))
}
