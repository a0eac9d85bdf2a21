//! All that is wrong with a prompt file, by line.

use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::path::PathBuf;

use animaflow_files::bad_input;
use anyhow::Result;

/// A file with this many different mistakes is no prompt file.
const MOST_MESSAGES: usize = 10_000;
/// A mistake on more lines than this is listed once, with all its lines.
const MOST_REPEATS: usize = 10;

/// How messages name a prompt file and its lines.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub path: PathBuf,
    /// If it is a folder, the picture that stands for each line.
    pub pictures: Vec<String>,
}

impl Source {
    pub fn place(&self, line: usize) -> String {
        match self.pictures.get(line.wrapping_sub(1)) {
            Some(picture) => self.path.join(picture).display().to_string(),
            None => format!("{}, line {line}", self.path.display()),
        }
    }

    /// The same, where the file has been named.
    pub fn line(&self, line: usize) -> String {
        self.pictures.get(line.wrapping_sub(1)).cloned().unwrap_or_else(|| format!("line {line}"))
    }
}

#[derive(Debug, Default)]
pub struct Problems {
    lines_by_message: HashMap<String, Vec<usize>>,
}

impl Problems {
    pub fn add(&mut self, line: usize, message: impl Display) {
        if !self.is_full() {
            self.lines_by_message.entry(format!("{message:#}")).or_default().push(line);
        }
    }

    pub fn is_full(&self) -> bool {
        self.lines_by_message.len() >= MOST_MESSAGES
    }

    /// An error that lists every problem, if there is any.
    pub fn into_result(self, source: &Source) -> Result<()> {
        let file = source.path.display();
        let cut_short = if self.is_full() { ", and the rest was not read" } else { "" };
        let mut listed = Vec::new();
        for (message, mut lines) in self.lines_by_message {
            lines.sort_unstable();
            lines.dedup();
            match lines.len() > MOST_REPEATS && source.pictures.is_empty() {
                true => listed.push((lines[0], format!("{file}, lines {}: {message}", ranges(&lines)))),
                false => listed.extend(lines.iter().map(|line| (*line, format!("{}: {message}", source.place(*line))))),
            }
        }
        listed.sort();
        match listed.as_slice() {
            [] => Ok(()),
            [(_, only)] => bad_input!("{only}"),
            _ => {
                let mut message = format!("{file} has {} errors{cut_short}", listed.len());
                listed.iter().try_for_each(|(_, problem)| write!(message, "\n{problem}"))?;
                bad_input!("{message}")
            }
        }
    }
}

fn ranges(lines: &[usize]) -> String {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    lines.chunk_by(|line, next| line + 1 == *next).map(range).collect::<Vec<_>>().join(", ")
}
