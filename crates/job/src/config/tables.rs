//! Which models the `[models.NAME]` tables stand for.

use std::collections::HashSet;

use animaflow_files::naming::file_name;
use animaflow_files::quote;
use animaflow_models::{Kind, Library, Part, catalogue};
use anyhow::Result;

use super::{Config, model_key};

impl Config {
    /// Whether a table says where the model of this name is, and so gives the name its meaning.
    pub fn defines(&self, model: &str) -> bool {
        self.table_of(model).is_some_and(|table| table.model.is_some() || table.dit.is_some())
    }

    /// A line for each table whose name is that of no model in the catalogue, in `library` or in this file.
    pub fn unmatched_tables(&self, library: &Library) -> Result<Vec<String>> {
        let tables = [&self.defaults].into_iter().chain(self.presets.values()).chain(self.models.values());
        let named = tables.flat_map(|table| [&table.model, &table.dit]).flatten().map(Into::into);
        let paths = library.files(Kind::Network(Part::Dit))?.into_iter().map(|file| file.path).chain(named);
        let names = paths.flat_map(|path| [file_name(&path), file_name(&path.with_extension(""))]);
        let known: HashSet<_> = names.map(|name| model_key(&name)).collect();
        let is_known = |name: &str| known.contains(name) || catalogue().named(name).is_some() || self.defines(name);
        let line = |name: &String| {
            let (path, name) = (self.path.display(), quote(name));
            format!("{path}: [models.{name}] matches no model in the catalogue or your folders; check the name")
        };
        Ok(self.models.keys().filter(|name| !is_known(name)).map(line).collect())
    }
}
