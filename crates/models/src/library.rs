//! Finding a file by its name, in the model's own folder and then in those that the user always searches.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use animaflow_files::naming::{expand_home, file_name};
use animaflow_files::{BadInput, bad_input, did_you_mean, message, quote};
use anyhow::Result;

use crate::catalogue::catalogue;
use crate::extra_paths;
use crate::folder::{Folder, Kind};
use crate::listing::{ListedFile, distinct};
use crate::location::Location;
use crate::observer::Observer;

/// Advice compares a name with every file, so only this many wrong names get it.
const MOST_ADVISED: usize = 20;

/// Folders to search besides the model's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SearchFolders {
    /// Each is what `--model DIR` takes.
    pub models: Vec<PathBuf>,
    /// Each holds LoRAs, at any depth.
    pub loras: Vec<PathBuf>,
    /// The config's `model`. If it is a folder, it is searched last whatever model is named.
    pub config_model: Option<String>,
}

/// Of several folders that have a name, the first counts.
#[derive(Debug, Default)]
pub struct Library {
    /// The model's folder, and those that its `extra_model_paths.yaml` adds.
    pub(crate) own: Vec<Folder>,
    pub(crate) searched: Vec<Folder>,
    /// The config's folder, when another model is named.
    pub(crate) fallback: Vec<Folder>,
    /// Why names were refused. A mistake tends to stand on many lines of a prompt file.
    refusals: Mutex<HashMap<(Kind, String), String>>,
}

impl Library {
    /// `model` is the value of `--model`, which counts if it is a folder.
    pub fn open(model: Option<&str>, folders: &SearchFolders, observer: &dyn Observer) -> Result<Self> {
        let own = model.and_then(as_folder).map(|path| extra_paths::open(&path)).transpose()?.unwrap_or_default();
        let mut searched = Vec::new();
        for path in folders.loras.iter().map(expand_home) {
            if !path.is_dir() {
                observer.notice(&format!("not searching {} for LoRAs: there is no such folder", path.display()));
            }
            searched.push(Folder::new(path.clone(), Some(vec![("loras".into(), path)])));
        }
        // A drive that is not mounted should not stop the models that are elsewhere.
        let open = |path: PathBuf| {
            let ignore = |error: &_| observer.notice(&format!("not searching for models: {}", message(error)));
            extra_paths::open(&path).inspect_err(ignore).unwrap_or_default()
        };
        searched.extend(folders.models.iter().map(expand_home).flat_map(open));
        let fallback = folders.config_model.as_deref().filter(|&text| Some(text) != model).and_then(as_folder);
        Ok(Self { own, searched, fallback: fallback.map(open).unwrap_or_default(), refusals: Mutex::default() })
    }

    pub(crate) fn folders(&self) -> impl Iterator<Item = &Folder> {
        self.own.iter().chain(&self.searched).chain(&self.fallback)
    }

    /// Makes it read its folders again.
    pub(crate) fn forget(&self) {
        self.folders().for_each(Folder::forget);
        self.refusals.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Every file that may be of this kind. One with several names is listed once.
    pub fn files(&self, kind: Kind) -> Result<Vec<ListedFile>> {
        let each = self.folders().map(|folder| folder.files(kind)).collect::<Result<Vec<_>>>()?;
        Ok(distinct(each.iter().flat_map(|listing| &listing.files)).cloned().collect())
    }

    /// What a user would type for each of them, such as `styles/ink`.
    pub fn names(&self, kind: Kind) -> Result<Vec<String>> {
        Ok(self.files(kind)?.iter().map(ListedFile::typed).collect())
    }

    /// Every file that [`is_called`](crate::is_called) `name`, for a caller that can tell them apart by a hash.
    pub fn matching(&self, kind: Kind, name: &str) -> Result<Vec<PathBuf>> {
        let each = self.folders().map(|folder| folder.files(kind)).collect::<Result<Vec<_>>>()?;
        Ok(distinct(each.iter().flat_map(|listing| listing.called(name))).map(|file| file.path.clone()).collect())
    }

    /// The file that `name` stands for, if any. Its whole name counts before the end of one, and the right letter case
    /// before another.
    pub fn named(&self, kind: Kind, name: &str) -> Result<Option<PathBuf>> {
        let wanted = PathBuf::from(name.replace('\\', "/"));
        let is_whole = |file: &ListedFile| file.name == wanted || file.name.with_extension("") == wanted;
        let has_case =
            |file: &ListedFile| file.path.ends_with(&wanted) || file.path.with_extension("").ends_with(&wanted);
        for folder in self.folders() {
            let listing = folder.files(kind)?;
            let mut called = listing.called(name);
            for is_better in [&is_whole as &dyn Fn(&ListedFile) -> bool, &has_case] {
                if called.iter().any(|file| is_better(file)) {
                    called.retain(|file| is_better(file));
                }
            }
            match Vec::from_iter(distinct(called).take(2))[..] {
                [] => {}
                [file] => return Ok(Some(file.path.clone())),
                [first, second, ..] => bad_input!(
                    "the {} {} could be {} or {}; write its folder and its ending too",
                    kind.noun_and_flag().0,
                    quote(name),
                    first.path.display(),
                    second.path.display()
                ),
            }
        }
        Ok(None)
    }

    /// As [`named`](Self::named), with an error if there is none. It reaches only what is listed, so the name may come
    /// from anyone's prompt.
    pub fn find(&self, kind: Kind, name: &str) -> Result<Location> {
        let (mut refusals, key) =
            (self.refusals.lock().unwrap_or_else(PoisonError::into_inner), (kind, name.to_owned()));
        if let Some(refusal) = refusals.get(&key) {
            return Err(BadInput(refusal.clone()).into());
        }
        let found = self.find_anew(kind, name, refusals.len() < MOST_ADVISED);
        found.inspect_err(|error| drop(refusals.insert(key, message(error))))
    }

    fn find_anew(&self, kind: Kind, name: &str, is_advised: bool) -> Result<Location> {
        if let Some(path) = self.named(kind, name)? {
            return Ok(Location::file(path));
        }
        let ((noun, flag), subfolder, shown) = (kind.noun_and_flag(), kind.subfolders()[0], quote(name));
        if self.folders().next().is_none() {
            bad_input!(
                "there is no {subfolder}/ to find {shown} in; give --model ComfyUI's models folder, or {flag} the file"
            )
        }
        let files = if is_advised { self.files(kind)? } else { Vec::new() };
        let stems = files.into_iter().map(|file| file_name(&file.name.with_extension("")));
        let advice = did_you_mean(name, stems).unwrap_or(format!("put it in {subfolder}/, or give {flag} its path"));
        bad_input!("there is no {noun} {shown} in {}; {advice}", extra_paths::describe(self.folders()))
    }

    /// The file that an option names: by its path, its address on the hub, or its name.
    pub fn locate(&self, kind: Kind, text: &str) -> Result<Location> {
        match Location::parse(text) {
            Err(_) if is_name(text) && self.folders().next().is_some() => self.find(kind, text),
            location => location,
        }
    }
}

/// The folder, or the list of folders, that a value of `--model` names.
fn as_folder(model: &str) -> Option<PathBuf> {
    let is_folder = |path: &PathBuf| path.is_dir() || extra_paths::is_yaml(path);
    catalogue().named(model).is_none().then(|| expand_home(model)).filter(is_folder)
}

/// Whether an option's value may be looked for in the folders, or is plainly a path or an address.
pub(crate) fn is_name(text: &str) -> bool {
    Path::new(text).is_relative() && !text.starts_with(['.', '~']) && !text.starts_with("hf:")
}
