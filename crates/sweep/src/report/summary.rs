//! Means over prompts and seeds, each compared with a baseline of equal cost on the same prompts and seeds.

use std::collections::{BTreeMap, HashMap, HashSet};

use animaflow_job::Setting;

use super::statistics::{self, Comparison, mean};
use super::{Dimension, Entry, Results, Role};
use crate::score::Metric;

/// The methods that share their references.
pub struct Panel {
    /// Such as `cfg 4`; empty if there is one panel.
    pub title: String,
    pub series: Vec<Series>,
}

/// One method at each number of steps.
pub struct Series {
    pub name: String,
    pub is_stochastic: bool,
    pub points: Vec<Point>,
}

pub struct Point {
    pub steps: usize,
    /// How many are finished. The costs are their means.
    pub pictures: usize,
    pub evaluations: f64,
    pub passes: f64,
    pub seconds: f64,
    pub baseline: Option<Baseline>,
    /// For each of the results' metrics.
    pub estimates: Vec<Option<Estimate>>,
}

/// What a point is compared with.
pub struct Baseline {
    pub method: String,
    pub steps: f64,
    /// The steps of the two points that it is interpolated from, if the method has none of this cost.
    pub between: Option<[usize; 2]>,
}

#[derive(Clone, Copy)]
pub struct Estimate {
    pub mean: f64,
    /// How many the mean counts.
    pub pictures: usize,
    /// A ratio for a distance, and otherwise a difference.
    pub comparison: Option<Comparison>,
}

/// Pictures, finished or not, by their place along the axes of repeats.
type Cases<'a> = BTreeMap<Vec<usize>, &'a Entry<'a>>;

/// Two points of a method, and a share of the way from the first to the second.
type Blend<'a> = (&'a Cases<'a>, &'a Cases<'a>, f64);

/// A method's cases, by their place along the axis of steps.
struct Method<'a> {
    name: String,
    is_stochastic: bool,
    by_steps: BTreeMap<usize, Cases<'a>>,
}

pub fn panels(results: &Results) -> Vec<Panel> {
    let dimensions = &results.dimensions;
    // With one method, the questions are all there is to set side by side.
    let has_methods = dimensions.iter().any(|dimension| dimension.role == Role::Method);
    let is_panel = |dimension: &Dimension| has_methods && dimension.role == Role::Question;
    let is_series = |dimension: &Dimension| {
        let is_in_sampler_name =
            dimension.setting.is_some_and(|it| it == Setting::Sampler || it.is_sampler_parameter());
        dimension.role != Role::Repeat
            && !is_panel(dimension)
            && dimension.setting != Some(Setting::Steps)
            && !is_in_sampler_name
    };

    let mut panels: BTreeMap<Vec<usize>, (String, Vec<Method>)> = BTreeMap::new();
    let mut positions = HashMap::new();
    for (entry, place) in results.pictures() {
        let along = |wanted: &dyn Fn(&Dimension) -> bool| -> (Vec<usize>, Vec<String>) {
            let chosen = dimensions.iter().zip(place).filter(|(dimension, _)| wanted(dimension));
            chosen.map(|(dimension, &index)| (index, dimension.label(index))).unzip()
        };
        let ((panel, title), (_, labels)) = (along(&is_panel), along(&is_series));
        let (_, methods) = panels.entry(panel.clone()).or_insert_with(|| (title.join(", "), Vec::new()));
        let sampler = entry.sampler.clone();
        let position = *positions.entry((panel, labels.clone(), sampler.clone())).or_insert_with(|| {
            let name = [vec![sampler], labels].concat().join(", ");
            methods.push(Method { name, is_stochastic: entry.is_stochastic, by_steps: BTreeMap::new() });
            methods.len() - 1
        });
        // A PNG or a line of a prompt file may bring its own steps, which must not be averaged.
        let steps =
            along(&|dimension| dimension.setting == Some(Setting::Steps)).0.first().copied().unwrap_or(entry.steps);
        let case = along(&|dimension| dimension.role == Role::Repeat).0;
        methods[position].by_steps.entry(steps).or_default().insert(case, entry);
    }
    let panel = |(title, methods): (String, Vec<Method>)| Panel {
        title,
        series: summarise(&methods, has_methods, &results.metrics),
    };
    panels.into_values().map(panel).collect()
}

/// The baseline is the first method at equal cost. Questions are compared at the same steps, and a method that is alone
/// with its own first steps.
fn summarise(methods: &[Method], by_cost: bool, metrics: &[Metric]) -> Vec<Series> {
    let first = &methods[0];
    let left_out: Vec<_> = metrics.iter().map(|&metric| (metric, incomplete_cases(methods, metric))).collect();
    let series = |(number, method): (usize, &Method)| {
        let points = method.by_steps.iter().filter_map(|(steps, cases)| {
            let baseline = match number {
                0 if methods.len() == 1 && *steps > 0 => first.by_steps.get(&0).map(|own| (own, own, 0.0)),
                0 => None,
                _ if by_cost => at_cost(first, passes(cases)),
                _ => first.by_steps.get(steps).map(|same| (same, same, 0.0)),
            };
            point(cases, &first.name, baseline, &left_out)
        });
        let mut points: Vec<_> = points.collect();
        points.sort_by_key(|point| point.steps);
        Series { name: method.name.clone(), is_stochastic: method.is_stochastic, points }
    };
    methods.iter().enumerate().map(series).collect()
}

/// The cases that a point lacks a score for. No mean counts them, or a point that lacks a hard case would look best.
/// A point that has no score at all is compared with nothing, and so costs the others no case.
fn incomplete_cases<'a>(methods: &'a [Method], metric: Metric) -> HashSet<&'a Vec<usize>> {
    let lacks = |entry: &Entry| entry.scores.get(metric).is_none();
    let points = methods.iter().flat_map(|method| method.by_steps.values());
    let begun = points.filter(|cases| !cases.values().all(|entry| lacks(entry)));
    begun.flatten().filter(|(_, entry)| lacks(entry)).map(|(case, _)| case).collect()
}

/// The method's point of this cost, or the two on either side of it. The share is of the cost's logarithm, since errors
/// fall about as a power of the cost.
fn at_cost<'a>(method: &'a Method, cost: f64) -> Option<Blend<'a>> {
    const ROUNDING: f64 = 1e-6;
    let begun = method.by_steps.values().filter(|cases| cases.values().any(|entry| entry.made().is_some()));
    let points = begun.map(|cases| (passes(cases), cases));
    let (low, below) = points.clone().filter(|point| point.0 <= cost + ROUNDING).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let (high, above) = points.filter(|point| point.0 >= cost - ROUNDING).min_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(if low < high { (below, above, (cost / low).ln() / (high / low).ln()) } else { (below, below, 0.0) })
}

fn passes(cases: &Cases) -> f64 {
    mean(cases.values().map(|entry| entry.passes)).unwrap_or_default()
}

fn steps(cases: &Cases) -> usize {
    cases.values().next().map_or(0, |entry| entry.steps)
}

fn point(
    cases: &Cases,
    first: &str,
    baseline: Option<Blend>,
    left_out: &[(Metric, HashSet<&Vec<usize>>)],
) -> Option<Point> {
    let estimate = |(metric, left_out): &(Metric, HashSet<_>)| {
        let score = |cases: &Cases, case: &Vec<usize>| {
            cases.get(case)?.scores.get(*metric).filter(|_| !left_out.contains(case))
        };
        let pair = |case| {
            let (below, above, share) = baseline?;
            Some((score(cases, case)?, blend([score(below, case)?, score(above, case)?], share, metric.is_distance())))
        };
        let (scores, pairs) = (
            Vec::from_iter(cases.keys().filter_map(|case| score(cases, case))),
            Vec::from_iter(cases.keys().filter_map(pair)),
        );
        let comparison = if metric.is_distance() { statistics::ratio(&pairs) } else { statistics::difference(&pairs) };
        Some(Estimate { pictures: scores.len(), mean: mean(scores)?, comparison })
    };
    let made = || cases.values().filter_map(|entry| entry.made());
    Some(Point {
        steps: steps(cases),
        pictures: made().count(),
        evaluations: mean(made().map(|made| made.evaluations as f64))?,
        passes: passes(cases),
        seconds: mean(cases.values().filter_map(|entry| entry.seconds()))?,
        baseline: baseline.map(|(below, above, share)| Baseline {
            method: first.to_owned(),
            steps: blend([below, above].map(|cases| steps(cases) as f64), share, true),
            between: (share > 0.0).then(|| [below, above].map(steps)),
        }),
        estimates: left_out.iter().map(estimate).collect(),
    })
}

fn blend([from, to]: [f64; 2], share: f64, is_geometric: bool) -> f64 {
    if is_geometric { from.powf(1.0 - share) * to.powf(share) } else { from + share * (to - from) }
}

impl Series {
    /// With a dagger if it is stochastic.
    pub fn marked_name(&self) -> String {
        format!("{}{}", self.name, if self.is_stochastic { " †" } else { "" })
    }
}

impl Estimate {
    /// The paired interval, moved to lie round the mean. It reaches the baseline's mean if the two may be equal.
    pub fn bar(&self, metric: Metric) -> Option<[f64; 2]> {
        let Comparison { value, interval } = self.comparison?;
        Some(interval?.map(|end| if metric.is_distance() { self.mean * end / value } else { self.mean + end - value }))
    }
}
