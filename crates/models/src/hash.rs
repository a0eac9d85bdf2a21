//! Hashes of large files, computed once: in the background, shared within a process and remembered on disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use animaflow_anima::Source;
use animaflow_files::disk;
use anyhow::{Context, Result, anyhow};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::Hub;
use crate::{Event, Observer, Silent, stamps};

const RECORD_VERSION: u32 = 2;
const CHUNK: usize = 1 << 20;

/// The hub names a large file by its SHA-256, and a small one by its id in git.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    Sha256,
    GitBlob,
    /// The SHA-256 of what follows a safetensors header, by which A1111 knows a LoRA.
    AfterHeader,
}

impl Algorithm {
    /// The algorithm that could have given this digest.
    pub fn of(digest: &str) -> Option<Self> {
        let hexadecimal = digest.bytes().all(|digit| digit.is_ascii_hexdigit());
        [(64, Self::Sha256), (40, Self::GitBlob)]
            .into_iter()
            .find_map(|(length, algorithm)| (hexadecimal && digest.len() == length).then_some(algorithm))
    }

    /// Reads the whole file, and tells `progress` how far it is.
    pub fn digest(self, path: &Path, progress: impl FnMut(u64)) -> io::Result<String> {
        let mut file = File::open(path)?;
        match self {
            Self::Sha256 => stream(Sha256::new(), file, progress),
            Self::AfterHeader => {
                skip_header(&mut file)?;
                stream(Sha256::new(), file, progress)
            }
            Self::GitBlob => {
                stream(Sha1::new_with_prefix(format!("blob {}\0", file.metadata()?.len())), file, progress)
            }
        }
    }
}

fn skip_header(file: &mut impl Read) -> io::Result<()> {
    let mut length = [0; size_of::<u64>()];
    file.read_exact(&mut length)?;
    io::copy(&mut file.take(u64::from_le_bytes(length)), &mut io::sink()).map(drop)
}

fn stream(mut hasher: impl Digest, mut file: File, mut progress: impl FnMut(u64)) -> io::Result<String> {
    let (mut chunk, mut done) = (vec![0; CHUNK], 0);
    loop {
        match file.read(&mut chunk) {
            Ok(0) => return Ok(hex::encode(hasher.finalize())),
            Ok(length) => {
                hasher.update(&chunk[..length]);
                done += length as u64;
                progress(done);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// One state of one file. A hash holds for as long as the stamp stays the same.
#[derive(PartialEq)]
struct Stamp {
    record_name: String,
    state: String,
    size: u64,
}

impl Stamp {
    fn take(path: &Path, algorithm: Algorithm) -> io::Result<Self> {
        let path = path.canonicalize()?;
        Ok(Self {
            record_name: hex::encode(Sha256::digest(format!("{algorithm:?} {path:?}"))),
            state: format!("{RECORD_VERSION} {} ", stamps::stamp(&path)?),
            size: path.metadata()?.len(),
        })
    }
}

/// Folders of remembered hashes. The first that can be written takes new ones.
#[derive(Clone, Debug)]
pub(crate) struct Records(pub Vec<PathBuf>);

impl Records {
    fn recall(&self, stamp: &Stamp, algorithm: Algorithm) -> Option<String> {
        self.0.iter().find_map(|folder| {
            let record = fs::read_to_string(folder.join(&stamp.record_name)).ok()?;
            let digest = record.strip_prefix(&stamp.state)?;
            let looks_like = if algorithm == Algorithm::AfterHeader { Algorithm::Sha256 } else { algorithm };
            (Algorithm::of(digest) == Some(looks_like)).then(|| digest.to_owned())
        })
    }

    /// Failure costs only time: the file is hashed again by the next run.
    fn keep(&self, stamp: &Stamp, digest: &str) {
        let record = format!("{}{digest}", stamp.state);
        self.0.iter().find(|folder| disk::replace(&folder.join(&stamp.record_name), record.as_bytes()).is_ok());
    }

    /// Remembers a digest that the caller has just checked.
    pub fn remember(&self, path: &Path, digest: &str) {
        if let Some(stamp) = Algorithm::of(digest).and_then(|algorithm| Stamp::take(path, algorithm).ok()) {
            self.keep(&stamp, digest);
        }
    }

    pub fn hash(&self, path: &Path, algorithm: Algorithm) -> FileHash {
        let unreadable = format!("cannot read {}", path.display());
        let stamp = match Stamp::take(path, algorithm) {
            Ok(stamp) => stamp,
            Err(error) => return FileHash::finished(Err(format!("{unreadable}: {error}"))),
        };
        if let Some(digest) = self.recall(&stamp, algorithm) {
            return FileHash::finished(Ok(digest));
        }
        let (records, path) = (self.clone(), path.to_owned());
        FileHash::shared(format!("{} {}", stamp.record_name, stamp.state), stamp.size, move |hash| {
            let digest = algorithm.digest(&path, |done| hash.update(|state| state.done = done)).context(unreadable)?;
            let unchanged = Stamp::take(&path, algorithm).is_ok_and(|after| after == stamp);
            anyhow::ensure!(unchanged, "{} changed while it was read; run again once it is complete", path.display());
            records.keep(&stamp, &digest);
            Ok(digest)
        })
    }
}

/// A file's SHA-256, which may still be on its way.
#[derive(Clone, Debug, Default)]
pub struct FileHash(Arc<(Mutex<State>, Condvar)>);

#[derive(Clone, Debug, Default)]
struct State {
    done: u64,
    total: u64,
    result: Option<Result<String, String>>,
}

impl FileHash {
    pub fn start(source: &Source) -> Self {
        Self::start_in(&Hub::from_env(), source)
    }

    /// Remembers the hash beside the cache of `hub`.
    pub fn start_in(hub: &Hub, source: &Source) -> Self {
        match source {
            Source::File(path) => hub.records().hash(path, Algorithm::Sha256),
            &Source::Embedded { bytes, .. } => {
                Self::shared(format!("{:p} {}", bytes.as_ptr(), bytes.len()), 0, move |_| {
                    Ok(hex::encode(Sha256::digest(bytes)))
                })
            }
        }
    }

    /// The SHA-256 of what follows a safetensors file's header.
    pub fn start_after_header(source: &Source) -> Self {
        match source {
            Source::File(path) => Hub::from_env().records().hash(path, Algorithm::AfterHeader),
            &Source::Embedded { mut bytes, .. } => Self::finished(
                skip_header(&mut bytes).map(|()| hex::encode(Sha256::digest(bytes))).map_err(|error| error.to_string()),
            ),
        }
    }

    /// The hash in lower-case hexadecimal.
    pub fn wait(&self) -> Result<String> {
        self.wait_showing("", &Silent)
    }

    pub(crate) fn wait_showing(&self, file_name: &str, observer: &dyn Observer) -> Result<String> {
        let name = &format!("checking {file_name}");
        let mut shown = 0;
        loop {
            let is_old = |state: &mut State| state.result.is_none() && state.done == shown;
            let State { done, total, result } =
                self.0.1.wait_while(self.state(), is_old).unwrap_or_else(PoisonError::into_inner).clone();
            let done = if result.is_some() { total } else { done };
            // A file of one chunk is over before a bar could be seen.
            if done != shown && done <= total && total > CHUNK as u64 && (shown > 0 || done < total) {
                observer.event(Event::Transfer { name, done, total });
            }
            shown = done;
            if let Some(result) = result {
                return result.map_err(|message| anyhow!(message));
            }
        }
    }

    fn finished(result: Result<String, String>) -> Self {
        let hash = Self::default();
        hash.update(|state| state.result = Some(result));
        hash
    }

    /// Joins the work on `key`, or starts it.
    fn shared(key: String, total: u64, work: impl FnOnce(&Self) -> Result<String> + Send + 'static) -> Self {
        static STARTED: Mutex<BTreeMap<String, FileHash>> = Mutex::new(BTreeMap::new());
        let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(hash) = started.get(&key).filter(|hash| !matches!(hash.state().result, Some(Err(_)))) {
            return hash.clone();
        }
        let hash = Self::default();
        hash.update(|state| state.total = total);
        started.insert(key, hash.clone());
        let worker = hash.clone();
        std::thread::spawn(move || {
            let result = work(&worker).map_err(|error| format!("{error:#}"));
            worker.update(|state| state.result = Some(result));
        });
        hash
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.0.1.notify_all();
    }
}
