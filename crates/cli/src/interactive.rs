//! `animaflow interactive`.

use std::io::{self, IsTerminal};
use std::path::Path;

use animaflow_batch::run::Origin;
use animaflow_files::{bad_input, message};
use animaflow_job::Job;
use animaflow_models::Cancelled;
use anyhow::{Context, Result};
use rustyline::completion::{Completer, FilenameCompleter};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, CompletionType, Editor};
use serde_json::json;

use crate::completion::Words;
use crate::generate::{Drawer, Flags};
use crate::output::is_standard_output;
use crate::session::{Request, Session};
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
    if is_standard_output(flags.output.as_deref()) {
        bad_input!("-o - holds one picture; name a folder");
    }
    let (options, device) = (flags.job.options(None, progress)?, flags.device.choice(setup));
    let (wildcards, folders) =
        (flags.wildcards.mode(setup).unwrap_or_default(), flags.wildcards.folders(None, &setup.config));
    let mut session = Session::new(options, wildcards, folders, setup.planner(device))?;
    let mut drawer = Drawer::new(flags, device, setup)?;

    let behaviour = if is_typed { Behavior::PreferTerm } else { Behavior::Stdio };
    let config =
        rustyline::Config::builder().behavior(behaviour).completion_type(CompletionType::List).auto_add_history(true);
    let mut editor: Editor<Helper, _> = Editor::with_config(config.max_history_size(1000)?.build())?;
    let history =
        dirs::state_dir().or_else(dirs::data_local_dir).map(|folder| folder.join("animaflow").join("history"));
    // History is a comfort, and no reason to stop.
    let history = history.filter(|path| {
        is_typed && !drawer.saver.options.no_metadata && std::fs::create_dir_all(path.with_file_name("")).is_ok()
    });
    history.iter().for_each(|path| drop(editor.load_history(path)));
    if is_typed {
        progress.message("Write a prompt, with options if you like. /help tells more.");
    }
    let mut first = prompt.as_ref().map(|prompt| json!({ "prompt": prompt }).to_string());
    for number in usize::from(first.is_none()).. {
        progress.clear();
        editor.set_helper(is_typed.then(|| Helper(session.words())));
        let text = match first.take().map_or_else(|| editor.readline(if is_typed { "> " } else { "" }), Ok) {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            text => text.context("cannot read standard input")?,
        };
        history.iter().for_each(|path| drop(editor.append_history(path)));
        let origin = Origin { line: Some(number), ..Origin::default() };
        match progress.cancellable(|| answer(&text, &origin, &mut session, &mut drawer)) {
            Ok(Request::Draw(..)) => {}
            Ok(Request::Say(text)) if flags.save.json => {
                progress.result(&origin.sign(json!({ "text": text })).to_string())?
            }
            Ok(Request::Say(text)) => text.lines().for_each(|line| progress.message(line)),
            Ok(Request::Quit) => break,
            Err(error) => {
                progress.message(&if error.is::<Cancelled>() {
                    "stopped".to_owned()
                } else {
                    format!("error: {}", message(&error))
                });
                if flags.save.json {
                    progress.result(&origin.answer(&Err(error)).to_string())?;
                }
            }
        }
    }
    Ok(())
}

fn only_jobs<T>(jobs: &[(Job, T)]) -> Vec<&Job> {
    jobs.iter().map(|(job, _)| job).collect()
}

/// Reads a line, and draws the pictures that it asks for.
fn answer(text: &str, origin: &Origin, session: &mut Session, drawer: &mut Drawer) -> Result<Request> {
    let request = session.read(text, |request| match request {
        Request::Draw(_, Some(name)) if name == "-" => bad_input!("-o - holds one picture; name a file"),
        Request::Draw(jobs, name) => drawer.check(&only_jobs(jobs), name.as_deref().map(Path::new)),
        _ => Ok(()),
    })?;
    if let Request::Draw(jobs, name) = &request {
        let mut paths = Vec::new();
        let drawn = drawer.draw(&only_jobs(jobs), name.as_deref().map(Path::new), origin, |path| paths.push(path));
        jobs.iter().zip(paths).for_each(|((job, options), path)| session.drawn(job, options.clone(), path));
        drawn?;
    }
    Ok(request)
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
