//! What a sweep's pictures are compared with.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use animaflow_pipeline::settings::{Role, Spec};
use animaflow_pipeline::{Job, Schedule, Settings, bad_input};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// A second-order rule whose own grid resolves the levels near 1, where a picture's composition is settled.
const CONVERGED: (&str, &str) = ("guided_wls", "96");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reference {
    /// The same job, solved with this sampler and these steps.
    Solution {
        sampler: String,
        steps: String,
    },
    Picture(PathBuf),
    None,
}

impl Default for Reference {
    fn default() -> Self {
        Self::Solution { sampler: CONVERGED.0.to_owned(), steps: CONVERGED.1.to_owned() }
    }
}

impl FromStr for Reference {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_picture = text.to_lowercase().ends_with(".png") || Path::new(text).is_file();
        match (text.trim().to_lowercase().as_str(), text.rsplit_once(':')) {
            ("none", _) => Ok(Self::None),
            ("converged", _) => Ok(Self::default()),
            _ if is_picture => Ok(Self::Picture(text.into())),
            (_, Some((sampler, steps))) => {
                Settings::from_pairs([("sampler", sampler), ("steps", steps)]).context("reference")?;
                Ok(Self::Solution { sampler: sampler.trim().to_owned(), steps: steps.trim().to_owned() })
            }
            _ => bad_input!(
                "reference: {:?} is not SAMPLER:STEPS (as in euler:100), a PNG file or none",
                format!("{text:.60}")
            ),
        }
    }
}

impl Reference {
    /// The settings of the reference of `job`, which was planned from the complete settings `given`. `pinned` overrules them.
    pub(crate) fn settings(&self, job: &Job, given: &Settings, pinned: &Settings) -> Result<Option<Settings>> {
        let Self::Solution { sampler, steps } = self else { return Ok(None) };
        if job.start.is_some() && matches!(job.schedule, Schedule::Explicit(_)) {
            bad_input!(
                "a reference cannot start from the image where these sigmas do; use denoise, or a PNG or none as the reference"
            );
        }
        // The job's own settings hold its defaults, and the given ones its files.
        let mut settings = given.over(&Settings::from_pairs(job.portable_settings())?);
        let is_dropped = |name: &&str| match *name {
            // It decides where a pass that starts from a picture begins.
            "shift" => job.start.is_none() && job.hires.is_none(),
            _ => Spec::named(name).is_ok_and(|spec| spec.role == Role::Method),
        };
        let dropped: Vec<_> = settings.iter().map(|(name, _)| name).filter(is_dropped).collect();
        dropped.into_iter().for_each(|name| settings.remove(name));
        settings.set("sampler", sampler)?;
        settings.set("steps", steps)?;
        if sampler == CONVERGED.0 {
            // The grid is part of the method, whatever scheduler the model recommends.
            settings.set("scheduler", sampler)?;
        }
        if job.hires.is_some() {
            settings.set("hires-steps", steps)?;
        }
        Ok(Some(pinned.over(&settings)))
    }

    pub(crate) fn describe(&self, pinned: &Settings) -> String {
        let file_name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        match self {
            Self::Solution { sampler, steps } => {
                let kind = if *self == Self::default() { "a converged solution, " } else { "" };
                let others =
                    pinned.iter().map(|(name, value)| format!(", with {name} {}", file_name(Path::new(value))));
                format!(
                    "{kind}{sampler} at {steps} steps for the same prompt, seed and CFG{}",
                    others.collect::<String>()
                )
            }
            Self::Picture(path) => format!("the picture {}", file_name(path)),
            Self::None => "none".to_owned(),
        }
    }
}
