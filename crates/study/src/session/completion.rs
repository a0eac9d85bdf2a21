//! What the word before the cursor could become.

use animaflow_pipeline::Config;
use animaflow_pipeline::models::{Kind, Model, catalogue};
use animaflow_pipeline::settings::{OPTIONS, Spec};
use animaflow_sampler::{Sampler, Scheduler};

use super::COMMANDS;

/// The names that each option takes.
#[derive(Default)]
pub struct Words(Vec<(&'static str, Vec<String>)>);

impl Words {
    pub(super) fn new(config: &Config, model: Option<&Model>) -> Self {
        let files = |kind| model.and_then(|model| model.library().names(kind).ok()).unwrap_or_default();
        let models = catalogue().entries.iter().map(|entry| entry.name.clone()).chain(config.models.keys().cloned());
        Self(vec![
            ("sampler", Sampler::all().iter().map(ToString::to_string).collect()),
            ("scheduler", Scheduler::ALL.iter().map(ToString::to_string).collect()),
            ("preset", config.presets.keys().cloned().collect()),
            ("model", models.collect()),
            ("lora", files(Kind::Lora)),
            ("upscaler", files(Kind::Upscaler)),
            ("control", files(Kind::Control)),
        ])
    }

    /// Where the word starts, and its completions. With none, it may be a file's path.
    pub fn complete(&self, before: &str) -> (usize, Vec<String>) {
        let start = before.rfind(' ').map_or(0, |at| at + 1);
        let option =
            before[..start].split_whitespace().next_back().and_then(|word| Spec::find(word.strip_prefix("--")?));
        let tag = before.rfind("<lora:").map(|at| at + "<lora:".len()).filter(|&at| !before[at..].contains([':', '>']));
        let named = |option: &str| {
            self.0.iter().filter(|(name, _)| *name == option).flat_map(|(_, names)| names.clone()).collect()
        };
        let (start, all): (_, Vec<String>) = match (tag, option) {
            (Some(start), _) => (start, named("lora")),
            _ if start == 0 && before.starts_with('/') => (0, COMMANDS.map(String::from).into()),
            _ if before[start..].starts_with("--") => {
                (start, OPTIONS.iter().map(|spec| format!("--{}", spec.name)).collect())
            }
            (None, option) => (start, named(option.map_or("", |spec| spec.name))),
        };
        let typed = before[start..].to_lowercase();
        let begins = |name: &str| name.to_lowercase().starts_with(&typed);
        (start, all.into_iter().filter(|name| begins(name) || name.rsplit('/').next().is_some_and(begins)).collect())
    }
}
