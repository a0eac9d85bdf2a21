//! A sampler as data: where to evaluate the field, and how to weigh the results.

use serde::{Deserialize, Serialize};

use crate::fit::{add, scaled};

/// What a plan's weights multiply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// The velocities `v`.
    Velocity,
    /// The denoised estimates `x − σv`.
    Denoised,
}

/// The weights of every step of one sampler over one schedule. Made by [`Sampler::plan`](crate::Sampler::plan).
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) basis: Basis,
    pub(crate) steps: Vec<Step>,
    /// The level at which the last step ends.
    pub(crate) end: f64,
}

impl Plan {
    /// What the weights multiply.
    pub fn basis(&self) -> Basis {
        self.basis
    }

    /// The steps, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The most evaluations that are held at once. Older ones are freed.
    pub fn window(&self) -> usize {
        let tests = self.steps.iter().flat_map(|step| &step.order_test).map(OrderTest::reach);
        self.blends().map(Blend::reach).chain(tests).max().unwrap_or(0)
    }

    /// The level of each evaluation, in order.
    pub fn levels(&self) -> impl Iterator<Item = f64> {
        self.steps.iter().flat_map(|step| &step.stages).map(|stage| stage.sigma)
    }

    pub(crate) fn blends(&self) -> impl Iterator<Item = &Blend> {
        self.steps.iter().flat_map(|step| step.stages.iter().map(|stage| &stage.at).chain([&step.update]))
    }
}

/// One step of a [`Plan`]: `x′ = state_factor·x + Σ weights[k]·evaluation[k] + noise_factor·z`.
#[derive(Clone, Debug)]
pub struct Step {
    pub(crate) from: f64,
    pub(crate) to: f64,
    /// The evaluations that it makes, each of which joins the history.
    pub(crate) stages: Vec<Stage>,
    pub(crate) update: Blend,
    pub(crate) noise: Option<f64>,
    /// Whether the last stage is a trial that later steps must not see.
    pub(crate) forgets_last_stage: bool,
    /// Decides, after the first stage, whether the blends' higher-order terms count.
    pub(crate) order_test: Option<OrderTest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Stage {
    pub sigma: f64,
    #[serde(default)]
    pub at: Blend,
}

impl Stage {
    /// An evaluation of the step's starting state.
    pub fn at_start(sigma: f64) -> Self {
        Self { sigma, at: Blend::default() }
    }
}

/// A sum of the step's starting state and the history. All lists are newest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Blend {
    pub state: f64,
    pub weights: Vec<f64>,
    /// Further weights on the guidance terms alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub guidance: Vec<f64>,
    /// Further weights for the pictures that pass the step's order test.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub higher_order: Vec<f64>,
}

/// Passed where the mean size of the sum `last_term` is at most that of `previous_term`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OrderTest {
    pub last_term: Vec<f64>,
    pub previous_term: Vec<f64>,
}

impl OrderTest {
    /// How many evaluations it reads.
    pub fn reach(&self) -> usize {
        self.last_term.len().max(self.previous_term.len())
    }
}

/// The starting state itself.
impl Default for Blend {
    fn default() -> Self {
        Self::new(1.0, Vec::new())
    }
}

impl Blend {
    pub fn new(state: f64, weights: Vec<f64>) -> Self {
        Self { state, weights, guidance: Vec::new(), higher_order: Vec::new() }
    }

    /// How many evaluations it reads.
    pub fn reach(&self) -> usize {
        self.weights.len().max(self.guidance.len()).max(self.higher_order.len())
    }

    fn times(&self, factor: f64) -> Self {
        Self {
            state: self.state * factor,
            weights: scaled(&self.weights, factor),
            guidance: scaled(&self.guidance, factor),
            higher_order: scaled(&self.higher_order, factor),
        }
    }
}

impl Step {
    /// The level at which it starts.
    pub fn sigma(&self) -> f64 {
        self.from
    }

    /// The level at which it ends.
    pub fn next_sigma(&self) -> f64 {
        self.to
    }

    /// The factor on the state at the step's start.
    pub fn state_factor(&self) -> f64 {
        self.update.state
    }

    /// The weights on the evaluations, newest first. Where there is a corrector they are the corrector's, and where
    /// the order is adaptive they are the higher order's.
    pub fn weights(&self) -> Vec<f64> {
        add(&self.update.weights, 1.0, &self.update.higher_order)
    }

    /// `Σ|w|`: the most by which the step can magnify an error in the evaluations.
    pub fn absolute_sum(&self) -> f64 {
        self.weights().iter().map(|weight| weight.abs()).sum()
    }

    /// The deviation of the noise that it adds.
    pub fn noise_factor(&self) -> f64 {
        self.noise.unwrap_or(0.0)
    }

    /// A step that evaluates the field once, where it starts.
    pub(crate) fn new(from: f64, to: f64, update: Blend) -> Self {
        let stages = vec![Stage::at_start(from)];
        Self { from, to, stages, update, noise: None, forgets_last_stage: false, order_test: None }
    }

    /// Treats the update so far as a prediction: evaluates there, at the step's end, and updates by `corrector`.
    pub(crate) fn corrected(mut self, corrector: Blend) -> Self {
        self.stages.push(Stage { sigma: self.to, at: std::mem::replace(&mut self.update, corrector) });
        self
    }

    /// Step `i` of a sampler in which the evaluation that corrects one step also starts the next. The final step has
    /// no next, and so no `corrector`.
    pub(crate) fn chained(mut self, i: usize, corrector: Option<Blend>) -> Self {
        if i > 0 {
            self.stages.clear();
        }
        match corrector {
            Some(corrector) => self.corrected(corrector),
            None => self,
        }
    }

    /// Lifts an update that went on to the lower level `reached` back to the step's end: the signal is rescaled, and
    /// fresh noise makes up the rest.
    pub(crate) fn renoised(self, reached: f64) -> Self {
        let signal = (1.0 - self.to) / (1.0 - reached);
        let noise = (self.to.powi(2) - (signal * reached).powi(2)).max(0.0).sqrt();
        Self { update: self.update.times(signal), noise: Some(noise), ..self }
    }
}
