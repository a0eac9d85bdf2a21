//! A plan in a run's folder: its tasks, and the results of those that are done.

use std::collections::BTreeMap;
use std::sync::Arc;

use animaflow_batch::outputs::Outputs;
use animaflow_batch::run::{Identifier, JobId, Name, Origin, Run, RunFolder, RunHeader, Status, Task};
use animaflow_files::codec::Format;
use animaflow_files::naming;
use animaflow_job::Job;
use animaflow_models::{Event, Observer};
use animaflow_pipeline::Sidecar;
use anyhow::Result;
use rayon::prelude::*;

use crate::migrate::set_old_results_aside;
use crate::plan::Plan;
use crate::reference::Reference;
use crate::report::{self, Entry, Results, place_of};
use crate::score::{Metric, Sample, Scorer, Scores};

pub struct Work<'a> {
    plan: &'a Plan,
    /// One for each of the plan's jobs.
    pub tasks: Vec<Task>,
}

impl<'a> Work<'a> {
    /// Fetches and hashes the models. A picture's name depends on its job alone, so a changed sweep finds it again.
    pub fn new(plan: &'a Plan, header: RunHeader, observer: Arc<dyn Observer>) -> Result<Self> {
        let mut identifier = Identifier::new(observer);
        let tasks = plan.items.iter().map(|item| {
            let (job, id) = (item.job.clone(), identifier.id(&item.job)?);
            let name = name_of(&job, id, header)?;
            let origin = Origin { place: name.to_string(), is_reference: item.cell.is_none(), ..Origin::default() };
            Ok(Task { job, id, name, origin })
        });
        Ok(Self { plan, tasks: tasks.collect::<Result<_>>()? })
    }

    /// Latent error needs the latents.
    pub fn needs_latents(&self) -> bool {
        matches!(self.plan.reference, Reference::Solution { .. })
    }

    /// Scores the pictures that the folder holds, and writes the tables, the sheet and the report. Says whether there
    /// was any picture, since results are never replaced by nothing.
    pub fn assemble(&self, folder: &RunFolder, scorer: &Scorer, run: &Run) -> Result<bool> {
        let (plan, observer) = (self.plan, &*run.observer);
        let dimensions = plan.dimensions.clone();
        let sides: Vec<_> = dimensions.iter().map(|dimension| dimension.values.len()).collect();
        let entries = plan.items.iter().zip(&self.tasks).map(|(item, task)| Entry {
            job: &item.job,
            place: item.cell.map(|cell| place_of(cell, &sides)),
            status: folder.status(task),
            reference: item.reference,
            scores: Scores::default(),
        });
        let mut results = Results {
            arrangement: plan.arrangement.clone(),
            folder: folder.root(),
            dimensions,
            cells: &plan.cells,
            entries: entries.collect(),
            metrics: plan.networks.metrics(),
            reference: plan.reference.describe(&plan.reference_with),
            reference_file: if let Reference::Picture(path) = &plan.reference { Some(path.clone()) } else { None },
        };
        if !results.entries.iter().any(|entry| entry.place.is_some() && matches!(entry.status, Status::Done(_))) {
            return Ok(false);
        }
        observer.event(Event::Stage("scoring"));
        for (index, scores) in score(&results, folder, scorer)? {
            results.entries[index].scores = scores;
        }
        observer.event(Event::Stage("writing the report"));
        let mut outputs = Outputs::open(folder.root(), folder.state("report"), report::PAGE, observer)?;
        outputs.overwrite = run.save.overwrite;
        set_old_results_aside(folder, observer)?;
        let written = results.write(&mut outputs, observer).map(|()| true);
        observer.event(Event::Idle);
        written
    }
}

/// `PROMPT-SEED-SAMPLER-STEPS-LORA-STRENGTH-ID`, of the last LoRA, which is the one that varies.
fn name_of(job: &Job, id: JobId, header: RunHeader) -> Result<Name> {
    const PART_BYTES: usize = 40;
    let (mut prompt, mut sampler) = (naming::slug(&job.prompt), naming::slug(&job.sampler.to_string()));
    let mut lora = String::new();
    if let Some(last) = job.loras.last().filter(|_| header.names_loras()) {
        [&mut prompt, &mut sampler].into_iter().for_each(|part| part.truncate(part.floor_char_boundary(PART_BYTES)));
        // Epochs differ at the end of their names.
        let stem = last.file.stem();
        let end = naming::slug(&stem[stem.ceil_char_boundary(stem.len().saturating_sub(PART_BYTES))..]);
        lora = format!("-{end}-{:.8}", last.strength.model.to_string());
    }
    Name::new(
        &format!("pictures/{prompt}-{}-{sampler}-{}{lora}-{}.png", job.seed, job.steps(), id.short()),
        Format::Png,
    )
}

/// Reference by reference, so that memory holds one of them and a picture for each thread.
fn score(results: &Results, folder: &RunFolder, scorer: &Scorer) -> Result<Vec<(usize, Scores)>> {
    let sample = |index: usize| {
        let made = results.entries[index].made();
        made.map(|made| Sample::read(&folder.path(made), folder.sidecar(made, Sidecar::Latent).as_deref())).transpose()
    };
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, entry) in results.entries.iter().enumerate().filter(|(_, entry)| entry.place.is_some()) {
        if entry.reference.is_some() || results.reference_file.is_some() || results.metrics.contains(&Metric::ClipScore)
        {
            groups.entry(entry.reference).or_default().push(index);
        }
    }
    let mut scored = Vec::new();
    for (reference, members) in groups {
        let reference = match (&results.reference_file, reference) {
            (Some(path), _) => Some(Sample::read(path, None)?),
            (None, Some(index)) => sample(index)?,
            (None, None) => None,
        };
        let target = reference.map(|sample| scorer.target(sample)).transpose()?;
        let scores = members.into_par_iter().map(|index| {
            let prompt = Some(results.entries[index].job.prompt.as_str());
            let scores = sample(index)?.map(|sample| scorer.score(&sample, target.as_ref(), prompt)).transpose()?;
            Ok((index, scores.unwrap_or_default()))
        });
        scored.extend(scores.collect::<Result<Vec<_>>>()?);
    }
    Ok(scored)
}
