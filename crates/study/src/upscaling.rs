//! Enlarging finished pictures, with no sampling.

use std::path::{Path, PathBuf};

use animaflow_pipeline::codec::{self, Encoding};
use animaflow_pipeline::models::Location;
use animaflow_pipeline::{Blame, Engine, bad_input, files, naming, save_picture};
use anyhow::Result;

pub struct Upscaling {
    pub upscaler: Location,
    pub output: Option<PathBuf>,
    pub encoding: Encoding,
    pub overwrite: bool,
}

impl Upscaling {
    /// Checks every picture and its destination before it enlarges any.
    pub fn run(&self, pictures: &[PathBuf], engine: &mut Engine, saved: impl Fn(&Path) -> Result<()>) -> Result<()> {
        let pictures = files::expanded(pictures);
        let mut destinations = Vec::new();
        for picture in &pictures {
            engine.check_upscaler(&self.upscaler, codec::size(picture)?)?;
            let destination = self.destination(picture, pictures.len())?;
            files::check_writable(&destination).blame_input()?;
            destinations.push(destination);
        }
        // Pictures from two folders may have one name, and the second must not replace the first.
        let mut written = std::collections::HashSet::new();
        for (picture, path) in pictures.iter().zip(destinations) {
            let bytes = engine.upscale(picture, &self.upscaler, self.encoding.for_name(&path))?;
            let is_first = written.insert(path.to_string_lossy().to_lowercase());
            saved(&save_picture(&path, &bytes, &[], self.overwrite && is_first)?)?;
        }
        Ok(())
    }

    fn destination(&self, picture: &Path, count: usize) -> Result<PathBuf> {
        let mut name = picture.file_stem().unwrap_or_default().to_owned();
        name.push("-upscaled");
        let path = match &self.output {
            None => picture.with_file_name(name),
            Some(folder) if naming::is_folder(folder) => folder.join(name),
            Some(file) if count == 1 => file.clone(),
            Some(file) => {
                bad_input!("{} is one file, for {count} pictures; end it in / to name a folder", file.display())
            }
        };
        naming::with_format(&path, self.encoding.format)
    }
}
