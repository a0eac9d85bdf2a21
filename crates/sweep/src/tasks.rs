//! A plan's jobs as the tasks of a run's folder.

use std::sync::Arc;

use animaflow_batch::run::{Identifier, JobId, Name, Origin, RunHeader, Task};
use animaflow_files::naming;
use animaflow_job::Job;
use animaflow_models::Observer;
use anyhow::Result;

use crate::plan::Plan;

impl Plan {
    /// One for each job. It fetches and hashes the models. A picture's name depends on its job alone, so a changed sweep
    /// finds it again.
    pub(crate) fn tasks(&self, header: RunHeader, observer: Arc<dyn Observer>) -> Result<Vec<Task>> {
        let mut identifier = Identifier::new(observer);
        let tasks = self.items.iter().map(|item| {
            let (job, id) = (item.job.clone(), identifier.id(&item.job)?);
            let name = name_of(&job, id, header);
            let origin = Origin { place: name.to_string(), is_reference: item.cell.is_none(), ..Origin::default() };
            Ok(Task { job, id, name, origin })
        });
        tasks.collect()
    }
}

/// `PROMPT-SEED-SAMPLER-STEPS-LORA-STRENGTH-ID`, of the last LoRA, which is the one that varies.
fn name_of(job: &Job, id: JobId, header: RunHeader) -> Name {
    const PART_BYTES: usize = 40;
    let (mut prompt, mut sampler) = (naming::slug(job.subject()), naming::slug(&job.sampler.to_string()));
    let mut lora = String::new();
    if let Some(last) = job.loras.last().filter(|_| header.names_loras()) {
        [&mut prompt, &mut sampler].into_iter().for_each(|part| part.truncate(part.floor_char_boundary(PART_BYTES)));
        // Epochs differ at the end of their names.
        let stem = last.file.stem();
        let end = naming::slug(&stem[stem.ceil_char_boundary(stem.len().saturating_sub(PART_BYTES))..]);
        lora = format!("-{end}-{:.8}", last.strength.model.to_string());
    }
    Name::after_words("pictures/", &prompt, &format!("{}-{sampler}-{}{lora}-{}.png", job.seed, job.steps(), id.short()))
}
