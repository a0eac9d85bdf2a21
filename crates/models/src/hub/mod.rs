//! Files from the Hugging Face hub, kept in the cache that Python's `huggingface_hub` shares.

mod cache;
mod client;
mod download;
mod environment;
mod file;
mod proxy;

use std::path::PathBuf;

use animaflow_files::BadInput;
use animaflow_files::naming::file_name;
use anyhow::{Result, anyhow, bail, ensure};
use bytesize::ByteSize;

use self::cache::CachePaths;
use self::client::{Client, HubError};
use self::download::{Download, has_digest};
pub use self::environment::Hub;
pub use self::file::HubFile;
use crate::observer::Observer;

impl Hub {
    /// The file's path in the cache. A file that is there already costs no request.
    pub fn fetch(&self, file: &HubFile, observer: &dyn Observer) -> Result<PathBuf> {
        Ok(self.fetch_all(&[file], observer)?.remove(0))
    }

    /// Asks for every missing file before it downloads any.
    pub fn fetch_all(&self, files: &[&HubFile], observer: &dyn Observer) -> Result<Vec<PathBuf>> {
        let (client, mut downloads) = (&Client::new(self), Vec::new());
        let mut paths = vec![PathBuf::new(); files.len()];
        for (&file, path) in files.iter().zip(&mut paths) {
            match self.intact(file, observer)? {
                Some(cached) => *path = cached,
                None => {
                    downloads.push((Download::new(client, file, observer).map_err(|error| explain(file, error))?, path))
                }
            }
        }
        self.announce(&downloads.iter().map(|(download, _)| download).collect::<Vec<_>>(), observer);
        for (download, path) in downloads {
            *path = download.run().map_err(|error| explain(download.file, error))?;
        }
        Ok(paths)
    }

    /// Whether the cache has the file. Its bytes are not read.
    pub fn has(&self, file: &HubFile) -> bool {
        self.cached(file).is_some()
    }

    pub(crate) fn cached(&self, file: &HubFile) -> Option<PathBuf> {
        file.is_well_formed().then(|| CachePaths::new(&self.cache, file).cached())?
    }

    /// The cached file, checked once whichever program downloaded it. `None` if it has to be downloaded.
    fn intact(&self, file: &HubFile, observer: &dyn Observer) -> Result<Option<PathBuf>> {
        ensure!(file.is_well_formed(), "{file} does not name a hub file");
        let Some(link) = CachePaths::new(&self.cache, file).cached() else {
            let cache = self.cache.display();
            ensure!(
                !self.offline,
                "{file} is not in {cache} and HF_HUB_OFFLINE is set; unset it for `animaflow models pull`"
            );
            return Ok(None);
        };
        // A blob is named by the hash that the hub stated. A cache that was copied without its links has lost that.
        let etag = link.read_link().ok().map(|blob| file_name(&blob)).or_else(|| file.sha256.clone());
        if etag.is_none_or(|etag| has_digest(self, &link, &etag, file, observer)) {
            return Ok(Some(link));
        }
        if self.offline {
            bail!("{} is damaged and HF_HUB_OFFLINE is set; unset it to download the file again", link.display());
        }
        observer.notice(&format!("the cached copy of {file} is damaged"));
        Ok(None)
    }

    fn announce(&self, downloads: &[&Download], observer: &dyn Observer) {
        if downloads.is_empty() {
            return;
        }
        let licence = |file: &HubFile| match &file.licence {
            Some(licence) => licence.clone(),
            None => format!("licence: see huggingface.co/{}", file.repository),
        };
        let groups = downloads.chunk_by(|a, b| licence(a.file) == licence(b.file)).map(|group| {
            let name =
                |file: &HubFile| if file.size.is_some() { file.file_name().to_owned() } else { file.to_string() };
            let names: Vec<_> = group.iter().map(|download| name(download.file)).collect();
            format!("{} ({})", names.join(", "), licence(group[0].file))
        });
        let size = ByteSize(downloads.iter().fold(0, |sum: u64, download| sum.saturating_add(download.stated.size)));
        let groups = groups.collect::<Vec<_>>().join("; ");
        observer.notice(&format!("downloading {} into {}: {groups}", size.display().si(), self.cache.display()));
        for Download { file, stated, .. } in downloads {
            if file.sha256.as_ref().is_some_and(|listed| *listed != stated.etag) {
                observer.notice(&format!("the hub states another hash for {file} than the catalogue does"));
            }
        }
    }
}

fn explain(file: &HubFile, error: HubError) -> anyhow::Error {
    let message = format!("cannot download {file}: {error}");
    let is_mistyped = matches!(error, HubError::NotFound(_)) && file.licence.is_none();
    if is_mistyped { BadInput(message).into() } else { anyhow!(message) }
}
