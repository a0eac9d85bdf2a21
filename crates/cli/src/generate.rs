//! `animaflow generate`.

use std::sync::Arc;

use animaflow_pipeline::{Engine, Event, Observer};
use animaflow_study::batch;
use animaflow_study::run::{Origin, overlapped};
use anyhow::Result;

use crate::flags::{DeviceFlag, JobFlags, WildcardFlags};
use crate::output::OutputFlags;
use crate::preview::{PreviewFlags, Watcher};
use crate::setup::Setup;

#[derive(clap::Args)]
pub struct Args {
    /// What to draw; (word:1.3) gives a word more weight
    #[arg(required_unless_present = "from")]
    prompt: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    pub output: OutputFlags,
    #[command(flatten)]
    preview: PreviewFlags,
    #[command(flatten)]
    pub wildcards: WildcardFlags,
    #[command(flatten)]
    pub job: JobFlags,
    #[command(flatten)]
    pub device: DeviceFlag,
}

impl Flags {
    pub fn engine(&self, setup: &Setup) -> Result<(Engine, Arc<Watcher>)> {
        let watcher = Arc::new(Watcher::start(&self.preview, setup.progress.clone())?);
        let mut engine = Engine::new(self.device.device, watcher.clone())?;
        engine.keeps_steps = self.output.save.save_steps;
        Ok((engine, watcher))
    }
}

pub fn run(Args { prompt, flags }: &Args, setup: &Setup) -> Result<()> {
    let progress = &*setup.progress;
    let settings = flags.job.settings(prompt.as_ref(), progress)?;
    let (wildcards, folders) =
        (flags.wildcards.wildcards.unwrap_or_default(), flags.wildcards.folders(None, &setup.config));
    let jobs = batch::jobs(&settings, wildcards, &folders, &mut setup.planner(flags.device.device))?;
    let count = jobs.len() as u64;
    let (mut engine, watcher) = flags.engine(setup)?;
    flags.output.check(&jobs[0].0, count, progress)?;
    let pictures = jobs.iter().zip(0..).map(|((job, _), done)| {
        progress.event(Event::Pictures { done, total: count });
        engine.render(job)
    });
    overlapped(pictures, |picture| {
        watcher.show(&picture.pixels);
        flags.output.deliver(&picture, count, &Origin::default(), progress).map(drop)
    })
}
