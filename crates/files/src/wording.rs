//! Pieces of the one-line messages that tell users what was wrong.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Context, Result};

/// A user's value as it can stand in a one-line message.
pub fn quote(text: &str) -> String {
    let shown: String = text.chars().take(60).collect();
    format!("{:?}", if shown.len() < text.len() { shown + "…" } else { shown })
}

pub fn within<T: FromStr + PartialOrd + Display>(text: &str, kind: &str, range: RangeInclusive<T>) -> Result<T> {
    let value = text.trim().parse().ok().filter(|value| range.contains(value));
    let comma = if text.contains(',') { "; write a point for a decimal comma, and give lists to `sweep`" } else { "" };
    value.with_context(|| format!("{} is not a {kind} from {} to {}{comma}", quote(text), range.start(), range.end()))
}

/// `did you mean NAME?`, if one of `known` is what a typo, or a shortened or lengthened `name`, may stand for.
pub fn did_you_mean(name: &str, known: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let name = name.chars().take(80).collect::<String>().to_lowercase();
    let length = name.chars().count();
    let near = known.into_iter().map(|known| known.to_string()).filter_map(|known| {
        let lowercase = known.to_lowercase();
        let edits = strsim::damerau_levenshtein(&name, &lowercase);
        let shares_start = length > 1 && (lowercase.starts_with(&name) || name.starts_with(&lowercase));
        // A typo comes first, and then a shared start, for which edits alone would give a stranger.
        let rank = (edits.min(3), !lowercase.starts_with(&name), !shares_start, edits);
        (edits <= length.div_ceil(3) || shares_start).then_some((rank, known))
    });
    near.min_by_key(|(distance, _)| *distance).map(|(_, known)| format!("did you mean {known}?"))
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
