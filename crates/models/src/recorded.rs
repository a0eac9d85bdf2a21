//! The files that a picture's settings name, and finding them again by name and hash.

use std::fmt;
use std::path::{Path, PathBuf};

use animaflow_anima::Source;
use animaflow_files::naming::file_name;
use animaflow_files::quote;
use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::catalogue::catalogue;
use crate::hash::Algorithm;
use crate::hub::Hub;
use crate::listing::is_called;
use crate::location::Location;
use crate::observer::{Observer, Silent};

/// What a picture's settings say of a file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecordedFile {
    /// Without folders, and perhaps without its ending. It is empty if the picture does not say.
    pub name: String,
    /// The SHA-256, or its first digits.
    pub sha256: Option<String>,
    /// The same of a LoRA's bytes after its header.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tensors_sha256: Option<String>,
}

impl RecordedFile {
    /// A picture comes from anyone, so it names no folder to read from.
    pub fn new(path: &str, sha256: Option<&str>) -> Self {
        let name = path.rsplit(['/', '\\']).next().unwrap_or_default().to_owned();
        Self { name, sha256: sha256.and_then(hash_digits), tensors_sha256: None }
    }

    pub fn with_tensors_hash(self, hash: Option<&str>) -> Self {
        Self { tensors_sha256: hash.and_then(hash_digits), ..self }
    }

    pub fn has_hash(&self) -> bool {
        self.sha256.is_some() || self.tensors_sha256.is_some()
    }

    /// Whether this is the file at `location`: by its hash or, if the picture gave none, by its name.
    pub fn is_at(&self, location: &Location, observer: &dyn Observer) -> Result<bool> {
        let name = file_name(Path::new(&location.to_string()));
        let starts = |source: &Source, algorithm, digits| {
            anyhow::Ok(
                Hub::from_env().hash(source.clone(), algorithm).wait_showing(&name, observer)?.starts_with(digits),
            )
        };
        Ok(match (location, self.sha256.as_deref(), self.tensors_sha256.as_deref()) {
            (_, None, None) => is_called(name.as_ref(), &self.name),
            (Location::Hub(file), digits, _) => {
                file.sha256.as_ref().zip(digits).is_some_and(|(hash, digits)| hash.starts_with(digits))
            }
            // The whole file counts where its hash is known, since a header can hold the scale of the tensors.
            (Location::Local(source), Some(digits), _) => starts(source, Algorithm::Sha256, digits)?,
            // The WebUIs write either kind of hash in the same place.
            (Location::Local(source), None, Some(digits)) => {
                starts(source, Algorithm::AfterHeader, digits)? || starts(source, Algorithm::Sha256, digits)?
            }
        })
    }

    /// The first of `candidates` that is this file.
    pub fn find_among(&self, candidates: &[PathBuf], observer: &dyn Observer) -> Result<Option<PathBuf>> {
        for path in candidates {
            if self.is_at(&Location::file(path.clone()), observer)? {
                return Ok(Some(path.clone()));
            }
        }
        Ok(None)
    }

    /// The files of this name beside `picture` and in the current folder. They count only if a hash can prove them.
    pub fn near(&self, picture: &Path) -> Vec<PathBuf> {
        let names = [self.name.clone(), format!("{}.safetensors", self.name)];
        let places = names.iter().flat_map(|name| [picture.with_file_name(name), name.into()]);
        places.filter(|path| self.has_hash() && path.is_file()).collect()
    }

    /// The catalogue's model whose diffusion model this is.
    pub fn catalogue_name(&self) -> Option<&'static str> {
        let mut entries = catalogue().entries.iter();
        let entry = entries.find(|entry| self.is_at(&catalogue().locations(entry).dit, &Silent).unwrap_or(false))?;
        Some(&entry.name)
    }
}

/// A SHA-256 or its start. A1111's old hashes of 8 digits are of another kind.
fn hash_digits(hash: &str) -> Option<String> {
    let is_hash = (10..=64).contains(&hash.len()) && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_hash.then(|| hash.to_ascii_lowercase())
}

impl fmt::Display for RecordedFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&if self.name.is_empty() { "(no name given)".to_owned() } else { quote(&self.name) })?;
        self.sha256.iter().try_for_each(|hash| write!(f, " (SHA-256 {hash:.10})"))
    }
}
