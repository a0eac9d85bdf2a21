//! What a user means by the name of a model file.

use std::fmt;
use std::path::{Path, PathBuf};

use animaflow_anima::Source;
use anyhow::Result;

use super::{Hub, HubFile};
use crate::{Observer, bad_input};

/// A file on this machine, or one that may still have to be downloaded.
#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Local(Source),
    Hub(HubFile),
}

impl Location {
    /// Checks that a path exists. Asks the hub nothing.
    pub fn parse(text: &str) -> Result<Self> {
        if let Some(file) = HubFile::parse(text)? {
            return Ok(Self::Hub(file));
        }
        let path = expand_home(text);
        match path.metadata() {
            Ok(metadata) if metadata.is_file() => Ok(Self::file(path)),
            Ok(_) => bad_input!("{text} is not a file; name a model file, or a hub file as hf:OWNER/REPO/PATH"),
            Err(error) => bad_input!("cannot read {text}: {error}; check the path"),
        }
    }

    /// Whether [`fetch`](Self::fetch) would download nothing.
    pub fn is_local(&self) -> bool {
        self.hub_file().is_none_or(|file| Hub::from_env().has(file))
    }

    pub fn fetch(&self, observer: &dyn Observer) -> Result<Source> {
        match self {
            Self::Local(source) => Ok(source.clone()),
            Self::Hub(file) => Hub::from_env().fetch(file, observer).map(Source::File),
        }
    }

    /// The file's name without its folder and extension.
    pub fn stem(&self) -> String {
        file_name(&Path::new(&self.to_string()).with_extension(""))
    }

    pub(crate) fn file(path: PathBuf) -> Self {
        Self::Local(Source::File(path))
    }

    pub(super) fn hub_file(&self) -> Option<&HubFile> {
        if let Self::Hub(file) = self { Some(file) } else { None }
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        match self {
            Self::Local(Source::File(path)) => Some(path),
            _ => None,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(source) => source.fmt(f),
            Self::Hub(file) => f.write_str(file.file_name()),
        }
    }
}

/// No shell expands the `~` of `--model=~/x`, of a prompt file or of a `.env` file.
pub fn expand_home(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

pub(super) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
