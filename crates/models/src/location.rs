//! What a user means by the name of a model file.

use std::fmt;
use std::path::{Path, PathBuf};

use animaflow_anima::Source;
use animaflow_files::bad_input;
use animaflow_files::naming::{expand_home, file_name};
use anyhow::Result;

use crate::hub::{Hub, HubFile};
use crate::observer::Observer;

/// A file on this machine, or one that may still have to be downloaded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

    pub fn file(path: PathBuf) -> Self {
        Self::Local(Source::File(path))
    }

    pub(crate) fn hub_file(&self) -> Option<&HubFile> {
        if let Self::Hub(file) = self { Some(file) } else { None }
    }

    pub fn path(&self) -> Option<&Path> {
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
