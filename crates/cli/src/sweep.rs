//! `animaflow sweep`.

use std::path::PathBuf;

use animaflow_pipeline::bad_input;
use animaflow_study::batch::{Defaults, PromptFile};
use animaflow_study::sweep::Sweep;
use anyhow::Result;
use clap::ArgMatches;

use crate::flags::{DeviceFlag, JobFlags, WildcardFlags};
use crate::run::RunFlags;
use crate::score::ScoreFlags;
use crate::setup::Setup;

#[derive(clap::Args)]
#[command(
    after_help = "Numbers, names and sizes take lists, and numbers ranges: --sampler euler,flow_wls_8 --steps 6,10..30:5"
)]
pub struct Args {
    /// What to draw; (word:1.3) gives a word more weight
    prompt: Option<String>,
    /// A prompt file as `batch` reads it, whose lines become an axis
    #[arg(long, value_name = "FILE", help_heading = "Axes")]
    prompts: Option<PathBuf>,
    /// A TOML file of settings and axes, or table1, table2, guided or on-demo; later files and options overrule it
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// The folder of the pictures and results; it keeps the sweep, so -o alone makes what it lacks
    #[arg(short, long, value_name = "DIR", required_unless_present = "dry_run")]
    output: Option<PathBuf>,
    /// Check the sweep and show its count and estimated time; download and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Write the tables, the sheet and the report from the pictures made so far
    #[arg(long, conflicts_with_all = ["dry_run", "shard"])]
    report_only: bool,
    #[command(flatten)]
    run: RunFlags,
    /// Add a value to the axis of any setting: --vary prompt="a cat" --vary model=DIR --vary 'lora=out/*.safetensors:0.5,1'
    #[arg(long, value_name = "SETTING=VALUE", value_parser = assignment, help_heading = "Axes")]
    vary: Vec<(String, String)>,
    /// A phrase of the prompt or negative, which stands as it is and is then replaced by each --with after it
    #[arg(long, value_name = "PHRASE", requires = "with", help_heading = "Axes")]
    replace: Vec<String>,
    /// What to put in the phrase's place; repeat it for more
    #[arg(long, value_name = "TEXT", requires = "replace", help_heading = "Axes")]
    with: Vec<String>,
    /// The axes that run down a sheet, as in lora or lora,strength [default: near square]
    #[arg(long, value_name = "AXES", help_heading = "Axes")]
    rows: Vec<String>,
    /// Those that run across it; further axes make further sheets
    #[arg(long, value_name = "AXES", help_heading = "Axes")]
    columns: Vec<String>,
    #[command(flatten)]
    wildcards: WildcardFlags,
    #[command(flatten)]
    scores: ScoreFlags,
    /// Give the references this setting, so that its values are compared with one another: --reference-with dtype=f32
    #[arg(long, value_name = "SETTING=VALUE", value_parser = assignment, help_heading = "Scores")]
    reference_with: Vec<(String, String)>,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    device: DeviceFlag,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write a long option's name, = and a value, as in dtype=f32")?;
    Ok((key.trim_start_matches('-').to_owned(), value.to_owned()))
}

impl Args {
    fn sweep(&self, given: &ArgMatches) -> Result<Sweep> {
        let flags: Vec<_> =
            self.prompt.iter().map(|prompt| ("prompt", prompt.clone())).chain(self.job.0.clone()).collect();
        let varied: Vec<_> = self.vary.iter().map(|(key, value)| (key.as_str(), value.clone())).collect();
        let mut sweep = Sweep::from_flags(&flags, &varied)?;
        let [phrases, texts] =
            ["replace", "with"].map(|flag| Vec::from_iter(given.indices_of(flag).into_iter().flatten()));
        // Each text belongs to the last phrase before it.
        let owner = |at: &usize| phrases.partition_point(|phrase| phrase < at).saturating_sub(1);
        for (number, phrase) in self.replace.iter().enumerate() {
            let own = texts.iter().zip(&self.with).filter(|(at, _)| owner(at) == number);
            sweep.replace(phrase, &Vec::from_iter(own.map(|(_, text)| text.clone())))?;
        }
        [sweep.rows, sweep.columns] =
            [&self.rows, &self.columns].map(|axes| (!axes.is_empty()).then(|| axes.join(",")));
        self.reference_with.iter().try_for_each(|(key, value)| sweep.reference_with.set(key, value))?;
        (sweep.reference, sweep.networks) = (self.scores.reference()?, self.scores.networks());
        self.config.iter().rev().try_fold(sweep, |sweep, path| sweep.over(Sweep::from_config(path)?))
    }
}

pub fn run(args: &Args, given: &ArgMatches, setup: &Setup) -> Result<()> {
    let mut sweep = args.sweep(given)?;
    args.run.drive(args.device.device, setup, false, |run| {
        if let Some(file) = &args.prompts {
            let (wildcards, wildcard_folders) =
                (args.wildcards.wildcards, args.wildcards.folders(Some(file), &setup.config));
            sweep.add_prompts(
                &PromptFile::read(file)?,
                Defaults { wildcards, wildcard_folders, ..Defaults::default() },
                run,
            )?;
        } else if given.contains_id("wildcards") || given.contains_id("wildcard_dir") {
            bad_input!("a sweep expands wildcards only in the file of --prompts; put the prompt there");
        }
        match args.output.as_deref() {
            Some(root) if !args.dry_run => sweep.make(root, args.report_only, run),
            root => sweep.rehearse(root, run),
        }
    })
}
