//! The user's config file, and the defaults that it gives to options outside a job.

use std::ffi::OsString;
use std::sync::Arc;

use animaflow_pipeline::{Config, ConfigOption, DeviceChoice, Observer, Planner, bad_input};
use anyhow::Result;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

use crate::progress::Progress;

pub struct Setup {
    pub config: Arc<Config>,
    pub progress: Arc<Progress>,
}

impl Setup {
    pub fn planner(&self, device: DeviceChoice) -> Planner {
        let mut planner = Planner::with_config(self.config.clone(), self.progress.clone());
        planner.device = device;
        planner
    }

    /// The arguments, with the config's options put in where the command takes them and the user gave none.
    pub fn completed(
        &self,
        mut arguments: Vec<OsString>,
        cli: &Command,
        name: &str,
        given: &ArgMatches,
    ) -> Result<Vec<OsString>> {
        let (path, mut taken) = (self.config.path.display(), Vec::new());
        for ConfigOption { name: option, value, line } in &self.config.options {
            let is_switch = ["save-latent", "no-metadata"].contains(option);
            let word = if is_switch && value == "true" { format!("--{option}") } else { format!("--{option}={value}") };
            if is_switch && value == "false" {
                continue;
            }
            if let Err(error) = cli.clone().try_get_matches_from(["animaflow", "generate", "prompt", &word]) {
                let cause = error.to_string();
                bad_input!(
                    "{path}, line {line}: {}",
                    cause.lines().take(2).collect::<String>().trim_start_matches("error: ")
                );
            }
            let argument = cli
                .find_subcommand(name)
                .and_then(|command| command.get_arguments().find(|each| each.get_long() == Some(option)));
            // Elsewhere `output` is a run's own folder.
            let applies = *option != "output" || ["generate", "interactive"].contains(&name);
            if applies
                && argument.is_some_and(|argument| {
                    given.value_source(argument.get_id().as_str()) != Some(ValueSource::CommandLine)
                })
            {
                arguments.insert(2, word.into());
                taken.push(format!("{option} {value}"));
            }
        }
        if !taken.is_empty() {
            self.progress.notice(&format!("from {path}: {}", taken.join(", ")));
        }
        Ok(arguments)
    }
}
