//! Where a model file's bytes come from.

use std::fmt;
use std::path::{Path, PathBuf};

use animaflow_ops::Bytes;
use anyhow::{Context, Result, ensure};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    File(PathBuf),
    Embedded { name: &'static str, bytes: &'static [u8] },
}

impl Source {
    /// What is built in has none.
    pub fn path(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    pub fn bytes(&self) -> Result<Bytes> {
        match self {
            Self::File(path) => {
                ensure!(!path.is_dir(), "{self} is a folder; name the file in it");
                Bytes::map(path).with_context(|| format!("cannot read {self}"))
            }
            Self::Embedded { bytes, .. } => Ok((*bytes).into()),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Embedded { name, .. } => f.write_str(name),
        }
    }
}
