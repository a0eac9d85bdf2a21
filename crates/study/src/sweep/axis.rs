//! One setting and the values that it takes. What can be listed is read from the table of options.

use std::collections::HashSet;
use std::path::Path;

use animaflow_pipeline::settings::{Group, Kind, OPTIONS, Spec};
use animaflow_pipeline::{Blame, Settings, bad_input};
use anyhow::{Context, Result};

use super::{MOST_PICTURES, range};
use crate::report::{Dimension, Role};

/// A shared beginning of this many bytes is left out of labels.
const LONG_PREFIX: usize = 24;
const LONGEST_LABEL: usize = 160;

#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    Setting(&'static Spec),
    /// A phrase of the prompt or the negative.
    Phrase(&'a str),
}

/// A setting that does not vary is an axis of one value.
#[derive(Clone, Debug)]
pub struct Axis {
    /// Absent for a phrase, which is the first value.
    spec: Option<&'static Spec>,
    /// Each has one text, or several for a repeatable setting.
    pub values: Vec<Vec<String>>,
}

impl Axis {
    /// Each stack is one value, or several if it holds lists or ranges.
    pub fn setting(spec: &'static Spec, stacks: &[Vec<String>]) -> Result<Self> {
        let (mut values, none) = (Vec::new(), ["none".to_owned()]);
        for stack in stacks {
            let mut crossed = vec![Vec::new()];
            // An empty stack has to hide the list of a lower layer, such as a PNG's.
            let is_empty = spec.repeatable && stack.iter().all(|text| text.trim().is_empty());
            for text in if is_empty { &none[..] } else { stack } {
                let items = items(spec, text).context(spec.name).blame_input()?;
                check_count(spec.name, crossed.len().saturating_mul(items.len()))?;
                items.iter().try_for_each(|item| Settings::default().set(spec.name, item))?;
                let longer = |stack: &Vec<String>| {
                    Vec::from_iter(items.iter().map(|item| [stack, &[item.clone()][..]].concat()))
                };
                crossed = crossed.iter().flat_map(longer).collect();
            }
            values.extend(crossed);
            check_count(spec.name, values.len())?;
        }
        if values.is_empty() {
            bad_input!("{}: the list is empty; give a value, or leave the setting out", spec.name);
        }
        Ok(Self { spec: Some(spec), values })
    }

    /// The phrase as it stands, and then each text in its place.
    pub fn phrase(phrase: &str, others: &[String]) -> Result<Self> {
        if phrase.is_empty() || others.is_empty() {
            bad_input!("replace needs a phrase and what to put in its place, as in --replace red --with blue");
        }
        let texts = [phrase].into_iter().chain(others.iter().map(String::as_str).filter(|other| *other != phrase));
        Ok(Self { spec: None, values: texts.map(|text| vec![text.to_owned()]).collect() })
    }

    pub fn target(&self) -> Target<'_> {
        self.spec.map_or_else(|| Target::Phrase(&self.values[0][0]), Target::Setting)
    }

    pub fn name(&self) -> &'static str {
        self.spec.map_or("phrase", |spec| spec.name)
    }

    /// Costlier changes have lower ranks. Their axes change more slowly, in the work and on the sheet.
    pub fn rank(&self, role: Role) -> (bool, u8, bool, usize) {
        let Some(spec) = self.spec else { return (false, 2, false, 0) };
        let cost = match spec.group {
            Group::Model => 0,
            _ if spec.kind == Kind::Text => 1,
            Group::Picture | Group::Sampling => 3,
        };
        let listed = OPTIONS.iter().position(|other| other.name == spec.name).unwrap_or_default();
        (role == Role::Method, cost, spec.name == "steps", listed)
    }

    pub fn dimension(&self, name: String, role: Role) -> Dimension {
        let mut values: Vec<_> = self.values.iter().map(|stack| stack.join(" + ")).collect();
        let file_name = |text: &String| Path::new(text).file_name().unwrap_or_default().to_string_lossy().into_owned();
        if self.spec.is_some_and(Spec::is_path) {
            let names = self.values.iter().map(|stack| Vec::from_iter(stack.iter().map(file_name)).join(" + "));
            let names: Vec<_> = names.map(|name| name.replace(".safetensors", "")).collect();
            if names.iter().collect::<HashSet<_>>().len() == names.len() {
                values = names;
            }
        }
        let shared = shared_beginning(&values);
        let is_text = self.spec.is_none_or(|spec| spec.kind == Kind::Text);
        let shorten = |label: &String| {
            let rest = &label[shared..];
            let kept = &rest[..rest.floor_char_boundary(LONGEST_LABEL)];
            let [before, after] = [shared > 0, kept.len() < rest.len()].map(|is_cut| if is_cut { "…" } else { "" });
            match is_text {
                true => format!("“{before}{kept}{after}”"),
                false => format!("{before}{kept}{after}"),
            }
        };
        Dimension { name, role, labels: values.iter().map(shorten).collect(), values }
    }
}

fn check_count(name: &str, count: usize) -> Result<()> {
    if count > MOST_PICTURES {
        bad_input!("{name} has {count} values, and a sweep at most {MOST_PICTURES} pictures; give fewer");
    }
    Ok(())
}

/// The values that a text stands for. Commas separate numbers and names, and never split text or a path.
fn items(spec: &Spec, text: &str) -> Result<Vec<String>> {
    match spec.kind {
        Kind::Whole | Kind::Number | Kind::FactorOrSize => numbers(text),
        Kind::Name | Kind::Size => Ok(list(text).map(str::to_owned).collect()),
        Kind::PathAndStrength => {
            let mut splits = text.match_indices(':').map(|(at, _)| (&text[..at], &text[at + 1..]));
            match splits.find(|(_, strengths)| strengths.split(',').all(range::is_number_or_range)) {
                Some((file, strengths)) => {
                    Ok(numbers(strengths)?.iter().map(|each| format!("{file}:{each}")).collect())
                }
                None => Ok(vec![text.to_owned()]),
            }
        }
        Kind::Text | Kind::Numbers | Kind::Path => Ok(vec![text.to_owned()]),
    }
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn numbers(text: &str) -> Result<Vec<String>> {
    let mut values = Vec::new();
    for item in list(text) {
        values.extend(range::expand(item).unwrap_or_else(|| Ok(vec![item.to_owned()]))?);
        check_count("the list", values.len())?;
    }
    Ok(values)
}

/// The length of the whole words that all labels begin with, if that is long.
fn shared_beginning(labels: &[String]) -> usize {
    let first = &labels[0];
    let common = |label: &String| first.bytes().zip(label.bytes()).take_while(|(a, b)| a == b).count();
    let length = first.floor_char_boundary(labels.iter().map(common).min().unwrap_or(0));
    first[..length].rfind([' ', '/']).map(|at| at + 1).filter(|&length| length >= LONG_PREFIX).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn axis(name: &str, texts: &[&str]) -> Result<Axis> {
        Axis::setting(Spec::named(name)?, &Vec::from_iter(texts.iter().map(|text| vec![text.to_string()])))
    }

    #[test]
    fn commas_split_numbers_and_names_only() {
        let cases: [(_, _, &[&str]); 9] = [
            ("steps", "4, 8..12:2,", &["4", "8", "10", "12"]),
            ("sampler", "euler,flow_wls_5:gamma=0.7", &["euler", "flow_wls_5:gamma=0.7"]),
            ("size", "16x16,32x16", &["16x16", "32x16"]),
            ("negative", "blurry, 1..3", &["blurry, 1..3"]),
            ("dit", "a,b.safetensors", &["a,b.safetensors"]),
            ("lora", "a,b.safetensors", &["a,b.safetensors"]),
            ("lora", "hf:a/b/c:-1,0..1:0.5", &["hf:a/b/c:-1", "hf:a/b/c:0", "hf:a/b/c:0.5", "hf:a/b/c:1"]),
            ("lora", "", &["none"]),
            ("sigmas", "1,0.5,0", &["1,0.5,0"]),
        ];
        for (name, text, values) in cases {
            assert_eq!(axis(name, &[text]).unwrap().values.concat(), values);
        }
    }

    #[test]
    fn every_value_is_checked() {
        for (name, text, words) in [("steps", "4,0", "\"0\""), ("cfg", "5..1", "empty"), ("seed", ",", "empty")] {
            let error = axis(name, &[text]).unwrap_err();
            assert!(animaflow_pipeline::is_bad_input(&error) && format!("{error:#}").contains(words), "{error:#}");
        }
    }

    #[test]
    fn labels_keep_what_differs() {
        let labels = |name, texts: &[&str]| axis(name, texts).unwrap().dimension(String::new(), Role::Repeat).labels;
        let prompts = ["masterpiece, best quality, a cat", "masterpiece, best quality, a cow"];
        assert_eq!(labels("prompt", &prompts), ["“…cat”", "“…cow”"]);
        assert_eq!(labels("dit", &["/home/me/a.safetensors", "b.gguf"]), ["a", "b.gguf"]);
        assert_eq!(labels("dit", &["one/a.gguf", "two/a.gguf"]), ["one/a.gguf", "two/a.gguf"]);
    }
}
