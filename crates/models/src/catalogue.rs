//! The models that are known by name or by hash.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use animaflow_anima::Part;
use bytesize::ByteSize;
use serde::{Deserialize, Deserializer};

use crate::demo::DEMO;
use crate::hub::{Hub, HubFile};
use crate::location::Location;
use crate::roles::ModelFiles;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalogue {
    default: String,
    #[serde(rename = "model")]
    pub entries: Vec<CatalogueEntry>,
    pub text_encoder: HubFile,
    pub vae: HubFile,
    pub qwen_tokenizer: HubFile,
    pub t5_tokenizer: HubFile,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CatalogueEntry {
    pub name: String,
    #[serde(default)]
    pub aliases: Vec<String>,
    pub description: String,
    /// The tags that its card recommends at the start of a prompt.
    pub quality: Option<String>,
    /// Long option names with their values.
    #[serde(default, deserialize_with = "pairs")]
    pub settings: Vec<(String, String)>,
    /// The sampler, steps and CFG that a distilled model needs, in the same form.
    #[serde(default, deserialize_with = "pairs")]
    pub distilled: Vec<(String, String)>,
    /// The demo has none: it is compiled in.
    pub dit: Option<HubFile>,
}

fn pairs<'de, D: Deserializer<'de>>(table: D) -> Result<Vec<(String, String)>, D::Error> {
    Ok(BTreeMap::deserialize(table)?.into_iter().collect())
}

pub fn catalogue() -> &'static Catalogue {
    static BUILT_IN: LazyLock<Catalogue> = LazyLock::new(|| {
        toml::from_str(include_str!("../../../models/catalogue.toml")).expect("the built-in catalogue is valid")
    });
    &BUILT_IN
}

impl CatalogueEntry {
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.aliases)
    }

    /// The size of the weights that are not in the cache, or `None` if nothing at all is missing.
    fn missing_bytes(&self, hub: &Hub) -> Option<u64> {
        let missing = catalogue().downloads(self).into_iter().filter(|file| !hub.has(file));
        missing.map(|file| file.size.unwrap_or_default()).reduce(|sum, size| sum + size)
    }

    /// A paragraph for `animaflow models`.
    pub fn as_text(&self, hub: &Hub) -> String {
        let default = if self.name == catalogue().default { " (default)" } else { "" };
        let state = match self.missing_bytes(hub) {
            None if self.dit.is_none() => "built in".to_owned(),
            None => "downloaded".to_owned(),
            Some(0) => "a tokenizer to download".to_owned(),
            Some(bytes) => format!("{} to download", ByteSize(bytes).display().si()),
        };
        let quote =
            |value: &str| if value.is_empty() || value.contains(' ') { format!("{value:?}") } else { value.into() };
        let options =
            self.settings.iter().chain(&self.distilled).map(|(key, value)| format!("--{key} {}", quote(value)));
        let licence = self.dit.as_ref().and_then(|file| file.licence.clone()).unwrap_or_default();
        let rows = [
            ("also called", self.aliases.join(", ")),
            ("sets", Vec::from_iter(options).join(" ")),
            ("under the", licence),
        ];
        let rows = rows.iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| format!("  {name:12} {text}\n"));
        format!("{}{default}: {state}\n  {}\n{}", self.name, self.description, rows.collect::<String>())
    }

    pub fn as_json(&self, hub: &Hub) -> serde_json::Value {
        let missing = self.missing_bytes(hub);
        serde_json::json!({
            "name": self.name,
            "aliases": self.aliases,
            "default": self.name == catalogue().default,
            "ready": missing.is_none(),
            "missing_bytes": missing.unwrap_or_default(),
            "settings": self.settings.iter().chain(&self.distilled).cloned().collect::<serde_json::Value>(),
            "licence": self.dit.as_ref().map(|file| &file.licence),
            "sha256": self.dit.as_ref().map(|file| &file.sha256),
        })
    }
}

impl Catalogue {
    pub fn default_entry(&self) -> &CatalogueEntry {
        self.named(&self.default).expect("the catalogue lists its default")
    }

    pub fn named(&self, name: &str) -> Option<&CatalogueEntry> {
        self.entries.iter().find(|entry| entry.names().any(|known| known.eq_ignore_ascii_case(name)))
    }

    /// Where an entry's files come from.
    pub(crate) fn locations(&self, entry: &CatalogueEntry) -> ModelFiles<Location> {
        let Some(dit) = &entry.dit else { return DEMO.map(|source| Location::Local(source.clone())) };
        let Self { text_encoder, vae, qwen_tokenizer, t5_tokenizer, .. } = self;
        ModelFiles { dit, text_encoder, vae, qwen_tokenizer, t5_tokenizer }.map(|&file| Location::Hub(file.clone()))
    }

    /// The official files for one network.
    pub(crate) fn files(&self, part: Part) -> Vec<&HubFile> {
        match part {
            Part::Dit => self.entries.iter().filter_map(|entry| entry.dit.as_ref()).collect(),
            Part::TextEncoder => vec![&self.text_encoder],
            Part::Vae => vec![&self.vae],
        }
    }

    /// The catalogue's own pinned file if `asked` is one of them, and otherwise `asked`.
    pub fn listed(&self, asked: HubFile) -> HubFile {
        let mut files = self.entries.iter().flat_map(|entry| self.downloads(entry));
        files.find(|file| file.answers(&asked)).unwrap_or(asked)
    }

    /// Everything that an entry needs from the hub.
    pub fn downloads(&self, entry: &CatalogueEntry) -> Vec<HubFile> {
        self.locations(entry).each().filter_map(Location::hub_file).cloned().collect()
    }
}
