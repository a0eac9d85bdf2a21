//! The checkpoints and LoRAs on this machine, and whether each fits Anima.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use animaflow_anima::{Lora, Part, Source, Weights, check_fit};
use animaflow_files::message;
use anyhow::Result;
use serde::Serialize;

use crate::catalogue::catalogue;
use crate::folder::Kind;
use crate::hub::{Hub, HubFile};
use crate::library::{Library, is_name};
use crate::listing::{ListedFile, with_slashes};

/// Where ModelSpec and the trainers put them.
const TRIGGER_KEYS: [&str; 5] =
    ["modelspec.trigger_phrase", "trigger_words", "trigger_word", "ss_trigger_words", "instance_prompt"];
const MOST_TAGS: usize = 5;

#[derive(Serialize)]
pub struct InventoryItem {
    /// `checkpoint` or `lora`.
    pub kind: &'static str,
    /// What `--model` or `--lora` takes.
    pub name: String,
    pub path: PathBuf,
    /// Unknown for a LoRA while there is no Anima model to try it on.
    pub fits: Option<bool>,
    pub problem: Option<String>,
    pub trigger_words: Option<String>,
    /// The commonest in its training captions, which is where kohya's trainer leaves the trigger words.
    pub tags: Vec<String>,
}

impl Library {
    /// It reads only headers. `usual` is the library of a command that names a model which is no folder, and `is_taken`
    /// says whether `--model` already means something else by a name.
    pub fn inventory(&self, usual: &Self, is_taken: &dyn Fn(&str) -> bool, hub: &Hub) -> Result<Vec<InventoryItem>> {
        let names_the_checkpoint = |name: &str, found: &ListedFile| {
            catalogue().named(name).is_none() && !is_taken(name) && usual.gives(Kind::Network(Part::Dit), name, found)
        };
        let names_the_lora = |name: &str, found: &ListedFile| {
            let is_unknown = || usual.named(Kind::Lora, name).is_ok_and(|path| path.is_none());
            self.gives(Kind::Lora, name, found) && (usual.gives(Kind::Lora, name, found) || is_unknown())
        };
        let source = |found: &ListedFile| Source::File(found.path.clone());
        let cached = |files: Vec<&HubFile>| {
            Vec::from_iter(files.into_iter().filter_map(|file| hub.cached(file)).map(Source::File))
        };
        let (mut items, mut dits, mut encoders) =
            (Vec::new(), Vec::new(), cached(catalogue().files(Part::TextEncoder)));
        encoders.extend(self.files(Kind::Network(Part::TextEncoder))?.iter().map(source));
        for found in self.files(Kind::Network(Part::Dit))?.iter() {
            let parts = Weights::parts_in(&source(found)).unwrap_or_default();
            if parts.is_empty() || parts.contains(&Part::Dit) {
                encoders.push(source(found));
                let opened = Weights::open(&source(found), Part::Dit).map(|dit| dits.push(dit));
                items.push(InventoryItem::new("checkpoint", found, names_the_checkpoint, Some(opened)));
            }
        }
        dits.extend(cached(catalogue().files(Part::Dit)).iter().flat_map(|source| Weights::open(source, Part::Dit)));
        let encoders: Vec<_> = encoders.iter().flat_map(|source| Weights::open(source, Part::TextEncoder)).collect();
        // Fine-tunes and quantised copies take the same LoRAs.
        let by_size: HashMap<_, _> = dits.iter().map(|dit| (dit.half_precision_bytes(), dit)).collect();
        let with_encoder = |dit| Some((dit, encoders.iter().find(|encoder| check_fit(dit, encoder).is_ok())?));
        let models: Vec<_> = by_size.into_values().filter_map(with_encoder).collect();
        for found in self.files(Kind::Lora)?.iter() {
            let fit = Lora::open(&source(found)).map(|lora| {
                let tries = models
                    .iter()
                    .map(|&(dit, encoder)| lora.apply(0.0, &mut dit.clone(), &mut encoder.clone()).map(drop));
                tries.reduce(Result::or)
            });
            let notes = Weights::notes_in(&source(found)).unwrap_or_default();
            let trigger_words =
                TRIGGER_KEYS.iter().filter_map(|key| notes.get(*key)).find(|words| !words.trim().is_empty()).cloned();
            let tags = notes.get("ss_tag_frequency").map(|counts| commonest(counts)).unwrap_or_default();
            items.push(InventoryItem {
                trigger_words,
                tags,
                ..InventoryItem::new("lora", found, names_the_lora, fit.unwrap_or_else(|error| Some(Err(error))))
            });
        }
        Ok(items)
    }

    /// Whether an option that is given `name` gets this file.
    fn gives(&self, kind: Kind, name: &str, file: &ListedFile) -> bool {
        let is_the_file =
            |path: PathBuf| path == file.path || path.canonicalize().ok() == file.path.canonicalize().ok();
        is_name(name) && !Path::new(name).exists() && self.named(kind, name).ok().flatten().is_some_and(is_the_file)
    }
}

impl InventoryItem {
    fn new(
        kind: &'static str,
        found: &ListedFile,
        works: impl Fn(&str, &ListedFile) -> bool,
        fit: Option<Result<()>>,
    ) -> Self {
        // The shortest name that no other file or model answers to, or else the whole path.
        let parts: Vec<_> = found.path.iter().collect();
        let ends = (0..=parts.len() - found.name.iter().count()).rev().map(|start| PathBuf::from_iter(&parts[start..]));
        let mut names = std::iter::once(found.typed()).chain(ends.map(|end| with_slashes(&end)));
        let whole = || std::path::absolute(&found.path).unwrap_or_default().display().to_string();
        let name = names.find(|name| works(name, found)).unwrap_or_else(whole);
        let (fits, path) = (fit.as_ref().map(Result::is_ok), found.path.clone());
        let problem =
            fit.and_then(Result::err).map(|error| message(&error).replace(&format!("{}: ", path.display()), ""));
        Self { kind, name, path, fits, problem, trigger_words: None, tags: Vec::new() }
    }
}

/// On one line.
impl std::fmt::Display for InventoryItem {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let fit = match (&self.problem, self.fits) {
            (Some(problem), _) => format!("does not fit: {problem}"),
            (None, None) => "not checked, as no Anima model is here".to_owned(),
            (None, Some(_)) => "fits Anima".to_owned(),
        };
        let tags = (!self.tags.is_empty()).then(|| format!("; trained on: {}", self.tags.join(", ")));
        let words =
            self.trigger_words.as_ref().map(|words| format!("; trigger words: {words}")).or(tags).unwrap_or_default();
        f.write_str(&format!("{} {}: {fit}{words:.300}", self.kind, self.name).replace(['\r', '\n'], " "))
    }
}

/// `counts` is JSON: for each folder of captions, how often each tag stands in them.
fn commonest(counts: &str) -> Vec<String> {
    let mut totals: HashMap<String, u64> = HashMap::new();
    let folders: HashMap<String, HashMap<String, u32>> = serde_json::from_str(counts).unwrap_or_default();
    for (tag, count) in folders.into_values().flatten() {
        *totals.entry(tag.trim().to_owned()).or_default() += u64::from(count);
    }
    let mut tags: Vec<_> = totals.into_iter().map(|(tag, count)| (u64::MAX - count, tag)).collect();
    tags.sort();
    tags.into_iter().take(MOST_TAGS).map(|(_, tag)| tag).collect()
}
