//! JSON Lines: an object on each line.

use std::fmt;

use animaflow_files::quote;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;

use crate::entry::Entry;

pub fn entries(text: &str) -> Box<dyn Iterator<Item = Entry> + '_> {
    let first = text.lines().zip(1..).find(|(line, _)| !line.trim().is_empty());
    if let Some((_, number)) = first.filter(|(line, _)| line.trim().starts_with('[') || line.trim() == "{") {
        let message = "this is one JSON document; put an object on each line, as `jq -c '.[]'` does with a list";
        return Box::new([Entry::broken(number, message)].into_iter());
    }
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()).zip(1..);
    Box::new(
        lines
            .filter(|(line, _)| !line.is_empty() && !line.starts_with(['#', '`']))
            .map(|(line, number)| entry(number, line)),
    )
}

/// Whether the line starts with `{"key":`, which no prompt does.
pub fn starts_an_object(line: &str) -> bool {
    let key = line.strip_prefix('{').and_then(|rest| rest.trim_start().strip_prefix('"'));
    key.and_then(|key| key.split_once('"')).is_some_and(|(_, after)| after.trim_start().starts_with(':'))
}

pub fn entry(number: usize, line: &str) -> Entry {
    let mut entry = Entry::at(number);
    let mut reader = serde_json::Deserializer::from_str(line);
    match reader.deserialize_map(Fields(&mut entry)).and_then(|()| reader.end()) {
        Ok(()) => entry,
        Err(error) if error.is_data() => Entry::broken(number, r#"this is no JSON object; write {"prompt": "a cat"}"#),
        Err(error) => Entry::broken(number, format!("this is not JSON: {error}").replace("line 1 column", "column")),
    }
}

/// Takes the keys one by one, where a map would hide a repeated one.
struct Fields<'a>(&'a mut Entry);

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        let (line, entry) = (self.0.line, self.0);
        while let Some((key, value)) = map.next_entry::<String, Value>()? {
            if key.eq_ignore_ascii_case("id") {
                entry.id = Some(value);
                continue;
            }
            let list = value.as_array().and_then(|values| values.iter().map(scalar).collect::<Option<Vec<_>>>());
            match (scalar(&value), list) {
                (Some(value), _) => entry.set(line, &key, &value),
                (_, Some(values)) => entry.set_list(line, &key, values),
                _ if value.is_null() => {}
                _ => entry.refuse(line, format!("{} must be a string, a number or a list of them", quote(&key))),
            }
        }
        Ok(())
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}
