//! One line, row or table of a prompt file, whatever the format.

use std::borrow::Cow;
use std::fmt::Display;

use animaflow_pipeline::settings::table::{SAMPLER, SCHEDULER};
use animaflow_pipeline::settings::values::{self, quote};
use animaflow_pipeline::settings::{Kind, Spec};
use animaflow_pipeline::{Settings, bad_input};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Wildcards, read};
use crate::run::digest;

/// What sd-scripts, A1111 and other people call our settings, beyond the aliases of the command line.
const FOREIGN_NAMES: [(&str, &str); 6] = [
    ("scale", "cfg"),
    ("sample-steps", "steps"),
    ("sample-sampler", "sampler"),
    ("flow-shift", "shift"),
    ("positive", "prompt"),
    ("positive-prompt", "prompt"),
];

const NOTES: [&str; 5] = ["note", "comment", "remark", "title", "id"];
const OF_THE_WHOLE_RUN: [&str; 5] = ["device", "overwrite", "save-latent", "no-metadata", "json"];

#[derive(Clone, Copy, Debug)]
pub enum Key {
    Setting(&'static Spec),
    Output,
    Wildcards,
    /// A1111's, which multiplies the count.
    BatchSize,
    /// The user's own remarks.
    Note,
}

impl Key {
    pub fn named(key: &str) -> Result<Self> {
        let name = key.trim().to_lowercase().replace(['_', ' '], "-");
        match name.as_str() {
            "output" | "name" | "filename" | "file-name" => Ok(Self::Output),
            "wildcards" => Ok(Self::Wildcards),
            "batch-size" => Ok(Self::BatchSize),
            _ if OF_THE_WHOLE_RUN.contains(&name.as_str()) => {
                bail!("{name} holds for the whole run; give it as a flag")
            }
            _ if name.starts_with('#') || NOTES.contains(&name.trim_end_matches('s')) => Ok(Self::Note),
            _ => {
                let ours = FOREIGN_NAMES.iter().find(|(foreign, _)| *foreign == name).map_or(key, |(_, ours)| ours);
                Spec::named(ours).map(Self::Setting)
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Setting(spec) => spec.name,
            Self::Output => "output",
            Self::Wildcards => "wildcards",
            Self::BatchSize => "batch-size",
            Self::Note => "note",
        }
    }

    pub fn is_repeatable(self) -> bool {
        matches!(self, Self::Note | Self::Setting(Spec { repeatable: true, .. }))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub line: usize,
    pub settings: Settings,
    /// It gave an empty list, which hides the default one.
    pub has_no_loras: bool,
    pub batch_size: Option<u64>,
    pub output: Option<String>,
    pub wildcards: Option<Wildcards>,
    /// Lines and messages.
    pub problems: Vec<(usize, String)>,
    /// It is no job, and the user is told this.
    pub passed_over: Option<String>,
    /// A script's own name for the line.
    pub id: Option<Value>,
    /// A TOML file's own defaults are an entry too. They hold for the entries that follow.
    pub is_defaults: bool,
}

/// What one line of text or JSON says: a prompt with options, or options alone.
#[derive(Clone, Debug, Default)]
pub struct Line {
    pub settings: Settings,
    pub output: Option<String>,
    pub wildcards: Option<Wildcards>,
}

impl Line {
    /// A blank line or a comment gives `None`.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let Some(entry) = read::line(0, text).map(Entry::sound).transpose()? else { return Ok(None) };
        let Entry { mut settings, output, wildcards, .. } = entry;
        if let Some(size) = entry.batch_size {
            settings.set("count", &(settings.count() * size).to_string())?;
        }
        Ok(Some(Self { settings, output, wildcards }))
    }
}

impl Entry {
    pub fn at(line: usize) -> Self {
        Self { line, ..Self::default() }
    }

    pub fn broken(line: usize, message: impl Display) -> Self {
        let mut entry = Self::at(line);
        entry.refuse(line, message);
        entry
    }

    pub fn passed_over(line: usize, why: impl Display) -> Self {
        Self { passed_over: Some(why.to_string()), ..Self::at(line) }
    }

    /// The entry, or all its problems as one error.
    pub fn sound(self) -> Result<Self> {
        if !self.problems.is_empty() {
            bad_input!("{}", self.problems.into_iter().map(|(_, message)| message).collect::<Vec<_>>().join("; "));
        }
        Ok(self)
    }

    pub fn refuse(&mut self, line: usize, message: impl Display) {
        self.problems.push((line, format!("{message:#}")));
    }

    /// Sets a value, or notes what is wrong with it.
    pub fn set(&mut self, line: usize, key: &str, value: &str) {
        if let Err(error) = Key::named(key).and_then(|key| self.try_set(key, value)) {
            self.refuse(line, error);
        }
    }

    /// Sets the values of a repeatable setting, the two sides of `size`, or the levels of `sigmas`.
    pub fn set_list(&mut self, line: usize, key: &str, values: &[String]) {
        match Key::named(key) {
            Ok(key) if key.name() == "lora" && values.is_empty() => self.has_no_loras = true,
            Ok(known) if known.is_repeatable() => values.iter().for_each(|value| self.set(line, key, value)),
            Ok(Key::Setting(Spec { kind: Kind::Numbers, .. })) => self.set(line, key, &values.join(",")),
            Ok(Key::Setting(Spec { kind: Kind::Size, .. })) => self.set(line, key, &values.join("x")),
            Ok(key) => self.refuse(line, format!("{} takes one value, not a list", key.name())),
            Err(error) => self.refuse(line, error),
        }
    }

    pub fn try_set(&mut self, key: Key, value: &str) -> Result<()> {
        ensure!(key.is_repeatable() || !self.has(key), "{} is given twice; keep one", key.name());
        match key {
            Key::Setting(spec)
                if *spec == *SAMPLER
                    && let Some((sampler, scheduler)) = values::joined_sampler(value) =>
            {
                self.settings.set(spec.name, &sampler.to_string())?;
                self.try_set(Key::Setting(&SCHEDULER), &scheduler.to_string())?;
            }
            Key::Setting(spec) => self.settings.set(spec.name, &plain_number(spec, value)?)?,
            Key::Output => self.output = Some(value.trim().to_owned()).filter(|name| !name.is_empty()),
            Key::Wildcards => self.wildcards = Some(value.parse()?),
            Key::BatchSize => {
                let count = plain_number(Spec::named("count")?, value)?;
                self.batch_size = Some(values::count(count.trim()).context(key.name())?);
            }
            Key::Note => {}
        }
        Ok(())
    }

    /// A digest of what the entry says, however it is spelled. `count` is left out, so that raising it adds pictures.
    pub fn digest(&self) -> u128 {
        let settings = self.settings.iter().filter(|(name, _)| !matches!(*name, "count" | "seed"));
        let parts = settings.chain(self.output.as_deref().map(|name| ("output", name))).flat_map(|(name, value)| {
            [Cow::from(name), value.parse::<f64>().map_or(Cow::from(value), |number| number.to_string().into())]
        });
        digest(parts.map(|part| part.into_owned()))
    }

    fn has(&self, key: Key) -> bool {
        match key.name() {
            "output" => self.output.is_some(),
            "wildcards" => self.wildcards.is_some(),
            "batch-size" => self.batch_size.is_some(),
            "size" => self.settings.get("width").or(self.settings.get("height")).is_some(),
            name => self.settings.get(name).is_some(),
        }
    }
}

/// Reads `20.0`, as spreadsheets and scripts write 20. `1.000` may be one or a thousand, and is left to be refused.
fn plain_number<'a>(spec: &Spec, value: &'a str) -> Result<Cow<'a, str>> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let parts = value.trim().split_once('.').filter(|(whole, _)| is_digits(whole.trim_start_matches('-')));
    Ok(match (spec.kind, parts) {
        (Kind::Whole, Some((whole, "0" | "00"))) => whole.into(),
        (Kind::Whole, Some((_, rest))) if rest.contains("E+") => bail!(
            "{}: a spreadsheet has rounded {}; format the column as text and enter the number again",
            spec.name,
            quote(value)
        ),
        _ => value.into(),
    })
}
