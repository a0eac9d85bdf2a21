//! Working on one picture, line by line. Options stay until they are changed, and a mistake changes nothing.

use std::path::{Path, PathBuf};

use animaflow_batch::Line;
use animaflow_files::{bad_input, did_you_mean};
use animaflow_job::options::Group;
use animaflow_job::{Job, Options, Planner, Seed, Setting, SettingSet, Wildcards, draw_seed};
use anyhow::Result;

use crate::completion::{COMMANDS, Words};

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
    options: Options,
    wildcards: Wildcards,
    last: Option<Drawn>,
}

#[derive(Clone)]
struct Drawn {
    /// With its seed and its expanded texts.
    options: Options,
    path: PathBuf,
    is_repainted: bool,
}

pub enum Request {
    /// Pictures to make, perhaps under a name of their own. [`Session::drawn`] is to hear of each.
    Draw(Vec<(Job, Options)>, Option<String>),
    Say(String),
    Quit,
}

pub struct Session {
    planner: Planner,
    wildcard_folders: Vec<PathBuf>,
    start: State,
    now: State,
    earlier: Vec<State>,
}

impl Session {
    pub fn new(
        options: Options,
        wildcards: Wildcards,
        wildcard_folders: Vec<PathBuf>,
        mut planner: Planner,
    ) -> Result<Self> {
        let start = State { options: planner.config().with_preset(options)?, wildcards, last: None };
        planner.resolve(&start.options)?;
        Ok(Self { planner, wildcard_folders, now: start.clone(), start, earlier: Vec::new() })
    }

    /// `check` finds what else would be wrong with the request, before anything changes.
    pub fn read(&mut self, text: &str, check: impl FnOnce(&Request) -> Result<()>) -> Result<Request> {
        self.planner.refresh();
        let (command, rest) = first_word(text);
        let mut next = self.now.clone();
        let request = match command.to_lowercase().as_str() {
            "/quit" | "/exit" | "/q" => return Ok(Request::Quit),
            "/help" | "/?" => return Ok(Request::Say(HELP.to_owned())),
            "/settings" => return Ok(self.describe()),
            "/undo" => {
                let Some(before) = self.earlier.pop() else { bad_input!("there is nothing to undo") };
                self.now = before;
                return Ok(self.describe());
            }
            "/reset" => {
                next.options = self.reset(rest)?;
                None
            }
            "/hires" => Some(self.hires(rest)?),
            "/repaint" => Some(self.repaint(rest)?),
            name if name.strip_prefix('/').is_some_and(|name| name.chars().all(|c| c.is_ascii_alphabetic())) => {
                let advice = did_you_mean(name, COMMANDS).unwrap_or("/help lists them".into());
                bad_input!("there is no command {name}; {advice}")
            }
            "" if has_prompt(&next.options) => {
                let options = Options { seed: Some(Seed::Drawn), ..Options::default() };
                self.change(&mut next, Line { options, ..Line::default() })?
            }
            _ => match Line::parse(text)? {
                Some(line) => self.change(&mut next, line)?,
                None => return Ok(Request::Say(String::new())),
            },
        };
        request.as_ref().map(check).transpose()?;
        self.earlier.push(std::mem::replace(&mut self.now, next));
        Ok(request.unwrap_or_else(|| self.describe()))
    }

    /// `options` are those that came with the job.
    pub fn drawn(&mut self, job: &Job, options: Options, path: PathBuf) {
        let is_repainted = job.start.as_ref().is_some_and(|start| start.is_partial());
        self.now.last = Some(Drawn { options, path, is_repainted });
    }

    /// What a line editor can complete now.
    pub fn words(&mut self) -> Words {
        let model = self.planner.resolve(&self.now.options).and_then(|resolved| self.planner.model(&resolved));
        Words::new(self.planner.config(), model.ok().as_deref())
    }

    /// Applies a line to `state`, and gives its pictures if there is a prompt by now.
    fn change(&mut self, state: &mut State, line: Line) -> Result<Option<Request>> {
        let said = self.planner.config().with_preset(line.options)?;
        if said.is_on(Setting::From) {
            // What was set for the last picture would overrule the new one's own settings.
            state.options = self.start.options.only(Options::PLACES | SettingSet::of(&[Setting::Dtype]));
        }
        let is_off = |&served: &Setting| said.given().contains(served) && !said.is_on(served);
        let idle = SettingSet::matching(|setting| setting.serves.iter().any(is_off));
        state.options = said.or(&state.options.without(idle));
        state.wildcards = line.wildcards.unwrap_or(state.wildcards);
        let resolved = self.planner.resolve(&state.options)?;
        if !has_prompt(&state.options) {
            return Ok(None);
        }
        if resolved.options.fixed_seed().is_none() {
            let seed = draw_seed();
            state.options.seed = Some(Seed::Fixed(seed));
            self.planner.observer().notice(&format!("seed {seed}"));
        }
        self.draw(&state.options, state.wildcards, line.output).map(Some)
    }

    fn draw(&mut self, options: &Options, wildcards: Wildcards, output: Option<String>) -> Result<Request> {
        let mut jobs = Vec::new();
        for (job, texts) in animaflow_batch::jobs(options, wildcards, &self.wildcard_folders, &mut self.planner)? {
            let mut exact = Options { seed: Some(Seed::Fixed(job.seed)), count: Some(1), ..options.clone() };
            texts.iter().try_for_each(|(setting, text)| exact.set(*setting, text))?;
            jobs.push((job, exact));
        }
        Ok(Request::Draw(jobs, output))
    }

    /// Draws from the last picture, with `setting` at `value`. The line's options hold for this once.
    fn rework(
        &mut self,
        base: fn(&Drawn) -> Options,
        (setting, value): (Setting, &str),
        line: &str,
    ) -> Result<Request> {
        let Some(last) = &self.now.last else { bad_input!("there is no picture yet; write a prompt first") };
        let (line, mut own) = (Line::parse(line)?.unwrap_or_default(), base(last));
        own.set(setting, value)?;
        let wildcards = if line.options.prompt.is_some() { self.now.wildcards } else { Wildcards::Off };
        self.draw(&self.planner.config().with_preset(line.options)?.or(&own), wildcards, line.output)
    }

    fn hires(&mut self, rest: &str) -> Result<Request> {
        let is_factor = |(word, _): &(&str, &str)| word.starts_with(|c: char| c.is_ascii_digit());
        let (factor, rest) = Some(first_word(rest)).filter(is_factor).unwrap_or(("1.5", rest));
        // A repainted picture has no first pass to repeat, so it is taken as it is.
        let base = |last: &Drawn| match last.is_repainted {
            true => Options { denoise: Some(0.0), ..last.as_start() },
            false => last.options.clone(),
        };
        self.rework(base, (Setting::Hires, factor), rest)
    }

    fn repaint(&mut self, rest: &str) -> Result<Request> {
        let (part, rest) = first_word(rest);
        if part.is_empty() || part.starts_with("--") {
            bad_input!("/repaint needs a mask's file or a rectangle, as in /repaint 400,100,256,256");
        }
        let is_rectangle = part.contains(',') && part.chars().all(|c| c.is_ascii_digit() || c == ',');
        self.rework(Drawn::as_start, (if is_rectangle { Setting::Detail } else { Setting::Mask }, part), rest)
    }

    fn reset(&self, names: &str) -> Result<Options> {
        let named = names.split_whitespace().map(|name| Setting::named(name.trim_start_matches('-')));
        let named = SettingSet::of(&named.collect::<Result<Vec<_>>>()?);
        let reset = match named {
            _ if names.trim().is_empty() => !named,
            _ if named.contains(Setting::Size) => named | Options::SIZE,
            _ => named,
        };
        Ok(self.start.options.only(reset).or(&self.now.options.without(reset)))
    }

    fn describe(&self) -> Request {
        let options = &self.now.options;
        if !has_prompt(options) {
            return Request::Say(format!("no prompt yet; {options}").trim_end_matches("; ").to_owned());
        }
        // A wildcard may stand in a LoRA's tag, so that there is no job yet.
        let shown = self.planner.quiet().job(options).map_or_else(|_| options.pairs(), |job| job.columns());
        let lines = shown.iter().filter(|(_, value)| !value.is_empty());
        Request::Say(Vec::from_iter(lines.map(|(setting, value)| format!("{:14} {value}", setting.name))).join("\n"))
    }
}

fn has_prompt(options: &Options) -> bool {
    options.prompt.is_some() || options.is_on(Setting::From)
}

impl Drawn {
    /// Its prompt, model and sampling, for a pass that starts from the finished picture.
    fn as_start(&self) -> Options {
        let texts = SettingSet::of(&[Setting::Prompt, Setting::Negative, Setting::Seed, Setting::Count, Setting::From]);
        let kept = self.options.only(texts | SettingSet::matching(|setting| setting.group != Group::Picture));
        let image = Some(Some(Path::new(".").join(&self.path)));
        Options { image, hires: Some(None), mask: Some(None), detail: Some(None), ..kept }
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
