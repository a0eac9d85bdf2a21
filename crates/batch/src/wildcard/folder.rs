//! Finding a wildcard's lines: in `NAME.txt`, under nested keys of a YAML or JSON file, or in all that a glob matches.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use animaflow_files::text;
use anyhow::{Context, Result, anyhow, bail, ensure};
use glob::Pattern;
use walkdir::WalkDir;
use yaml_rust2::parser::{Event, Parser};

use super::template::MOST_NESTING;
use crate::read::MOST_FILE_MIB;

const MOST_FILES: usize = 200_000;

pub struct List {
    pub path: PathBuf,
    /// Each with its number in the file.
    pub lines: Vec<(usize, String)>,
}

enum ListSource {
    Text(PathBuf),
    Listed(Rc<List>),
}

pub struct Folders {
    paths: Vec<PathBuf>,
    /// Made only when a name is not plainly that of a text file.
    index: Option<Index>,
}

#[derive(Default)]
struct Index {
    /// By their names in lower case, since packs are written where letter case does not count.
    sources: BTreeMap<String, ListSource>,
    /// Why a file could not be read. It matters only if a name is not found.
    damage: Option<String>,
}

impl Folders {
    pub fn new(paths: &[PathBuf]) -> Self {
        Self { paths: paths.to_owned(), index: None }
    }

    pub fn forget(&mut self) {
        self.index = None;
    }

    /// At least one.
    pub fn lists(&mut self, written: &str) -> Result<Vec<Rc<List>>> {
        let name = written.replace('\\', "/");
        let is_inside =
            name.split('/').all(|part| !part.is_empty() && part != ".." && !(cfg!(windows) && part.contains(':')));
        ensure!(is_inside, "__{written}__ leads out of the wildcard folder; move the file into it");
        let mut files = self.paths.iter().map(|folder| folder.join(format!("{name}.txt")));
        let first = files.clone().next().unwrap_or_default();
        if let Some(path) = files.find(|path| path.is_file()) {
            return Ok(vec![text_list(&path)?]);
        }
        let index = match &mut self.index {
            Some(index) => index,
            none => none.insert(Index::of(&self.paths)?),
        };
        let name = name.to_lowercase();
        // As in Python's fnmatch, a star crosses folders.
        let pattern =
            Pattern::new(&name.replace("**/", "*").replace("**", "*")).ok().filter(|_| name.contains(['*', '?', '[']));
        let found: Vec<_> = match (index.sources.get(&name), pattern) {
            (None, Some(pattern)) => {
                index.sources.iter().filter(|(name, _)| pattern.matches(name)).map(|it| it.1).collect()
            }
            (source, _) => source.into_iter().collect(),
        };
        if found.is_empty() {
            let damage = index.damage.as_ref().map(|damage| format!(" (not read: {damage})")).unwrap_or_default();
            bail!(
                r"__{written}__ needs {}; add it, give --wildcard-dir, or write \__{written}__ for the text{damage}",
                first.display()
            );
        }
        let list = |source: &ListSource| match source {
            ListSource::Text(path) => text_list(path),
            ListSource::Listed(list) => Ok(list.clone()),
        };
        found.into_iter().map(list).collect()
    }
}

impl Index {
    fn of(folders: &[PathBuf]) -> Result<Self> {
        let mut index = Self::default();
        for folder in folders {
            let walk = WalkDir::new(folder).follow_links(true).max_depth(MOST_NESTING).sort_by_file_name();
            let visible = walk
                .into_iter()
                .filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
            for (count, entry) in visible.flatten().enumerate() {
                ensure!(
                    count < MOST_FILES,
                    "{} holds over {MOST_FILES} files; give --wildcard-dir another folder",
                    folder.display()
                );
                let inside = entry.path().strip_prefix(folder)?.to_string_lossy().replace('\\', "/").to_lowercase();
                let found = match inside.rsplit_once('.').filter(|_| entry.file_type().is_file()) {
                    Some((name, "txt")) => vec![(name.to_owned(), ListSource::Text(entry.into_path()))],
                    Some((name, "yaml" | "yml" | "json")) => structured(entry.path(), name).unwrap_or_else(|error| {
                        index.damage.get_or_insert(format!("{error:#}"));
                        Vec::new()
                    }),
                    _ => Vec::new(),
                };
                for (name, source) in found {
                    index.sources.entry(name).or_insert(source);
                }
            }
        }
        Ok(index)
    }
}

fn text_list(path: &Path) -> Result<Rc<List>> {
    let text = text::read(path, MOST_FILE_MIB)?;
    let lines = (1..).zip(text.lines().map(without_comment)).filter(|(_, line)| !line.is_empty());
    Ok(Rc::new(List { path: path.to_owned(), lines: lines.collect() }))
}

fn without_comment(line: &str) -> String {
    let comment = line.match_indices('#').map(|(at, _)| at).find(|&at| !line[..at].ends_with('\\'));
    line[..comment.unwrap_or(line.len())].trim().replace(r"\#", "#")
}

/// Where the reading of a YAML file stands.
enum Frame {
    /// With the key whose value comes next, if one has been read.
    Keys(Option<String>),
    List,
    /// A list's item that is a table, as `{text: amber, weight: 2}` is.
    Item(Vec<String>),
}

/// Each list is named by the file's folder and the keys that lead to it. A file that is one list has its own `name`.
fn structured(path: &Path, name: &str) -> Result<Vec<(String, ListSource)>> {
    let (text, shown) = (text::read(path, MOST_FILE_MIB)?, path.display());
    let (mut parser, mut frames) = (Parser::new_from_str(&text), Vec::new());
    let mut lists: BTreeMap<String, Vec<_>> = BTreeMap::new();
    loop {
        let (event, mark) = parser
            .next_token()
            .map_err(|error| anyhow!("{shown}, line {}: {}", error.marker().line(), error.info()))?;
        let place = || format!("{shown}, line {}", mark.line());
        let (is_end, mut line) = (matches!(event, Event::MappingEnd | Event::SequenceEnd), None);
        match (event, frames.last_mut()) {
            (Event::StreamEnd, _) => break,
            (Event::Alias(_), _) => bail!("{}: an alias is not read; write the list out", place()),
            (Event::MappingStart(..) | Event::SequenceStart(..), Some(Frame::Item(_))) => {
                bail!("{}: a choice is a text; put it in quotes", place())
            }
            (Event::MappingStart(..), Some(Frame::List)) => frames.push(Frame::Item(Vec::new())),
            (Event::MappingStart(..), _) => frames.push(Frame::Keys(None)),
            (Event::SequenceStart(..), _) => frames.push(Frame::List),
            (Event::Scalar(text, ..), Some(Frame::Keys(key @ None))) => *key = Some(text),
            (Event::Scalar(text, ..), Some(Frame::Item(words))) => words.push(text),
            (Event::Scalar(text, ..), _) => line = Some(text),
            _ => {}
        }
        if is_end && let Some(Frame::Item(words)) = frames.pop() {
            line = Some(item(&words).with_context(place)?);
        }
        ensure!(frames.len() <= MOST_NESTING, "{}: it is nested over {MOST_NESTING} deep; flatten it", place());
        if let Some(line) = &line {
            let keys =
                frames.iter().filter_map(|frame| if let Frame::Keys(key) = frame { key.as_deref() } else { None });
            let keys = keys.collect::<Vec<_>>().join("/").to_lowercase();
            ensure!(keys.len() <= 1024, "{}: its keys are too long for a name; shorten them", place());
            let full = if keys.is_empty() {
                name.to_owned()
            } else {
                format!("{}{keys}", &name[..name.rfind('/').map_or(0, |at| at + 1)])
            };
            let words = line.lines().map(without_comment).collect::<Vec<_>>().join(" ");
            lists.entry(full).or_default().push((mark.line(), words.trim().to_owned()));
        }
        if let Some(Frame::Keys(key)) = frames.last_mut().filter(|_| is_end || line.is_some()) {
            *key = None;
        }
    }
    Ok(lists
        .into_iter()
        .map(|(name, lines)| (name, ListSource::Listed(Rc::new(List { path: path.to_owned(), lines }))))
        .collect())
}

fn item(words: &[String]) -> Result<String> {
    let get = |keys: &[&str]| {
        words.chunks_exact(2).find(|pair| keys.contains(&pair[0].as_str())).map(|pair| pair[1].as_str())
    };
    match (get(&["text", "content"]), words) {
        (Some(text), _) => Ok(format!("{}::{text}", get(&["weight"]).unwrap_or("1"))),
        // A colon in a text that has no quotes.
        (None, [before, after]) => Ok(format!("{before}: {after}")),
        _ => bail!("a choice is a text, or has `text` and `weight`"),
    }
}
