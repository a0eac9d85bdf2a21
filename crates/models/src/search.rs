//! Picking Anima's files, by their headers, from a folder that also holds other models.

use std::path::{Path, PathBuf};

use animaflow_anima::{Part, Source, Weights, check_fit};
use animaflow_files::naming::file_name;
use animaflow_files::{Blame, bad_input};
use anyhow::{Result, ensure};

use crate::catalogue::Catalogue;
use crate::extra_paths::describe;
use crate::folder::{Folder, Kind};
use crate::hash::Algorithm;
use crate::hub::{Hub, HubFile};
use crate::library::Library;
use crate::listing::{ListedFile, distinct, is_called};
use crate::location::Location;
use crate::observer::Observer;

/// An error names this many candidates at most.
const MAX_LISTED: usize = 20;

pub(crate) struct Search<'a> {
    pub catalogue: &'a Catalogue,
    pub hub: &'a Hub,
    pub observer: &'a dyn Observer,
}

impl<'a> Search<'a> {
    /// The one file that can serve as `part`, from the first folder with any. `dit` is the diffusion model, if it is on
    /// this machine.
    pub fn pick(&self, folders: &[&Folder], part: Part, dit: Option<&Weights>) -> Result<Option<PathBuf>> {
        let mut refused = Vec::new();
        for folder in folders {
            let listing = folder.files(Kind::Network(part))?;
            let (files, mut usable) = (Vec::from_iter(distinct(&listing.files)), Vec::new());
            for ListedFile { path, .. } in &files {
                let source = Source::File(path.clone());
                let parts = Weights::parts_in(&source);
                let has_official_name = self.has_official_name(path, part);
                if parts.as_ref().is_ok_and(|parts| !parts.contains(&part)) && !has_official_name {
                    continue;
                }
                // A text encoder or VAE that does not fit is likely another model's, and the official one can be
                // downloaded instead. A diffusion model has no such stand-in, so its error is the user's to see.
                let was_meant = part == Part::Dit || has_official_name || files.len() == 1 && parts.is_err();
                match self.check(&source, part, dit) {
                    Ok(()) => usable.push(path.as_path()),
                    Err(error) => refused.push((was_meant, error)),
                }
            }
            if let Some(path) = self.only_one(&usable, folder, part)? {
                return Ok(Some(path.to_owned()));
            }
        }
        for (was_meant, error) in refused {
            if was_meant {
                return Err(error).blame_input();
            }
            self.observer.notice(&format!("ignoring {error:#}"));
        }
        Ok(None)
    }

    fn only_one<'p>(&self, usable: &[&'p Path], folder: &Folder, part: Part) -> Result<Option<&'p Path>> {
        if let [] | [_] = usable {
            let is_plain =
                |path: &Path| if part == Part::Dit { folder.is_real() } else { self.has_official_name(path, part) };
            for path in usable.iter().filter(|path| !is_plain(path)) {
                self.observer.notice(&format!("using {} as the {part}", path.display()));
            }
            return Ok(usable.first().copied());
        }
        for path in usable.iter().filter(|_| part != Part::Dit) {
            if self.recognise(path, part)?.is_some() {
                return Ok(Some(path));
            }
        }
        let short = |path: &&Path| path.strip_prefix(&folder.path).unwrap_or(path).display().to_string();
        let listed = usable.iter().take(MAX_LISTED).map(short).collect::<Vec<_>>().join(", ");
        let (count, more) = (usable.len(), if usable.len() > MAX_LISTED { ", ..." } else { "" });
        let place = describe([folder]);
        bad_input!("{count} files in {place} could be the {part}: {listed}{more}; choose one with {}", part.flag())
    }

    /// A copy of a catalogue file that would otherwise be downloaded.
    pub fn copy_of(&self, location: &Location, part: Part, library: &Library) -> Result<Option<PathBuf>> {
        let Some(file) = location.hub_file().filter(|file| file.sha256.is_some() && !self.hub.has(file)) else {
            return Ok(None);
        };
        let mut files = library.files(Kind::Network(part))?;
        // Fine-tunes have the same size, and each takes seconds to hash.
        files.sort_by_key(|found| !is_called(&found.path, file.file_name()));
        for ListedFile { path, .. } in files {
            if self.recognise(&path, part)? == Some(file) {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    fn check(&self, source: &Source, part: Part, dit: Option<&Weights>) -> Result<()> {
        let weights = Weights::open(source, part)?;
        match (part, dit) {
            (Part::TextEncoder, Some(dit)) => check_fit(dit, &weights),
            (Part::TextEncoder, None) => {
                let official = self.catalogue.text_encoder.size.unwrap_or_default();
                let is_same_size = official.abs_diff(weights.half_precision_bytes() as u64) < official / 100;
                ensure!(
                    is_same_size,
                    "{source} is not of the size of Anima's {part}; name another with --text-encoder"
                );
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn has_official_name(&self, path: &Path, part: Part) -> bool {
        self.catalogue.files(part).iter().any(|file| file.file_name() == file_name(path))
    }

    /// The catalogue's file that `path` is a copy of. Only a file of the right size is hashed.
    pub fn recognise(&self, path: &Path, part: Part) -> Result<Option<&'a HubFile>> {
        let size = path.metadata().ok().map(|metadata| metadata.len());
        let mut official = self.catalogue.files(part);
        official.retain(|file| file.size == size);
        if official.is_empty() {
            return Ok(None);
        }
        let hash = self
            .hub
            .hash(Source::File(path.into()), Algorithm::Sha256)
            .wait_showing(&file_name(path), self.observer)?;
        Ok(official.into_iter().find(|file| file.sha256.as_ref() == Some(&hash)))
    }
}
