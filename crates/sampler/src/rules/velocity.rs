//! Samplers that integrate the velocity over σ.

use super::{ancestral_level, past_nodes};
use crate::fit::{add, least_squares, scaled};
use crate::plan::{Blend, Step};
use crate::sampler::{Fit, Guided};

/// Flow-WLS (Savelev, 2026): the integral of a least-squares polynomial. Where the polynomial has a coefficient for
/// every point this is Adams-Bashforth, and with one point it is Euler.
pub fn flow_wls(sigmas: &[f64], i: usize, fit: Fit) -> Step {
    let nodes = past_nodes(sigmas, i, fit.window, |sigma| sigma);
    let length = sigmas[i + 1] - sigmas[i];
    let integrals: Vec<f64> = (1..=nodes.len().min(fit.degree + 1)).map(|power| length / power as f64).collect();
    Step::new(sigmas[i], sigmas[i + 1], Blend::new(1.0, least_squares(&nodes, fit.gamma, &integrals)))
}

/// The Flow-WLS paper's CAB: Adams-Bashforth plus a share of the newest velocity's distance from the line through the
/// two before it.
pub fn cab(sigmas: &[f64], i: usize, order: usize) -> Step {
    const DEFECT_SHARE: f64 = 0.2;
    let mut step = flow_wls(sigmas, i, Fit::through(order));
    if i >= 2 {
        let ratio = (sigmas[i] - sigmas[i - 1]) / (sigmas[i - 1] - sigmas[i - 2]);
        let defect = [1.0, -1.0 - ratio, ratio];
        step.update.weights = add(&step.update.weights, DEFECT_SHARE * (step.to - step.from), &defect);
    }
    step
}

pub fn heun(sigmas: &[f64], i: usize) -> Step {
    flow_wls(sigmas, i, Fit::through(1)).corrected(trapezoid(sigmas, i))
}

/// Adams-Bashforth, redone by the trapezoid rule once the next velocity is known.
pub fn flow_unipc(sigmas: &[f64], i: usize, order: usize) -> Step {
    let points = if sigmas[i + 1] == 0.0 { 1 } else { order };
    let step = flow_wls(sigmas, i, Fit::through(points));
    // The result is the denoised estimate of the last state evaluated, so that state stays as it was predicted.
    let uncorrected = || Blend::new(1.0, [&[0.0], &step.update.weights[..]].concat());
    let corrector = sigmas.get(i + 2).map(|&after| if after == 0.0 { uncorrected() } else { trapezoid(sigmas, i) });
    step.chained(i, corrector)
}

fn trapezoid(sigmas: &[f64], i: usize) -> Blend {
    Blend::new(1.0, vec![(sigmas[i + 1] - sigmas[i]) / 2.0; 2])
}

pub fn euler_ancestral(sigmas: &[f64], i: usize) -> Step {
    let (from, to) = (sigmas[i], sigmas[i + 1]);
    let reached = ancestral_level(from, to);
    Step::new(from, to, Blend::new(1.0, vec![reached - from])).renoised(reached)
}

/// A line through two velocities in the softened log signal-to-noise ratio, as predictor and corrector. The guidance
/// term `g` is rough, so the predictor trusts only a part of its slope. With `u` that ratio, `h` the step in σ, and
/// `m` the integral of `u − uᵢ` over the step:
///
/// ```text
/// predictor  xᵢ + h·vᵢ + m·((vᵢ − vᵢ₋₁) − (1 − trust)·(gᵢ − gᵢ₋₁)) / (uᵢ − uᵢ₋₁)
/// corrector  xᵢ + h·vᵢ + m·(vᵢ₊₁ − vᵢ) / (uᵢ₊₁ − uᵢ)
/// ```
pub fn guided_wls(sigmas: &[f64], i: usize, Guided { snr, trust }: Guided) -> Step {
    let (from, to) = (sigmas[i], sigmas[i + 1]);
    let length = to - from;
    let moment = snr.antiderivative(to) - snr.antiderivative(from) - length * snr.at(from);
    let slope_term = |newer: f64, older: f64| scaled(&[1.0, -1.0], moment / (snr.at(newer) - snr.at(older)));

    let behind = if i == 0 { Vec::new() } else { slope_term(from, sigmas[i - 1]) };
    let predictor = Blend { guidance: scaled(&behind, trust - 1.0), ..Blend::new(1.0, add(&[length], 1.0, &behind)) };
    let corrector = (i + 2 < sigmas.len()).then(|| Blend::new(1.0, add(&[0.0, length], 1.0, &slope_term(to, from))));
    Step::new(from, to, predictor).chained(i, corrector)
}
