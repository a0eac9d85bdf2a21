//! `animaflow gallery`.

use std::path::PathBuf;

use anyhow::Result;

use crate::progress::Progress;

#[derive(clap::Args)]
pub struct Args {
    /// A folder of PNG, JPEG or WebP pictures by any program; its subfolders count too
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(args: &Args, progress: &Progress) -> Result<()> {
    let written = animaflow_batch::gallery::survey(&args.folder, progress)?;
    written.iter().try_for_each(|path| progress.path(path))
}
