//! What folders of earlier releases need before this one writes in them.

use std::fs;
use std::path::{Path, is_separator};

use animaflow_batch::run::RunFolder;
use animaflow_files::{disk, naming};
use animaflow_models::Observer;
use anyhow::Result;

/// Releases up to 0.2.0 marked the results as theirs, but kept no digests, so nothing tells whether they were edited.
/// They move to a subfolder, and the new results get the names that scripts expect.
pub fn set_old_results_aside(folder: &RunFolder, observer: &dyn Observer) -> Result<()> {
    let (marker, list) = (folder.state("sweep"), folder.state("sheets"));
    if !marker.exists() {
        return Ok(());
    }
    let (sheets, aside) = (fs::read_to_string(&list).unwrap_or_default(), folder.root().join("earlier-results"));
    let sheets = sheets.lines().filter(|name| name.starts_with("sheet-") && !name.contains(is_separator));
    for name in ["results.csv", "summary.csv", "sheet.png", "report.html"].into_iter().chain(sheets) {
        let Ok(bytes) = fs::read(folder.root().join(name)) else { continue };
        let numbered = (2..).map(|number| aside.join(naming::numbered(Path::new(name), number)));
        disk::create_first([aside.join(name)].into_iter().chain(numbered), &bytes)?;
        disk::remove(&folder.root().join(name))?;
        observer.notice(&format!(
            "an earlier release's results may have been edited, so they move to {}, prompts and all",
            aside.display()
        ));
    }
    disk::remove(&list).and_then(|()| disk::remove(&marker))
}
