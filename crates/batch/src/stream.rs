//! Lines that are answered as they arrive.

use std::io::{self, BufRead, Read};

use animaflow_files::text::NOT_UTF_8;
use animaflow_files::{Blame, bad_input};
use animaflow_job::Planner;
use anyhow::{Context, Result};

use super::entry::Entry;
use super::expand::Expander;
use super::read::{self, MOST_LINE_BYTES};
use crate::expand::{Defaults, Planned};
use crate::run::Origin;

/// Gives each line with its pictures, or with what is wrong with it. Blank lines and comments give nothing.
pub struct Stream<R> {
    input: R,
    expander: Expander,
    line: usize,
    has_ended: bool,
}

impl<R: BufRead> Stream<R> {
    pub fn new(input: R, defaults: &Defaults, folder_seed: u64, planner: Planner) -> Self {
        Self { input, expander: Expander::new(defaults, folder_seed, planner), line: 0, has_ended: false }
    }

    fn next_entry(&mut self) -> Result<Option<Entry>> {
        loop {
            self.line += 1;
            let Some(bytes) = self.read_line().context("cannot read standard input")? else { return Ok(None) };
            if bytes.len() > MOST_LINE_BYTES {
                return Ok(Some(read::too_long(self.line)));
            }
            let (text, is_malformed) = encoding_rs::UTF_8.decode_without_bom_handling(&bytes);
            if let Some(flaw) = (is_malformed || text.contains('\0')).then_some(NOT_UTF_8) {
                return Ok(Some(Entry::broken(self.line, flaw)));
            }
            // The rows that follow would pass for prompts.
            if let Some(refusal) = read::other_format(&text) {
                bad_input!("{refusal}");
            }
            if let Some(entry) = read::line(self.line, &text) {
                return Ok(Some(entry));
            }
        }
    }

    fn read_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        let length = (&mut self.input).take(MOST_LINE_BYTES as u64 + 1).read_until(b'\n', &mut bytes)?;
        if length > MOST_LINE_BYTES && !bytes.ends_with(b"\n") {
            self.input.skip_until(b'\n')?;
        }
        Ok((length > 0).then_some(bytes))
    }

    fn expand(&mut self, entry: Entry) -> Result<Vec<Planned>> {
        self.expander.refresh();
        self.expander.expand(entry.sound()?).blame_input()
    }
}

impl<R: BufRead> Iterator for Stream<R> {
    type Item = (Origin, Result<Vec<Planned>>);

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        let entry = self.next_entry().transpose()?;
        self.has_ended = entry.is_err();
        let id = entry.as_ref().ok().and_then(|entry| entry.id.clone());
        Some((Origin::line(None, self.line, id), entry.and_then(|entry| self.expand(entry))))
    }
}
