//! The files of one folder, and the names by which each can be asked for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct ListedFile {
    pub path: PathBuf,
    /// The path from the kind's own folder on, such as `styles/ink.safetensors`.
    pub name: PathBuf,
}

impl ListedFile {
    /// What a user would type for it, such as `styles/ink`.
    pub fn typed(&self) -> String {
        with_slashes(&self.name.with_extension(""))
    }
}

#[derive(Debug)]
pub(crate) struct Listing {
    pub files: Vec<ListedFile>,
    /// The [`keys`] of each file with its index, so that finding a name does not depend on the number of files.
    sorted: BTreeSet<(String, usize)>,
}

impl Listing {
    pub fn new(files: Vec<ListedFile>) -> Self {
        let sorted = files.iter().enumerate().flat_map(|(index, file)| keys(&file.path).map(|key| (key, index)));
        Self { sorted: sorted.collect(), files }
    }

    /// Every file that [`is_called`] `name`, in the order of the listing.
    pub fn called(&self, name: &str) -> Vec<&ListedFile> {
        let start = key(name.split(['/', '\\']));
        let found = self.sorted.range((start.clone(), 0)..).take_while(|(key, _)| key.starts_with(&start));
        BTreeSet::from_iter(found.map(|(_, index)| *index)).into_iter().map(|index| &self.files[index]).collect()
    }
}

/// Whether `name` is the file's, with or without its ending, after any of its folders, in any letter case.
pub fn is_called(path: &Path, name: &str) -> bool {
    let start = key(name.split(['/', '\\']));
    keys(path).iter().any(|key| key.starts_with(&start))
}

/// The [`key`] of a path with its ending, and without.
fn keys(path: &Path) -> [String; 2] {
    [path, &path.with_extension("")].map(|path| key(path.iter().map(|part| part.to_string_lossy())))
}

/// The parts of a path from last to first, in lower case: `Styles/Ink` gives `ink/styles/`.
fn key(parts: impl DoubleEndedIterator<Item = impl AsRef<str>>) -> String {
    parts
        .rev()
        .map(|part| part.as_ref().chars().flat_map(char::to_lowercase).chain(['/']).collect::<String>())
        .collect()
}

pub(crate) fn with_slashes(path: &Path) -> String {
    path.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}

/// Links often give one file several names.
pub(crate) fn distinct<'a>(files: impl IntoIterator<Item = &'a ListedFile>) -> impl Iterator<Item = &'a ListedFile> {
    let mut seen = BTreeSet::new();
    files.into_iter().filter(move |file| seen.insert(file.path.canonicalize().unwrap_or(file.path.clone())))
}
