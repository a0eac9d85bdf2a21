//! Which models the `[models.NAME]` tables stand for.

use super::Config;

impl Config {
    /// Whether a table says where the model of this name is, and so gives the name its meaning.
    pub fn defines(&self, model: &str) -> bool {
        self.table_of(model).is_some_and(|table| table.model.is_some() || table.dit.is_some())
    }
}
