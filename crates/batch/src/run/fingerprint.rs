//! Knowing a file again, and whether it is still whole.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use img_parts::png::Png;
use serde::{Deserialize, Serialize};

use super::digest;

const END_BYTES: usize = 4096;
const PNG_SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";

/// `LENGTH-ENDS-CRC`: a file's length, a digest of its two ends and a checksum of it all, which the first release left
/// out. Unlike a modification time, it survives copying the folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fingerprint(String);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        Self(format!("{}-{:08x}", outline(bytes), crc32fast::hash(bytes)))
    }

    /// The part that needs only a file's two ends.
    pub fn outline_of(path: &Path) -> io::Result<String> {
        let mut file = fs::File::open(path)?;
        let length = file.metadata()?.len();
        let end = length.min(END_BYTES as u64) as usize;
        let mut ends = vec![0; 2 * end];
        file.read_exact(&mut ends[..end])?;
        file.seek(SeekFrom::End(-(end as i64)))?;
        file.read_exact(&mut ends[end..])?;
        Ok(format!("{length}-{:032x}", digest([ends])))
    }

    /// Whether the file is there and has the length. Nothing is read.
    pub fn fits(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| file.is_file() && self.0.starts_with(&format!("{}-", file.len())))
    }

    /// The file's bytes, if it has this fingerprint.
    pub fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        self.read(path).filter(|bytes| Self::of(bytes) == *self || (outline(bytes) == self.0 && !is_broken_png(bytes)))
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.contents(path).is_some()
    }

    /// Whether the file is this one, whole or damaged, and not another that somebody has put in its place.
    pub fn is_recognised(&self, path: &Path) -> bool {
        self.read(path).is_some_and(|bytes| self.0.starts_with(&outline(&bytes)) || is_broken_png(&bytes))
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        self.fits(path).then(|| fs::read(path).ok())?
    }
}

fn outline(bytes: &[u8]) -> String {
    let end = bytes.len().min(END_BYTES);
    format!("{}-{:032x}", bytes.len(), digest([[&bytes[..end], &bytes[bytes.len() - end..]].concat()]))
}

fn is_broken_png(bytes: &[u8]) -> bool {
    bytes.starts_with(PNG_SIGNATURE) && chunk_types(bytes).last() != Some(b"IEND")
}

pub fn png_has_text(bytes: &[u8]) -> bool {
    chunk_types(bytes).iter().any(|kind| kind.ends_with(b"Xt"))
}

/// The types of a PNG's chunks. There are none if a chunk fails its checksum.
fn chunk_types(bytes: &[u8]) -> Vec<[u8; 4]> {
    Png::from_bytes(bytes.to_vec().into()).iter().flat_map(Png::chunks).map(|chunk| chunk.kind()).collect()
}
