//! The flags that several commands share. Those of a job are made from the pipeline's table of settings.

use std::path::{Path, PathBuf};

use animaflow_pipeline::settings::{Group, OPTIONS, Spec};
use animaflow_pipeline::{Config, DeviceChoice, Observer, Settings};
use animaflow_study::batch::Wildcards;
use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Command};

/// Every job setting but the prompt, as written. The pipeline reads the values, so flags and files get one message.
#[derive(Clone, Debug, Default)]
pub struct JobFlags(pub Vec<(&'static str, String)>);

impl JobFlags {
    pub fn settings(&self, prompt: Option<&String>, observer: &dyn Observer) -> Result<Settings> {
        for pair in self.0.windows(2).filter(|pair| pair[0].0 == pair[1].0 && pair[0].1 != pair[1].1) {
            if Spec::find(pair[0].0).is_some_and(|spec| !spec.repeatable) {
                observer.notice(&format!("--{} is given more than once, and the last counts", pair[0].0));
            }
        }
        Settings::from_pairs(
            self.0.iter().map(|(name, value)| (*name, value)).chain(prompt.map(|text| ("prompt", text))),
        )
    }
}

fn specs() -> impl Iterator<Item = &'static Spec> {
    OPTIONS.iter().copied().filter(|spec| spec.name != "prompt")
}

impl clap::Args for JobFlags {
    fn augment_args(command: Command) -> Command {
        command.args_override_self(true).args(specs().map(|spec| {
            let heading = match spec.group {
                Group::Picture => "Picture",
                Group::Sampling => "Sampling",
                Group::Model => "Model",
            };
            Arg::new(spec.name)
                .long(spec.name)
                .aliases(spec.aliases.iter().copied())
                .short(spec.short)
                .value_name(spec.placeholder)
                .help(spec.help)
                .help_heading(heading)
                .allow_negative_numbers(true)
                .action(ArgAction::Append)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for JobFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |spec: &'static Spec| {
            matches.get_many::<String>(spec.name).into_iter().flatten().map(move |value| (spec.name, value.clone()))
        };
        Ok(Self(specs().flat_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

#[derive(clap::Args)]
pub struct DeviceFlag {
    /// auto, cpu, cuda or cuda:N
    #[arg(long, value_name = "DEVICE", default_value = "auto", help_heading = "Model")]
    pub device: DeviceChoice,
}

#[derive(clap::Args)]
pub struct WildcardFlags {
    /// What {a|b} and __file__ do: random, all (every combination) or off [default: random]
    #[arg(long, value_name = "MODE")]
    pub wildcards: Option<Wildcards>,
    /// Where __file__ finds file.txt; repeat it for more [default: wildcards/ beside the prompt file, or here]
    #[arg(long, value_name = "DIR")]
    wildcard_dir: Vec<PathBuf>,
}

impl WildcardFlags {
    /// The folders to search, for prompts that come from `file`, or else from the command line or standard input.
    pub fn folders(&self, file: Option<&Path>, config: &Config) -> Vec<PathBuf> {
        let beside = self
            .wildcard_dir
            .is_empty()
            .then(|| file.and_then(Path::parent).unwrap_or(Path::new("")).join("wildcards"));
        self.wildcard_dir.iter().chain(&beside).chain(&config.wildcard_folders).cloned().collect()
    }
}
