//! Scoring PNGs that exist already.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use animaflow_pipeline::codec::Format;
use animaflow_pipeline::{
    Blame, Companion, Config, DeviceChoice, Engine, Metadata, Observer, Planner, Settings, bad_input,
};
use anyhow::{Context, Result};

use super::{Networks, Sample, Scorer, Scores};
use crate::sweep::Reference;

pub struct Request {
    /// Files, and folders of PNGs.
    pub paths: Vec<PathBuf>,
    pub reference: Reference,
    pub networks: Networks,
    /// What overrules each PNG's own settings: where its model is, or a prompt for the CLIP score.
    pub settings: Settings,
    pub device: DeviceChoice,
    pub config: Arc<Config>,
}

struct Planned {
    path: PathBuf,
    prompt: Option<String>,
    reference: Option<Settings>,
}

impl Request {
    /// Every PNG's settings are checked first. Pictures that share a reference are then scored together.
    pub fn run(&self, observer: Arc<dyn Observer>, mut answer: impl FnMut(&Path, Scores) -> Result<()>) -> Result<()> {
        if self.reference == Reference::None && (self.networks.clip.is_none() || self.networks.lpips.is_some()) {
            bad_input!("without a reference there is only the CLIP score; give a reference, or --clip alone");
        }
        let mut planner = Planner::with_config(self.config.clone(), observer.clone());
        planner.device = self.device;
        let (mut ranked, mut ranks) = (Vec::new(), HashMap::new());
        for path in self.files()? {
            let picture = self.plan(path, &mut planner)?;
            ranked.push((*ranks.entry(picture.reference.clone()).or_insert(ranked.len()), picture));
        }
        ranked.sort_by_key(|(rank, _)| *rank);

        let scorer = Scorer::new(&self.networks, &*observer)?;
        let mut engine = None;
        for group in ranked.chunk_by(|a, b| a.0 == b.0) {
            let reference = match (&self.reference, &group[0].1.reference) {
                (Reference::Picture(path), _) => Some(with_latent(path).context("reference")?),
                (_, Some(settings)) => {
                    let engine = match &mut engine {
                        Some(engine) => engine,
                        None => engine.insert(Engine::new(self.device, observer.clone())?),
                    };
                    Some(engine.render(&planner.exact_job(settings)?)?.into())
                }
                (_, None) => None,
            };
            let target = reference.map(|sample| scorer.target(sample)).transpose()?;
            for (_, Planned { path, prompt, .. }) in group {
                let scores = scorer.score(&with_latent(path)?, target.as_ref(), prompt.as_deref());
                answer(path, scores.with_context(|| path.display().to_string())?)?;
            }
        }
        Ok(())
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.paths {
            if !path.is_dir() {
                fs::metadata(path).with_context(|| format!("cannot read {}", path.display())).blame_input()?;
                files.push(path.clone());
                continue;
            }
            let listed = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            let mut inside: Vec<PathBuf> =
                listed.with_context(|| format!("cannot read {}", path.display())).blame_input()?;
            inside.retain(|file| Format::of_name(file).is_some());
            if inside.is_empty() {
                bad_input!("{} holds no picture; name the folder that does", path.display());
            }
            inside.sort();
            files.extend(inside);
        }
        Ok(files)
    }

    fn plan(&self, path: PathBuf, planner: &mut Planner) -> Result<Planned> {
        let mut prompt = self.settings.get("prompt").map(str::to_owned);
        if prompt.is_none() && self.networks.clip.is_some() {
            let own = Metadata::read(&path)
                .and_then(|mut metadata| metadata.settings.remove("prompt").context("it has no prompt"));
            prompt = Some(
                own.with_context(|| format!("the CLIP score of {} needs --prompt", path.display())).blame_input()?,
            );
        }
        let mut reference = None;
        if let Reference::Solution { .. } = self.reference {
            Metadata::read(&path).context("a reference cannot be made, so name one with --reference PNG")?;
            let mut settings = self.settings.clone();
            settings.set("from", &Path::new(".").join(&path).to_string_lossy())?;
            let settings = planner.complete(&settings)?;
            if settings.seed().is_none() {
                bad_input!("{} does not give its seed; give --seed, or --reference PNG", path.display());
            }
            reference = self.reference.settings(&planner.exact_job(&settings)?, &settings, &Settings::default())?;
        }
        Ok(Planned { path, prompt, reference })
    }
}

/// A picture, with the latent that `--save-latent` left beside it, if any.
fn with_latent(path: &Path) -> Result<Sample> {
    Sample::read(path, Some(Companion::Latent.beside(path)).filter(|latent| latent.is_file()).as_deref())
}
