//! Bytes that are mapped from a file, compiled in, or computed.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

mod guard;

use self::guard::Mapping;

enum Store {
    /// With the file itself if it is far away, where a page fault costs a round trip.
    Mapped(Mapping, Option<Mutex<File>>),
    InMemory(Cow<'static, [u8]>),
}

/// A shared range of bytes. Dropping a mapped range hands its pages back, so that weights that have been packed or
/// uploaded do not count twice.
pub struct Bytes {
    store: Arc<Store>,
    range: Range<usize>,
    /// A part of a far file is read in one piece when it is first used. A clone starts without it.
    copy: OnceLock<Option<Vec<u8>>>,
}

impl Bytes {
    pub fn map(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let is_far = is_far(&file);
        Self::map_file(path, file, is_far)
    }

    fn map_file(path: &Path, file: File, is_far: bool) -> io::Result<Self> {
        Ok(Self::whole(Store::Mapped(Mapping::new(path, &file)?, is_far.then(|| file.into()))))
    }

    /// How often a mapping of this file could not be read, as when the file was cut short or its drive went away. Such a
    /// mapping holds zeros from then on, so whatever was computed from it must be dropped.
    pub fn lost_mappings(path: &Path) -> usize {
        guard::lost_mappings(path)
    }

    fn whole(store: Store) -> Self {
        Self { range: 0..store.all().len(), store: store.into(), copy: OnceLock::new() }
    }

    /// A part of these bytes, or `None` if it does not lie within them.
    pub fn slice(&self, part: Range<usize>) -> Option<Self> {
        self.store.all()[self.range.clone()].get(part.clone())?;
        let range = self.range.start + part.start..self.range.start + part.end;
        Some(Self { store: self.store.clone(), range, copy: OnceLock::new() })
    }

    /// Their number, without reading them.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    fn read(&self, file: &Mutex<File>) -> Option<Vec<u8>> {
        let (mut file, mut bytes) = (file.lock().ok()?, vec![0; self.size()]);
        file.seek(SeekFrom::Start(self.range.start as u64)).ok()?;
        file.read_exact(&mut bytes).is_ok().then_some(bytes)
    }
}

impl Store {
    fn all(&self) -> &[u8] {
        match self {
            Self::Mapped(Mapping(map), _) => map,
            Self::InMemory(bytes) => bytes,
        }
    }
}

/// Whether the file is on a Windows drive under WSL, or on a network or FUSE mount.
#[cfg(target_os = "linux")]
fn is_far(file: &File) -> bool {
    use std::os::fd::AsRawFd;
    // 9P, WSL 1, NFS, CIFS, SMB 2, FUSE and Ceph, as in statfs(2).
    const FAR: [u32; 7] = [0x0102_1997, 0x5346_4846, 0x6969, 0xFF53_4D42, 0xFE53_4D42, 0x6573_5546, 0x00C3_6400];
    let mut about = std::mem::MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the call fills the structure when it succeeds.
    unsafe {
        libc::fstatfs(file.as_raw_fd(), about.as_mut_ptr()) == 0 && FAR.contains(&(about.assume_init().f_type as u32))
    }
}

#[cfg(not(target_os = "linux"))]
fn is_far(_: &File) -> bool {
    false
}

impl Clone for Bytes {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), range: self.range.clone(), copy: OnceLock::new() }
    }
}

impl From<&'static [u8]> for Bytes {
    fn from(bytes: &'static [u8]) -> Self {
        Self::whole(Store::InMemory(bytes.into()))
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self::whole(Store::InMemory(bytes.into()))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // Of a whole file only the header is looked at.
        if let Store::Mapped(Mapping(map), Some(file)) = &*self.store
            && self.size() < map.len()
            && let Some(copy) = self.copy.get_or_init(|| self.read(file))
        {
            return copy;
        }
        &self.store.all()[self.range.clone()]
    }
}

#[cfg(unix)]
impl Drop for Bytes {
    fn drop(&mut self) {
        if let Store::Mapped(Mapping(map), _) = &*self.store {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: pages of a shared, read-only file mapping come back with the same contents when next read.
            let _ = unsafe { map.unchecked_advise_range(advice, self.range.start, self.range.len()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_a_far_file_is_read_once_and_only_when_it_is_used() -> io::Result<()> {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml");
        let part = Bytes::map_file(&path, File::open(&path)?, true)?.slice(5..90).unwrap().slice(10..30).unwrap();
        assert!(part.size() == 20 && part.copy.get().is_none());
        assert_eq!(*part, std::fs::read(path)?[15..35]);
        assert_eq!(part.as_ptr(), part.copy.get().unwrap().as_ref().unwrap().as_ptr());
        assert!(part.clone().copy.get().is_none());
        Ok(())
    }
}
