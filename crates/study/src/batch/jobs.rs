//! From settings whose prompts hold wildcards to jobs.

use std::path::PathBuf;
use std::rc::Rc;

use animaflow_pipeline::settings::table::FROM;
use animaflow_pipeline::{Blame, Job, Planner, Settings, bad_input, draw_seed};
use anyhow::Result;

use super::Wildcards;
use super::wildcard::{Library, Template};
use crate::run::digest;

/// The jobs that `settings` ask for, `count` of them for each combination, as a line of a prompt file would give them.
/// The prompts of a `from` are not expanded again. Each job comes with those of its texts that were.
pub fn jobs(
    settings: &Settings,
    wildcards: Wildcards,
    folders: &[PathBuf],
    planner: &mut Planner,
) -> Result<Vec<(Job, Settings)>> {
    let texts = Texts::parse(settings, wildcards, &mut Library::new(folders), planner).blame_input()?;
    let seed = texts.seed.unwrap_or_else(draw_seed);
    let jobs = texts.jobs(settings.clone(), seed, texts.count, planner, &mut { Allowance::FULL })?;
    if texts.seed.is_none() {
        planner.observer().notice(&format!("seed {seed}"));
    }
    Ok(jobs)
}

/// What a batch may still ask for.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pictures: u64,
    text_bytes: u64,
    pub is_exceeded: bool,
}

impl Allowance {
    pub const FULL: Self = Self { pictures: 1_000_000, text_bytes: 1 << 30, is_exceeded: false };

    fn spend(&mut self, pictures: u64, bytes_each: u64) -> Result<()> {
        self.is_exceeded = true;
        let Some(pictures_left) = self.pictures.checked_sub(pictures) else {
            bad_input!("this makes over {} pictures in one batch; split it, or use fewer choices", Self::FULL.pictures);
        };
        let Some(bytes_left) = self.text_bytes.checked_sub(pictures * bytes_each) else {
            bad_input!("this makes over {} GiB of prompts in one batch; split it", Self::FULL.text_bytes >> 30);
        };
        *self = Self { pictures: pictures_left, text_bytes: bytes_left, is_exceeded: false };
        Ok(())
    }
}

/// A prompt and a negative: the setting's name, what was written, and what it stands for.
pub struct Texts {
    wildcards: Wildcards,
    each: Vec<(&'static str, String, Rc<Template>)>,
    /// Both from whichever layer gives them.
    pub count: u64,
    seed: Option<u64>,
}

impl Texts {
    pub fn parse(
        settings: &Settings,
        wildcards: Wildcards,
        library: &mut Library,
        planner: &mut Planner,
    ) -> Result<Self> {
        let foreseen = planner.foresee(settings)?;
        let written = if settings.value(&FROM).flatten().is_some() { settings } else { &foreseen };
        let mut each = Vec::new();
        for (name, text) in ["prompt", "negative"].into_iter().filter_map(|name| Some((name, written.get(name)?))) {
            let template = if wildcards == Wildcards::Off { Template::text(text) } else { library.parse(text)? };
            each.push((name, text.to_owned(), template));
        }
        Ok(Self { wildcards, each, count: foreseen.count(), seed: foreseen.seed() })
    }

    /// Each job, with those of its texts that were expanded.
    pub fn jobs(
        &self,
        mut settings: Settings,
        seed: u64,
        count: u64,
        planner: &mut Planner,
        allowance: &mut Allowance,
    ) -> Result<Vec<(Job, Settings)>> {
        let ways = self.each.iter().fold(1, |ways: u64, (.., template)| ways.saturating_mul(template.ways));
        if self.wildcards == Wildcards::All && ways == u64::MAX {
            bad_input!(
                "--wildcards all cannot list so many combinations, nor {{2$$...}} of nested choices; use fewer, or random"
            );
        }
        let mut expanded = Settings::default();
        let combinations = if self.wildcards == Wildcards::All { ways } else { 1 };
        allowance
            .spend(combinations.saturating_mul(count), self.each.iter().map(|(.., template)| template.size).sum())?;
        let mut jobs = Vec::new();
        for combination in 0..combinations {
            let mut first: Option<Job> = None;
            for index in 0..count {
                let mut rest = combination;
                for (name, written, template) in self.each.iter().rev() {
                    let text = match self.wildcards {
                        Wildcards::Random if ways > 1 => {
                            template.draw(digest([&seed.wrapping_add(index).to_le_bytes(), written.as_bytes()]))
                        }
                        _ => template.nth(rest % template.ways),
                    };
                    rest /= template.ways;
                    if expanded.get(name).unwrap_or(written) != text {
                        settings.set(name, &text)?;
                        expanded.set(name, &text)?;
                        first = None;
                    }
                }
                let first = match &mut first {
                    Some(job) => job,
                    none => none.insert(planner.job_or_seed(&settings, seed)?),
                };
                jobs.push((first.nth(index), expanded.clone()));
            }
        }
        Ok(jobs)
    }
}
