//! What a dry run says of each picture.

use animaflow_pipeline::Value::{Implied, ModelPart, Picture};
use animaflow_pipeline::settings::OPTIONS;
use serde_json::{Value, json};

use super::{Output, Planned};
use crate::run::Origin;

impl Planned {
    /// `line 3: prompt "a cat", size 832x1216, ...`
    pub fn as_text(&self, with_seed: bool) -> String {
        let shown = self.settings(with_seed).into_iter().filter_map(|(name, value)| {
            let is_plain = name != "prompt" && value.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c));
            match is_plain {
                true => (!value.is_empty()).then(|| format!("{name} {value}")),
                false => Some(format!("{name} {}", json!(value))),
            }
        });
        format!("line {}: {}", self.line, shown.collect::<Vec<_>>().join(", "))
    }

    /// An object with `line` and the settings by their names, as strings or, if repeatable, lists of them.
    pub fn as_json(&self, with_seed: bool) -> String {
        let mut object = Origin::line(None, self.line, self.id.clone()).sign(json!({}));
        for (name, value) in self.settings(with_seed) {
            match &mut object[name] {
                Value::Array(list) => list.push(value.into()),
                slot if OPTIONS.iter().any(|spec| spec.repeatable && spec.name == name) => *slot = json!([value]),
                slot => *slot = value.into(),
            }
        }
        object.to_string()
    }

    fn settings(&self, with_seed: bool) -> Vec<(&'static str, String)> {
        let facts = self.job.facts().into_iter().filter(|fact| with_seed || fact.spec.name != "seed");
        let mut settings = Vec::from_iter(facts.filter_map(|fact| match fact.value {
            Implied(_) => None,
            ModelPart(_) | Picture(_) => Some((fact.spec.name, fact.located())),
            _ => Some((fact.spec.name, fact.shown())),
        }));
        match &self.output {
            Output::Automatic => {}
            Output::Beside(name) => settings.push(("output", name.folder().to_owned())),
            Output::Named(name) => settings.push(("output", name.to_string())),
        }
        settings
    }
}
