//! A prompt followed by options: sd-scripts' letters, A1111's shell-quoted ones, and our own long names.

use animaflow_job::Options;
use animaflow_job::options::Kind;

use crate::entry::{Entry, Key};

const MOST_OPTIONS: usize = 100;
const LETTERS: [(&str, &str); 9] = [
    ("w", "width"),
    ("h", "height"),
    ("d", "seed"),
    ("s", "steps"),
    ("l", "cfg"),
    ("g", "cfg"),
    ("n", "negative"),
    ("ss", "sampler"),
    ("fs", "shift"),
];
/// Those of `generate`, so that its arguments can be pasted.
const SHORT: [(&str, &str); 2] = [("-n ", "negative"), ("-o ", "output")];

pub fn entry(number: usize, line: &str) -> Entry {
    let mut entry = Entry::at(number);
    let as_cell = spreadsheet_cell(line);
    let line = as_cell.as_deref().unwrap_or(line);
    let (plain, after_plain) = up_to_an_option(line);
    let in_quotes = quoted(line).filter(|(_, rest)| !rest.is_empty());
    let (prompt, mut rest) = in_quotes.as_ref().map_or((plain, after_plain), |(prompt, rest)| (prompt, rest));
    if !prompt.is_empty() {
        entry.set(number, "prompt", prompt);
    }
    if in_quotes.is_none() {
        refuse_broken_dashes(&mut entry, prompt);
    }
    for _ in 0..MOST_OPTIONS {
        let Some((name, after)) = option(rest) else { return entry };
        let (plain, after_plain) = up_to_an_option(after);
        rest = match quoted(after) {
            Some((value, after_quoted)) => {
                set(&mut entry, name, &value);
                after_quoted
            }
            None if plain.starts_with('"') && plain.matches('"').count() == 1 => {
                entry.refuse(number, format!("the quote after --{name} is never closed; close it"));
                after_plain
            }
            None => {
                refuse_broken_dashes(&mut entry, plain);
                set(&mut entry, name, plain);
                after_plain
            }
        };
    }
    if !rest.is_empty() {
        entry.refuse(number, format!("the line has more than {MOST_OPTIONS} options; put one job on each line"));
    }
    entry
}

fn key_of(name: &str) -> &str {
    LETTERS.iter().find(|(letter, _)| letter.eq_ignore_ascii_case(name)).map_or(name, |(_, key)| key)
}

fn set(entry: &mut Entry, name: &str, value: &str) {
    match Key::named(key_of(name)) {
        _ if name == "id" && !value.contains(' ') => entry.id = Some(value.into()),
        // The words may well be part of the prompt, as in `a sign --title Moby Dick`.
        Ok(Key::Note) => entry.refuse(
            entry.line,
            format!(
                "--{name} is no option; quote the prompt to keep it, as in --prompt \"...\", or put a note on a # line"
            ),
        ),
        _ => entry.set(entry.line, key_of(name), value),
    }
}

/// Word processors and phones turn `--steps` into `—steps`, which would become part of the prompt.
fn refuse_broken_dashes(entry: &mut Entry, text: &str) {
    let mut words = text.split_whitespace().peekable();
    while let Some(word) = words.next() {
        let name = word.trim_start_matches(['-', '‐', '‑', '‒', '–', '—', '―', '−', '－']);
        if name.len() == word.len() || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            continue;
        }
        let (name, value) = name.split_once('=').unwrap_or((name, words.peek().copied().unwrap_or_default()));
        let is_hyphen = word.starts_with('-') && word[1..].starts_with(name);
        let is_option = match Key::named(key_of(name)) {
            // Any word is a text or a path, so after one hyphen those prove nothing.
            Ok(Key::Setting(setting)) if is_hyphen && (setting.kind == Kind::Text || setting.is_path()) => false,
            Ok(Key::Setting(setting)) => !value.is_empty() && Options::default().set(setting, value).is_ok(),
            Ok(Key::Output | Key::Wildcards | Key::BatchSize) => !is_hyphen,
            Ok(Key::Note) | Err(_) => false,
        };
        if is_option {
            let remedy = "or quote the prompt, as in --prompt \"...\"";
            entry.refuse(
                entry.line,
                format!("{word} has another dash than an option's; write --{name} with two hyphens, {remedy}"),
            );
        }
    }
}

/// The text of a line that is one quoted cell, as Excel saves any that holds a comma or a quote.
fn spreadsheet_cell(line: &str) -> Option<String> {
    let inside = line.strip_prefix('"')?.strip_suffix('"')?;
    inside.split("\"\"").all(|piece| !piece.contains('"')).then(|| inside.replace("\"\"", "\"").trim().to_owned())
}

/// The name in a leading `--name value`, `--name=value` or `-n value`, and the text from the value on.
fn option(text: &str) -> Option<(&str, &str)> {
    if let Some(short) = SHORT.iter().find_map(|(flag, name)| Some((*name, text.strip_prefix(flag)?.trim_start()))) {
        return Some(short);
    }
    let text = text.strip_prefix("--").filter(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()))?;
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').unwrap_or(text.len());
    let (name, after) = text.split_at(end);
    let is_whole = after.is_empty() || after.starts_with(char::is_whitespace);
    Some((name, after.strip_prefix('=').or(is_whole.then_some(after))?.trim_start()))
}

fn up_to_an_option(text: &str) -> (&str, &str) {
    let starts_a_word = |at: &usize| *at == 0 || text[..*at].ends_with(char::is_whitespace);
    let mut starts = text.match_indices('-').map(|(at, _)| at).filter(starts_a_word);
    let (before, rest) = text.split_at(starts.find(|&at| option(&text[at..]).is_some()).unwrap_or(text.len()));
    (before.trim_end(), rest)
}

/// A value that is one quoted word of the shell's, and the options after it. `"STOP" sign` is not one.
fn quoted(text: &str) -> Option<(String, &str)> {
    if !text.starts_with(['"', '\'']) {
        return None;
    }
    let (mut open, mut escaped) = (None, false);
    let end = text.find(|c: char| {
        match (std::mem::take(&mut escaped), open, c) {
            (true, ..) => {}
            (_, None | Some('"'), '\\') => escaped = true,
            (_, None, '"' | '\'') => open = Some(c),
            (_, None, _) => return c.is_whitespace(),
            (_, Some(quote), _) => open = open.filter(|_| c != quote),
        }
        false
    });
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    let rest = rest.trim_start();
    let [value] = shlex::split(word)?.try_into().ok()?;
    (word.ends_with(['"', '\'']) && (rest.is_empty() || option(rest).is_some())).then_some((value, rest))
}
