//! Pictures that a job starts from, as cameras and editors save them.

mod canvas;
mod colour;
mod inputs;
mod mask;
mod patches;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use image::GenericImageView;
use sha2::{Digest, Sha256};

pub(crate) use self::canvas::{Canvas, Inpainting, Original, flatten, in_form_of};
pub(crate) use self::inputs::Inputs;
pub(crate) use self::mask::Mask;
pub use self::patches::Rectangle;
use crate::codec::{self, Decoded};
use crate::{Blame, FileRecord, bad_input};

/// A picture file that was read whole and found sound. Its pixels are not kept, since a batch may name thousands.
#[derive(Debug, PartialEq)]
pub struct InputPicture {
    pub path: PathBuf,
    pub file: FileRecord,
    /// Width and height, once it is turned upright.
    pub size: (u32, u32),
}

impl InputPicture {
    pub(crate) fn open(path: &Path) -> Result<(Self, Decoded)> {
        let open = || {
            let bytes = codec::read_bytes(path)?;
            let decoded = codec::decode(&bytes)?;
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let file = FileRecord { name, sha256: sha256(&bytes) };
            anyhow::Ok((Self { path: path.to_owned(), file, size: decoded.pixels.dimensions() }, decoded))
        };
        open().with_context(|| path.display().to_string()).blame_input()
    }

    /// Reads the file again. It must be the one whose hash goes into the record.
    pub(crate) fn decode(&self) -> Result<Decoded> {
        let (now, decoded) = Self::open(&self.path)?;
        if now != *self {
            bad_input!("{} has changed since it was checked; run the command again", self.path.display());
        }
        Ok(decoded)
    }
}

/// The hash by which a record knows a picture file.
pub(crate) fn hash_of(path: &Path) -> Result<String> {
    Ok(sha256(&codec::read_bytes(path)?))
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
