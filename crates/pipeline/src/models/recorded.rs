//! Finding again the files that a PNG names.

use std::path::{Path, PathBuf};

use animaflow_anima::Part;
use anyhow::Result;

use super::location::file_name;
use super::{FileHash, Kind, Library, Location, Model, catalogue};
use crate::{FileClue, Observer, Silent};

/// The catalogue's model with this diffusion model.
pub(crate) fn catalogue_name_of(dit: &FileClue) -> Result<Option<&'static str>> {
    for entry in &catalogue().entries {
        if fits(dit, &catalogue().locations(entry).dit, &Silent)? {
            return Ok(Some(&entry.name));
        }
    }
    Ok(None)
}

/// The file of that name and hash.
pub(crate) fn find_again(
    library: &Library,
    kind: Kind,
    clue: &FileClue,
    observer: &dyn Observer,
) -> Result<Option<PathBuf>> {
    for path in library.matching(kind, &clue.name)? {
        if fits(clue, &Location::file(path.clone()), observer)? {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

impl Model {
    /// The name of the file that serves as `part`, unless it is the one that `clue` describes.
    pub(crate) fn other_than(&self, part: Part, clue: &FileClue, observer: &dyn Observer) -> Result<Option<String>> {
        // Outside the catalogue a hub file's hash is known only once it is here.
        let location = match &self.files[part] {
            Location::Hub(file) if file.sha256.is_none() => &Location::file(self.hub.fetch(file, observer)?),
            location => location,
        };
        Ok((!fits(clue, location, observer)?).then(|| location.to_string()))
    }
}

pub(crate) fn fits(clue: &FileClue, location: &Location, observer: &dyn Observer) -> Result<bool> {
    let name = file_name(Path::new(&location.to_string()));
    clue.fits(&name, || match location {
        Location::Local(source) => FileHash::start(source).wait_showing(&name, observer).map(Some),
        Location::Hub(file) => Ok(file.sha256.clone()),
    })
}
