//! A sweep as a TOML file: long option names, with a list for each axis.

use std::path::Path;

use animaflow_pipeline::settings::Spec;
use animaflow_pipeline::{Blame, bad_input, scalar};
use anyhow::{Context, Result, bail, ensure};
use toml::de::{DeTable, DeValue};

use super::Sweep;
use super::axis::Axis;
use crate::batch::text_of;
use crate::score::ClipSource;

const FORMAT: &str = "1";
const BUILT_IN: [(&str, &str); 4] = [
    ("table1", include_str!("../../../../configs/table1.toml")),
    ("table2", include_str!("../../../../configs/table2.toml")),
    ("guided", include_str!("../../../../configs/guided.toml")),
    ("on-demo", include_str!("../../../../configs/on-demo.toml")),
];

impl Sweep {
    /// A file or, where there is none of that name, one of the sweeps in `configs/`.
    pub fn from_config(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy();
        let short = name.trim_start_matches("configs/").trim_end_matches(".toml");
        match BUILT_IN.iter().find(|(built_in, _)| *built_in == short) {
            _ if path.is_file() => Self::from_toml(&name, &text_of(path)?),
            Some((_, text)) => Self::from_toml(&name, text),
            None if path.exists() && !path.is_dir() => Self::from_toml(&name, &text_of(path)?),
            None => bad_input!(
                "{name} is not a file; name a TOML file or one of {}",
                BUILT_IN.map(|(name, _)| name).join(", ")
            ),
        }
    }

    /// `name` is for messages.
    pub fn from_toml(name: &str, text: &str) -> Result<Self> {
        let place =
            |at: usize| format!("{name}, line {}", text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1);
        let table = match DeTable::parse(text) {
            Ok(table) => table.into_inner(),
            Err(error) => {
                bad_input!("{}: this is not TOML: {}", place(error.span().unwrap_or_default().start), error.message())
            }
        };
        let mut entries: Vec<_> = table.iter().collect();
        // A later format may give the other keys new meanings.
        entries.sort_by_key(|(key, _)| (key.get_ref() != "format", key.span().start));
        let mut sweep = Self::default();
        for (key, value) in entries {
            sweep.read(key.get_ref(), value.get_ref()).with_context(|| place(key.span().start)).blame_input()?;
        }
        Ok(sweep)
    }

    fn read(&mut self, key: &str, value: &DeValue) -> Result<()> {
        let one = || scalar(value).with_context(|| format!("{key} takes one value"));
        let table = || value.as_table().with_context(|| format!("write {key} as a table, under the line [{key}]"));
        match key.to_lowercase().replace('_', "-").as_str() {
            "format" => ensure!(one()? == FORMAT, "this release reads format {FORMAT}; update animaflow"),
            "reference" => self.reference = Some(one()?.parse()?),
            "rows" => self.rows = Some(texts(value)?.join(",")),
            "columns" => self.columns = Some(texts(value)?.join(",")),
            "lpips" => self.networks.lpips = Some(one()?.into()),
            "clip-model" => self.networks.clip = Some(ClipSource::Folder(one()?.into())),
            "clip" => {
                if value.as_bool().context("clip is true or false")? {
                    self.networks.clip.get_or_insert(ClipSource::Hub);
                }
            }
            "replace" => {
                for (phrase, others) in table()? {
                    self.replace(phrase.get_ref(), &texts(others.get_ref())?)?;
                }
            }
            "reference-with" => {
                for (key, value) in table()? {
                    texts(value.get_ref())?.iter().try_for_each(|text| self.reference_with.set(key.get_ref(), text))?;
                }
            }
            name => {
                let spec = Spec::named(if matches!(name, "prompts" | "seeds" | "samplers") {
                    &name[..name.len() - 1]
                } else {
                    key
                })?;
                ensure!(self.axis(spec.name).is_none(), "{} is given twice; keep one", spec.name);
                self.axes.push(Axis::setting(spec, &stacks(spec, value)?)?);
            }
        }
        Ok(())
    }
}

/// A list is an axis. Where one value is itself a list, as for `lora` and `sigmas`, an axis is a list of lists.
fn stacks(spec: &Spec, value: &DeValue) -> Result<Vec<Vec<String>>> {
    if !spec.takes_a_list() {
        return Ok(texts(value)?.into_iter().map(|text| vec![text]).collect());
    }
    let stack = |value: &DeValue| texts(value).map(|texts| if spec.repeatable { texts } else { vec![texts.join(",")] });
    match value.as_array().filter(|list| list.iter().any(|item| item.get_ref().is_array())) {
        Some(lists) => lists.iter().map(|list| stack(list.get_ref())).collect(),
        None => Ok(vec![stack(value)?]),
    }
}

fn texts(value: &DeValue) -> Result<Vec<String>> {
    let texts = match value.as_array() {
        Some(list) => list.iter().map(|item| scalar(item.get_ref())).collect(),
        None => scalar(value).map(|text| vec![text]),
    };
    let Some(texts) = texts else { bail!("write a number, a text in quotes, or a list of them") };
    Ok(texts)
}
