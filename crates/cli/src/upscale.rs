//! `animaflow upscale`.

use std::path::PathBuf;

use animaflow_pipeline::Engine;
use animaflow_pipeline::models::{Kind, Library};
use animaflow_study::Upscaling;
use anyhow::Result;

use crate::flags::DeviceFlag;
use crate::output::FormatFlags;
use crate::setup::Setup;

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "PICTURE")]
    pictures: Vec<PathBuf>,
    /// An ESRGAN (RRDB), Compact or RCAN model, by its path or its name in upscale_models/
    #[arg(long, value_name = "FILE")]
    upscaler: Option<String>,
    /// The ComfyUI models folder to find it in
    #[arg(long, value_name = "DIR")]
    model: Option<String>,
    /// A file, or a folder if it is one or ends in / [default: NAME-upscaled beside each picture]
    #[arg(short, long, value_name = "FILE|DIR")]
    output: Option<PathBuf>,
    /// Replace another file of the same name, instead of numbering the new one
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    format: FormatFlags,
    #[command(flatten)]
    device: DeviceFlag,
}

pub fn run(args: &Args, Setup { config, progress }: &Setup) -> Result<()> {
    let usual = |name| config.defaults.get(name);
    let Some(name) = args.upscaler.as_deref().or(usual("upscaler")) else {
        animaflow_pipeline::bad_input!("give --upscaler the model to enlarge with")
    };
    let upscaler = Library::open(args.model.as_deref().or(usual("model")), &config.folders, &**progress)?
        .locate(Kind::Upscaler, name)?;
    let upscaling = Upscaling {
        upscaler,
        output: args.output.clone(),
        encoding: args.format.encoding(),
        overwrite: args.overwrite,
    };
    let mut engine = Engine::new(args.device.device, progress.clone())?;
    upscaling.run(&args.pictures, &mut engine, |path| progress.result(&path.to_string_lossy()))
}
