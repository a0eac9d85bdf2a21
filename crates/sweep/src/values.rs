//! The values that a text stands for: lists, ranges and globs.

use std::path::Path;

use animaflow_files::naming::expand_home;
use animaflow_files::quote;
use animaflow_job::Setting;
use animaflow_job::options::Kind;
use anyhow::{Result, ensure};

use crate::range::{self, MOST_PICTURES};

pub fn check_count(name: &str, count: usize) -> Result<()> {
    ensure!(
        count <= MOST_PICTURES,
        "{name} has {count} values, and a sweep at most {MOST_PICTURES} pictures; give fewer"
    );
    Ok(())
}

/// Commas separate numbers and names, and never split text or a path.
pub fn items(setting: Setting, text: &str) -> Result<Vec<String>> {
    match setting.kind {
        Kind::Whole | Kind::Number | Kind::FactorOrSize => numbers(text),
        Kind::Name | Kind::Size => Ok(list(text).map(str::to_owned).collect()),
        Kind::PathAndStrength => {
            let mut splits = text.match_indices(':').map(|(at, _)| (&text[..at], &text[at + 1..]));
            let Some((name, strengths)) =
                splits.find(|(_, strengths)| strengths.split(',').all(range::is_number_or_range))
            else {
                return files(text);
            };
            let (files, strengths) = (files(name)?, numbers(strengths)?);
            check_count("the list", files.len() * strengths.len())?;
            Ok(files.iter().flat_map(|file| strengths.iter().map(move |each| format!("{file}:{each}"))).collect())
        }
        Kind::Path => files(text),
        Kind::Text | Kind::Numbers => Ok(vec![text.to_owned()]),
    }
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn numbers(text: &str) -> Result<Vec<String>> {
    let mut values = Vec::new();
    for item in list(text) {
        values.extend(range::expand(item).unwrap_or_else(|| Ok(vec![item.to_owned()]))?);
        check_count("the list", values.len())?;
    }
    Ok(values)
}

/// A glob's matches in natural order, so that epoch 10 follows epoch 9.
fn files(text: &str) -> Result<Vec<String>> {
    let pattern = expand_home(text.trim());
    if !text.contains(['*', '?', '[']) || pattern.exists() || text.contains("://") {
        return Ok(vec![text.to_owned()]);
    }
    let mut found = animaflow_files::disk::matching(&pattern, MOST_PICTURES + 1);
    // Brackets are common in the names of files that a folder search will find.
    if found.is_empty() && !text.contains(['*', '?']) {
        return Ok(vec![text.to_owned()]);
    }
    ensure!(!found.is_empty(), "no file matches {}; check the folder and the ending", quote(text));
    // A trainer's last file has no number, and belongs after `NAME-000009`.
    let key = |path: &Path| format!("{}~", path.with_extension("").display());
    found.sort_by(|a, b| alphanumeric_sort::compare_str(key(a), key(b)));
    Ok(found.iter().map(|path| path.to_string_lossy().into_owned()).collect())
}
