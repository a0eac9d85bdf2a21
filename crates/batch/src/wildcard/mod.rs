//! `{a|b}`, `__file__` and `${variable}` in a prompt, with the meaning that Dynamic Prompts gives them.

mod folder;
mod parse;
mod template;
mod yaml;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};

use self::folder::Folders;
use self::parse::{Parser, Variables, weighted};
pub use self::template::Template;
use self::template::{MOST_NESTING, TOO_DEEP};

/// Files that read variables are parsed anew at each use, which could otherwise double with each level.
const MOST_PARSED_AGAIN: usize = 64 << 20;

/// The wildcard files, each parsed once.
pub struct WildcardFiles {
    folders: Folders,
    templates: HashMap<String, Result<Rc<Template>, String>>,
    /// The files that are being read, outermost first.
    open: Vec<String>,
    /// How often a variable has been read or set. It also numbers them.
    variable_uses: usize,
    parsed_again: usize,
}

impl WildcardFiles {
    pub fn new(folders: &[PathBuf]) -> Self {
        Self {
            folders: Folders::new(folders),
            templates: HashMap::new(),
            open: Vec::new(),
            variable_uses: 0,
            parsed_again: 0,
        }
    }

    pub fn parse(&mut self, text: &str) -> Result<Rc<Template>> {
        self.parsed_again = 0;
        Parser::parse(text, self, &mut Variables::new())
    }

    /// Has the files read again when they are next needed.
    pub fn forget(&mut self) {
        self.templates.clear();
        self.folders.forget();
    }

    fn file(&mut self, name: &str, variables: &mut Variables) -> Result<Rc<Template>> {
        if let Some(known) = self.templates.get(name) {
            return known.clone().map_err(|message| anyhow!(message));
        }
        ensure!(!self.open.iter().any(|open| open == name), "__{name}__ includes itself; remove that line");
        ensure!(self.open.len() < MOST_NESTING, TOO_DEEP);
        self.open.push(name.to_owned());
        let uses = self.variable_uses;
        let template = self.read(name, variables);
        self.open.pop();
        if uses == self.variable_uses {
            self.templates.insert(name.to_owned(), template.as_ref().cloned().map_err(|error| format!("{error:#}")));
        }
        template
    }

    fn read(&mut self, name: &str, variables: &mut Variables) -> Result<Rc<Template>> {
        let (lists, uses) = (self.folders.lists(name)?, self.variable_uses);
        let (mut options, mut seen) = (Vec::new(), HashSet::new());
        for list in &lists {
            // A line that a file repeats is that much likelier, but one that several files share counts once.
            for (number, line) in list.lines.iter().filter(|(_, line)| lists.len() == 1 || seen.insert(line)) {
                let (weight, text) = weighted(line);
                let option = Parser::parse(text, self, variables);
                options.push((weight, option.with_context(|| format!("{}, line {number}", list.path.display()))?));
            }
        }
        if uses != self.variable_uses {
            self.parsed_again +=
                lists.iter().flat_map(|list| &list.lines).map(|(_, line)| line.len() + 64).sum::<usize>();
            ensure!(
                self.parsed_again <= MOST_PARSED_AGAIN,
                "files with variables are used too often here; flatten them"
            );
        }
        ensure!(!options.is_empty(), "{} is empty; give it a line for each choice", lists[0].path.display());
        Template::choice(options)
    }
}
