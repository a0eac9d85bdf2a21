//! The one check before a run. It finds what only the files can tell, such as a LoRA that does not fit.

use std::collections::{HashMap, HashSet};

use animaflow_files::{is_bad_input, message};
use animaflow_job::{Dtype, Job, LoraChoice};
use animaflow_models::ModelChoice;
use anyhow::Result;

use crate::engine::Engine;

/// Only a prompt of more bytes than this can have too many tokens.
const LONG_PROMPT: usize = 2048;

/// Jobs with equal keys can follow one another without any loading.
#[derive(PartialEq, Eq, Hash)]
pub struct WeightsKey<'a>(pub &'a ModelChoice, &'a [LoraChoice], Dtype);

impl<'a> WeightsKey<'a> {
    pub fn of(job: &'a Job) -> Self {
        Self(job.model.choice(), &job.loras, job.dtype)
    }
}

/// Whether every file of these jobs is on this machine, so that checking them downloads nothing.
pub fn is_local<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> bool {
    let (mut models, mut files) = (HashSet::new(), HashSet::new());
    jobs.into_iter().flat_map(Job::with_earlier).all(|job| {
        (!models.insert(job.model.choice()) || job.model.is_local())
            && job.additions().all(|file| !files.insert(file) || file.is_local())
    })
}

impl Engine {
    /// What is wrong with each job that cannot be made, by its position. Jobs that open the same files are checked once.
    /// It downloads what is missing, and loads none of a model's weights.
    pub fn check_all<'a>(&mut self, jobs: impl IntoIterator<Item = &'a Job>) -> Result<Vec<(usize, String)>> {
        let (mut verdicts, mut problems) = (HashMap::new(), Vec::new());
        let jobs = jobs.into_iter().enumerate();
        for (position, job) in jobs.flat_map(|(position, job)| job.with_earlier().map(move |job| (position, job))) {
            let long_texts =
                Vec::from_iter(job.written_texts().chain([&job.negative]).filter(|text| text.len() > LONG_PROMPT));
            let enlarged_size = job.hires.as_ref().map(|_| job.first_size());
            let files = (WeightsKey::of(job), Vec::from_iter(job.additions()));
            let key = (files, job.attention, job.written_texts().count(), enlarged_size, long_texts);
            let verdict = match verdicts.get(&key) {
                Some(known) => known,
                None => verdicts.entry(key).or_insert(match self.check(job) {
                    Err(error) if is_bad_input(&error) => Some(message(&error)),
                    checked => checked.map(|()| None)?,
                }),
            };
            problems.extend(verdict.clone().map(|problem| (position, problem)));
        }
        Ok(problems)
    }
}
