//! Means over prompts and seeds, each compared with a baseline on the same prompts and seeds.

use std::collections::{BTreeMap, HashMap};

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
    pub pictures: usize,
    pub evaluations: f64,
    pub seconds: f64,
    /// The method and steps that it is compared with.
    pub baseline: Option<(String, usize)>,
    /// For each of the results' metrics.
    pub estimates: Vec<Option<Estimate>>,
}

#[derive(Clone, Copy)]
pub struct Estimate {
    pub mean: f64,
    /// A ratio for a distance, and otherwise a difference.
    pub comparison: Option<Comparison>,
}

/// Finished pictures by their place along the axes of repeats.
type Cases<'a> = BTreeMap<Vec<usize>, &'a Entry<'a>>;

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
        let ((panel, title), (series, labels)) = (along(&is_panel), along(&is_series));
        let (_, methods) = panels.entry(panel.clone()).or_insert_with(|| (title.join(", "), Vec::new()));
        let sampler = entry.sampler.clone();
        let position = *positions.entry((panel, series, sampler.clone())).or_insert_with(|| {
            let name = [vec![sampler], labels].concat().join(", ");
            methods.push(Method { name, is_stochastic: entry.is_stochastic, by_steps: BTreeMap::new() });
            methods.len() - 1
        });
        if entry.seconds().is_some() {
            // A PNG or a line of a prompt file may bring its own steps, which must not be averaged.
            let steps =
                along(&|dimension| dimension.setting == Some(Setting::Steps)).0.first().copied().unwrap_or(entry.steps);
            let case = along(&|dimension| dimension.role == Role::Repeat).0;
            methods[position].by_steps.entry(steps).or_default().insert(case, entry);
        }
    }
    panels
        .into_values()
        .map(|(title, methods)| Panel { title, series: summarise(&methods, &results.metrics) })
        .collect()
}

/// The baseline is the first method at the same steps or, if it is alone, its own first steps.
fn summarise(methods: &[Method], metrics: &[Metric]) -> Vec<Series> {
    let first = &methods[0];
    let series = |method: &Method| {
        let points = method.by_steps.iter().filter_map(|(steps, cases)| {
            let baseline = first.by_steps.get(if methods.len() > 1 { steps } else { &0 });
            let baseline = baseline.filter(|baseline| !std::ptr::eq(*baseline, cases));
            point(cases, baseline.map(|baseline| (first.name.as_str(), baseline)), metrics)
        });
        let mut points: Vec<_> = points.collect();
        points.sort_by_key(|point| point.steps);
        Series { name: method.name.clone(), is_stochastic: method.is_stochastic, points }
    };
    methods.iter().map(series).collect()
}

fn point(cases: &Cases, baseline: Option<(&str, &Cases)>, metrics: &[Metric]) -> Option<Point> {
    let steps = |cases: &Cases| cases.values().next().map(|entry| entry.steps);
    let estimate = |&metric: &Metric| {
        let pair = |(case, entry): (&Vec<usize>, &&Entry)| {
            entry.scores.get(metric).zip(baseline?.1.get(case)?.scores.get(metric))
        };
        let pairs: Vec<_> = cases.iter().filter_map(pair).collect();
        let comparison = if metric.is_distance() { statistics::ratio(&pairs) } else { statistics::difference(&pairs) };
        Some(Estimate { mean: mean(cases.values().filter_map(|entry| entry.scores.get(metric)))?, comparison })
    };
    Some(Point {
        steps: steps(cases)?,
        pictures: cases.len(),
        evaluations: mean(cases.values().filter_map(|entry| entry.made()).map(|made| made.evaluations as f64))?,
        seconds: mean(cases.values().filter_map(|entry| entry.seconds()))?,
        baseline: baseline.and_then(|(name, cases)| Some((name.to_owned(), steps(cases)?))),
        estimates: metrics.iter().map(estimate).collect(),
    })
}

impl Estimate {
    /// The paired interval, moved to lie round the mean. It reaches the baseline's mean if the two may be equal.
    pub fn bar(&self, metric: Metric) -> Option<[f64; 2]> {
        let Comparison { value, interval } = self.comparison?;
        Some(interval?.map(|end| if metric.is_distance() { self.mean * end / value } else { self.mean + end - value }))
    }
}
