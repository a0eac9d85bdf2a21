//! A job and the name of its picture.

use std::fmt;
use std::path::Path;

use animaflow_files::codec::Format;
use animaflow_files::{bad_input, naming};
use animaflow_job::Job;
use animaflow_pipeline::SaveOptions;
use anyhow::Result;

use super::folder::STATE;
use super::{JobId, Origin, digest};

/// This leaves room for a seed and a number within the 255 bytes that file systems allow.
const MOST_PART_BYTES: usize = 180;
const MOST_PARTS: usize = 16;

#[derive(Clone, Debug)]
pub struct Task {
    pub job: Job,
    pub id: JobId,
    /// The name that the picture gets if it is free, but see [`file_name`](Self::file_name).
    pub name: Name,
    pub origin: Origin,
}

impl Task {
    /// A task named after the job's prompt, seed and id.
    pub fn new(job: Job, id: JobId, origin: Origin, format: Format) -> Self {
        let name =
            Name::after_words("", &naming::slug(job.subject()), &format!("{}-{}.{format}", job.seeds(), id.short()));
        Self { job, id, name, origin }
    }

    /// The name of its file. Without metadata that lacks the prompt's words, and the key stays as it is.
    pub fn file_name(&self, options: SaveOptions) -> Name {
        let (folder, words) = (self.name.folder(), self.name.prompt_bytes);
        match options.no_metadata && words > 0 {
            true => Name::plain(format!("{folder}picture{}", &self.name.path[folder.len() + words..])),
            false => self.name.clone(),
        }
    }

    /// What the folder files this task's record under. Tasks with one key are one piece of work.
    pub fn key(&self) -> u128 {
        digest([&self.id.to_string(), &self.name.path])
    }
}

/// The path of a picture that stays inside a run's folder, with `/` between its parts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    path: String,
    /// So much of the file's own name comes from the prompt.
    prompt_bytes: usize,
}

impl Name {
    /// `FOLDER/WORDS-REST`, where `words` are the prompt's and `folder` is empty or ends in `/`.
    pub fn after_words(folder: &str, words: &str, rest: &str) -> Self {
        Self { path: format!("{folder}{words}-{rest}"), prompt_bytes: words.len() }
    }

    fn plain(path: String) -> Self {
        Self { path, prompt_bytes: 0 }
    }

    /// Adds the format's ending if it has none. `\` separates folders too, as it does for whoever wrote the name on Windows.
    pub fn new(text: &str, format: Format) -> Result<Self> {
        let text = text.trim();
        let parts: Vec<_> = text.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.len() > MOST_PARTS || parts.iter().any(|part| part.len() > MOST_PART_BYTES) {
            bad_input!("the name is too long; keep it to {MOST_PARTS} parts of {MOST_PART_BYTES} bytes each");
        }
        let has_drive = matches!(text.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic());
        if has_drive || text.starts_with(['/', '\\']) || parts.contains(&"..") {
            bad_input!("{text:?} leads out of the output folder; give a name inside it, such as portraits/one.png");
        }
        if text.contains(char::is_control) {
            bad_input!("{text:?} holds a line break or another control character; remove it");
        }
        if let Some(flaw) = parts.iter().find_map(|part| naming::flaw(part)) {
            bad_input!("{text:?} {flaw}; choose another name");
        }
        if parts.is_empty() || parts.iter().any(|part| part.to_lowercase().starts_with(STATE)) {
            bad_input!("{text:?} cannot be a picture's name; choose another");
        }
        Ok(Self::plain(naming::with_format(Path::new(&parts.join("/")), format)?.to_string_lossy().into_owned()))
    }

    /// `night.png` and `2` give `night-2.png`.
    pub fn with_suffix(&self, suffix: impl fmt::Display) -> Self {
        let (stem, ending) = self.path.split_at(self.path.rfind('.').unwrap_or(self.path.len()));
        Self { path: format!("{stem}-{suffix}{ending}"), ..*self }
    }

    /// This file name in the folder of `other`.
    pub fn beside(&self, other: &Self) -> Self {
        Self { path: format!("{}{}", other.folder(), &self.path[self.folder().len()..]), ..*self }
    }

    /// Empty, or ending in `/`.
    pub fn folder(&self) -> &str {
        &self.path[..self.path.rfind('/').map_or(0, |at| at + 1)]
    }

    pub fn as_str(&self) -> &str {
        &self.path
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_a_picture_inside_the_folder() {
        let cases = [
            ("hero", "hero.png"),
            (" Hero.PNG ", "Hero.PNG"),
            ("v1.5", "v1.5.png"),
            ("./a//b\\c", "a/b/c.png"),
            ("=1+1 $(b) 🌸.JPG", "=1+1 $(b) 🌸.JPG"),
        ];
        for (text, name) in cases {
            assert_eq!(Name::new(text, Format::Png).unwrap().as_str(), name);
        }
    }

    #[test]
    fn other_names_are_refused() {
        let long = "x".repeat(181);
        let outside = ["../a", "a/../../b", "..\\a", "/tmp/a", "\\\\server\\a", "C:\\a"];
        for text in outside.into_iter().chain(["", ".", "a\nb", "a.gif", ".animaflow/run", &long]) {
            assert!(Name::new(text, Format::Png).is_err(), "{text}");
        }
    }
}
