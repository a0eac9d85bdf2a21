//! The Flow-WLS paper's arguments as experiments, on a flow whose solution is known. The seeds are fixed, and `sigmas`
//! must end in 0.

use candle_core::{DType, Device, Error, Result, Tensor};
use serde::Serialize;

use crate::plan::{Basis, Blend, Plan, Step};
use crate::rules::{self, ancestral_level};
use crate::sampler::Family;
use crate::{DEFAULT_SHIFT, Field, GaussianFlow, Noise, Sampler, Velocity, check_sigmas};

/// The flow of the experiments.
pub const FLOW: GaussianFlow = GaussianFlow { mean: 1.0, deviation: 0.5 };
/// How many values are sampled.
pub const VALUES: usize = 4096;
/// The signal's share at the first level, where the paper divides by it.
const FIRST_ALPHA: f64 = 1e-4;

/// The largest `Σ|w|` of any step over `sigmas`.
pub fn largest_weight_sum(sampler: &Sampler, sigmas: &[f64]) -> std::result::Result<f64, crate::Error> {
    Ok(sampler.plan(sigmas, DEFAULT_SHIFT)?.steps().iter().map(Step::absolute_sum).fold(0.0, f64::max))
}

/// The root-mean-square distance from the exact solution of [`FLOW`], in units of the data's deviation, when every
/// velocity is off by white noise of deviation `velocity_noise`.
pub fn error(sampler: &Sampler, sigmas: &[f64], velocity_noise: f64) -> Result<f64> {
    check_sigmas(sigmas).map_err(Error::wrap)?;
    let (start, mut errors, mut flow) = (draw(&mut Noise::new(0))?, Noise::new(2), FLOW);
    let mut noisy = |x: &Tensor, sigma: f64| {
        Ok(Velocity::from((flow.velocity(x, sigma)?.conditional + (draw(&mut errors)? * velocity_noise)?)?))
    };
    let result = sampler.sample(&mut noisy, FLOW.solution(&start, sigmas[0])?, sigmas, &mut Noise::for_steps(0))?;
    let mean_square = (result - FLOW.solution(&start, 0.0)?)?.sqr()?.mean_all()?.to_scalar::<f64>()?;
    Ok(mean_square.sqrt() / FLOW.deviation)
}

/// What a run's values are like. A right one has the mean and the deviation of [`FLOW`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Outcome {
    /// The mean of the values.
    pub mean: f64,
    /// Their standard deviation.
    pub deviation: f64,
    /// The share of them that is more than 4 of the data's deviations from its mean, as a clipped pixel is.
    pub clipped: f64,
}

/// Section 1.2 of the paper: the formulas of EDM, whose state is `y = x/α` at the level `ρ = σ/α`, used on a flow.
/// Each way to do so comes with its name, after the flow's own rule that it stands for.
pub fn edm_on_a_flow(sigmas: &[f64]) -> Result<Vec<(&'static str, Outcome)>> {
    check_sigmas(sigmas).map_err(Error::wrap)?;
    let own = |family| rules::plan(&family, sigmas, DEFAULT_SHIFT, 0);
    let plan = |basis, rule: &dyn Fn(f64, f64) -> Step| Plan {
        basis,
        steps: sigmas.windows(2).map(|pair| rule(pair[0], pair[1])).collect(),
        end: 0.0,
    };
    let alpha = |sigma: f64| (1.0 - sigma).max(FIRST_ALPHA);
    let converted = plan(Basis::Denoised, &|from, to| {
        let kept = (to / alpha(to)) / (from / alpha(from));
        Step::new(from, to, Blend::new(alpha(to) * kept / alpha(from), vec![alpha(to) * (1.0 - kept)]))
    });
    let split = plan(Basis::Velocity, &|from, to| {
        let reached = ancestral_level(from, to);
        let noise = Some((to * to - reached * reached).sqrt());
        Step { noise, ..Step::new(from, to, Blend::new(1.0, vec![reached - from])) }
    });
    let runs = [
        ("euler", own(Family::Euler), 1.0),
        ("EDM's Euler in y, the model given x", converted, 1.0),
        ("Euler from y, the model given y", own(Family::Euler), 1.0 / alpha(sigmas[0])),
        ("euler_ancestral", own(Family::EulerAncestral), 1.0),
        ("EDM's ancestral noise", split, 1.0),
    ];
    runs.into_iter().map(|(name, plan, scale)| Ok((name, outcome(&plan, sigmas[0], scale)?))).collect()
}

/// Conclusion 3 of the paper: a multistep sampler with fresh noise in every step. Each step goes on below its end, by
/// the share `eta` of the way that `euler_ancestral` goes, and noise lifts it back.
///
/// `None` for a sampler that has noise, a corrector or fixed levels of its own.
pub fn with_fresh_noise(sampler: &Sampler, sigmas: &[f64], eta: f64) -> Result<Option<Outcome>> {
    use Family::*;
    check_sigmas(sigmas).map_err(Error::wrap)?;
    if !matches!(sampler.0, FlowWls(_) | Euler | AdamsBashforth(_) | Cab(_) | Dpmpp2m | ResMultistep) {
        return Ok(None);
    }
    let mut plan = rules::plan(&sampler.0, sigmas, DEFAULT_SHIFT, 0);
    for (i, step) in plan.steps.iter_mut().enumerate() {
        let reached = step.to + eta * (ancestral_level(step.from, step.to) - step.to);
        let longer = rules::step(&sampler.0, &[&sigmas[..=i], &[reached]].concat(), i);
        *step = Step { to: step.to, ..longer }.renoised(reached);
    }
    outcome(&plan, sigmas[0], 1.0).map(Some)
}

/// Runs `plan` from `scale` times the flow's state at the level `first`.
fn outcome(plan: &Plan, first: f64, scale: f64) -> Result<Outcome> {
    let start = (FLOW.solution(&draw(&mut Noise::new(0))?, first)? * scale)?;
    let values: Vec<f64> = plan.run(&mut { FLOW }, start, &mut Noise::for_steps(0))?.to_vec1()?;
    let mean_of = |term: &dyn Fn(f64) -> f64| values.iter().map(|&value| term(value)).sum::<f64>() / VALUES as f64;
    let mean = mean_of(&|value| value);
    Ok(Outcome {
        mean,
        deviation: mean_of(&|value| (value - mean).powi(2)).sqrt(),
        clipped: mean_of(&|value| f64::from((value - FLOW.mean).abs() > 4.0 * FLOW.deviation)),
    })
}

fn draw(noise: &mut Noise) -> Result<Tensor> {
    noise.draw(&[VALUES], &Device::Cpu)?.to_dtype(DType::F64)
}
