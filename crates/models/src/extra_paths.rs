//! ComfyUI's `extra_model_paths.yaml`: sections, each of which names a folder or several for each kind of model.

use std::path::{Path, PathBuf};

use animaflow_files::Blame;
use animaflow_files::naming::expand_home;
use anyhow::{Context, Result, bail, ensure};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

use crate::folder::{Folder, installations};

const FILE_NAME: &str = "extra_model_paths.yaml";
const MAX_MIB: u64 = 1;
const MAX_DEPTH: usize = 8;
/// Each alias is a copy, so aliases of aliases would grow without bound.
const MAX_ALIASES: usize = 16;

pub fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml"))
}

/// The folders that `--model PATH` stands for.
pub fn open(path: &Path) -> Result<Vec<Folder>> {
    if is_yaml(path) && !path.is_dir() {
        return follow(path, None);
    }
    match Folder::open(path) {
        Ok(folder) => with_extras(folder),
        Err(error) => follow(&list_for(path).ok_or(error)?, None),
    }
}

/// The folder, and those that its installation's `extra_model_paths.yaml` adds.
pub fn with_extras(folder: Folder) -> Result<Vec<Folder>> {
    match list_for(&folder.path) {
        Some(list) => follow(&list, Some(folder)),
        None => Ok(vec![folder]),
    }
}

fn list_for(folder: &Path) -> Option<PathBuf> {
    installations(folder).map(|root| root.join(FILE_NAME)).find(|path| path.is_file())
}

/// The folders' paths, for a message that says a file is not in them.
pub fn describe<'a>(folders: impl IntoIterator<Item = &'a Folder>) -> String {
    let described = |Folder { path, .. }: &Folder| match path.exists() {
        true if is_yaml(path) => format!("the folders of {}", path.display()),
        true => path.display().to_string(),
        false => format!("{} (which is not there)", path.display()),
    };
    let mut places: Vec<_> = folders.into_iter().map(described).collect();
    places.dedup();
    places.join(", ")
}

/// In ComfyUI's order: a section with `is_default` goes to the front, and the others follow its own folder.
fn follow(list: &Path, own: Option<Folder>) -> Result<Vec<Folder>> {
    let text = animaflow_files::text::read(list, MAX_MIB)?;
    let read = || {
        let mut folders = Vec::from_iter(own);
        for document in load(&text)?.iter().filter(|document| !document.is_null()) {
            for (name, entries) in document.as_hash().context("it is not a list of sections; see ComfyUI's example")? {
                let in_section = || format!("section {:?}", scalar(name).unwrap_or_default());
                let Some((folder, is_default)) = section(list, entries).with_context(in_section)? else { continue };
                folders.insert(if is_default { 0 } else { folders.len() }, folder);
            }
        }
        anyhow::Ok(folders)
    };
    read().with_context(|| list.display().to_string()).blame_input()
}

fn load(text: &str) -> Result<Vec<Yaml>> {
    let mistake = |error: yaml_rust2::ScanError| {
        let hint = "indent with spaces, and put a path with backslashes in single quotes or none";
        anyhow::anyhow!("line {}: {}; {hint}", error.marker().line(), error.info().escape_debug())
    };
    let (mut parser, mut depth, mut aliases) = (Parser::new_from_str(text), 0, 0);
    loop {
        match parser.next_token().map_err(mistake)?.0 {
            Event::StreamEnd => return YamlLoader::load_from_str(text).map_err(mistake),
            Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            Event::Alias(_) => aliases += 1,
            _ => {}
        }
        ensure!(depth <= MAX_DEPTH, "it is nested over {MAX_DEPTH} deep; see ComfyUI's example");
        ensure!(aliases <= MAX_ALIASES, "it has over {MAX_ALIASES} aliases; write the paths out");
    }
}

/// The section's folders, and whether they are the default ones.
fn section(list: &Path, entries: &Yaml) -> Result<Option<(Folder, bool)>> {
    let entries = match entries {
        Yaml::Null => return Ok(None),
        Yaml::Hash(entries) => entries,
        _ => bail!("it has no lines such as `loras: FOLDER`; indent those under the section's name"),
    };
    let (mut base, mut is_default, mut folders) = (None, false, Vec::new());
    for (key, value) in entries.iter().filter(|(_, value)| !value.is_null()) {
        let key = scalar(key).unwrap_or_default().to_lowercase();
        let values = value.as_vec().map_or(std::slice::from_ref(value), Vec::as_slice);
        let text = values.iter().map(scalar).collect::<Option<Vec<_>>>();
        let text =
            text.with_context(|| format!("{key:?} is not a folder or a list of folders; check its indentation"))?;
        let mut lines = text.iter().flat_map(|text| text.lines()).map(str::trim).filter(|line| !line.is_empty());
        match key.as_str() {
            "base_path" => base = lines.next().map(|line| list.with_file_name("").join(expanded(line))),
            "is_default" => is_default = lines.any(|line| ["true", "yes", "on", "1"].contains(&&*line.to_lowercase())),
            _ => folders.extend(lines.map(|line| (key.clone(), expanded(line)))),
        }
    }
    let start = base.clone().unwrap_or_else(|| list.with_file_name(""));
    let folders = folders.into_iter().map(|(key, path)| (key, start.join(path))).collect();
    Ok(Some((Folder::new(base.unwrap_or_else(|| list.to_owned()), Some(folders)), is_default)))
}

fn scalar(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(truth) => Some(truth.to_string()),
        _ => None,
    }
}

/// With `~`, `$NAME`, `${NAME}` and `%NAME%` filled in. As in Python, a variable that is not set stays as it is.
fn expanded(line: &str) -> PathBuf {
    let (mut path, mut rest) = (String::new(), line);
    while let Some((before, from_sign)) = rest.find(['$', '%']).map(|at| rest.split_at(at)) {
        let forms = [("${", "}"), ("%", "%"), ("$", "")];
        let filled = forms.into_iter().find_map(|(opening, closing)| {
            let text = from_sign.strip_prefix(opening)?;
            let (name, after) =
                text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
            Some((std::env::var(name).ok()?, after.strip_prefix(closing)?))
        });
        let value;
        (value, rest) = filled.unwrap_or((from_sign[..1].to_owned(), &from_sign[1..]));
        path += &format!("{before}{value}");
    }
    expand_home((path + rest).replace('\\', "/"))
}
