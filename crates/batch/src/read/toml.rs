//! TOML: a `[[job]]` table for each job, and above them settings for all. sd-scripts' `[[prompt.subset]]` is read too.

use animaflow_files::{quote, text};
use animaflow_job::toml::{self, Item, Node};

use crate::entry::Entry;

/// The value of the optional key `format`.
const FORMAT: u32 = 1;
const JOB_LISTS: [&str; 5] = ["job", "jobs", "prompt", "prompts", "subset"];
const DEFAULTS_TABLES: [&str; 2] = ["defaults", "prompt"];

pub fn entries(text: &str) -> Box<dyn Iterator<Item = Entry> + '_> {
    let (mut defaults, mut jobs) = (Entry::at(1), Vec::new());
    match toml::parse(text) {
        Ok(items) => split(items, &mut defaults, &mut jobs),
        Err((line, message)) => defaults.refuse(line, message),
    }
    jobs.sort_by_key(|job| job.line);
    // Without a list, the file is one job.
    defaults.is_defaults = !jobs.is_empty() || defaults.options == Default::default();
    Box::new([defaults].into_iter().chain(jobs.into_iter().map(entry)))
}

fn split(items: Vec<Item>, defaults: &mut Entry, jobs: &mut Vec<Item>) {
    for Item { line, key, value } in items {
        let name = key.to_lowercase();
        match value {
            Node::List(list) if JOB_LISTS.contains(&name.as_str()) => jobs.extend(list),
            Node::Table(inner) if DEFAULTS_TABLES.contains(&name.as_str()) => split(inner, defaults, jobs),
            Node::Text(number) if let ("format", Ok(format)) = (name.as_str(), number.parse()) => {
                text::check_format(format, FORMAT).unwrap_or_else(|error| defaults.refuse(line, error))
            }
            value => set(defaults, &Item { line, key, value }),
        }
    }
}

fn entry(job: Item) -> Entry {
    let mut entry = Entry::at(job.line);
    match &job.value {
        Node::Table(items) => items.iter().for_each(|item| set(&mut entry, item)),
        Node::Text(prompt) => entry.set(job.line, "prompt", prompt),
        Node::List(_) => entry.refuse(job.line, "a job is a table or a prompt in quotes"),
    }
    entry
}

fn set(entry: &mut Entry, Item { line, key, value }: &Item) {
    match value.texts() {
        Ok(values) => entry.set_list(*line, key, values),
        Err(_) => entry.refuse(*line, format!("{} is neither a setting's value nor a [[job]] table", quote(key))),
    }
}
