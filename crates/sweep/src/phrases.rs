//! `--replace`: other texts in the place of a phrase.

use animaflow_files::{bad_input, quote};
use animaflow_job::{Options, Resolved};
use animaflow_models::Observer;
use anyhow::Result;

pub struct Phrase<'a> {
    text: &'a str,
    /// It stands somewhere as whole words, so `red` leaves `tired` alone.
    is_whole: bool,
}

impl<'a> Phrase<'a> {
    /// Finds how the phrase stands in the prompts of a whole sweep.
    pub fn in_all(text: &'a str, cells: &[Resolved], observer: &dyn Observer) -> Result<Self> {
        let texts = || cells.iter().flat_map(|cell| cell.options.prompts().map(|(_, text)| text));
        let mut readings = [true, false].map(|is_whole| Self { text, is_whole }).into_iter();
        let Some(phrase) = readings.find(|phrase| texts().any(|text| phrase.find(text, 0).is_some())) else {
            bad_input!("replace: {} is in no prompt or negative; write it as it stands there", quote(text))
        };
        if !phrase.is_whole {
            observer.notice(&format!("{} stands only within other words, and is replaced there", quote(text)));
        }
        Ok(phrase)
    }

    fn find(&self, text: &str, start: usize) -> Option<usize> {
        let is_seam = |at: usize| !(text[..at].ends_with(continues_a_word) && text[at..].starts_with(continues_a_word));
        let mut places =
            text[start..].char_indices().map(|(at, _)| start + at).filter(|&at| text[at..].starts_with(self.text));
        places.find(|&at| !self.is_whole || is_seam(at) && is_seam(at + self.text.len()))
    }
}

/// Thai, Chinese and Japanese put no space between words.
fn continues_a_word(letter: char) -> bool {
    letter.is_alphanumeric() && !matches!(letter, '\u{e00}'..='\u{eff}' | '\u{2e80}'..='\u{9fff}' | '\u{f900}'..)
}

/// In one pass, so that what one axis puts in is not replaced by another.
pub fn replace(options: &mut Options, swaps: &[(&Phrase, &str)]) -> Result<()> {
    let texts = Vec::from_iter(options.prompts().filter(|_| !swaps.is_empty()).map(|(_, text)| text.clone()));
    for (position, old) in texts.iter().enumerate() {
        let (mut new, mut done) = (String::new(), 0);
        let next = |start| {
            let matches = swaps.iter().filter_map(|swap| Some((swap.0.find(old, start)?, swap)));
            matches.min_by_key(|(at, (phrase, _))| (*at, usize::MAX - phrase.text.len()))
        };
        while let Some((at, (phrase, other))) = next(done) {
            new.extend([&old[done..at], other]);
            done = at + phrase.text.len();
        }
        new.push_str(&old[done..]);
        options.set_prompt(position, &new)?;
    }
    Ok(())
}
