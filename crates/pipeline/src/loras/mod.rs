//! A job's LoRAs: from what the user wrote to files, and from files to patched weights.

mod patches;
pub(crate) mod syntax;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::Path;

use animaflow_anima::Strength;
use anyhow::Result;

pub(crate) use self::patches::{LoraState, Patches, PendingLora};
use crate::models::{Kind, Library, Location};
use crate::{Blame, Settings, bad_input};

pub(crate) const MAX_LORAS: usize = 64;

/// A LoRA's file, which may still have to be downloaded, and how strongly it is applied.
#[derive(Clone, Debug, PartialEq)]
pub struct LoraChoice {
    pub file: Location,
    pub strength: Strength,
}

/// A strength is never NaN.
impl Eq for LoraChoice {}

impl Hash for LoraChoice {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_string().hash(state);
    }
}

/// `NAME:STRENGTH`, with no folder.
impl fmt::Display for LoraChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file.stem(), self.strength)
    }
}

/// The prompt without its tags, and the LoRAs: those of `lora`, then those of the tags. Where both name a file, the
/// tag's strength holds.
pub(crate) fn of_job(prompt: &str, settings: &Settings, library: &Library) -> Result<(String, Vec<LoraChoice>)> {
    let (prompt, tags) = syntax::take_tags(prompt).blame_input()?;
    if !syntax::take_tags(settings.get("negative").unwrap_or_default()).blame_input()?.1.is_empty() {
        bad_input!("a <lora:...> tag in the negative prompt would do nothing; move it to the prompt");
    }
    if tags.len() + settings.all("lora").len() > MAX_LORAS {
        bad_input!("a picture can have {MAX_LORAS} LoRAs; give fewer");
    }
    let mut loras = Vec::new();
    for text in settings.all("lora") {
        if let Some((name, strength)) = syntax::setting(text)? {
            loras.push(LoraChoice { file: library.locate(Kind::Lora, name)?, strength });
        }
    }
    let mut tagged = Vec::new();
    for (name, strength) in tags {
        let file = library.find(Kind::Lora, name)?;
        loras.retain(|lora| !lora.file.path().zip(file.path()).is_some_and(|(listed, tag)| is_same_file(listed, tag)));
        tagged.push(LoraChoice { file, strength });
    }
    loras.extend(tagged);
    Ok((prompt, loras))
}

fn is_same_file(first: &Path, second: &Path) -> bool {
    first.canonicalize().is_ok_and(|first| second.canonicalize().is_ok_and(|second| first == second))
}
