//! The flags that several commands share. Those of a job are made from the pipeline's table of settings.

use animaflow_pipeline::settings::{Group, OPTIONS, Spec};
use animaflow_pipeline::{DeviceChoice, Settings};
use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Command};

/// Every job setting but the prompt, as written. The pipeline reads the values, so flags and files get one message.
#[derive(Clone, Debug, Default)]
pub struct JobFlags(pub Vec<(&'static str, String)>);

impl JobFlags {
    pub fn settings(&self) -> Result<Settings> {
        Settings::from_pairs(self.0.iter().map(|(name, value)| (name, value)))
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
                .action(if spec.repeatable { ArgAction::Append } else { ArgAction::Set })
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
