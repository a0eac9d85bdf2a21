//! `animaflow interactive`.

use std::io::{self, IsTerminal};

use animaflow_pipeline::{Cancelled, Engine, bad_input, message};
use animaflow_study::run::Origin;
use animaflow_study::session::{Request, Session, Words};
use anyhow::{Context, Result};
use rustyline::completion::{Completer, FilenameCompleter};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, CompletionType, Editor};
use serde_json::json;

use crate::generate::Flags;
use crate::output::OutputFlags;
use crate::preview::Watcher;
use crate::progress::Progress;
use crate::setup::Setup;

#[derive(clap::Args)]
pub struct Args {
    /// What to draw first
    prompt: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(Args { prompt, flags }: &Args, setup: &Setup) -> Result<()> {
    let (progress, is_typed) = (&*setup.progress, io::stdin().is_terminal());
    if flags.output.is_standard_output() {
        bad_input!("-o - holds one picture; name a folder");
    }
    let settings = flags.job.settings(None, progress)?;
    let (wildcards, folders) =
        (flags.wildcards.wildcards.unwrap_or_default(), flags.wildcards.folders(None, &setup.config));
    let session =
        Session::new(&settings, wildcards, folders, setup.config.clone(), setup.planner(flags.device.device))?;
    let (engine, watcher) = flags.engine(setup)?;
    let mut desk = Desk { session, engine, watcher: &watcher, output: &flags.output, progress };

    let behaviour = if is_typed { Behavior::PreferTerm } else { Behavior::Stdio };
    let config =
        rustyline::Config::builder().behavior(behaviour).completion_type(CompletionType::List).auto_add_history(true);
    let mut editor: Editor<Helper, _> = Editor::with_config(config.max_history_size(1000)?.build())?;
    let history =
        dirs::state_dir().or_else(dirs::data_local_dir).map(|folder| folder.join("animaflow").join("history"));
    // History is a comfort, and no reason to stop.
    let history = history.filter(|path| {
        is_typed && !flags.output.save.no_metadata && std::fs::create_dir_all(path.with_file_name("")).is_ok()
    });
    history.iter().for_each(|path| drop(editor.load_history(path)));
    if is_typed {
        progress.message("Write a prompt, with options if you like. /help tells more.");
    }
    let mut first = prompt.as_ref().map(|prompt| json!({ "prompt": prompt }).to_string());
    for number in usize::from(first.is_none()).. {
        progress.clear();
        editor.set_helper(is_typed.then(|| Helper(desk.session.words())));
        let text = match first.take().map_or_else(|| editor.readline(if is_typed { "> " } else { "" }), Ok) {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            text => text.context("cannot read standard input")?,
        };
        history.iter().for_each(|path| drop(editor.append_history(path)));
        let origin = Origin { line: Some(number), ..Origin::default() };
        match progress.cancellable(|| desk.answer(&text, &origin)) {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) => {
                progress.message(&if error.is::<Cancelled>() {
                    "stopped".to_owned()
                } else {
                    format!("error: {}", message(&error))
                });
                if flags.output.save.json {
                    progress.result(&origin.answer(&Err(error)).to_string())?;
                }
            }
        }
    }
    Ok(())
}

struct Desk<'a> {
    session: Session,
    engine: Engine,
    watcher: &'a Watcher,
    output: &'a OutputFlags,
    progress: &'a Progress,
}

impl Desk<'_> {
    /// Says whether to go on.
    fn answer(&mut self, text: &str, origin: &Origin) -> Result<bool> {
        let Self { session, engine, watcher, output, progress } = self;
        let named = |name: &Option<String>| OutputFlags {
            output: name.as_ref().map(Into::into).or(output.output.clone()),
            ..(*output).clone()
        };
        let check = |request: &Request| match request {
            Request::Draw(_, Some(name)) if name == "-" => bad_input!("-o - holds one picture; name a file"),
            Request::Draw(jobs, name) => {
                named(name).check(&jobs[0].0, jobs.len() as u64, progress).and_then(|()| engine.check(&jobs[0].0))
            }
            _ => Ok(()),
        };
        match session.read(text, check)? {
            Request::Draw(jobs, name) => {
                for (job, settings) in &jobs {
                    let picture = engine.render(job)?;
                    watcher.show(&picture.pixels);
                    session.drawn(
                        job,
                        settings.clone(),
                        &named(&name).deliver(&picture, jobs.len() as u64, origin, progress)?,
                    );
                }
            }
            Request::Say(text) if output.save.json => {
                progress.result(&origin.sign(json!({ "text": text })).to_string())?
            }
            Request::Nothing if output.save.json => progress.result(&origin.sign(json!({ "text": "" })).to_string())?,
            Request::Say(text) => progress.message(&text),
            Request::Nothing => {}
            Request::Quit => return Ok(false),
        }
        Ok(true)
    }
}

#[derive(rustyline::Helper, rustyline::Hinter, rustyline::Highlighter, rustyline::Validator)]
struct Helper(Words);

impl Completer for Helper {
    type Candidate = String;

    fn complete(&self, line: &str, at: usize, _: &rustyline::Context) -> rustyline::Result<(usize, Vec<String>)> {
        match self.0.complete(&line[..at]) {
            (_, names) if names.is_empty() => {
                let (start, paths) = FilenameCompleter::new().complete_path(line, at)?;
                Ok((start, paths.into_iter().map(|path| path.replacement).collect()))
            }
            found => Ok(found),
        }
    }
}
