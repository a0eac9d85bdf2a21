//! From the config file's text to a [`Config`]. The first mistake ends the reading, and is told with its line.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::de::{DeTable, DeValue};

use super::{Config, ConfigOption, model_key};
use crate::models::expand_home;
use crate::settings::table::{FROM, IMAGE, LORA, MASK, PRESET, PROMPT};
use crate::settings::values::quote;
use crate::settings::{Kind, Spec};
use crate::{Blame, Settings, bad_input};

const VERSION: &str = "1";
const MOST_BYTES: u64 = 1 << 20;
/// The options outside a job that can have a default.
const OPTIONS: [&str; 9] =
    ["device", "output", "format", "quality", "preview", "preview-file", "wildcards", "save-latent", "no-metadata"];

/// A key with its value, and the tables that it stands in.
struct Item<'a> {
    line: usize,
    tables: Vec<String>,
    key: String,
    /// `None` stands for the heading of the innermost table.
    value: Option<DeValue<'a>>,
}

impl Config {
    /// A file that does not exist is an empty one.
    pub fn read(path: &Path) -> Result<Self> {
        let (shown, mut bytes) = (path.display(), Vec::new());
        match File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes)) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) => bad_input!("{shown}: cannot read it: {error}; --no-config goes without it"),
            Ok(length) if length as u64 > MOST_BYTES => bad_input!("{shown}: it is over 1 MiB; shorten it"),
            Ok(_) => {}
        }
        Self::parse(path, &encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
    }

    /// The config of a file at `path` with this text.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut config = Self { path: path.to_owned(), text: text.to_owned(), ..Self::default() };
        config.add(text).map(|()| config).map_err(|error| anyhow!("{}{error:#}", path.display())).blame_input()
    }

    pub(super) fn add(&mut self, text: &str) -> Result<()> {
        let at = |line: usize| format!(", line {line}");
        if let Some(index) = text.lines().position(|line| line.contains(['\u{fffd}', '\0'])) {
            bail!("{}: this is not UTF-8 text; save the file as UTF-8", at(index + 1));
        }
        let mut items = items(text)?;
        // A later release's file is refused as such, and a preset is complete before it is used.
        items.sort_by_key(|item| (!item.is_version(), !item.is_in("preset"), item.line));
        items.iter().try_for_each(|item| self.take(item).with_context(|| at(item.line)))?;
        self.defaults = self.with_preset(&self.defaults)?;
        let tables = self.models.iter().map(|(name, table)| Ok((name.clone(), self.with_preset(table)?)));
        self.models = tables.collect::<Result<_>>()?;
        Ok(())
    }

    fn take(&mut self, item: &Item) -> Result<()> {
        // A name with a dot, as in `[model.anima-base-v1.0]`, is to TOML a table within a table.
        let name = item.tables.get(1..).unwrap_or_default().join(".");
        let is_named = !name.is_empty() && (item.is_in("preset") || item.is_in("model"));
        let Some(value) = &item.value else {
            ensure!(
                item.is_in("preset") || item.is_in("model") || item.is_in("default") && name.is_empty(),
                "there is no table {}; put defaults above all tables, and others in [preset.NAME] or [model.NAME]",
                quote(&item.tables.join("."))
            );
            if is_named && item.is_in("preset") {
                self.presets.insert(name.to_lowercase(), Settings::default());
            }
            return Ok(());
        };
        let values = values(&item.key, value)?;
        if item.tables.is_empty() || item.is_in("default") {
            return self.take_default(item, &values);
        }
        ensure!(is_named, "[{0}] needs a name, as in [{0}.NAME]", item.tables[0]);
        ensure!(
            self.folders(&item.key).is_none() && !OPTIONS.contains(&item.key.as_str()),
            "{} cannot stand in a table; move it above the first [table]",
            item.key
        );
        ensure!(!(item.is_in("preset") && item.key == PRESET.name), "a preset cannot name another; copy its settings");
        let setting = self.setting(item, &values)?;
        match item.is_in("preset") {
            true => join(self.presets.entry(name.to_lowercase()).or_default(), &setting),
            false => join(self.models.entry(model_key(&name)).or_default(), &setting),
        }
    }

    fn take_default(&mut self, item: &Item, values: &[String]) -> Result<()> {
        let paths: Vec<_> = values.iter().map(|value| self.folder().join(expand_home(value))).collect();
        if item.is_version() {
            ensure!(values == [VERSION], "this release reads version {VERSION} of the file; update animaflow");
        } else if let Some(folders) = self.folders(&item.key) {
            folders.extend(paths);
        } else if let Some(name) = OPTIONS.into_iter().find(|name| *name == item.key) {
            let [value] = values else { bail!("{name} takes one value, not a list") };
            ensure!(self.options.iter().all(|option| option.name != name), "{name} is given twice; keep one");
            let value = match name {
                // It can only be a folder, since every picture goes there.
                "output" => paths[0].join("").to_string_lossy().into_owned(),
                "preview-file" => paths[0].to_string_lossy().into_owned(),
                _ => value.clone(),
            };
            self.options.push(ConfigOption { name, value, line: item.line });
        } else {
            let setting = self.setting(item, values)?;
            join(&mut self.defaults, &setting)?;
        }
        Ok(())
    }

    fn folders(&mut self, key: &str) -> Option<&mut Vec<PathBuf>> {
        match key.trim_end_matches('s') {
            "model-dir" => Some(&mut self.folders.models),
            "lora-dir" => Some(&mut self.folders.loras),
            "wildcard-dir" => Some(&mut self.wildcard_folders),
            _ => None,
        }
    }

    fn setting(&mut self, item: &Item, values: &[String]) -> Result<Settings> {
        let spec = Spec::named(&item.key)?;
        ensure!(
            ![PROMPT.name, FROM.name, IMAGE.name, MASK.name].contains(&spec.name),
            "{} belongs to one picture; give it on the command line",
            spec.name
        );
        let values = match (spec.kind, values) {
            (_, []) if spec.name == LORA.name => vec!["none".to_owned()],
            (Kind::Numbers, _) => vec![values.join(",")],
            (Kind::Size, _) => vec![values.join("x")],
            _ if values.len() != 1 && !spec.repeatable => bail!("{} takes one value, not a list", spec.name),
            _ if spec.is_path() => values.iter().map(|value| self.anchored(value)).collect(),
            _ => values.to_vec(),
        };
        let setting = Settings::from_pairs(values.iter().map(|value| (spec.name, value)))?;
        let files = values.into_iter().filter(|_| spec.is_path());
        self.files.extend(files.map(|value| ConfigOption { name: spec.name, value, line: item.line }));
        self.with_preset(&setting).map(|_| setting)
    }

    /// A path counts from the config's folder, since the program is run from anywhere. Anything else is a name.
    fn anchored(&self, value: &str) -> String {
        let file = value.split(':').next().unwrap_or_default();
        let is_path = value.starts_with('.') || !file.is_empty() && self.folder().join(file).exists();
        if is_path { self.folder().join(value).to_string_lossy().into_owned() } else { value.to_owned() }
    }
}

impl Item<'_> {
    /// The plural is understood too.
    fn is_in(&self, table: &str) -> bool {
        self.tables.first().is_some_and(|first| first.to_lowercase().trim_end_matches('s') == table)
    }

    /// Our other files call their version `format`, which here is also the pictures' format.
    fn is_version(&self) -> bool {
        let is_number = matches!(self.value, Some(DeValue::Integer(_)));
        self.tables.is_empty() && (self.key == "version" || self.key == "format" && is_number)
    }
}

fn join(table: &mut Settings, setting: &Settings) -> Result<()> {
    if let Some((name, _)) = setting.iter().find(|(name, _)| table.get(name).is_some()) {
        bail!("{name} is given twice; keep one");
    }
    setting.iter().try_for_each(|(name, value)| table.set(name, value))
}

fn values(key: &str, value: &DeValue) -> Result<Vec<String>> {
    let values = match value.as_array() {
        Some(list) => list.iter().map(|item| scalar(item.get_ref())).collect(),
        None => scalar(value).map(|value| vec![value]),
    };
    let values: Vec<_> =
        values.with_context(|| format!("{} needs a number, a text in quotes or a list", quote(key)))?;
    // As in "C:\new\files", where TOML reads \n and \f as one character each.
    let is_text = Spec::find(key).is_some_and(|spec| spec.kind == Kind::Text);
    ensure!(is_text || !values.concat().contains(char::is_control), "{key}: {BACKSLASHES}");
    Ok(values)
}

const BACKSLASHES: &str = r"put a text with backslashes in single quotes, as in 'C:\models'";

/// A TOML value as the command line would take it, unless it is a list, a table or a date.
pub fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(
            i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |n| n.to_string()),
        ),
        DeValue::Float(number) => Some(number.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

/// TOML forbids `model = "x"` beside `[model.x]`, and users need both. So the part above the tables is parsed apart.
fn items(text: &str) -> Result<Vec<Item<'_>>> {
    let above: usize =
        text.split_inclusive('\n').take_while(|line| !line.trim_start().starts_with('[')).map(str::len).sum();
    let cut = if DeTable::parse(text).is_ok() { 0 } else { above };
    let ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let mut items = Vec::new();
    for (start, part) in [(0, &text[..cut]), (cut, &text[cut..])] {
        let line_at = |position: usize| 1 + ends.partition_point(|&end| end < start + position);
        let table = DeTable::parse(part).map_err(|error| {
            let line = line_at(error.span().unwrap_or_default().start);
            let has_backslash = text.lines().nth(line - 1).is_some_and(|line| line.contains('\\'));
            let remedy =
                if has_backslash { BACKSLASHES } else { r#"write each setting once, as in size = "832x1216""# };
            anyhow!(", line {line}: this is not TOML: {}; {remedy}", error.message().replace('\n', ", "))
        })?;
        flatten(table.into_inner(), &[], &line_at, &mut items);
    }
    Ok(items)
}

fn flatten<'a>(table: DeTable<'a>, tables: &[String], line_at: &dyn Fn(usize) -> usize, items: &mut Vec<Item<'a>>) {
    for (key, value) in table {
        let (line, written) = (line_at(key.span().start), key.get_ref().to_string());
        match value.into_inner() {
            DeValue::Table(inner) => {
                let tables = [tables, &[written]].concat();
                items.push(Item { line, tables: tables.clone(), key: String::new(), value: None });
                flatten(inner, &tables, line_at, items);
            }
            value => {
                let key = written.trim_start_matches('-').to_lowercase().replace(['_', ' '], "-");
                items.push(Item { line, tables: tables.to_vec(), key, value: Some(value) });
            }
        }
    }
}
