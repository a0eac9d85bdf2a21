//! A plan as JSON, so that a sampler of one's own needs no Rust.

use serde::{Deserialize, Serialize};

use crate::plan::{Basis, Blend, OrderTest, Plan, Stage, Step};
use crate::{Error, check_sigmas};

const FORMAT: u32 = 1;
/// Each evaluation that a weight reaches is a latent held in memory.
const MOST_WEIGHTS: usize = 64;
const LONGEST_NAME: usize = 80;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PlanFile {
    format: u32,
    pub name: String,
    pub basis: Basis,
    /// One more than there are steps.
    pub sigmas: Vec<f64>,
    /// Where the last step really ends, for a sampler that cannot reach 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub end: f64,
    steps: Vec<WrittenStep>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStep {
    /// Unless it is given, one evaluation where the step starts.
    #[serde(skip_serializing_if = "is_default")]
    evaluate: Option<Vec<Stage>>,
    update: Blend,
    #[serde(skip_serializing_if = "is_default")]
    noise: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    forget_last: bool,
    #[serde(skip_serializing_if = "is_default")]
    order_test: Option<OrderTest>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl PlanFile {
    pub fn new(name: String, sigmas: &[f64], plan: Plan) -> Self {
        let written = |(step, &sigma): (Step, &f64)| WrittenStep {
            evaluate: Some(step.stages).filter(|stages| *stages != [Stage::at_start(sigma)]),
            update: step.update,
            noise: step.noise,
            forget_last: step.forgets_last_stage,
            order_test: step.order_test,
        };
        let steps = plan.steps.into_iter().zip(sigmas).map(written).collect();
        Self { format: FORMAT, name, basis: plan.basis, sigmas: sigmas.to_vec(), end: plan.end, steps }
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub fn parse(json: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let unreadable = |error: serde_json::Error| Error::Plan(error.to_string());
        let Header { format } = serde_json::from_str(json).map_err(unreadable)?;
        if format != FORMAT {
            return Err(Error::Plan(format!("it has format {format}, and this release reads {FORMAT}")));
        }
        let file: Self = serde_json::from_str(json).map_err(unreadable)?;
        check_sigmas(&file.sigmas)?;
        file.check().map_err(Error::Plan)?;
        Ok(file)
    }

    fn check(&self) -> Result<(), String> {
        let (levels, steps) = (self.sigmas.len(), self.steps.len());
        let is_plain = |c: char| c.is_alphanumeric() || "_-. ".contains(c);
        if !(1..=LONGEST_NAME).contains(&self.name.chars().count()) || !self.name.chars().all(is_plain) {
            return Err(format!("its name must be 1 to {LONGEST_NAME} letters, digits, spaces, _, - or ."));
        }
        if levels != steps + 1 {
            return Err(format!("{levels} sigmas need {} steps, not {steps}", levels - 1));
        }
        if !(0.0..self.sigmas[steps - 1]).contains(&self.end) {
            return Err(format!("end must lie within the last step, not at {}", self.end));
        }
        self.check_steps_from(0)
    }

    /// Checks the steps from `first` on, as if nothing had been evaluated before it.
    pub fn check_steps_from(&self, first: usize) -> Result<(), String> {
        let mut history = 0;
        for i in first..self.steps.len() {
            history = check_step(&self.step(i), history).map_err(|problem| format!("step {} {problem}", i + 1))?;
        }
        Ok(())
    }

    pub fn step(&self, i: usize) -> Step {
        let (from, to, written) = (self.sigmas[i], self.sigmas[i + 1], self.steps[i].clone());
        Step {
            from,
            to,
            stages: written.evaluate.unwrap_or_else(|| vec![Stage::at_start(from)]),
            update: written.update,
            noise: written.noise,
            forgets_last_stage: written.forget_last,
            order_test: written.order_test,
        }
    }

    pub fn plan(&self) -> Plan {
        Plan { basis: self.basis, steps: (0..self.steps.len()).map(|i| self.step(i)).collect(), end: self.end }
    }
}

/// From how many evaluations there are before the step, how many there are after it.
fn check_step(step: &Step, mut history: usize) -> Result<usize, String> {
    let fits = |weights: usize, history: usize| match weights {
        _ if weights > MOST_WEIGHTS => Err(format!("has {weights} weights, and the limit is {MOST_WEIGHTS}")),
        _ if weights > history => Err(format!("has {weights} weights, but only {history} evaluations to weigh")),
        _ => Ok(()),
    };
    let check_blend = |blend: &Blend, history: usize, is_tested: bool| match blend.higher_order.is_empty() || is_tested
    {
        true => fits(blend.reach(), history),
        false => Err("has higher_order weights that no order_test comes before".to_owned()),
    };
    if step.stages.is_empty() && (step.forgets_last_stage || step.order_test.is_some()) {
        return Err("evaluates nothing, so it can have neither forget_last nor an order_test".into());
    }
    if step.noise.is_some_and(|deviation| deviation < 0.0) {
        return Err("has a negative noise".into());
    }
    if let Some(test) = &step.order_test {
        fits(test.reach(), history + 1)?;
    }
    for (index, stage) in step.stages.iter().enumerate() {
        if stage.sigma <= 0.0 || stage.sigma > 1.0 {
            return Err(format!("evaluates at {}, but a level is above 0 and at most 1", stage.sigma));
        }
        check_blend(&stage.at, history, index > 0 && step.order_test.is_some())?;
        history += 1;
    }
    check_blend(&step.update, history, step.order_test.is_some())?;
    Ok(history - usize::from(step.forgets_last_stage))
}
