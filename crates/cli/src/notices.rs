//! Keeping a flood of similar notices from hiding the others.

use std::collections::{HashMap, HashSet};

const MOST_OF_A_KIND: usize = 20;

/// Decides which notices to show. One that was said before says nothing new, and is neither shown nor counted.
#[derive(Default)]
pub struct Notices {
    said: HashSet<String>,
    kinds: HashMap<String, usize>,
    /// The first of each kind that was held back, in the order of their coming.
    folded: Vec<String>,
}

impl Notices {
    /// What to show for this notice, if anything.
    pub fn admit<'a>(&mut self, line: &'a str) -> Option<&'a str> {
        self.said.insert(line.to_owned()).then_some(())?;
        let count = self.kinds.entry(kind(line)).or_default();
        *count += 1;
        if *count == MOST_OF_A_KIND + 1 {
            self.folded.push(line.to_owned());
            return Some("further notices of that kind are counted at the end");
        }
        (*count <= MOST_OF_A_KIND).then_some(line)
    }

    /// A line for each kind that was folded.
    pub fn take_counts(&mut self) -> Vec<String> {
        let kinds = std::mem::take(&mut self.kinds);
        let count = |line: String| format!("{} more like this: {line}", kinds[&kind(&line)] - MOST_OF_A_KIND);
        self.folded.drain(..).map(count).collect()
    }
}

/// The words of a line without what varies: quotations, numbers and the names of files.
fn kind(line: &str) -> String {
    let words = line.split('"').step_by(2).flat_map(str::split_whitespace);
    words.filter(|word| word.trim_end_matches([',', ';', ':']).chars().all(char::is_alphabetic)).collect()
}
