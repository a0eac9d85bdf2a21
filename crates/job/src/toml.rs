//! The one reader of TOML, for the config, prompt files and sweep files. Values come out as the command line takes them.

use anyhow::{Result, bail};
use toml::de::{DeTable, DeValue};

pub const BACKSLASHES: &str = r"put a text with backslashes in single quotes, as in 'C:\models'";

/// A key with its value, or an element of a list, which has no key.
pub struct Item {
    pub line: usize,
    pub key: String,
    pub value: Node,
}

pub enum Node {
    Text(String),
    List(Vec<Item>),
    Table(Vec<Item>),
}

/// The items in the order of the text, or the line of the first mistake with a message.
pub fn parse(text: &str) -> Result<Vec<Item>, (usize, String)> {
    let ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line_at = |position: usize| 1 + ends.partition_point(|&end| end < position);
    let table = DeTable::parse(text).map_err(|error| {
        let line = line_at(error.span().unwrap_or_default().start);
        let has_backslash = text.lines().nth(line - 1).is_some_and(|line| line.contains('\\'));
        let remedy = if has_backslash { BACKSLASHES } else { r#"write each setting once, as in size = "832x1216""# };
        (line, format!("this is not TOML: {}; {remedy}", error.message().replace('\n', ", ")))
    })?;
    Ok(items(table.into_inner(), &line_at))
}

fn items(table: DeTable, line_at: &dyn Fn(usize) -> usize) -> Vec<Item> {
    let each = table.into_iter().map(|(key, value)| Item {
        line: line_at(key.span().start),
        key: key.get_ref().to_string(),
        value: node(value.into_inner(), line_at),
    });
    let mut items: Vec<_> = each.collect();
    items.sort_by_key(|item| item.line);
    items
}

fn node(value: DeValue, line_at: &dyn Fn(usize) -> usize) -> Node {
    let element = |value: toml::Spanned<DeValue>| Item {
        line: line_at(value.span().start),
        key: String::new(),
        value: node(value.into_inner(), line_at),
    };
    Node::Text(match value {
        DeValue::Table(table) => return Node::Table(items(table, line_at)),
        DeValue::Array(list) => return Node::List(list.into_iter().map(element).collect()),
        DeValue::String(text) => text.into_owned(),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix()).map_or(number.to_string(), |n| n.to_string())
        }
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Datetime(time) => time.to_string(),
    })
}

impl Node {
    /// One value, or those of a flat list.
    pub fn texts(&self) -> Result<Vec<String>> {
        match self {
            Self::List(list) => list.iter().map(|item| item.value.text().map(str::to_owned)).collect(),
            _ => Ok(vec![self.text()?.to_owned()]),
        }
    }

    pub fn text(&self) -> Result<&str> {
        let Self::Text(text) = self else { bail!("write a number, a text in quotes or, for several, a list of them") };
        Ok(text)
    }
}
