//! Finding again the LoRAs that a PNG names.

use std::path::{Path, PathBuf};

use animaflow_anima::Source;
use anyhow::Result;

use super::{FileClue, LoraClue};
use crate::models::{FileHash, Kind, Library};
use crate::{Settings, bad_input};

/// The `lora` setting for these clues. A file is looked for in the model folder and, if a hash can prove it, beside the
/// PNG and in the current folder.
pub fn find(png: &Path, clues: &[LoraClue], library: &Library) -> Result<Settings> {
    let mut settings = Settings::default();
    for clue in clues {
        let LoraClue { file: FileClue { name, sha256 }, strength, tensors_sha256 } = clue;
        let has_hash = sha256.is_some() || tensors_sha256.is_some();
        let mut candidates = library.matching(Kind::Lora, name)?;
        if has_hash {
            let names = [name.clone(), format!("{name}.safetensors")];
            let nearby = names.iter().flat_map(|name| [png.with_file_name(name), Path::new(".").join(name)]);
            candidates.extend(nearby.filter(|path| path.is_file()));
        }
        let made_with = format!("{} was made with the LoRA {}", png.display(), clue.file);
        let remedy = "list the LoRAs with --lora, or give --lora none";
        let path = match (first_fitting(clue, &candidates)?, &candidates[..]) {
            (Some(_), [first, second, ..]) if !has_hash => {
                bad_input!("{made_with}, which could be {} or {}; {remedy}", first.display(), second.display())
            }
            (Some(path), _) => path,
            (None, [other, ..]) => bad_input!("{made_with}, and {} has another hash; {remedy}", other.display()),
            (None, []) => bad_input!("{made_with}; give --model the folder whose loras/ holds it, {remedy}"),
        };
        settings.set("lora", &format!("{}:{strength}", Path::new(".").join(path).display()))?;
    }
    Ok(settings)
}

fn first_fitting<'a>(clue: &LoraClue, candidates: &'a [PathBuf]) -> Result<Option<&'a PathBuf>> {
    for path in candidates {
        let source = Source::File(path.clone());
        // The whole file counts where its hash is known, since a header can hold the scale of the tensors.
        let fits = match (&clue.file.sha256, &clue.tensors_sha256) {
            (Some(digits), _) => FileHash::start(&source).wait()?.starts_with(digits),
            // The WebUIs write either kind of hash in the same place.
            (None, Some(digits)) => {
                FileHash::start_after_header(&source).wait()?.starts_with(digits)
                    || FileHash::start(&source).wait()?.starts_with(digits)
            }
            (None, None) => true,
        };
        if fits {
            return Ok(Some(path));
        }
    }
    Ok(None)
}
