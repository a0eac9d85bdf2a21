//! The address of a file on the hub.

use std::fmt;

use animaflow_files::bad_input;
use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;

const PREFIX: &str = "hf:";
const DEFAULT_REVISION: &str = "main";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HubFile {
    /// `OWNER/REPO`.
    pub repository: String,
    /// A branch, a tag or a commit.
    pub revision: String,
    pub path: String,
    /// Shown before the download. A file that the user named has none.
    pub licence: Option<String>,
    pub size: Option<u64>,
    pub sha256: Option<String>,
}

impl HubFile {
    /// A file on the repository's main branch.
    pub fn new(repository: &str, path: &str) -> Self {
        let (repository, revision, path) = (repository.to_owned(), DEFAULT_REVISION.to_owned(), path.to_owned());
        Self { repository, revision, path, licence: None, size: None, sha256: None }
    }

    pub fn at(self, revision: &str) -> Self {
        Self { revision: revision.to_owned(), ..self }
    }

    /// Reads `hf:OWNER/REPO/PATH[@REVISION]`, and huggingface_hub's `hf://[models/]OWNER/REPO[@REVISION]/PATH`. Text
    /// without that prefix gives `None`.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let Some(address) = text.strip_prefix(PREFIX) else { return Ok(None) };
        let address =
            address.strip_prefix("//").map_or(address, |address| address.strip_prefix("models/").unwrap_or(address));
        if let Some((repository, rest)) = address.split_once('@').filter(|(before, _)| before.matches('/').count() == 1)
        {
            // Only these revisions may have bare slashes.
            let slashes = if rest.starts_with("refs/pr/") || rest.starts_with("refs/convert/") { 2 } else { 0 };
            if let Some((at, _)) = rest.match_indices('/').nth(slashes) {
                let file =
                    Self::new(repository, &rest[at + 1..]).at(&percent_decode_str(&rest[..at]).decode_utf8_lossy());
                if file.is_well_formed() {
                    return Ok(Some(file));
                }
            }
        }
        // Artists' names start with an @, and so do those of many LoRA files.
        let is_file_name =
            |tail: &str| [".safetensors", ".gguf", ".json", ".pth"].iter().any(|end| tail.ends_with(end));
        let (address, revision) =
            address.rsplit_once('@').filter(|(_, tail)| !is_file_name(tail)).unwrap_or((address, DEFAULT_REVISION));
        let file = address.match_indices('/').nth(1).map(|(at, _)| Self::new(&address[..at], &address[at + 1..]));
        match file.map(|file| file.at(revision)).filter(Self::is_well_formed) {
            Some(file) => Ok(Some(file)),
            None => {
                bad_input!("{text} does not name a hub file; write hf:OWNER/REPO/PATH or hf:OWNER/REPO/PATH@REVISION")
            }
        }
    }

    /// Each piece becomes a path in the cache, and must stay inside it.
    pub(super) fn is_well_formed(&self) -> bool {
        let is_plain = |name: &str| {
            !["", ".", ".."].contains(&name)
                && !name.contains(|letter: char| letter.is_control() || "\\:".contains(letter))
        };
        [&self.repository, &self.revision, &self.path].iter().all(|piece| piece.split('/').all(is_plain))
            && self.repository.chars().all(|letter| letter.is_ascii_alphanumeric() || "/-_.".contains(letter))
    }

    /// Whether this catalogue file is the one that the user asked for.
    pub(crate) fn answers(&self, asked: &Self) -> bool {
        (&self.repository, &self.path) == (&asked.repository, &asked.path)
            && [DEFAULT_REVISION, &self.revision].contains(&asked.revision.as_str())
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub(super) fn url(&self, endpoint: &str) -> String {
        let escape = |name: &str| utf8_percent_encode(name, RESERVED).to_string();
        let path: Vec<_> = self.path.split('/').map(escape).collect();
        format!("{endpoint}/{}/resolve/{}/{}", self.repository, escape(&self.revision), path.join("/"))
    }
}

impl fmt::Display for HubFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.repository, self.path)
    }
}

pub(super) fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|digit| digit.is_ascii_hexdigit())
}
