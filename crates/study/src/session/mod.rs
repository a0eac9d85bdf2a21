//! Working on one picture, line by line. Options stay until they are changed, and a mistake changes nothing.

mod completion;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use animaflow_pipeline::settings::table::*;
use animaflow_pipeline::settings::{Group, Spec};
use animaflow_pipeline::{Config, Job, Planner, Settings, bad_input, did_you_mean, draw_seed};
use anyhow::Result;

pub use self::completion::Words;
use crate::batch::{self, Line, Wildcards};

const COMMANDS: [&str; 7] = ["/settings", "/undo", "/reset", "/hires", "/repaint", "/help", "/quit"];
const HELP: &str = "\
PROMPT [OPTIONS]           draw it; the options and the seed stay for later lines
OPTIONS                    draw the last prompt again with them, as in --cfg 5
an empty line              draw it with a new seed
/hires [FACTOR] [OPTIONS]  enlarge and refine the last picture
/repaint MASK [LINE]       repaint the last picture under a mask, or in X,Y,W,H, perhaps with another prompt
/settings                  show what holds now
/undo                      take back the last change
/reset [OPTION...]         go back to how these, or all, were at the start
/quit                      or Ctrl-D; Ctrl-C stops a picture, and Tab completes";

#[derive(Clone, Default)]
struct State {
    settings: Settings,
    wildcards: Wildcards,
    last: Option<Drawn>,
}

#[derive(Clone)]
struct Drawn {
    /// With its seed and its expanded texts.
    settings: Settings,
    path: PathBuf,
    is_repainted: bool,
}

pub enum Request {
    /// Pictures to make, perhaps under a name of their own. [`Session::drawn`] is to hear of each.
    Draw(Vec<(Job, Settings)>, Option<String>),
    Say(String),
    Nothing,
    Quit,
}

pub struct Session {
    planner: Planner,
    config: Arc<Config>,
    wildcard_folders: Vec<PathBuf>,
    start: State,
    now: State,
    earlier: Vec<State>,
}

impl Session {
    pub fn new(
        settings: &Settings,
        wildcards: Wildcards,
        wildcard_folders: Vec<PathBuf>,
        config: Arc<Config>,
        mut planner: Planner,
    ) -> Result<Self> {
        let start = State { settings: config.with_preset(settings)?, wildcards, last: None };
        planner.foresee(&start.settings)?;
        Ok(Self { planner, config, wildcard_folders, now: start.clone(), start, earlier: Vec::new() })
    }

    /// `check` finds what else would be wrong with the request, before anything changes.
    pub fn read(&mut self, text: &str, check: impl FnOnce(&Request) -> Result<()>) -> Result<Request> {
        self.planner.refresh();
        let (command, rest) = first_word(text);
        let mut next = self.now.clone();
        let request = match command.to_lowercase().as_str() {
            "/quit" | "/exit" | "/q" => return Ok(Request::Quit),
            "/help" | "/?" => return Ok(Request::Say(HELP.to_owned())),
            "/settings" => return self.describe(),
            "/undo" => {
                let Some(before) = self.earlier.pop() else { bad_input!("there is nothing to undo") };
                self.now = before;
                return self.describe();
            }
            "/reset" => {
                next.settings = self.reset(rest)?;
                Request::Nothing
            }
            "/hires" => self.hires(rest)?,
            "/repaint" => self.repaint(rest)?,
            name if name.strip_prefix('/').is_some_and(|name| name.chars().all(|c| c.is_ascii_alphabetic())) => {
                bad_input!(
                    "there is no command {name}; {}",
                    did_you_mean(name, COMMANDS).unwrap_or("/help lists them".into())
                )
            }
            "" if !self.has_prompt(&next.settings) => return Ok(Request::Nothing),
            "" => self
                .change(&mut next, Line { settings: Settings::from_pairs([(SEED.name, "-1")])?, ..Line::default() })?,
            _ => match Line::parse(text)? {
                Some(line) => self.change(&mut next, line)?,
                None => return Ok(Request::Nothing),
            },
        };
        check(&request)?;
        self.earlier.push(std::mem::replace(&mut self.now, next));
        if matches!(request, Request::Nothing) { self.describe() } else { Ok(request) }
    }

    /// `settings` are those that came with the job.
    pub fn drawn(&mut self, job: &Job, settings: Settings, path: &Path) {
        self.now.last = Some(Drawn {
            settings,
            path: path.to_owned(),
            is_repainted: job.start.as_ref().is_some_and(|start| start.is_partial()),
        });
    }

    /// What a line editor can complete now.
    pub fn words(&mut self) -> Words {
        Words::new(&self.config, self.planner.model_of(&self.now.settings).ok().as_deref())
    }

    fn has_prompt(&self, settings: &Settings) -> bool {
        settings.get(PROMPT.name).is_some() || settings.value(&FROM).flatten().is_some()
    }

    fn change(&mut self, state: &mut State, line: Line) -> Result<Request> {
        let said = self.config.with_preset(&line.settings)?;
        if said.value(&FROM).flatten().is_some() {
            // What was set for the last picture would overrule the PNG's own settings.
            let places: Vec<_> =
                OPTIONS.iter().filter(|spec| spec.group == Group::Model).map(|spec| spec.name).collect();
            state.settings = self.start.settings.only(&places).without(&[LORA.name]);
        }
        let is_off = |name: &&str| said.get(name).is_some_and(|value| value.eq_ignore_ascii_case("none"));
        let idle: Vec<_> = OPTIONS.iter().filter(|spec| spec.serves.iter().any(is_off)).map(|spec| spec.name).collect();
        state.settings = said.over(&state.settings.without(&idle));
        state.wildcards = line.wildcards.unwrap_or(state.wildcards);
        let foreseen = self.planner.foresee(&state.settings)?;
        if !self.has_prompt(&state.settings) {
            return Ok(Request::Nothing);
        }
        if foreseen.seed().is_none() {
            let seed = draw_seed();
            state.settings.set(SEED.name, &seed.to_string())?;
            self.planner.observer().notice(&format!("seed {seed}"));
        }
        self.draw(&state.settings, state.wildcards, line.output)
    }

    fn draw(&mut self, settings: &Settings, wildcards: Wildcards, output: Option<String>) -> Result<Request> {
        let jobs = batch::jobs(settings, wildcards, &self.wildcard_folders, &mut self.planner)?;
        let exact = |(job, texts): (Job, Settings)| {
            let own = Settings::from_pairs([(SEED.name, job.seed.to_string()), (COUNT.name, 1.to_string())])?;
            Ok((job, own.over(&texts.over(settings))))
        };
        Ok(Request::Draw(jobs.into_iter().map(exact).collect::<Result<_>>()?, output))
    }

    /// Draws from the last picture. The options hold for this once.
    fn rework(&mut self, own: impl FnOnce(&Drawn) -> Result<Settings>, rest: &str) -> Result<Request> {
        let Some(last) = &self.now.last else { bad_input!("there is no picture yet; write a prompt first") };
        let line = Line::parse(rest)?.unwrap_or_default();
        let settings = self.config.with_preset(&line.settings)?.over(&own(last)?);
        let is_new = line.settings.get(PROMPT.name).is_some();
        self.draw(&settings, if is_new { self.now.wildcards } else { Wildcards::Off }, line.output)
    }

    fn hires(&mut self, rest: &str) -> Result<Request> {
        let (factor, rest) = Some(first_word(rest))
            .filter(|(word, _)| word.starts_with(|c: char| c.is_ascii_digit()))
            .unwrap_or(("1.5", rest));
        let own = |last: &Drawn| {
            // A repainted picture has no first pass to repeat, so it is taken as it is.
            let mut settings =
                if last.is_repainted { last.as_start(&[(DENOISE.name, "0")])? } else { last.settings.clone() };
            settings.set(HIRES.name, factor).map(|()| settings)
        };
        self.rework(own, rest)
    }

    fn repaint(&mut self, rest: &str) -> Result<Request> {
        let (part, rest) = first_word(rest);
        if part.is_empty() || part.starts_with("--") {
            bad_input!("/repaint needs a mask's file or a rectangle, as in /repaint 400,100,256,256");
        }
        let is_rectangle = part.contains(',') && part.chars().all(|c| c.is_ascii_digit() || c == ',');
        self.rework(|last| last.as_start(&[(if is_rectangle { DETAIL.name } else { MASK.name }, part)]), rest)
    }

    fn reset(&self, names: &str) -> Result<Settings> {
        let names = names.split_whitespace().map(|name| Ok(Spec::named(name.trim_start_matches('-'))?.name));
        let mut names = names.collect::<Result<Vec<_>>>()?;
        if names.contains(&SIZE.name) {
            names.extend([WIDTH.name, HEIGHT.name]);
        }
        let start = &self.start.settings;
        Ok(if names.is_empty() { start.clone() } else { start.only(&names).over(&self.now.settings.without(&names)) })
    }

    fn describe(&mut self) -> Result<Request> {
        let settings = &self.now.settings;
        if !self.has_prompt(settings) {
            return Ok(Request::Say(format!("no prompt yet; {settings}").trim_end_matches("; ").to_owned()));
        }
        let shown = match self.planner.quiet().job(settings) {
            Ok(job) => job.columns(),
            // A wildcard may stand in a LoRA's tag.
            Err(_) => settings.iter().map(|(name, value)| (name, value.to_owned())).collect(),
        };
        let lines =
            shown.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name:14} {value}"));
        Ok(Request::Say(lines.collect::<Vec<_>>().join("\n")))
    }
}

impl Drawn {
    /// Its prompt, model and sampling, for a pass that starts from the finished picture.
    fn as_start(&self, own: &[(&str, &str)]) -> Result<Settings> {
        let is_kept = |spec: &&&Spec| {
            spec.group != Group::Picture
                || [PROMPT.name, NEGATIVE.name, SEED.name, COUNT.name, FROM.name].contains(&spec.name)
        };
        let kept: Vec<_> = OPTIONS.iter().filter(is_kept).map(|spec| spec.name).collect();
        let path = Path::new(".").join(&self.path);
        let start =
            [(IMAGE.name, &*path.to_string_lossy()), (HIRES.name, "none"), (MASK.name, "none"), (DETAIL.name, "none")];
        Ok(Settings::from_pairs(start.iter().chain(own).copied())?.over(&self.settings.only(&kept)))
    }
}

/// The first word, which may stand in quotes, and the rest.
fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    let quoted = text
        .starts_with(['"', '\''])
        .then(|| text[1..].split_once(&text[..1]))
        .flatten()
        .filter(|(word, _)| !word.is_empty());
    quoted.or(text.split_once(char::is_whitespace)).unwrap_or((text, ""))
}
