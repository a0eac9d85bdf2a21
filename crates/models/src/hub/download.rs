//! Bringing one file into the cache: resumed where it broke off, and given its name only once it is checked.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use animaflow_anima::Source;

use super::cache::CachePaths;
use super::client::{Client, FileMetadata, HubError};
use super::environment::Hub;
use super::file::HubFile;
use crate::hash::Algorithm;
use crate::observer::{Event, Observer};

/// Tries of a hub that is busy or drops the request. A hub that cannot be reached is not tried again, so that failure is quick.
const MAX_QUESTIONS: u32 = 4;
/// Tries in a row that may bring no new byte.
const MAX_TRIES: u32 = 6;
/// The hub's limits have windows of five minutes. A longer wait is the user's to choose.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
const CHUNK: usize = 1 << 18;

pub struct Download<'a> {
    client: &'a Client<'a>,
    pub file: &'a HubFile,
    pub stated: FileMetadata,
    observer: &'a dyn Observer,
}

impl<'a> Download<'a> {
    /// Asks the hub about the file, and downloads nothing yet.
    pub fn new(client: &'a Client<'a>, file: &'a HubFile, observer: &'a dyn Observer) -> Result<Self, HubError> {
        let mut tries = 0;
        loop {
            tries += 1;
            match client.ask(file) {
                Err(error @ HubError::Transient(..)) if tries < MAX_QUESTIONS => {
                    wait(client.hub, error, tries, observer)?
                }
                answer => return answer.map(|stated| Self { client, file, stated, observer }),
            }
        }
    }

    pub fn run(&self) -> Result<PathBuf, HubError> {
        let FileMetadata { commit, etag, .. } = &self.stated;
        let paths = CachePaths::new(&self.client.hub.cache, self.file);
        let waiting = || self.observer.notice(&format!("waiting for another download of {}", self.file));
        let _lock = paths.lock(etag, waiting)?;
        let (link, blob) = (paths.link(commit), paths.blob(etag));
        if !self.is_complete(&link) {
            if !self.is_complete(&blob) {
                let partial = paths.partial(etag);
                self.receive_checked(&partial)?;
                fs::rename(partial, blob)?;
            }
            paths.publish(etag, commit)?;
            if let Some(algorithm) = Algorithm::of(etag) {
                self.client.hub.hash(Source::File(link.clone()), algorithm).remember(etag);
            }
        }
        paths.note_commit(commit)?;
        Ok(link)
    }

    fn is_complete(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|metadata| metadata.len() == self.stated.size)
            && has_digest(self.client.hub, path, &self.stated.etag, self.file, self.observer)
    }

    fn receive_checked(&self, partial: &Path) -> Result<(), HubError> {
        let is_resumed = partial.metadata().is_ok_and(|metadata| metadata.len() > 0);
        self.receive(partial)?;
        if self.matches_hash(partial)? {
            return Ok(());
        }
        fs::remove_file(partial)?;
        if is_resumed {
            self.observer.notice(&format!("the earlier part of {} was damaged; starting again", self.file));
            return self.receive_checked(partial);
        }
        Err(HubError::NotTheFile("what arrived does not have the hash that the hub stated, and was deleted".into()))
    }

    fn matches_hash(&self, partial: &Path) -> io::Result<bool> {
        let Some(algorithm) = Algorithm::of(&self.stated.etag) else { return Ok(true) };
        let digest = algorithm.digest(&Source::File(partial.into()), self.file.file_name(), self.observer)?;
        Ok(digest.eq_ignore_ascii_case(&self.stated.etag))
    }

    fn receive(&self, partial: &Path) -> Result<(), HubError> {
        let size = self.stated.size;
        let mut output = File::options().create(true).write(true).truncate(false).open(partial)?;
        let length = |output: &File| output.metadata().map(|metadata| metadata.len());
        if length(&output)? > size {
            output.set_len(0)?;
        }
        let mut tries = 0;
        loop {
            let offset = length(&output)?;
            if offset >= size {
                return Ok(output.sync_all()?);
            }
            let Err(error) = self.receive_from(offset, &mut output) else { continue };
            tries = if length(&output)? > offset { 1 } else { tries + 1 };
            if tries == MAX_TRIES || !matches!(error, HubError::Transient(..) | HubError::Unreachable(..)) {
                if length(&output)? == 0 {
                    fs::remove_file(partial)?;
                }
                return Err(error);
            }
            wait(self.client.hub, error, tries, self.observer)?;
        }
    }

    /// One request. A server that ignores the range sends the earlier bytes again, and they are skipped.
    fn receive_from(&self, offset: u64, output: &mut File) -> Result<(), HubError> {
        let (name, total) = (self.file.file_name(), self.stated.size);
        let (start, body) = self.client.open(self.file, offset, total)?;
        let mut input = body.into_reader().take(total - start);
        let broken = |error: io::Error| HubError::Transient(format!("the connection broke ({error})"), None);
        io::copy(&mut input.by_ref().take(offset - start), &mut io::sink()).map_err(broken)?;
        output.seek(SeekFrom::Start(offset))?;
        let (mut chunk, mut done) = (vec![0; CHUNK], offset);
        self.observer.event(Event::Transfer { name, done, total });
        while done < total {
            let length = input.read(&mut chunk).map_err(broken)?;
            if length == 0 {
                return Err(broken(io::ErrorKind::UnexpectedEof.into()));
            }
            output.write_all(&chunk[..length])?;
            done += length as u64;
            self.observer.event(Event::Transfer { name, done, total });
        }
        Ok(())
    }
}

/// Whether a cached file has the hash that the hub stated. A tag that is no hash proves nothing either way.
pub fn has_digest(hub: &Hub, path: &Path, etag: &str, file: &HubFile, observer: &dyn Observer) -> bool {
    Algorithm::of(etag).is_none_or(|algorithm| {
        let digest = hub.hash(Source::File(path.into()), algorithm).wait_showing(file.file_name(), observer);
        digest.is_ok_and(|digest| digest.eq_ignore_ascii_case(etag))
    })
}

/// Waits before another try, as long as the server has asked.
fn wait(hub: &Hub, error: HubError, tries: u32, observer: &dyn Observer) -> Result<(), HubError> {
    let mut pause = hub.pause * 2u32.pow(tries - 1);
    if let HubError::Transient(cause, Some(asked)) = error {
        let line = format!("{cause}, and asks to wait {} s", asked.as_secs());
        if asked > LONGEST_WAIT {
            return Err(HubError::Transient(line, None));
        }
        observer.notice(&format!("{line}; waiting"));
        pause += asked;
    }
    std::thread::sleep(pause);
    Ok(())
}
