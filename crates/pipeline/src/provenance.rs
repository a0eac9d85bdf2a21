//! What a picture's record holds besides its job: the files that were really opened, and what ran them.

use std::path::Path;

use animaflow_anima::Source;
use animaflow_files::naming::file_name;
use animaflow_job::{Dtype, Job, Record};
use animaflow_models::{FileHash, RecordedFile, Stamps};
use anyhow::Result;

/// A network's file, and its state just before it was opened.
#[derive(Clone, Debug, PartialEq)]
pub struct Opened {
    pub source: Source,
    pub stamps: Stamps,
}

impl Opened {
    pub fn new(source: Source) -> Self {
        Self { stamps: Stamps::of(source.path()), source }
    }

    /// Hashes the file beside the other work. A LoRA also gets the hash of its tensors.
    pub fn start_hashing(&self, is_lora: bool) -> PendingFile {
        let (name, whole) = (file_name(Path::new(&self.source.to_string())), FileHash::start(&self.source));
        PendingFile { name, whole, tensors: is_lora.then(|| FileHash::start_after_header(&self.source)) }
    }
}

#[derive(Clone)]
pub struct PendingFile {
    name: String,
    whole: FileHash,
    tensors: Option<FileHash>,
}

impl PendingFile {
    pub fn wait(&self) -> Result<RecordedFile> {
        let tensors_sha256 = self.tensors.as_ref().map(FileHash::wait).transpose()?;
        Ok(RecordedFile {
            name: self.name.clone(),
            sha256: Some(self.whole.wait()?),
            tensors_sha256,
            ..RecordedFile::default()
        })
    }
}

#[derive(Clone)]
pub struct Provenance {
    /// By their roles.
    pub model: Vec<(&'static str, PendingFile)>,
    /// In the order of [`Job::additions`].
    pub additions: Vec<PendingFile>,
    /// Of the job that made the picture which this one starts from.
    pub earlier: Option<Record>,
    /// What `auto` came to.
    pub dtype: Dtype,
    pub on_cpu: bool,
    pub libraries: Vec<String>,
}

impl Provenance {
    /// The record that the job would have without its hires and what follows.
    pub fn record_before_hires(&self, job: &Job) -> Result<Record> {
        let (job, mut before) = (Job { hires: None, upscales: Vec::new(), ..job.clone() }, self.clone());
        before.additions.truncate(job.additions().count());
        before.record(&job)
    }

    /// Waits for the hashes.
    pub fn record(&self, job: &Job) -> Result<Record> {
        let model = self.model.iter().map(|(role, file)| Ok((*role, file.wait()?))).collect::<Result<_>>()?;
        let additions = self.additions.iter().map(PendingFile::wait).collect::<Result<_>>()?;
        let mut job = job.clone();
        job.plain.dtype = self.dtype;
        let record = job.record(model, additions, self.earlier.as_ref(), if self.on_cpu { "cpu" } else { "cuda" });
        Ok(Record { libraries: self.libraries.clone(), ..record })
    }
}
