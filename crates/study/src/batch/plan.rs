//! A whole prompt file, checked before its first picture.

use std::collections::HashSet;
use std::collections::hash_map::{Entry as Slot, HashMap};
use std::path::Path;
use std::sync::Arc;

use animaflow_pipeline::settings::values::quote;
use animaflow_pipeline::{Engine, Observer, Planner, bad_input, is_bad_input};
use anyhow::Result;

use super::expand::Expander;
use super::problem::Problems;
use super::read::{self, Format};
use super::{Defaults, Output, Planned};
use crate::run::{Identifier, Task, Weights};

/// Only a prompt of more bytes than this can have too many tokens.
const LONG_PROMPT: usize = 2048;

pub struct PromptFile {
    name: String,
    format: Format,
    text: String,
}

/// The pictures of a prompt file, in its order.
pub struct Plan {
    file: String,
    pub pictures: Vec<Planned>,
}

impl PromptFile {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::from_text(path, read::text_of(path)?))
    }

    /// `path` names the file in messages, and its ending gives the format. The text's lines end in `\n`.
    pub fn from_text(path: &Path, text: String) -> Self {
        Self { name: path.display().to_string(), format: Format::of(path, &text), text }
    }

    /// Every job, or an error that lists every mistake. Nothing is downloaded or loaded.
    pub fn plan(&self, defaults: &Defaults, folder_seed: u64, planner: Planner) -> Result<Plan> {
        let mut expander = Expander::new(defaults, folder_seed, planner);
        let (mut pictures, mut problems) = (Vec::new(), Problems::default());
        for entry in self.format.entries(&self.text) {
            let line = entry.line;
            entry.problems.iter().for_each(|(line, message)| problems.add(*line, message));
            if let Some(why) = &entry.passed_over {
                expander.notice(&format!("{}, line {line}: {why}", self.name));
            } else if entry.problems.is_empty() || entry.is_defaults {
                match expander.expand(entry) {
                    Ok(planned) => pictures.extend(planned),
                    Err(error) => problems.add(line, error),
                }
            }
            if problems.is_full() || expander.allowance.is_exceeded {
                break;
            }
        }
        find_shared_names(&pictures, &mut problems);
        problems.into_result(&self.name)?;
        if pictures.is_empty() {
            bad_input!("{} has no prompts; write one on each line", self.name);
        }
        Ok(Plan { file: self.name.clone(), pictures })
    }
}

/// Letter case does not tell names apart, because on Windows and macOS it would not.
fn find_shared_names(pictures: &[Planned], problems: &mut Problems) {
    let (mut lines, mut refused) = (HashMap::new(), HashSet::new());
    for picture in pictures {
        let Output::Named(name) = &picture.output else { continue };
        let first = *lines.entry(name.as_str().to_lowercase()).or_insert(picture.line);
        if first != picture.line && refused.insert(picture.line) {
            let name = quote(name.as_str());
            problems.add(picture.line, format!("output: line {first} is named {name} too; rename one of them"));
        }
    }
}

impl Plan {
    /// Whether every model and LoRA is on this machine, so that [`check`](Self::check) downloads nothing.
    pub fn is_local(&self) -> bool {
        let mut seen = HashSet::new();
        self.pictures
            .iter()
            .map(|picture| &picture.job.model)
            .all(|model| !seen.insert(model.choice()) || model.is_local())
            && self.pictures.iter().all(|picture| picture.job.has_local_additions())
    }

    /// Finds what only the model's files can tell, such as a LoRA that does not fit. No weights are loaded.
    pub fn check(&self, engine: &mut Engine) -> Result<()> {
        let mut problems = Problems::default();
        for group in by_weights(self.pictures.iter(), |picture| picture) {
            let is_long = |picture: &Planned| picture.job.prompt.len().max(picture.job.negative.len()) > LONG_PROMPT;
            let mut check = |picture: &Planned| match engine.check(&picture.job) {
                Err(error) if is_bad_input(&error) => Ok(Some(format!("{error:#}"))),
                result => result.map(|()| None),
            };
            // The short prompts of a group stand or fall together.
            let shared = group.iter().find(|picture| !is_long(picture)).map_or(Ok(None), |picture| check(picture))?;
            for picture in group {
                let own = if shared.is_none() && is_long(picture) { check(picture)? } else { None };
                shared.iter().chain(&own).for_each(|message| problems.add(picture.line, message));
            }
        }
        problems.into_result(&self.file)
    }

    /// The distinct pictures. Those that share their weights stand together, so that each model is loaded once.
    /// This waits for the hashes of the jobs' files, which are remembered from one run to the next.
    pub fn into_tasks(self, observer: Arc<dyn Observer>) -> Result<Vec<Task>> {
        let mut identifier = Identifier::new(observer.clone());
        let (mut tasks, mut first_lines) = (Vec::new(), HashMap::new());
        for picture in by_weights(self.pictures.into_iter(), |picture| picture).into_iter().flatten() {
            let (line, id) = (picture.line, identifier.id(&picture.job)?);
            let task = picture.into_task(id, Some(&self.file));
            match first_lines.entry(task.key()) {
                Slot::Occupied(first) => observer.notice(&format!(
                    "{}: the same job and seed as on line {} give one picture",
                    task.origin.place,
                    first.get()
                )),
                Slot::Vacant(slot) => {
                    slot.insert(line);
                    tasks.push(task);
                }
            }
        }
        Ok(tasks)
    }
}

/// Groups in the order in which they first appear, the LoRAs of one model together.
fn by_weights<T>(items: impl Iterator<Item = T>, picture: impl Fn(&T) -> &Planned) -> Vec<Vec<T>> {
    let (mut models, mut places, mut groups) = (HashMap::new(), HashMap::new(), Vec::<(usize, Vec<T>)>::new());
    for item in items {
        let place = *places.entry(Weights::of(&picture(&item).job)).or_insert_with_key(|weights| {
            let model = *models.entry(weights.model.clone()).or_insert(groups.len());
            groups.push((model, Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups.sort_by_key(|(model, _)| *model);
    groups.into_iter().map(|(_, group)| group).collect()
}
