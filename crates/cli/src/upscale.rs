//! `animaflow upscale`.

use std::path::{Path, PathBuf};

use animaflow_files::{bad_input, disk, naming};
use animaflow_models::{Kind, Library};
use animaflow_pipeline::{Engine, Saver, Upscaling};
use anyhow::Result;

use crate::flags::DeviceFlag;
use crate::output::{FileFlags, FormatFlags};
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
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    format: FormatFlags,
    #[command(flatten)]
    device: DeviceFlag,
}

pub fn run(args: &Args, setup @ Setup { config, progress }: &Setup) -> Result<()> {
    let Some(name) = args.upscaler.clone().or(config.defaults.upscaler.clone().flatten()) else {
        bad_input!("give --upscaler the model to enlarge with")
    };
    let library = Library::open(
        args.model.as_ref().or(config.defaults.model.as_ref()).map(String::as_str),
        &config.folders,
        &**progress,
    )?;
    let upscaler = library.locate(Kind::Upscaler, &name)?;
    let saver = Saver::new(args.files.options(args.format.encoding(setup), setup), progress.clone());
    let mut engine = Engine::new(args.device.choice(setup), progress.clone())?;
    let (pictures, mut works) = (disk::expanded(&args.pictures), Vec::new());
    for picture in &pictures {
        let destination =
            naming::with_format(&args.destination(picture, pictures.len())?, saver.options.encoding.format)?;
        args.format.remark_on(saver.options.encoding.for_name(&destination).format, &**progress);
        let work = Upscaling { picture: picture.clone(), upscaler: upscaler.clone(), destination };
        work.check(&mut engine, saver.options)?;
        works.push(work);
    }
    saver.protect(pictures.iter().filter(|_| pictures.len() > 1).map(PathBuf::as_path));
    engine.run(&works, |Upscaling { destination, .. }, contents| {
        let path = saver.save(&saver.encode(contents?, destination)?, destination, &mut ())?;
        saver.protect([path.as_path()]);
        progress.result(&path.to_string_lossy())
    })
}

impl Args {
    fn destination(&self, picture: &Path, count: usize) -> Result<PathBuf> {
        let mut name = picture.file_stem().unwrap_or_default().to_owned();
        name.push("-upscaled");
        Ok(match &self.output {
            None => picture.with_file_name(name),
            Some(folder) if naming::is_folder(folder) => folder.join(name),
            Some(file) if count == 1 => file.clone(),
            Some(file) => {
                bad_input!("{} is one file, for {count} pictures; end it in / to name a folder", file.display())
            }
        })
    }
}
