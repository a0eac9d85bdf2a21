//! Hashes of large files, computed once: in the background, shared within a process and remembered on disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use animaflow_anima::Source;
use animaflow_files::disk;
use anyhow::{Context, Result, anyhow, ensure};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::observer::{Event, Observer, Silent};
use crate::stamps::stamp;

const RECORD_VERSION: u32 = 2;
const CHUNK: u64 = 1 << 20;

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

    /// Reads the whole file, and shows how far it is as `checking NAME`.
    pub fn digest(self, source: &Source, name: &str, observer: &dyn Observer) -> io::Result<String> {
        let (total, mut input): (u64, Box<dyn Read>) = match source {
            Source::File(path) => (path.metadata()?.len(), Box::new(File::open(path)?)),
            Source::Embedded { bytes, .. } => (bytes.len() as u64, Box::new(*bytes)),
        };
        let (name, mut done) = (&format!("checking {name}"), 0);
        if self == Self::AfterHeader {
            let mut length = [0; size_of::<u64>()];
            input.read_exact(&mut length)?;
            done = length.len() as u64 + io::copy(&mut (&mut input).take(u64::from_le_bytes(length)), &mut io::sink())?;
        }
        let advance = |bytes: usize| {
            done += bytes as u64;
            // A file of one chunk is over before a bar could be seen.
            if total > CHUNK {
                observer.event(Event::Transfer { name, done, total });
            }
        };
        match self {
            Self::Sha256 | Self::AfterHeader => stream(Sha256::new(), input, advance),
            Self::GitBlob => stream(Sha1::new_with_prefix(format!("blob {total}\0")), input, advance),
        }
    }
}

fn stream(mut hasher: impl Digest, mut input: impl Read, mut advance: impl FnMut(usize)) -> io::Result<String> {
    let mut chunk = Vec::new();
    while (&mut input).take(CHUNK).read_to_end(&mut chunk)? > 0 {
        hasher.update(&chunk);
        advance(chunk.len());
        chunk.clear();
    }
    Ok(hex::encode(hasher.finalize()))
}

/// The hash of a file as it was when this was made. The first thread to ask computes it, and others wait for that one.
#[derive(Clone, Debug)]
pub struct FileHash {
    source: Source,
    algorithm: Algorithm,
    /// The file's [`stamp`]. What is built in, or cannot be read, has none.
    stamp: Option<String>,
    /// Where hashes are remembered between runs. The first folder that can be written takes new ones.
    folders: Vec<PathBuf>,
    digest: SharedDigest,
}

type SharedDigest = Arc<OnceLock<Result<String, String>>>;

impl FileHash {
    pub(crate) fn new(source: Source, algorithm: Algorithm, folders: Vec<PathBuf>) -> Self {
        static KNOWN: Mutex<BTreeMap<String, SharedDigest>> = Mutex::new(BTreeMap::new());
        let stamp = source.path().and_then(|path| stamp(path).ok());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let digest = known.entry(format!("{algorithm:?} {stamp:?} {source}")).or_default();
        if digest.get().is_some_and(Result::is_err) {
            *digest = SharedDigest::default();
        }
        Self { source, algorithm, stamp, folders, digest: digest.clone() }
    }

    pub(crate) fn in_background(self) -> Self {
        if self.digest.get().is_none() {
            let worker = self.clone();
            std::thread::spawn(move || worker.wait());
        }
        self
    }

    /// The hash in lower-case hexadecimal.
    pub fn wait(&self) -> Result<String> {
        self.wait_showing("", &Silent)
    }

    pub(crate) fn wait_showing(&self, name: &str, observer: &dyn Observer) -> Result<String> {
        let digest = || self.recall().map_or_else(|| self.compute(name, observer), Ok);
        self.digest.get_or_init(|| digest().map_err(|error| format!("{error:#}"))).clone().map_err(|line| anyhow!(line))
    }

    fn compute(&self, name: &str, observer: &dyn Observer) -> Result<String> {
        let source = &self.source;
        let digest = self.algorithm.digest(source, name, observer).with_context(|| format!("cannot read {source}"))?;
        let is_unchanged = source.path().and_then(|path| stamp(path).ok()) == self.stamp;
        ensure!(is_unchanged, "{source} changed while it was read; run again once it is complete");
        self.remember(&digest);
        Ok(digest)
    }

    /// The name of the file that remembers this hash, and the text that stands before the digest in it.
    fn record(&self) -> Option<(String, String)> {
        let path = self.source.path().map(Path::canonicalize)?.ok()?;
        let name = hex::encode(Sha256::digest(format!("{:?} {path:?}", self.algorithm)));
        Some((name, format!("{RECORD_VERSION} {} ", self.stamp.as_ref()?)))
    }

    fn recall(&self) -> Option<String> {
        let (name, start) = self.record()?;
        let looks_like = if self.algorithm == Algorithm::AfterHeader { Algorithm::Sha256 } else { self.algorithm };
        let records = self.folders.iter().flat_map(|folder| fs::read_to_string(folder.join(&name)));
        let mut digests = records.filter_map(|record| record.strip_prefix(&start).map(str::to_owned));
        digests.find(|digest| Algorithm::of(digest) == Some(looks_like))
    }

    /// Failure costs only time: the file is hashed again by the next run.
    pub(crate) fn remember(&self, digest: &str) {
        let Some((name, start)) = self.record() else { return };
        let record = start + digest;
        self.folders.iter().find(|folder| disk::replace(&folder.join(&name), record.as_bytes()).is_ok());
    }
}
