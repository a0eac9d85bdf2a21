//! Putting a picture into a run's folder, so that a kill at any moment leaves it either done or missing.

use std::path::Path;

use animaflow_pipeline::{Companion, Picture, SaveOptions, files};
use anyhow::Result;

use super::folder::Form;
use super::{Fingerprint, Made, RunFolder, Task};

pub fn store(folder: &RunFolder, task: &Task, picture: &Picture, options: SaveOptions) -> Result<Made> {
    let options = options.for_name(task.name.as_str().as_ref());
    let encoded = picture.encode(options)?;
    let companions = options.companions().map(|kind| Ok((kind, kind.encode(picture)?))).collect::<Result<Vec<_>>>()?;
    let fingerprint =
        |wanted| companions.iter().find(|(kind, _)| *kind == wanted).map(|(_, bytes)| Fingerprint::of(bytes));
    let (path_of, form) =
        (|name: &str| files::with_own_separators(folder.root().join(name)), Some(Form::of(options, task)));
    let (width, height) = picture.pixels.dimensions();
    let mut made = Made {
        file: task.name.to_string(),
        width,
        height,
        evaluations: picture.evaluations,
        timings: picture.timings,
        png: Fingerprint::of(&encoded),
        latent: fingerprint(Companion::Latent),
        steps: fingerprint(Companion::Steps),
        form,
    };
    // The task's own files are mended in place. One that was saved with other options stays beside the new one.
    let earlier = folder.recorded(task).filter(|earlier| earlier.form == form || folder.made(task).is_none());
    let is_own = |path: &Path| {
        earlier.as_ref().is_some_and(|earlier| match folder.path(earlier) {
            own if own == path => earlier.png.is_recognised(path),
            own => Companion::ALL.into_iter().any(|kind| {
                kind.beside(&own) == path && earlier.fingerprint(kind).is_some_and(|known| known.fits(path))
            }),
        })
    };
    // A name that already holds this very file, as after two processes made one task, needs no second copy.
    let may_replace =
        |path: &Path, bytes: &[u8]| options.overwrite || is_own(path) || Fingerprint::of(bytes).matches(path);
    let mut numbers = 2..;
    loop {
        let path = path_of(&made.file);
        let beside = companions.iter().map(|(kind, bytes)| (kind.beside(&path), bytes));
        let contents: Vec<_> = [(path.clone(), &encoded)].into_iter().chain(beside).collect();
        if !contents.iter().all(|(path, bytes)| path.symlink_metadata().is_err() || may_replace(path, bytes)) {
            made.file = task.name.with_suffix(numbers.next().unwrap_or(u64::MAX)).to_string();
            continue;
        }
        folder.record_writing(task, &made)?;
        // The old picture's companions would be taken for the new one's.
        for kind in Companion::ALL.into_iter().filter(|&kind| options.overwrite && made.fingerprint(kind).is_none()) {
            files::remove(&kind.beside(&path))?;
        }
        let mut is_written = true;
        for (path, bytes) in &contents {
            is_written =
                is_written && files::write(path, bytes, may_replace(path, bytes), Some(&folder.state("staging")))?;
        }
        // Otherwise another file has taken the name meanwhile, and is looked at next.
        if is_written {
            return folder.record_done(task).map(|()| made);
        }
    }
}
