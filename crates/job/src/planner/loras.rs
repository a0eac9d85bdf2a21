//! Planning a job's LoRAs: from `lora` and the prompt's tags to files.

use std::path::Path;

use animaflow_files::{Blame, bad_input};
use animaflow_models::{Kind, Library};
use anyhow::Result;

use super::Locate;
use crate::job::{LoraChoice, MAX_LORAS};
use crate::options::lora_syntax::{has_tags, take_tags};
use crate::options::{Options, Setting};

/// The prompt without its tags, the LoRAs, and the number of tags. Those of `lora` come first, and where a tag names the
/// same file, its strength holds.
pub fn of_job(
    prompt: &str,
    options: &Options,
    library: &Library,
    locate: Locate,
) -> Result<(String, Vec<LoraChoice>, usize)> {
    let (prompt, tags) = take_tags(prompt).blame_input()?;
    if options.negative.as_deref().is_some_and(has_tags) {
        bad_input!("a <lora:...> tag in the negative prompt would do nothing; move it to the prompt");
    }
    if tags.len() + options.lora.len() > MAX_LORAS {
        bad_input!("a picture can have {MAX_LORAS} LoRAs; give fewer");
    }
    let (mut loras, mut tagged) = (Vec::new(), Vec::new());
    for lora in options.lora.iter().flatten() {
        loras.push(LoraChoice { file: locate(Setting::Lora, Kind::Lora, &lora.name)?, strength: lora.strength });
    }
    for tag in &tags {
        let file = library.find(Kind::Lora, &tag.name)?;
        loras.retain(|lora| !lora.file.path().zip(file.path()).is_some_and(|(listed, tag)| is_same_file(listed, tag)));
        tagged.push(LoraChoice { file, strength: tag.strength });
    }
    loras.extend(tagged);
    Ok((prompt, loras, tags.len()))
}

fn is_same_file(first: &Path, second: &Path) -> bool {
    first.canonicalize().is_ok_and(|first| second.canonicalize().is_ok_and(|second| first == second))
}
