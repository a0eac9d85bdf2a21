//! What asked for a picture, and what it is told.

use std::path::{Path, PathBuf};

use animaflow_job::Job;
use animaflow_pipeline::Timings;
use anyhow::Result;
use serde_json::{Value, json};

use super::{Made, Task};

#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// How a message names it, such as `prompts.txt, line 3`.
    pub place: String,
    pub line: Option<usize>,
    /// The line's own, by which a script knows its answers.
    pub id: Option<Value>,
    /// A sweep makes it only to compare others with.
    pub is_reference: bool,
}

/// A picture that is in the folder.
pub struct Saved {
    pub task: Task,
    pub made: Made,
    pub path: PathBuf,
    /// This run made it.
    pub is_new: bool,
}

impl Origin {
    /// A line of a file, or of standard input.
    pub fn line(file: Option<&str>, line: usize, id: Option<Value>) -> Self {
        let place = file.map_or_else(|| format!("line {line}"), |file| format!("{file}, line {line}"));
        Self { place, line: Some(line), id, is_reference: false }
    }

    /// The JSON object, with the line and its id.
    pub fn sign(&self, mut object: Value) -> Value {
        self.line.inspect(|&line| object["line"] = line.into());
        self.id.as_ref().inspect(|&id| object["id"] = id.clone());
        object
    }

    /// What `--json` says of an outcome.
    pub fn answer(&self, outcome: &Result<Saved>) -> Value {
        self.sign(match outcome {
            Ok(Saved { task, made, path, is_new }) => {
                let mut object = describe(path, &task.job, (made.width, made.height), made.evaluations, made.timings);
                object["skipped"] = (!is_new).into();
                object
            }
            Err(error) => json!({ "error": format!("{error:#}") }),
        })
    }
}

/// What `--json` says of a picture.
pub fn describe(path: &Path, job: &Job, (width, height): (u32, u32), evaluations: usize, timings: Timings) -> Value {
    json!({
        "path": path.to_string_lossy(),
        "seed": job.seed,
        "prompt": job.prompt,
        "model": job.model.name(),
        "width": width,
        "height": height,
        "sampler": job.sampler.to_string(),
        "steps": job.steps(),
        "cfg": job.cfg,
        "nfe": evaluations,
        "timings": timings,
    })
}
