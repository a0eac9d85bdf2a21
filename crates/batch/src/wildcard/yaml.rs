//! The lists of a YAML or JSON wildcard file.

use std::collections::BTreeMap;
use std::str::Chars;

use anyhow::{Result, anyhow, bail, ensure};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use super::template::MOST_NESTING;

const MOST_KEY_BYTES: usize = 1024;
const UNQUOTED: &str = "YAML takes the {, [, !, & or : of this choice for its own; put the choice in quotes";

/// By the keys that lead to it, joined with `/`: each list's choices with their line numbers, or its first mistake.
pub type Lists = BTreeMap<String, Result<Vec<(usize, String)>, String>>;

/// An error starts with its line.
pub fn lists(text: &str) -> Result<Lists> {
    let mut reader = ListReader { parser: Parser::new_from_str(text), line: 0, lists: Lists::new() };
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(reader.lists),
            event => reader.value(event, "", 0)?,
        }
    }
}

struct ListReader<'a> {
    parser: Parser<Chars<'a>>,
    /// That of the last event.
    line: usize,
    lists: Lists,
}

impl ListReader<'_> {
    fn next(&mut self) -> Result<Event> {
        let token = self.parser.next_token();
        let (event, mark) = token.map_err(|error| anyhow!("line {}: {}", error.marker().line(), error.info()))?;
        self.line = mark.line();
        Ok(event)
    }

    /// Reads the value that starts with `event`.
    fn value(&mut self, event: Event, keys: &str, depth: usize) -> Result<()> {
        ensure!(depth <= MOST_NESTING, "line {}: it is nested over {MOST_NESTING} deep; flatten it", self.line);
        ensure!(keys.len() <= MOST_KEY_BYTES, "line {}: its keys are too long for a name; shorten them", self.line);
        match event {
            Event::Alias(_) => bail!("line {}: an alias is not read; write the list out", self.line),
            _ if is_null(&event) => {}
            Event::Scalar(text, _, 0, None) => self.add(keys, Ok(text)),
            Event::Scalar(text, _, 0, Some(tag)) if tag.suffix == "str" => self.add(keys, Ok(text)),
            Event::Scalar(..) => self.add(keys, Err(UNQUOTED)),
            Event::SequenceStart(..) => self.list(keys, depth)?,
            Event::MappingStart(..) => {
                while let Some(key) = self.text()? {
                    let value = self.next()?;
                    // To YAML, `{a|b}` is a table whose one key has no value.
                    if is_null(&value) && key.contains(['|', '$']) {
                        self.add(keys, Err(UNQUOTED));
                    }
                    let inner = if keys.is_empty() { key } else { format!("{keys}/{key}") };
                    self.value(value, &inner.to_lowercase(), depth + 1)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn list(&mut self, keys: &str, depth: usize) -> Result<()> {
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(()),
                event if is_null(&event) => self.add(keys, Ok(String::new())),
                Event::MappingStart(..) => {
                    let words = std::iter::from_fn(|| self.text().transpose()).collect::<Result<Vec<_>>>()?;
                    self.add(keys, table_as_choice(&words));
                }
                event => {
                    if let Event::SequenceStart(..) = event {
                        self.add(keys, Err(UNQUOTED));
                    }
                    self.value(event, keys, depth + 1)?;
                }
            }
        }
    }

    /// The next text of a table, until its end.
    fn text(&mut self) -> Result<Option<String>> {
        match self.next()? {
            Event::MappingEnd => Ok(None),
            Event::Scalar(text, ..) => Ok(Some(text)),
            _ => bail!("line {}: a choice is a text; put it in quotes", self.line),
        }
    }

    fn add(&mut self, keys: &str, choice: Result<String, &str>) {
        let list = self.lists.entry(keys.to_owned()).or_insert(Ok(Vec::new()));
        match (&mut *list, choice) {
            (Ok(choices), Ok(text)) => choices.push((self.line, text)),
            (Ok(_), Err(mistake)) => *list = Err(format!("line {}: {mistake}", self.line)),
            (Err(_), _) => {}
        }
    }
}

fn is_null(event: &Event) -> bool {
    matches!(event, Event::Scalar(text, TScalarStyle::Plain, 0, None) if ["", "~", "null"].contains(&text.as_str()))
}

/// `words` are the keys and values of a list's item, such as `{text: amber, weight: 2}`.
fn table_as_choice(words: &[String]) -> Result<String, &'static str> {
    let get = |keys: &[&str]| words.chunks_exact(2).find(|pair| keys.contains(&&*pair[0])).map(|pair| &*pair[1]);
    match (get(&["text", "content"]), get(&["weight"]).unwrap_or("1"), words) {
        (Some(text), weight, _) if weight.parse::<f64>().is_ok_and(|weight| weight >= 0.0) => {
            Ok(format!("{weight}::{text}"))
        }
        (Some(_), ..) => Err("a weight is a number from 0 up"),
        // A colon in a text that has no quotes.
        (None, _, [before, after]) if !after.is_empty() && !before.contains('|') => Ok(format!("{before}: {after}")),
        _ => Err(UNQUOTED),
    }
}
