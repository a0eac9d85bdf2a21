//! A graph may save several pictures, and gives each the same text. This finds the one that we have.

use std::collections::BTreeSet;

use super::graph::{At, Graph};
use super::sizes;
use crate::metadata::hires::Size;

pub struct Branch<'a> {
    /// See [`sizes::history`]. It holds at least one sampler.
    pub history: Vec<At<'a>>,
    /// Whether another branch, with other settings, could be meant.
    pub is_in_doubt: bool,
}

/// `picture` is the size of the picture that the graph made. A workflow has none, and means its longest branch.
pub fn choose<'a>(graph: &'a Graph<'a>, picture: Option<Size>) -> Option<Branch<'a>> {
    let shown_by = |word: &str| {
        let outputs = graph.nodes().filter(|at| at.class().to_lowercase().contains(word));
        sampled(outputs.filter_map(|at| at.source("images").or_else(|| at.source("image"))))
    };
    let mut groups = vec![shown_by("save"), shown_by("preview")];
    if groups.iter().all(Vec::is_empty) {
        let decoded = sampled(graph.nodes().filter(|at| at.has("samples")));
        groups = vec![decoded, sampled(graph.nodes().filter(|at| at.is_sampler()))];
    }
    let size = |history: &[At]| sizes::after(history, None);
    let fits = |history: &Vec<At>| picture.is_none() || size(history).is_none_or(|size| Some(size) == picture);
    // If no size fits, the picture has been scaled since.
    if groups.iter().flatten().any(fits) {
        groups.iter_mut().for_each(|group| group.retain(fits));
    }
    let candidates = groups.into_iter().find(|group| !group.is_empty())?;
    let rank = |history: &&Vec<At>| (picture.is_some() && size(history) == picture, history.len());
    let history = candidates.iter().rev().max_by_key(rank)?.clone();
    let own: BTreeSet<_> = history.iter().map(|at| at.id).collect();
    let changes =
        |other: &[At<'a>]| BTreeSet::from_iter(other.iter().filter(|at| !at.is(&["VAEDecode"])).map(|at| at.id));
    let is_rival = |other: &Vec<At<'a>>| match picture {
        Some(_) => changes(other) != changes(&history),
        None => !changes(other).is_subset(&own),
    };
    Some(Branch { is_in_doubt: candidates.iter().any(is_rival), history })
}

fn sampled<'a>(ends: impl Iterator<Item = At<'a>>) -> Vec<Vec<At<'a>>> {
    ends.map(sizes::history).filter(|history| history.iter().any(|at| at.is_sampler())).collect()
}
