//! Bringing one file into the cache: resumed where it broke off, and given its name only once it is checked.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::cache::Slot;
use super::client::{Client, Failure, Stated};
use super::{Hub, HubFile};
use crate::hash::Algorithm;
use crate::{Event, Observer};

/// Tries in a row that may bring no new byte.
const MAX_TRIES: u32 = 6;
const CHUNK: usize = 1 << 18;

pub struct Download<'a> {
    pub hub: &'a Hub,
    pub client: &'a Client<'a>,
    pub file: &'a HubFile,
    pub stated: Stated,
    pub observer: &'a dyn Observer,
}

impl Download<'_> {
    pub fn run(&self) -> Result<PathBuf, Failure> {
        let Stated { commit, etag, .. } = &self.stated;
        let slot = Slot::new(&self.hub.cache, self.file);
        let waiting = || self.observer.notice(&format!("waiting for another download of {}", self.file));
        let _lock = slot.lock(etag, waiting).map_err(Failure::Cache)?;
        let (link, blob) = (slot.link(commit), slot.blob(etag));
        if !self.is_complete(&link) {
            if !self.is_complete(&blob) {
                let partial = slot.partial(etag);
                self.receive_checked(&partial)?;
                fs::rename(partial, blob).map_err(Failure::Cache)?;
            }
            slot.publish(etag, commit).map_err(Failure::Cache)?;
            self.hub.records().remember(&link, etag);
        }
        slot.note_commit(commit).map_err(Failure::Cache)?;
        Ok(link)
    }

    fn is_complete(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|metadata| metadata.len() == self.stated.size)
            && self.hub.has_digest(path, &self.stated.etag, self.file, self.observer)
    }

    fn receive_checked(&self, partial: &Path) -> Result<(), Failure> {
        let is_resumed = partial.metadata().is_ok_and(|metadata| metadata.len() > 0);
        self.receive(partial)?;
        if self.matches_hash(partial).map_err(Failure::Cache)? {
            return Ok(());
        }
        fs::remove_file(partial).map_err(Failure::Cache)?;
        if is_resumed {
            self.observer.notice(&format!("the earlier part of {} was damaged; starting again", self.file));
            return self.receive_checked(partial);
        }
        Err(Failure::NotTheFile("what arrived does not have the hash that the hub stated, and was deleted".into()))
    }

    fn matches_hash(&self, partial: &Path) -> io::Result<bool> {
        let Stated { etag, size: total, .. } = &self.stated;
        let Some(algorithm) = Algorithm::of(etag) else { return Ok(true) };
        let name = &format!("checking {}", self.file.file_name());
        let digest =
            algorithm.digest(partial, |done| self.observer.event(Event::Transfer { name, done, total: *total }))?;
        Ok(digest.eq_ignore_ascii_case(etag))
    }

    fn receive(&self, partial: &Path) -> Result<(), Failure> {
        let size = self.stated.size;
        let mut output =
            File::options().create(true).write(true).truncate(false).open(partial).map_err(Failure::Cache)?;
        let length = |output: &File| output.metadata().map(|metadata| metadata.len()).map_err(Failure::Cache);
        if length(&output)? > size {
            output.set_len(0).map_err(Failure::Cache)?;
        }
        let mut tries = 0;
        loop {
            let offset = length(&output)?;
            if offset >= size {
                return output.sync_all().map_err(Failure::Cache);
            }
            let Err(failure) = self.receive_from(offset, &mut output) else { continue };
            tries = if length(&output)? > offset { 1 } else { tries + 1 };
            if tries == MAX_TRIES || !matches!(failure, Failure::Passing(..) | Failure::Unreachable(..)) {
                if length(&output)? == 0 {
                    fs::remove_file(partial).map_err(Failure::Cache)?;
                }
                return Err(failure);
            }
            self.hub.wait(failure, tries, self.observer)?;
        }
    }

    /// One request. A server that ignores the range sends the earlier bytes again, and they are passed over.
    fn receive_from(&self, offset: u64, output: &mut File) -> Result<(), Failure> {
        let (name, total) = (self.file.file_name(), self.stated.size);
        let (start, body) = self.client.open(self.file, offset, total)?;
        let mut input = body.into_reader().take(total - start);
        let broken = |error: io::Error| Failure::Passing(format!("the connection broke ({error})"), None);
        io::copy(&mut input.by_ref().take(offset - start), &mut io::sink()).map_err(broken)?;
        output.seek(SeekFrom::Start(offset)).map_err(Failure::Cache)?;
        let (mut chunk, mut done) = (vec![0; CHUNK], offset);
        self.observer.event(Event::Transfer { name, done, total });
        while done < total {
            let length = input.read(&mut chunk).map_err(broken)?;
            if length == 0 {
                return Err(broken(io::ErrorKind::UnexpectedEof.into()));
            }
            output.write_all(&chunk[..length]).map_err(Failure::Cache)?;
            done += length as u64;
            self.observer.event(Event::Transfer { name, done, total });
        }
        Ok(())
    }
}
