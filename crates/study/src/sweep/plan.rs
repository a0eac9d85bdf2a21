//! From axes to jobs: every cell of the grid and its reference, checked, each job once, in the order of the work.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::sync::Arc;

use animaflow_pipeline::settings::{OPTIONS, Spec, Stated};
use animaflow_pipeline::{Engine, Job, Observer, Planner, Settings, Silent, bad_input};
use anyhow::{Context, Result};

use super::axis::{Axis, Target};
use super::estimate::effort;
use super::{Reference, Sweep, first_values};
use crate::report::{Dimension, Role, place_of};
use crate::run::{Shard, Weights, located};
use crate::score::{Networks, Sample};

pub struct Plan {
    pub(super) axes: Vec<(Axis, Role)>,
    /// The item in each cell, the last axis changing fastest.
    pub(super) cells: Vec<usize>,
    pub(super) items: Vec<Item>,
    pub(super) reference: Reference,
    pub(super) reference_with: Settings,
    pub(super) networks: Networks,
}

pub(super) struct Item {
    pub job: Job,
    /// The first cell that holds it. A reference may be in none.
    pub cell: Option<usize>,
    pub reference: Option<usize>,
    /// Items with one number need the same networks.
    pub load: usize,
}

impl Sweep {
    /// Checks every job, and downloads and loads nothing. `seed` is for the jobs that have none.
    pub fn plan(&self, seed: u64, observer: Arc<dyn Observer>) -> Result<Plan> {
        self.check_size()?;
        let mut planner = Planner::new(observer);
        let base = planner.replayed(&first_values(&self.axes)?)?;
        let mut axes: Vec<_> =
            self.seeded_axes(&base, seed)?.into_iter().map(|axis| self.with_role(axis, &base)).collect();
        axes.sort_by_key(|(axis, role)| axis.rank(*role));
        let sides: Vec<_> = axes.iter().map(|(axis, _)| axis.values.len()).collect();

        let reference = self.reference.clone().unwrap_or_default();
        // What there is to say of a reference's settings has been said of its pictures'.
        let mut quiet = Planner::new(Arc::new(Silent));
        let (mut items, mut cells, mut references) = (Items::default(), Vec::new(), HashMap::new());
        let (mut phrases_found, mut fit_refused, mut fit_taken) = (vec![false; axes.len()], None, false);
        for cell in 0..sides.iter().product() {
            let place = place_of(cell, &sides);
            let mut settings = planner.replayed(&settings_at(&axes, &place)?)?;
            replace_phrases(&mut settings, &axes, &place, &mut phrases_found)?;
            if settings.seed().is_none() {
                settings.set("seed", &seed.to_string())?;
            }
            let job = match planner.job(&settings) {
                Ok(job) => {
                    fit_taken = true;
                    job
                }
                Err(error) => {
                    // Samplers that lack a parameter of the sweep run once, without it.
                    let parameters = OPTIONS.iter().filter(|spec| spec.stated == Stated::Within("sampler"));
                    parameters.for_each(|spec| settings.remove(spec.name));
                    let job = planner.job(&settings)?;
                    fit_refused.get_or_insert(error);
                    job
                }
            };
            if self.axis("lora").is_some_and(|axis| axis.values.len() > 1) {
                ensure_no_tag_overrules(&job, &settings, &mut quiet)?;
            }
            let own_reference = match reference.settings(&job, &settings, &self.reference_with)? {
                Some(settings) if references.contains_key(&settings) => Some(references[&settings]),
                Some(settings) => {
                    let item = items.add(quiet.job(&settings).context("the reference")?);
                    Some(*references.entry(settings).or_insert(item))
                }
                None => None,
            };
            let index = items.add(job);
            let item = &mut items.all[index];
            (item.cell, item.reference) = (item.cell.or(Some(cell)), own_reference);
            cells.push(index);
        }

        if let Some(error) = fit_refused.filter(|_| !fit_taken) {
            return Err(error);
        }
        for ((axis, _), found) in axes.iter().zip(phrases_found) {
            if let (Target::Phrase(phrase), false) = (axis.target(), found) {
                bad_input!(
                    "replace: {:?} is in no prompt or negative; write it as it stands there",
                    format!("{phrase:.60}")
                );
            }
        }
        let (reference_with, networks) = (self.reference_with.clone(), self.networks.clone());
        let plan = Plan { axes, cells, items: items.all, reference, reference_with, networks };
        plan.check_sizes()?;
        Ok(plan)
    }

    /// `count` and each seed of −1 become numbers on the axis of seeds.
    fn seeded_axes(&self, base: &Settings, drawn: u64) -> Result<Vec<Axis>> {
        let mut axes: Vec<_> =
            self.axes.iter().filter(|axis| !["seed", "count"].contains(&axis.name())).cloned().collect();
        let count = base.count();
        let mut draws = (0..).map(|index| drawn.wrapping_add(index * count));
        let firsts: Vec<u64> = match self.axis("seed") {
            Some(axis) => {
                axis.values.iter().filter_map(|seed| seed[0].trim().parse().ok().or_else(|| draws.next())).collect()
            }
            None if count > 1 && self.axis("from").is_some_and(|axis| axis.values.len() > 1) => {
                bad_input!("count has no one seed to start from, as each PNG brings its own; give --seed too")
            }
            None if count > 1 => vec![base.seed().unwrap_or(drawn)],
            None => return Ok(axes),
        };
        let seeds = firsts.iter().flat_map(|first| (0..count).map(|index| vec![first.wrapping_add(index).to_string()]));
        axes.push(Axis::setting(Spec::named("seed")?, &seeds.collect::<Vec<_>>())?);
        Ok(axes)
    }

    fn with_role(&self, axis: Axis, base: &Settings) -> (Axis, Role) {
        let has_later_pass = base.get("image").is_some() || base.get("hires").is_some();
        let role = match axis.target() {
            Target::Setting(spec) if self.reference_with.get(spec.name).is_some() => Role::Method,
            Target::Setting(spec) if spec.name == "shift" && has_later_pass => Role::Question,
            Target::Setting(spec) => spec.role,
            Target::Phrase(_) => Role::Repeat,
        };
        (axis, role)
    }
}

/// Where a tag names a listed LoRA, the tag's strength holds, and the axis would be labelled with others.
fn ensure_no_tag_overrules(job: &Job, settings: &Settings, planner: &mut Planner) -> Result<()> {
    let untagged = Settings::from_pairs([("prompt", &job.prompt)])?.over(settings);
    if untagged != *settings && !job.loras.starts_with(&planner.job(&untagged)?.loras) {
        bad_input!("a <lora:...> tag would overrule the LoRAs that vary; take the tag out of the prompt");
    }
    Ok(())
}

fn settings_at(axes: &[(Axis, Role)], place: &[usize]) -> Result<Settings> {
    let chosen = axes.iter().zip(place).filter(|((axis, _), _)| matches!(axis.target(), Target::Setting(_)));
    Settings::from_pairs(
        chosen.flat_map(|((axis, _), &index)| axis.values[index].iter().map(|text| (axis.name(), text))),
    )
}

/// In one pass, so that what one axis puts in is not replaced by another.
fn replace_phrases(settings: &mut Settings, axes: &[(Axis, Role)], place: &[usize], found: &mut [bool]) -> Result<()> {
    let swaps = axes.iter().zip(place).enumerate().filter_map(|(number, ((axis, _), &index))| match axis.target() {
        Target::Phrase(phrase) => Some((number, phrase, axis.values[index][0].as_str())),
        Target::Setting(_) => None,
    });
    let swaps: Vec<_> = swaps.collect();
    for name in ["prompt", "negative"] {
        let Some(mut rest) = settings.get(name).filter(|_| !swaps.is_empty()) else { continue };
        let mut text = String::new();
        let next = |rest: &str| {
            let matches = swaps.iter().filter_map(|swap| Some((rest.find(swap.1)?, swap)));
            matches.min_by_key(|(at, (_, phrase, _))| (*at, usize::MAX - phrase.len()))
        };
        while let Some((at, &(number, phrase, other))) = next(rest) {
            text.extend([&rest[..at], other]);
            rest = &rest[at + phrase.len()..];
            found[number] = true;
        }
        text.push_str(rest);
        settings.set(name, &text)?;
    }
    Ok(())
}

#[derive(Default)]
struct Items {
    all: Vec<Item>,
    known: HashMap<u128, usize>,
    loads: HashMap<Weights, usize>,
}

impl Items {
    /// The index of the job, which may be there already.
    fn add(&mut self, job: Job) -> usize {
        let next = self.loads.len();
        let load = *self.loads.entry(Weights::of(&job)).or_insert(next);
        *self.known.entry(located(job.facts())).or_insert_with(|| {
            self.all.push(Item { job, cell: None, reference: None, load });
            self.all.len() - 1
        })
    }
}

impl Plan {
    pub fn job(&self, index: usize) -> &Job {
        &self.items[index].job
    }

    /// Whether the job is made only to be compared with.
    pub fn is_reference(&self, index: usize) -> bool {
        self.items[index].cell.is_none()
    }

    /// The shard's jobs in the order of the work: model by model, prompt by prompt, each reference before its pictures.
    /// Each job goes to the shard with the least work so far, since dealing in turn could give one all the references.
    pub fn order(&self, shard: Shard) -> Result<Vec<usize>> {
        let mut order: Vec<_> = (0..self.items.len()).collect();
        order.sort_by_key(|&index| self.items[index].load);
        let shards = (0..shard.count().min(order.len())).map(|number| Reverse((0, number)));
        let mut least_busy: BinaryHeap<_> = shards.collect();
        let mut own = Vec::new();
        for index in order {
            let mut next = least_busy.peek_mut().context("a run has at least one shard")?;
            let (work, number) = &mut next.0;
            *work += effort(self.job(index))?;
            own.extend(shard.owns(*number).then_some(index));
        }
        Ok(own)
    }

    /// Whether nothing has to be downloaded.
    pub fn is_local(&self) -> bool {
        let mut seen = HashSet::new();
        self.items
            .iter()
            .filter(|item| seen.insert(item.load))
            .all(|Item { job, .. }| job.model.is_local() && job.loras.iter().all(|lora| lora.is_local()))
    }

    /// Finds what would be wrong with each model and prompt, before any weights are loaded.
    pub fn check(&self, engine: &mut Engine) -> Result<()> {
        let mut seen = HashSet::new();
        for item in self.order(Shard::WHOLE)?.into_iter().map(|index| &self.items[index]) {
            if seen.insert((item.load, &item.job.prompt, &item.job.negative, item.job.is_guided())) {
                engine.check(&item.job)?;
            }
        }
        Ok(())
    }

    pub fn uses_seed(&self, seed: u64) -> bool {
        self.items.iter().any(|item| item.job.seed == seed)
    }

    /// Such as `sampler × steps = 2 × 3`, unless nothing varies.
    pub fn shape(&self) -> Option<String> {
        let sides = self.dimensions().into_iter().map(|axis| (axis.name, axis.values.len().to_string()));
        let (names, sides): (Vec<_>, Vec<_>) = sides.unzip();
        (!names.is_empty()).then(|| format!("{} = {}", names.join(" × "), sides.join(" × ")))
    }

    pub(super) fn dimensions(&self) -> Vec<Dimension> {
        let mut phrases = 0;
        let varied = self.axes.iter().filter(|(axis, _)| axis.values.len() > 1);
        let dimension = |(axis, role): &(Axis, Role)| {
            phrases += usize::from(axis.name() == "phrase");
            let is_numbered = axis.name() == "phrase" && phrases > 1;
            axis.dimension(if is_numbered { format!("phrase{phrases}") } else { axis.name().to_owned() }, *role)
        };
        varied.map(dimension).collect()
    }

    fn check_sizes(&self) -> Result<()> {
        let picture = match &self.reference {
            Reference::Picture(path) => Some(Sample::read(path, None).context("reference")?.pixels.dimensions()),
            Reference::Solution { .. } => None,
            Reference::None if self.networks.lpips.is_some() => bad_input!("LPIPS needs a reference; give one"),
            Reference::None => return Ok(()),
        };
        for item in &self.items {
            let (width, height) = final_size(&item.job);
            self.networks.check_size(width, height)?;
            let wanted = picture.or(item.reference.map(|index| final_size(self.job(index))));
            if let Some((wide, high)) = wanted.filter(|&wanted| wanted != (width, height)) {
                bad_input!("the reference is {wide}x{high} and a picture {width}x{height}; give them one size");
            }
        }
        Ok(())
    }
}

fn final_size(job: &Job) -> (u32, u32) {
    match (&job.hires, &job.start) {
        (Some(hires), _) => (hires.width, hires.height),
        (_, Some(start)) if start.mask.is_some() => start.image.size,
        _ => (job.width, job.height),
    }
}
