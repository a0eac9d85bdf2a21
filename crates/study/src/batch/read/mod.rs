//! From a prompt file's bytes to its entries.

mod json;
mod table;
mod text;
mod toml;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use animaflow_pipeline::{Blame, bad_input};
use anyhow::{Context, Result};

use super::entry::Entry;

const MOST_FILE_BYTES: u64 = 256 << 20;
/// Room for the longest prompt and negative, even with JSON's escapes.
pub const MOST_LINE_BYTES: usize = 1 << 20;
const BOM: char = '\u{feff}';
/// What surrounds a list that was copied from Markdown.
const FENCE: &str = "```";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    JsonLines,
    Table,
    Toml,
}

impl Format {
    /// By the name's ending. Excel and Notepad put `.txt` on tables and TOML too, so there the contents decide.
    pub fn of(path: &Path, text: &str) -> Self {
        match ending(path).as_str() {
            "jsonl" | "ndjson" | "json" => Self::JsonLines,
            "csv" | "tsv" | "tab" => Self::Table,
            "toml" => Self::Toml,
            _ if text.lines().take(table::MOST_TITLE_ROWS).any(table::is_header) => Self::Table,
            _ if text.lines().any(toml::opens_a_job) => Self::Toml,
            _ => Self::Text,
        }
    }

    pub fn entries(self, text: &str) -> Box<dyn Iterator<Item = Entry> + '_> {
        match self {
            Self::Text => Box::new(text.lines().zip(1..).filter_map(|(text, number)| line(number, text))),
            Self::JsonLines => json::entries(text),
            Self::Table => table::entries(text),
            Self::Toml => toml::entries(text),
        }
    }
}

/// Whether a line shows that its source is a table or TOML.
pub fn starts_another_format(line: &str) -> bool {
    table::is_header(line) || toml::opens_a_job(line)
}

/// A line of a text file or of standard input, unless it is blank or a comment. It may be a JSON object.
pub fn line(number: usize, line: &str) -> Option<Entry> {
    read_line(number, line, |number, line| match json::starts_an_object(line) {
        true => json::entry(number, line),
        false => text::entry(number, line),
    })
}

fn read_line(number: usize, line: &str, read: impl Fn(usize, &str) -> Entry) -> Option<Entry> {
    // Joining files leaves a byte order mark at the start of each.
    let line = line.trim_start_matches(BOM).trim();
    let is_heading = number == 1 && line.eq_ignore_ascii_case("prompt");
    if line.is_empty() || line.starts_with('#') || line.starts_with(FENCE) || is_heading {
        return None;
    }
    Some(if line.len() > MOST_LINE_BYTES { too_long(number) } else { read(number, line) })
}

pub fn too_long(number: usize) -> Entry {
    Entry::broken(number, format!("the line is longer than {} MiB; put one job on each line", MOST_LINE_BYTES >> 20))
}

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark, with `\n` ending its lines.
pub fn text_of(path: &Path) -> Result<String> {
    let shown = path.display();
    if let "xlsx" | "xls" | "ods" | "numbers" | "docx" | "doc" | "odt" | "rtf" | "yaml" | "yml" = ending(path).as_str()
    {
        bad_input!("{shown}: prompt files are text, CSV, TSV, JSON Lines or TOML; save it as one of those");
    }
    any_text_of(path)
}

/// As [`text_of`], whatever the name's ending.
pub fn any_text_of(path: &Path) -> Result<String> {
    let shown = path.display();
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.with_context(|| format!("cannot read {shown}")).blame_input()? as u64 > MOST_FILE_BYTES {
        bad_input!("{shown} is larger than {} MiB; split it", MOST_FILE_BYTES >> 20);
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    for (line, number) in text.lines().zip(1..) {
        if let Some(flaw) = flaw(line, malformed && line.contains('\u{fffd}')) {
            bad_input!("{shown}, line {number}: {flaw}");
        }
    }
    Ok(text)
}

/// Why a line cannot be anybody's prompt. UTF-16 without a byte order mark shows as NULs.
pub fn flaw(line: &str, is_malformed: bool) -> Option<&'static str> {
    if is_malformed || line.contains('\0') {
        return Some("this is not UTF-8 text; save the file as UTF-8 (in Excel, \"CSV UTF-8\")");
    }
    line.contains('\u{1b}').then_some("the line holds a terminal's colour codes; remove them")
}

fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
