//! Files from the Hugging Face hub, kept in the cache that Python's `huggingface_hub` shares.

mod cache;
mod client;
mod download;
mod environment;
mod file;
mod proxy;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use cache::Slot;
use client::{Client, Failure, Stated};
use download::Download;
pub use environment::Hub;
pub use file::HubFile;

use animaflow_files::BadInput;
use animaflow_files::naming::file_name;

use super::hash::Algorithm;
use crate::Observer;

/// Tries of a hub that is busy or drops the request. A hub that cannot be reached is not tried again, so that failure is quick.
const MAX_QUESTIONS: u32 = 4;
/// The hub's limits have windows of five minutes. A longer wait is the user's to choose.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);

impl Hub {
    /// The file's path in the cache. A file that is there already costs no request.
    pub fn fetch(&self, file: &HubFile, observer: &dyn Observer) -> Result<PathBuf> {
        Ok(self.fetch_all(&[file], observer)?.remove(0))
    }

    /// Asks for every missing file before it downloads any.
    pub fn fetch_all(&self, files: &[&HubFile], observer: &dyn Observer) -> Result<Vec<PathBuf>> {
        let client = &Client::new(self);
        let (mut paths, mut downloads) = (vec![PathBuf::new(); files.len()], Vec::new());
        for (index, &file) in files.iter().enumerate() {
            match self.intact(file, observer)? {
                Some(path) => paths[index] = path,
                None => {
                    let stated = self.ask(client, file, observer).map_err(|failure| explain(file, failure))?;
                    downloads.push((index, Download { hub: self, client, file, stated, observer }));
                }
            }
        }
        self.announce(&downloads.iter().map(|(_, download)| download).collect::<Vec<_>>(), observer);
        for (index, download) in downloads {
            paths[index] = download.run().map_err(|failure| explain(download.file, failure))?;
        }
        Ok(paths)
    }

    /// Whether the cache has the file. Its bytes are not read.
    pub fn has(&self, file: &HubFile) -> bool {
        self.cached(file).is_some()
    }

    pub(super) fn cached(&self, file: &HubFile) -> Option<PathBuf> {
        file.is_well_formed().then(|| Slot::new(&self.cache, file).cached())?
    }

    /// The cached file, checked once whichever program downloaded it. `None` if it can and must be downloaded.
    fn intact(&self, file: &HubFile, observer: &dyn Observer) -> Result<Option<PathBuf>> {
        ensure!(file.is_well_formed(), "{file} does not name a hub file");
        let Some(link) = Slot::new(&self.cache, file).cached() else {
            let cache = self.cache.display();
            ensure!(
                !self.offline,
                "{file} is not in {cache} and HF_HUB_OFFLINE is set; unset it for `animaflow models pull`"
            );
            return Ok(None);
        };
        // A blob is named by the hash that the hub stated. A cache that was copied without its links has lost that.
        let etag = link.read_link().ok().map(|blob| file_name(&blob)).or_else(|| file.sha256.clone());
        if etag.is_none_or(|etag| self.has_digest(&link, &etag, file, observer)) {
            return Ok(Some(link));
        }
        if self.offline {
            bail!("{} is damaged and HF_HUB_OFFLINE is set; unset it to download the file again", link.display());
        }
        observer.notice(&format!("the cached copy of {file} is damaged"));
        Ok(None)
    }

    /// A tag that is no hash proves nothing either way.
    fn has_digest(&self, path: &Path, etag: &str, file: &HubFile, observer: &dyn Observer) -> bool {
        Algorithm::of(etag).is_none_or(|algorithm| {
            let digest = self.records().hash(path, algorithm).wait_showing(file.file_name(), observer);
            digest.is_ok_and(|digest| digest.eq_ignore_ascii_case(etag))
        })
    }

    fn ask(&self, client: &Client, file: &HubFile, observer: &dyn Observer) -> Result<Stated, Failure> {
        for tries in 1..MAX_QUESTIONS {
            match client.ask(file) {
                Err(failure @ Failure::Passing(..)) => self.wait(failure, tries, observer)?,
                answer => return answer,
            }
        }
        client.ask(file)
    }

    /// Waits before another try, as long as the server has asked.
    fn wait(&self, failure: Failure, tries: u32, observer: &dyn Observer) -> Result<(), Failure> {
        let pause = self.pause * 2u32.pow(tries - 1);
        let Failure::Passing(cause, Some(asked)) = failure else {
            std::thread::sleep(pause);
            return Ok(());
        };
        let line = format!("{cause}, and asks to wait {} s", asked.as_secs());
        if asked > LONGEST_WAIT {
            return Err(Failure::Passing(line, None));
        }
        observer.notice(&format!("{line}; waiting"));
        std::thread::sleep(asked + pause);
        Ok(())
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

fn explain(file: &HubFile, failure: Failure) -> anyhow::Error {
    let message = format!("cannot download {file}: {failure}");
    let is_mistyped = matches!(failure, Failure::NotFound(_)) && file.licence.is_none();
    if is_mistyped { BadInput(message).into() } else { anyhow!(message) }
}
