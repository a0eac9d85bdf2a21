//! TOML: a `[[job]]` table for each job, and above them settings for all. sd-scripts' `[[prompt.subset]]` is read too.

use animaflow_pipeline::scalar;
use animaflow_pipeline::settings::values::quote;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use crate::batch::entry::Entry;

/// The value of the optional key `format`.
const FORMAT: &str = "1";
const PIECE_BYTES: usize = 64 << 10;
const JOB_LISTS: [&str; 5] = ["job", "jobs", "prompt", "prompts", "subset"];
const DEFAULTS_TABLES: [&str; 2] = ["defaults", "prompt"];

pub fn opens_a_job(line: &str) -> bool {
    let name = line.trim().strip_prefix("[[").and_then(|rest| rest.strip_suffix("]]"));
    name.is_some_and(|name| JOB_LISTS.contains(&name) || name == "prompt.subset")
}

pub fn entries(text: &str) -> Box<dyn Iterator<Item = Entry> + '_> {
    // A cut inside a multi-line string shows as an error, and then the whole text has the last word.
    let survey = Survey::of(pieces(text)).or_else(|_| Survey::of(vec![Piece { text, first_line: 1 }]));
    let Survey { pieces, defaults } = match survey {
        Ok(survey) => survey,
        Err(errors) => return Box::new(errors.into_iter()),
    };
    let jobs = pieces.into_iter().flat_map(|piece| {
        let (lines, mut jobs) = (piece.lines(), Vec::new());
        split(DeTable::parse_recoverable(piece.text).0.into_inner(), &lines, &mut Entry::default(), &mut jobs);
        jobs.sort_by_key(|job| job.span().start);
        jobs.into_iter().map(move |job| entry(&job, &lines))
    });
    Box::new([defaults].into_iter().chain(jobs))
}

/// Whole jobs of a file. Parsed TOML takes many times the memory of its text, so a long file is parsed in pieces.
#[derive(Clone, Copy)]
struct Piece<'a> {
    text: &'a str,
    first_line: usize,
}

impl Piece<'_> {
    fn lines(&self) -> Lines {
        Lines { first: self.first_line, ends: self.text.match_indices('\n').map(|(at, _)| at).collect() }
    }
}

fn pieces(text: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut rest, mut length) = (Vec::new(), Piece { text, first_line: 1 }, 0);
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        if length > PIECE_BYTES && opens_a_job(line) {
            let (before, after) = rest.text.split_at(std::mem::take(&mut length));
            pieces.push(Piece { text: before, ..rest });
            rest = Piece { text: after, first_line: number };
        }
        length += line.len();
    }
    pieces.push(rest);
    pieces
}

/// Pieces that are sound TOML, and the defaults, which may stand in any of them.
struct Survey<'a> {
    pieces: Vec<Piece<'a>>,
    defaults: Entry,
}

impl<'a> Survey<'a> {
    fn of(pieces: Vec<Piece<'a>>) -> Result<Self, Vec<Entry>> {
        let (mut defaults, mut has_jobs) = (Entry::at(1), false);
        for piece in &pieces {
            let (lines, mut jobs) = (piece.lines(), Vec::new());
            let (document, errors) = DeTable::parse_recoverable(piece.text);
            if !errors.is_empty() {
                return Err(syntax_errors(&errors, &lines));
            }
            split(document.into_inner(), &lines, &mut defaults, &mut jobs);
            has_jobs |= !jobs.is_empty();
        }
        // Without a list, the file is one job.
        defaults.is_defaults = has_jobs || defaults.settings.iter().next().is_none();
        Ok(Self { pieces, defaults })
    }
}

/// The first on each line, since the others follow from it.
fn syntax_errors(errors: &[toml::de::Error], lines: &Lines) -> Vec<Entry> {
    let mut found: Vec<_> =
        errors.iter().map(|error| (lines.at(error.span().unwrap_or_default().start), error)).collect();
    found.sort_by_key(|(line, _)| *line);
    found.dedup_by_key(|(line, _)| *line);
    found.iter().map(|(line, error)| Entry::broken(*line, format!("this is not TOML: {}", error.message()))).collect()
}

struct Lines {
    first: usize,
    ends: Vec<usize>,
}

impl Lines {
    fn at(&self, position: usize) -> usize {
        self.first + self.ends.partition_point(|&end| end < position)
    }
}

fn entry(job: &Spanned<DeValue>, lines: &Lines) -> Entry {
    let mut entry = Entry::at(lines.at(job.span().start));
    match job.get_ref() {
        DeValue::Table(table) => table.iter().for_each(|(key, value)| set(&mut entry, lines, key, value.get_ref())),
        DeValue::String(prompt) => entry.set(entry.line, "prompt", prompt),
        _ => entry.refuse(entry.line, "a job is a table or a prompt in quotes"),
    }
    entry
}

fn split<'a>(table: DeTable<'a>, lines: &Lines, defaults: &mut Entry, jobs: &mut Vec<Spanned<DeValue<'a>>>) {
    for (key, value) in table {
        let name = key.get_ref().to_lowercase();
        match value.into_inner() {
            DeValue::Array(list) if JOB_LISTS.contains(&name.as_str()) => jobs.extend(list),
            DeValue::Table(inner) if DEFAULTS_TABLES.contains(&name.as_str()) => split(inner, lines, defaults, jobs),
            value if name == "format" && scalar(&value).as_deref() == Some(FORMAT) => {}
            _ if name == "format" => {
                let message = format!("this release reads format {FORMAT}; update animaflow");
                defaults.refuse(lines.at(key.span().start), message);
            }
            value => set(defaults, lines, &key, &value),
        }
    }
}

fn set(entry: &mut Entry, lines: &Lines, key: &Spanned<DeString>, value: &DeValue) {
    let (line, key) = (lines.at(key.span().start), key.get_ref());
    let list =
        value.as_array().and_then(|list| list.iter().map(|item| scalar(item.get_ref())).collect::<Option<Vec<_>>>());
    match (scalar(value), list) {
        (Some(value), _) => entry.set(line, key, &value),
        (_, Some(values)) => entry.set_list(line, key, &values),
        _ => entry.refuse(line, format!("{} is neither a setting's value nor a [[job]] table", quote(key))),
    }
}
