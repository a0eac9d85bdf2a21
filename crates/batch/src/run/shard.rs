//! One process's part of a run.

use std::fmt;
use std::str::FromStr;

use animaflow_files::BadInput;

/// `I/N`, counted from 1. Tasks are dealt in turn, so the parts differ by one task at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    number: usize,
    of: usize,
}

impl Shard {
    pub const WHOLE: Self = Self { number: 1, of: 1 };

    /// How many shards the run has.
    pub fn count(self) -> usize {
        self.of
    }

    /// Whether the task at this position, counted from 0, is this shard's.
    pub fn owns(self, position: usize) -> bool {
        position % self.of == self.number - 1
    }
}

impl FromStr for Shard {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let read = || {
            let (number, of) = text.split_once('/')?;
            Some(Self { number: number.trim().parse().ok()?, of: of.trim().parse().ok()? })
        };
        let shard = read().filter(|shard| (1..=shard.of).contains(&shard.number));
        shard.ok_or_else(|| BadInput("write I/N with I from 1 to N, as in 1/4 for the first of four".to_owned()))
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_deal_every_position_once() {
        let owned = |text: &str| (0..7).filter(|&at| text.parse::<Shard>().unwrap().owns(at)).collect::<Vec<_>>();
        assert_eq!([owned("1/3"), owned("2/3"), owned("3/3")], [vec![0, 3, 6], vec![1, 4], vec![2, 5]]);
    }

    #[test]
    fn a_shard_outside_its_count_is_refused() {
        for text in ["0/4", "5/4", "1/0", "1", "-1/2", "a/b", "1/2/3", ""] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
