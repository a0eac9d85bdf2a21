//! A program's settings as a JSON object, from which each that is read is taken out, so that the rest can be named.

use serde_json::{Map, Value};

use super::Metadata;
use crate::options::Setting;

pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn of(json: Value) -> Option<Self> {
        if let Value::Object(fields) = json { Some(Self(fields)) } else { None }
    }

    pub fn take_json(&mut self, key: &str) -> Value {
        self.0.remove(key).unwrap_or_default()
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        text(&self.take_json(key))
    }

    pub fn number(&mut self, key: &str) -> Option<f64> {
        self.take(key)?.parse().ok()
    }

    /// A list, or one text with commas.
    pub fn take_list(&mut self, key: &str) -> Vec<String> {
        match self.take_json(key) {
            Value::Array(items) => items.iter().filter_map(text).collect(),
            one => text(&one).unwrap_or_default().split_terminator(',').map(|item| item.trim().to_owned()).collect(),
        }
    }

    pub fn read(&mut self, settings: &[(&str, Setting)], metadata: &mut Metadata) {
        for &(key, setting) in settings {
            self.take(key).inspect(|value| metadata.set(setting, value));
        }
    }

    pub fn read_size(&mut self, metadata: &mut Metadata) {
        if let Some((width, height)) = self.take("width").zip(self.take("height")) {
            metadata.set(Setting::Size, &format!("{width}x{height}"));
        }
    }

    /// `harmless` keys change nothing whatever their value, and `neutral` ones with this value.
    pub fn name_the_rest(self, harmless: &[&str], neutral: &[(&str, &str)], metadata: &mut Metadata) {
        for (key, value) in self.0.iter().filter_map(|(key, value)| Some((key.as_str(), text(value)?))) {
            if !harmless.contains(&key) && !neutral.contains(&(key, &value)) && !["", "[]", "{}"].contains(&&*value) {
                metadata.refuse(key, &value);
            }
        }
    }
}

/// As a setting is written: 4.0 is our 4.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        Value::Number(number) if number.is_f64() => number.as_f64().map(|number| number.to_string()),
        other => Some(other.to_string()),
    }
}
