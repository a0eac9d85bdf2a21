//! A sweep's axes in the order of the work, and the settings in each of their cells.

use std::collections::HashMap;

use animaflow_pipeline::settings::table::{DTYPE, FROM, HIRES, IMAGE, LORA, SEED, SHIFT};
use animaflow_pipeline::{Observer, Planner, Settings, bad_input};
use anyhow::Result;

use super::axis::{Axis, Target, is_none};
use super::phrases::{self, Phrase};
use super::{Sweep, first_values};
use crate::report::{Dimension, Role, place_of};

/// From the most exact to the least.
const PRECISIONS: [&str; 7] = ["f32", "fp32", "auto", "bf16", "f16", "fp16", "int8"];

pub struct Grid {
    axes: Vec<(Axis, Role)>,
    /// What the references have in place of the pictures' settings.
    pub pinned: Settings,
}

impl Grid {
    /// `seed` is for the jobs that have none.
    pub fn of(sweep: &Sweep, seed: u64, planner: &mut Planner) -> Result<Self> {
        let base = planner.foresee(&first_values(&sweep.axes)?)?;
        let mut pinned = sweep.reference_with.clone();
        if let Some(types) = sweep.axis(DTYPE.name).filter(|axis| axis.varies() && pinned.get(DTYPE.name).is_none()) {
            let is_listed = |name: &&str| types.values.iter().any(|value| value[0].eq_ignore_ascii_case(name));
            PRECISIONS.into_iter().find(is_listed).map_or(Ok(()), |best| pinned.set(DTYPE.name, best))?;
        }
        let has_later_pass = base.get(IMAGE.name).or(base.get(HIRES.name)).is_some();
        let role = |axis: &Axis| match axis.target {
            Target::Setting(spec) if pinned.get(spec.name).is_some() => Role::Method,
            Target::Strength if pinned.get(LORA.name).is_some() => Role::Method,
            Target::Setting(spec) if *spec == *SHIFT && has_later_pass => Role::Question,
            Target::Setting(spec) => spec.role,
            Target::Strength => Role::Question,
            Target::Phrase | Target::Lines => Role::Repeat,
        };
        let others = sweep.axes.iter().filter(|axis| !["seed", "count"].contains(&axis.name()));
        let split = others.flat_map(|axis| axis.split_strengths().map_or_else(|| vec![axis.clone()], Vec::from));
        let seeds = seeds(sweep, &base, seed, planner.observer())?;
        let mut axes: Vec<_> = split.chain(seeds).map(|axis| (axis.clone(), role(&axis))).collect();
        axes.sort_by_key(|(axis, role)| axis.rank(*role));
        Ok(Self { axes, pinned })
    }

    /// Whether anything varies that a converged solution can judge.
    pub fn compares_methods(&self) -> bool {
        self.axes.iter().any(|(axis, role)| axis.varies() && *role == Role::Method)
            || self.pinned != Settings::default()
    }

    pub fn varies_loras(&self) -> bool {
        self.axes.iter().any(|(axis, _)| axis.varies() && (axis.name() == LORA.name || axis.target == Target::Strength))
    }

    /// The complete settings of each cell, the last axis changing fastest.
    pub fn cells(&self, planner: &mut Planner) -> Result<Vec<Settings>> {
        let sides: Vec<_> = self.axes.iter().map(|(axis, _)| axis.values.len()).collect();
        let places = (0..sides.iter().product()).map(|cell| place_of(cell, &sides));
        let complete =
            |place: Vec<usize>| self.given_at(&place, planner.observer()).and_then(|given| planner.complete(&given));
        let mut cells = places.clone().map(complete).collect::<Result<Vec<_>>>()?;
        let mut found = Vec::new();
        for (at, (axis, _)) in self.axes.iter().enumerate().filter(|(_, (axis, _))| axis.target == Target::Phrase) {
            found.push((at, axis, Phrase::in_all(&axis.values[0][0], &cells, planner.observer())?));
        }
        for (cell, place) in cells.iter_mut().zip(places) {
            let swaps = found.iter().map(|(at, axis, phrase)| (phrase, axis.values[place[*at]][0].as_str()));
            phrases::replace(cell, &swaps.collect::<Vec<_>>())?;
        }
        Ok(cells)
    }

    /// A line overrules what is fixed, as in a batch. What varies overrules a line, or its labels would be wrong.
    fn given_at(&self, place: &[usize], observer: &dyn Observer) -> Result<Settings> {
        let chosen = || self.axes.iter().zip(place).map(|((axis, _), &index)| (axis, index));
        let strength = chosen().find(|(axis, _)| axis.target == Target::Strength).map(|(axis, at)| &axis.values[at][0]);
        let (mut flags, mut line, mut varied) = (Settings::default(), Settings::default(), Vec::new());
        for (axis, index) in chosen() {
            let mut pairs: Vec<_> = axis.pairs(index).into_iter().map(|(name, text)| (name, text.to_owned())).collect();
            let strength = strength.filter(|_| axis.name() == LORA.name);
            if let (Some(strength), Some((_, file))) = (strength, pairs.last_mut().filter(|(_, file)| !is_none(file))) {
                *file += &format!(":{strength}");
            }
            let layer = if axis.target == Target::Lines { &mut line } else { &mut flags };
            pairs.iter().try_for_each(|(name, text)| layer.set(name, text))?;
            varied.extend(
                pairs.into_iter().filter(|_| axis.target != Target::Lines && (axis.varies() || strength.is_some())),
            );
        }
        if line == Settings::default() {
            return Ok(flags);
        }
        let varied = Settings::from_pairs(varied)?;
        for (name, _) in line.iter().filter(|(name, _)| varied.over(&line.only(&[name])) == varied) {
            observer.notice(&format!("the sweep's axes overrule the prompt file's own {name}"));
        }
        Ok(varied.over(&line.over(&flags)))
    }

    /// The axes that vary.
    pub fn dimensions(&self) -> Vec<Dimension> {
        let mut phrases = 0;
        let dimension = |(axis, role): &(Axis, Role)| {
            phrases += usize::from(axis.target == Target::Phrase);
            let is_numbered = axis.target == Target::Phrase && phrases > 1;
            axis.dimension(if is_numbered { format!("phrase{phrases}") } else { axis.name().to_owned() }, *role)
        };
        self.axes.iter().filter(|(axis, _)| axis.varies()).map(dimension).collect()
    }
}

/// `count` and each seed of −1 become numbers on the axis of seeds.
fn seeds(sweep: &Sweep, base: &Settings, drawn: u64, observer: &dyn Observer) -> Result<Option<Axis>> {
    let count = base.count();
    let mut draws = (0..).map(|index| drawn.wrapping_add(index * count));
    let firsts: Vec<u64> = match sweep.axis(SEED.name) {
        Some(axis) => {
            axis.values.iter().filter_map(|seed| seed[0].trim().parse().ok().or_else(|| draws.next())).collect()
        }
        None if count > 1 && sweep.axis(FROM.name).is_some_and(Axis::varies) => {
            bad_input!("count has no one seed to start from, as each PNG brings its own; give --seed too")
        }
        None if count > 1 => vec![base.seed().unwrap_or(drawn)],
        None => return Ok(None),
    };
    let (mut seeds, mut by_noise) = (Vec::new(), HashMap::new());
    for seed in firsts.iter().flat_map(|first| (0..count).map(|index| first.wrapping_add(index))) {
        match by_noise.get(&(seed as u32)) {
            Some(same) => observer.notice(&format!(
                "seed {seed} has the noise of seed {same}, as only the low 32 bits count; it is counted once"
            )),
            None => {
                by_noise.insert(seed as u32, seed);
                seeds.push(vec![seed.to_string()]);
            }
        }
    }
    Axis::setting(&SEED, &seeds).map(Some)
}
