//! Crossing settings, and scoring the pictures against a reference.
//!
//! A [`Sweep`] is what the user asked for, a [`Plan`] its checked jobs, and [`Work`] those jobs in a run's folder.

mod axis;
mod config;
mod estimate;
mod grid;
mod phrases;
mod plan;
mod range;
mod reference;
mod running;
mod stored;
#[cfg(test)]
mod tests;
mod values;
mod work;

use animaflow_pipeline::settings::Spec;
use animaflow_pipeline::settings::table::{COUNT, PROMPT, SEED};
use animaflow_pipeline::{Settings, bad_input};
use anyhow::Result;

use self::axis::{Axis, Target};
pub use self::plan::Plan;
pub use self::reference::Reference;
use crate::batch::{Defaults, Output, Planned, PromptFile};
use crate::run::{Run, Terms};
use crate::score::Networks;

pub const MOST_PICTURES: usize = 100_000;

#[derive(Clone, Debug, Default)]
pub struct Sweep {
    axes: Vec<Axis>,
    /// Left out, it is the converged solution if something varies that it can judge.
    pub reference: Option<Reference>,
    /// What the references have in place of the pictures' settings.
    pub reference_with: Settings,
    pub networks: Networks,
    /// The names of the axes that run down a sheet and across it, with commas between them.
    pub rows: Option<String>,
    pub columns: Option<String>,
}

impl Sweep {
    /// `flags` are settings, which may hold lists and ranges. Each of `varied` adds values to its setting's axis; for a
    /// repeatable setting, each value joins all that the flags gave.
    pub fn from_flags(flags: &[(&str, String)], varied: &[(&str, String)]) -> Result<Self> {
        let named = |pairs: &[(&str, String)]| -> Result<Vec<_>> {
            pairs.iter().map(|(key, text)| Ok((Spec::named(key)?, text.clone()))).collect()
        };
        let (flags, varied) = (named(flags)?, named(varied)?);
        let mut sweep = Self::default();
        for (spec, _) in flags.iter().chain(&varied) {
            if sweep.axis(spec.name).is_some() {
                continue;
            }
            let texts = |pairs: &[(&Spec, String)]| -> Vec<String> {
                pairs.iter().filter(|(other, _)| other.name == spec.name).map(|(_, text)| text.clone()).collect()
            };
            let (fixed, varied) = (texts(&flags), texts(&varied));
            let stacks: Vec<_> = match (spec.repeatable, varied.is_empty()) {
                (true, true) => vec![fixed],
                (true, false) => varied.into_iter().map(|text| [fixed.clone(), vec![text]].concat()).collect(),
                (false, _) => fixed.into_iter().chain(varied).map(|text| vec![text]).collect(),
            };
            sweep.axes.push(Axis::setting(spec, &stacks)?);
        }
        Ok(sweep)
    }

    /// Adds an axis on which a phrase of the prompts stands as it is, and is then replaced by each of `others`.
    pub fn replace(&mut self, phrase: &str, others: &[String]) -> Result<()> {
        self.axes.push(Axis::phrase(phrase, others)?);
        Ok(())
    }

    /// Adds an axis with the pictures of a prompt file. Its wildcards are drawn alike in every run.
    pub fn add_prompts(&mut self, file: &PromptFile, mut defaults: Defaults, run: &Run) -> Result<()> {
        if self.axis(PROMPT.name).is_some() {
            bad_input!("--prompts takes the place of a prompt; give one or the other");
        }
        defaults.settings = first_values(&self.axes)?.without(&[COUNT.name, SEED.name]);
        let pictures = file.plan(&defaults, 0, run.planner(Terms::new(0)))?.pictures;
        if pictures.iter().any(|picture| picture.output != Output::Automatic) {
            run.observer.notice("a sweep names its pictures itself, so the prompt file's `output` is not used");
        }
        let mut lines = Vec::new();
        for pictures in pictures.chunk_by(|a, b| a.line == b.line) {
            let has_several_seeds = pictures.iter().any(|picture| picture.job.seed != pictures[0].job.seed);
            for Planned { said, job, .. } in pictures {
                let seed = Settings::from_pairs(has_several_seeds.then(|| (SEED.name, job.seed.to_string())))?;
                lines.push(seed.over(said).without(&[COUNT.name]));
            }
        }
        self.axes.push(Axis::lines(&lines));
        Ok(())
    }

    /// This sweep, with `lower` filling the gaps. An axis replaces a lower one; it does not join it.
    pub fn over(mut self, lower: Self) -> Result<Self> {
        let upper = first_values(&self.axes)?;
        let mut kept = Vec::new();
        for axis in lower.axes {
            let is_hidden = match axis.target {
                Target::Phrase => {
                    self.axes.iter().any(|own| own.target == Target::Phrase && own.values[0] == axis.values[0])
                }
                _ if axis.name() == PROMPT.name => self.axis(PROMPT.name).is_some(),
                _ => upper.over(&first_values(std::slice::from_ref(&axis))?) == upper,
            };
            if !is_hidden {
                kept.push(axis);
            }
        }
        self.axes.extend(kept);
        Ok(Self {
            axes: self.axes,
            rows: self.rows.or(lower.rows),
            columns: self.columns.or(lower.columns),
            reference: self.reference.or(lower.reference),
            reference_with: self.reference_with.over(&lower.reference_with),
            networks: Networks {
                lpips: self.networks.lpips.or(lower.networks.lpips),
                clip: self.networks.clip.or(lower.networks.clip),
            },
        })
    }

    fn axis(&self, name: &str) -> Option<&Axis> {
        self.axes.iter().find(|axis| axis.name() == name)
    }

    fn check_size(&self) -> Result<()> {
        let count = match self.axis("count").map(|axis| &axis.values[..]) {
            Some([_, _, ..]) => bad_input!("count cannot vary; give one number, or a list of seeds"),
            _ => first_values(self.axis("count").cloned().as_slice())?.count(),
        };
        let sides = self.axes.iter().map(|axis| (axis.values.len() as u64, axis.name())).chain([(count, "count")]);
        let sides: Vec<_> = sides.filter(|(side, _)| *side > 1).collect();
        let total = sides.iter().map(|(side, _)| *side as f64).product::<f64>();
        if total > MOST_PICTURES as f64 {
            let sides: Vec<_> = sides.iter().map(|(side, name)| format!("{side} {name}")).collect();
            bad_input!(
                "{} make {total} pictures, and a sweep has at most {MOST_PICTURES}; give fewer values",
                sides.join(" × ")
            );
        }
        Ok(())
    }
}

/// The settings of the first cell of a grid.
fn first_values(axes: &[Axis]) -> Result<Settings> {
    let settings = axes.iter().filter(|axis| matches!(axis.target, Target::Setting(_)));
    Settings::from_pairs(settings.flat_map(|axis| axis.pairs(0)))
}
