//! One file's places in the cache that Python shares:
//!
//! ```text
//! models--OWNER--REPO/blobs/ETAG               the bytes
//!                     snapshots/COMMIT/PATH    a link to them
//!                     refs/BRANCH              the branch's commit
//! .locks/models--OWNER--REPO/ETAG.lock
//! ```

use std::fs::{self, File, TryLockError};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};

use animaflow_files::disk::with_own_separators;
use hf_hub::{Cache, CacheRepo, Repo, RepoType};

use super::file::{HubFile, is_commit};

pub struct CachePaths<'a> {
    file: &'a HubFile,
    repository: CacheRepo,
    blobs: PathBuf,
    locks: PathBuf,
}

impl<'a> CachePaths<'a> {
    pub fn new(cache: &Path, file: &'a HubFile) -> Self {
        let repository = Repo::with_revision(file.repository.clone(), RepoType::Model, file.revision.clone());
        let folder = repository.folder_name();
        Self {
            file,
            repository: Cache::new(cache.to_owned()).repo(repository),
            blobs: cache.join(&folder).join("blobs"),
            locks: cache.join(".locks").join(folder),
        }
    }

    /// The file as an earlier download left it.
    pub fn cached(&self) -> Option<PathBuf> {
        let link = match is_commit(&self.file.revision) {
            true => Some(self.link(&self.file.revision)),
            false => self.repository.get(&self.file.path),
        };
        link.filter(|link| link.is_file()).map(with_own_separators)
    }

    pub fn link(&self, commit: &str) -> PathBuf {
        with_own_separators(self.repository.pointer_path(commit).join(&self.file.path))
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.blobs.join(etag)
    }

    pub fn partial(&self, etag: &str) -> PathBuf {
        self.blobs.join(format!("{etag}.incomplete"))
    }

    /// Keeps other processes from this blob until the result is dropped. Calls `waiting` if one has it now.
    pub fn lock(&self, etag: &str, waiting: impl FnOnce()) -> io::Result<File> {
        fs::create_dir_all(&self.blobs)?;
        fs::create_dir_all(&self.locks)?;
        // Windows cannot lock a file that is open only for appending.
        let lock =
            File::options().create(true).read(true).append(true).open(self.locks.join(format!("{etag}.lock")))?;
        // Some network file systems have no locks. Two downloads then write the same bytes to the same places.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            waiting();
            lock.lock()?;
        }
        Ok(lock)
    }

    /// Gives a complete blob its name in the snapshot.
    pub fn publish(&self, etag: &str, commit: &str) -> io::Result<()> {
        let link = self.link(commit);
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        let upwards: PathBuf = self.file.path.split('/').map(|_| "..").collect();
        let target = upwards.join("..").join("blobs").join(etag);
        if link.read_link().is_ok_and(|present| present == target) {
            return Ok(());
        }
        if link.symlink_metadata().is_ok() {
            fs::remove_file(&link)?;
        }
        // Where links cannot be made, Python also keeps the bytes in the snapshot.
        symlink(target, &link).or_else(|_| fs::rename(self.blob(etag), &link))
    }

    pub fn note_commit(&self, commit: &str) -> io::Result<()> {
        if self.cached() == Some(self.link(commit)) { Ok(()) } else { self.repository.create_ref(commit) }
    }
}
