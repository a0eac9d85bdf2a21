//! From the model options to five files. Each comes from the first of these that has it: its own option, the
//! diffusion model's file, the folders, the hub's cache, the config's folder, the hub.

use animaflow_anima::{Part, Source, Weights};
use animaflow_files::naming::expand_home;
use animaflow_files::{BadInput, Blame, bad_input, did_you_mean, message};
use anyhow::{Context, Result};

use crate::catalogue::{Catalogue, CatalogueEntry, catalogue};
use crate::folder::{Folder, Kind, tokenizer_in};
use crate::hub::{Hub, HubFile};
use crate::library::Library;
use crate::location::Location;
use crate::model::{Model, ModelChoice};
use crate::observer::Observer;
use crate::search::Search;
use crate::stamps::Stamps;
use crate::{distilled, extra_paths};

const QWEN_FILES: &[&str] = &["qwen.json", "tokenizer/tokenizer.json", "qwen25_tokenizer/vocab.json"];
const T5_FILES: &[&str] = &["t5.json", "t5_tokenizer/tokenizer.json"];

/// The context of an error about the file that this option names.
#[derive(Debug)]
pub enum PartOption {
    Network(Part),
    Tokenizers,
}

impl std::fmt::Display for PartOption {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(if let Self::Network(part) = self { part.flag() } else { "--tokenizers" })
    }
}

impl Model {
    /// Checks the headers of the files that are on this machine. Downloads nothing.
    pub fn find(choice: &ModelChoice, observer: &dyn Observer) -> Result<Self> {
        Self::find_in(catalogue(), &Hub::from_env(), choice, observer)
    }

    pub fn find_in(catalogue: &Catalogue, hub: &Hub, choice: &ModelChoice, observer: &dyn Observer) -> Result<Self> {
        Search { catalogue, hub, observer }.model(choice)
    }
}

impl<'a> Search<'a> {
    fn model(&self, choice: &ModelChoice) -> Result<Model> {
        let mut library = Library::open(choice.model.as_deref(), &choice.folders, self.observer)?;
        let named = choice.model.as_deref().and_then(|text| self.catalogue.named(text));
        let dit = self.dit(choice, named, &library)?;
        if let Some(folder) = dit.path().filter(|_| named.is_none() && library.own.is_empty()).and_then(Folder::around)
        {
            library.own = extra_paths::with_extras(folder)?;
        }
        let local_dit = match &dit {
            Location::Local(source) => Some((source, Weights::open(source, Part::Dit).blame_input()?)),
            Location::Hub(_) => None,
        };
        let entry = self.entry_of(&dit)?;

        let mut files = self.catalogue.locations(named.or(entry).unwrap_or(self.catalogue.default_entry()));
        // A model from the catalogue or the hub keeps the official parts, whatever the searched folders hold.
        let takes_any = !library.own.is_empty() || named.is_none() && dit.path().is_some();
        // One that is picked by its name takes them from the config's folder, as it would under `--dit`.
        let is_picked = choice.model.as_deref().is_some_and(|text| named.is_none() && !expand_home(text).exists());
        let folders = library.own.iter().chain(&library.searched).chain(library.fallback.iter().filter(|_| is_picked));
        let folders: Vec<_> = folders.filter(|_| takes_any).collect();
        let dit_weights = local_dit.as_ref().map(|(_, weights)| weights);
        for part in [Part::TextEncoder, Part::Vae] {
            let location = match (choice.file_for(part), &local_dit) {
                (Some(text), _) => Some(self.given(text, part, &library)?),
                (None, Some((source, _))) if Weights::parts_in(source)?.contains(&part) => Some(dit.clone()),
                _ => self.pick(&folders, part, dit_weights)?.map(Location::file),
            };
            // Now, and not after gigabytes of the other parts have been downloaded.
            if let Some(Location::Local(source)) = &location {
                Weights::open(source, part).blame_input()?;
            }
            files[part] = location.unwrap_or(files[part].clone());
        }
        let given = choice.tokenizers.as_ref().map(expand_home);
        if let Some(given) =
            given.as_ref().filter(|given| tokenizer_in(given, &[QWEN_FILES, T5_FILES].concat()).is_none())
        {
            let given = given.display();
            let cause = format!("{given} holds no qwen.json or t5.json; name a folder with them, or ComfyUI's folder");
            return Err(BadInput(cause)).context(PartOption::Tokenizers);
        }
        for (file, names) in [(&mut files.qwen_tokenizer, QWEN_FILES), (&mut files.t5_tokenizer, T5_FILES)] {
            let fallback = library.fallback.iter().filter(|_| self.must_download(file));
            let mut places = given.iter().chain(folders.iter().copied().chain(fallback).map(|folder| &folder.path));
            *file = places.find_map(|place| tokenizer_in(place, names)).map_or(file.clone(), Location::file);
        }
        files.dit = dit.clone();
        for part in Part::ALL {
            files[part] = self.copy_of(&files[part], part, &library)?.map_or(files[part].clone(), Location::file);
        }
        for part in [Part::TextEncoder, Part::Vae].into_iter().filter(|&part| choice.file_for(part).is_none()) {
            if self.must_download(&files[part]) {
                match self.pick(&Vec::from_iter(&library.fallback), part, dit_weights) {
                    Ok(path) => files[part] = path.map_or(files[part].clone(), Location::file),
                    Err(error) => self.observer.notice(&format!("using the official {part}: {}", message(&error))),
                }
            }
        }

        let other_hub_file = dit.hub_file().filter(|_| entry.is_none());
        let cached = other_hub_file.and_then(|file| self.hub.cached(file)).map(Source::File);
        let header = local_dit.as_ref().map(|(source, _)| *source).or(cached.as_ref());
        let is_turbo = entry.is_none() && header.is_some_and(distilled::says_it_is_turbo);
        // `--model turbo --dit FILE` runs any file as Turbo.
        let like = entry.or(named);
        let distilled_like = is_turbo.then(|| distilled::turbo(self.catalogue)).or(like);
        Ok(Model {
            choice: choice.clone(),
            name: entry.map_or_else(|| dit.stem(), |entry| entry.name.clone()),
            is_in_catalogue: entry.is_some(),
            settings: like.map(|entry| entry.settings.clone()).unwrap_or_default(),
            distilled: distilled_like.map(|entry| entry.distilled.clone()).unwrap_or_default(),
            versions: Stamps::of(files.each().filter_map(Location::path)),
            unread: other_hub_file.filter(|_| cached.is_none()).cloned(),
            library,
            files,
            hub: self.hub.clone(),
        })
    }

    fn must_download(&self, location: &Location) -> bool {
        location.hub_file().is_some_and(|file| !self.hub.has(file))
    }

    fn dit(&self, choice: &ModelChoice, named: Option<&CatalogueEntry>, library: &Library) -> Result<Location> {
        let file = choice.model.as_deref().filter(|_| named.is_none() && library.own.is_empty());
        let file = file.map(|text| self.model_file(text, library)).transpose()?;
        if let Some(dit) = choice.dit.as_deref().map(|text| self.given(text, Part::Dit, library)).transpose()?.or(file)
        {
            return Ok(dit);
        }
        if !library.own.is_empty() {
            let Some(path) = self.pick(&library.own.iter().collect::<Vec<_>>(), Part::Dit, None)? else {
                bad_input!(
                    "there is no Anima diffusion model in {}; put one in diffusion_models/, or add --dit aesthetic to download one",
                    extra_paths::describe(&library.own)
                )
            };
            return Ok(Location::file(path));
        }
        let entry = named.unwrap_or(self.catalogue.default_entry());
        let dit = self.catalogue.locations(entry).dit;
        if let Some(text) = choice.model.as_deref().filter(|text| Folder::open(text.as_ref()).is_ok()) {
            let line = format!("{text} is the catalogue's {}; write ./{text} for the folder", entry.name);
            if self.must_download(&dit) {
                bad_input!("{line}, or --dit {text} to download the model");
            }
            self.observer.notice(&line);
        }
        Ok(dit)
    }

    /// What `--model` names, if it is neither a folder nor in the catalogue.
    fn model_file(&self, text: &str, library: &Library) -> Result<Location> {
        let kind = Kind::Network(Part::Dit);
        if expand_home(text).exists() || HubFile::parse(text)?.is_some() || library.named(kind, text)?.is_some() {
            return self.given(text, Part::Dit, library);
        }
        let entries = &self.catalogue.entries;
        let known = entries.iter().flat_map(CatalogueEntry::names).cloned().chain(library.names(kind)?);
        let advice = did_you_mean(text, known).unwrap_or_else(|| {
            let names: Vec<_> = entries.iter().map(|entry| entry.name.as_str()).collect();
            format!("give --model a path, hf:OWNER/REPO/PATH or one of {}", names.join(", "))
        });
        bad_input!("there is no model, folder or file called {text}; {advice}")
    }

    /// The file that an option names: by its path, by its name in a folder, or by its name in the catalogue.
    fn given(&self, text: &str, part: Part, library: &Library) -> Result<Location> {
        let kind = Kind::Network(part);
        if let Some(entry) = self.catalogue.named(text).filter(|_| part == Part::Dit && !expand_home(text).is_file())
            && library.named(kind, text)?.is_none()
        {
            return Ok(self.catalogue.locations(entry).dit);
        }
        Ok(match library.locate(kind, text).context(PartOption::Network(part))? {
            Location::Hub(file) => Location::Hub(self.catalogue.listed(file)),
            local => local,
        })
    }

    fn entry_of(&self, dit: &Location) -> Result<Option<&'a CatalogueEntry>> {
        let copied = dit.path().map(|path| self.recognise(path, Part::Dit)).transpose()?.flatten();
        let official = copied.map_or_else(|| dit.clone(), |file| Location::Hub(file.clone()));
        Ok(self.catalogue.entries.iter().find(|entry| self.catalogue.locations(entry).dit == official))
    }
}
