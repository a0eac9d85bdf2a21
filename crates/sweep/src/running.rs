//! A sweep, made, reported on or only estimated.

use std::path::Path;

use animaflow_batch::run::{Run, RunFolder, RunHeader, Shard, Status, Summary};
use animaflow_files::{bad_input, counted};
use animaflow_job::{Job, Setting, draw_seed};
use animaflow_pipeline::is_local;
use anyhow::Result;

use super::estimate::{estimate_seconds, readable_time};
use super::work::Work;
use crate::plan::Plan;
use crate::score::Scorer;
use crate::sweep::Sweep;

impl Sweep {
    /// Makes the pictures that the folder lacks, unless `report_only`, and writes the results.
    pub fn make(&self, root: &Path, report_only: bool, run: &Run) -> Result<()> {
        let earlier = RunFolder::existing(root)?;
        if report_only && earlier.is_none() {
            bad_input!("{} holds no run; start it first", root.display());
        }
        let (sweep, ref run) = self.completed_from(earlier.as_ref(), report_only, run)?;
        let observer = &run.observer;
        let check = |plan: &Plan| {
            plan.introduce(run)?;
            let scorer = Scorer::new(&sweep.networks, &**observer)?;
            let mut engine = (!report_only).then(|| run.engine()).transpose()?;
            engine.iter_mut().try_for_each(|engine| plan.check(engine))?;
            Ok((scorer, engine))
        };
        let (folder, plan, (scorer, engine)) = run.open(root, |seed, planner| sweep.plan(seed, planner), check)?;
        if !report_only {
            sweep.store_in(&folder, &run.config)?;
        }
        if plan.uses_seed(folder.header().seed) {
            observer.notice(&format!("seed {}", folder.header().seed));
        }
        let work = Work::new(&plan, folder.header(), observer.clone())?;
        let mut summary = Summary::default();
        if let Some(mut engine) = engine {
            let mut run = run.clone();
            run.save.latent |= work.needs_latents();
            summary = run.make(&folder, &mut engine, (&work.tasks, plan.order(run.part())?), |missing, engine| {
                // A job that fails here fails again in its turn, where it is recorded and the others go on.
                plan.announce(missing, estimate_seconds(engine, &plan.jobs(missing)).ok(), &run)
            })?;
            observer.notice(&summary.line());
        }

        let pending = work.tasks.iter().filter(|task| matches!(folder.status(task), Status::Missing)).count();
        if pending > 0 && run.shard.is_some() {
            observer.notice(&format!("other shards lack {pending}; the last to finish writes the results"));
        } else if !work.assemble(&folder, &scorer, run)? && summary.failed == 0 {
            bad_input!(
                "{} holds none of these pictures, so its results stay as they are; check the options",
                root.display()
            );
        }
        summary.ensure_none_failed()
    }

    /// Checks the sweep, and tells its count and its time. Nothing is downloaded or written.
    pub fn dry_run(&self, root: Option<&Path>, run: &Run) -> Result<()> {
        let folder = root.map(RunFolder::existing).transpose()?.flatten();
        let (sweep, ref run) = self.completed_from(folder.as_ref(), false, run)?;
        let header = folder.as_ref().map_or_else(|| RunHeader::new(draw_seed()), RunFolder::header);
        let plan = sweep.plan(header.seed, run.planner(header))?;
        plan.introduce(run)?;
        if !is_local(plan.all_jobs()) {
            run.observer.notice("the model has yet to be downloaded, so the time cannot be estimated");
            return Ok(());
        }
        let mut engine = run.engine()?;
        plan.check(&mut engine)?;
        let mut missing = plan.order(run.part())?;
        if let Some(folder) = folder {
            let work = Work::new(&plan, folder.header(), run.observer.clone())?;
            missing.retain(|&index| folder.made(&work.tasks[index]).is_none());
        }
        plan.announce(&missing, Some(estimate_seconds(&mut engine, &plan.jobs(&missing))?), run)
    }

    /// A command that names nothing to draw goes on with the folder's sweep, and a report always does.
    fn completed_from<'a>(
        &self,
        folder: Option<&RunFolder>,
        report_only: bool,
        run: &Run<'a>,
    ) -> Result<(Self, Run<'a>)> {
        let is_whole = !report_only && self.axis(Setting::Prompt).or(self.axis(Setting::From)).is_some();
        let Some((stored, config)) = folder.filter(|_| !is_whole).map(Self::stored_in).transpose()?.flatten() else {
            return Ok((self.clone(), run.clone()));
        };
        run.observer.notice("taking the folder's own sweep, but for the options given now");
        Ok((self.clone().or(stored)?, Run { config: config.into(), ..run.clone() }))
    }
}

impl Plan {
    fn jobs(&self, indices: &[usize]) -> Vec<&Job> {
        indices.iter().map(|&index| self.job(index)).collect()
    }

    fn introduce(&self, run: &Run) -> Result<()> {
        let shape = self.shape().map(|shape| format!(" ({shape})")).unwrap_or_default();
        run.observer.notice(&format!("{}{shape}", self.count(&self.order(Shard::WHOLE)?)));
        Ok(())
    }

    fn announce(&self, missing: &[usize], seconds: Option<f64>, run: &Run) -> Result<()> {
        let evaluations = missing.iter().map(|&index| self.job(index).evaluations()).sum::<Result<usize>>()?;
        let shard = run.shard.map(|shard| format!(" in shard {shard}")).unwrap_or_default();
        let time = seconds.map(|seconds| format!("estimated time {}", readable_time(seconds)));
        let time = time.as_deref().unwrap_or("the time could not be estimated");
        run.observer.notice(&match missing {
            [] => format!("nothing to make{shard}"),
            _ => format!("to make{shard}: {}, {}; {time}", self.count(missing), counted(evaluations, "evaluation")),
        });
        Ok(())
    }

    fn count(&self, jobs: &[usize]) -> String {
        let references = jobs.iter().filter(|&&index| self.is_reference(index)).count();
        let pictures = counted(jobs.len() - references, "picture");
        if references == 0 { pictures } else { format!("{pictures} and {}", counted(references, "reference")) }
    }
}
