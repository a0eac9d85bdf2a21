//! The prompts that earlier runs have left in a folder, which `--no-metadata` does not remove.

use std::collections::HashSet;

use animaflow_files::{counted, disk};
use animaflow_job::Metadata;
use animaflow_models::Silent;

use crate::gallery::pictures_in;
use crate::run::{Run, RunFolder, Task};

impl Run<'_> {
    /// Tells a user who wants no metadata of the pictures that hold a prompt, inside or in their names.
    pub fn name_earlier_prompts(&self, folder: &RunFolder, tasks: &[Task]) {
        if !self.save.no_metadata {
            return;
        }
        let worded = tasks.iter().filter(|task| task.file_name(self.save).as_str() != task.name.as_str());
        let worded: HashSet<_> = worded.map(|task| task.name.as_str()).collect();
        let mut files = pictures_in(folder.root(), &Silent).unwrap_or_default();
        files.retain(|file| worded.contains(file.as_str()) || Metadata::of_file(&folder.root().join(file)).is_ok());
        if let Some(first) = files.iter().min().map(|file| disk::with_own_separators(folder.root().join(file))) {
            self.observer.notice(&format!(
                "prompts remain in the metadata or the names of {}, such as {}, and in what {} records of those; a new folder has none",
                counted(files.len(), "earlier picture"),
                first.display(),
                folder.state("").display()
            ));
        }
    }
}
