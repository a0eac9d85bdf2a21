//! Each family's weights. A rule takes the levels and a step's number `i`, and describes that step.

mod denoised;
mod log_snr;
mod velocity;

use crate::plan::{Basis, Blend, Plan, Step};
use crate::sampler::{Family, Fit, Form};
use crate::schedule::shifted;

/// The steps before `restart` and those from it on know nothing of each other.
pub(crate) fn plan(family: &Family, sigmas: &[f64], shift: f64, restart: usize) -> Plan {
    let sigmas = with_finite_ends(family, sigmas, shift);
    let parts = [&sigmas[..=restart], &sigmas[restart..]];
    let steps = parts.into_iter().flat_map(|part| (0..part.len() - 1).map(|i| step(family, part, i))).collect();
    Plan { basis: basis(family), steps, end: sigmas[sigmas.len() - 1] }
}

pub(crate) fn step(family: &Family, sigmas: &[f64], i: usize) -> Step {
    use Family::*;
    match *family {
        Written(ref file) => file.step(i),
        GuidedWls(guided) => velocity::guided_wls(sigmas, i, guided),
        FlowUniPc(order) => velocity::flow_unipc(sigmas, i, order),
        // The others end on the denoised estimate, whatever their history.
        _ if sigmas[i + 1] == 0.0 => match basis(family) {
            Basis::Velocity => velocity::flow_wls(sigmas, i, Fit::through(1)),
            Basis::Denoised => Step::new(sigmas[i], 0.0, Blend::new(0.0, vec![1.0])),
        },
        FlowWls(fit) => velocity::flow_wls(sigmas, i, fit),
        Euler => velocity::flow_wls(sigmas, i, Fit::through(1)),
        AdamsBashforth(order) => velocity::flow_wls(sigmas, i, Fit::through(order)),
        Cab(order) => velocity::cab(sigmas, i, order),
        Heun => velocity::heun(sigmas, i),
        EulerAncestral => velocity::euler_ancestral(sigmas, i),
        Dpmpp2m => denoised::two_step(sigmas, i, denoised::midpoint_moments),
        ResMultistep => denoised::two_step(sigmas, i, crate::fit::decay_moments),
        UniPc => denoised::uni_pc(sigmas, i),
        DpmSinglestep(stages, form) => denoised::singlestep(sigmas, i, stages, form),
        DpmMultistep(order, form) => log_snr::multistep(sigmas, i, order, form),
        DpmAdaptive(form) => log_snr::adaptive(sigmas, i, form),
        ErSde => log_snr::er_sde(sigmas, i),
    }
}

fn basis(family: &Family) -> Basis {
    use Family::*;
    match family {
        Written(file) => file.basis,
        FlowWls(_) | GuidedWls(_) | Euler | EulerAncestral | Heun | AdamsBashforth(_) | Cab(_) | FlowUniPc(_) => {
            Basis::Velocity
        }
        ErSde | Dpmpp2m | ResMultistep | UniPc | DpmMultistep(..) | DpmAdaptive(_) | DpmSinglestep(..) => {
            Basis::Denoised
        }
    }
}

/// Moves an end of the schedule at which the family's variable is infinite: by ComfyUI's amount, or halfway to the
/// neighbouring level where that is too close.
fn with_finite_ends(family: &Family, sigmas: &[f64], shift: f64) -> Vec<f64> {
    use Family::*;
    let mut sigmas = sigmas.to_vec();
    match (family, sigmas.as_mut_slice()) {
        (ErSde | DpmMultistep(..) | DpmAdaptive(_) | DpmSinglestep(_, Form::Sde), [first, second, ..])
            if *first as f32 == 1.0 =>
        {
            let start = shifted(0.9999, shift);
            *first = if start as f32 > *second as f32 { start } else { (1.0 + *second) / 2.0 };
        }
        (UniPc, [.., previous, last]) if *last == 0.0 => {
            *last = if *previous as f32 > 0.001 { 0.001 } else { *previous / 2.0 };
        }
        _ => {}
    }
    sigmas
}

/// Where the newest `count` evaluations lie, as far as there are any, on a scale of `variable` on which step `i` runs
/// from 0 to 1.
fn past_nodes(sigmas: &[f64], i: usize, count: usize, variable: impl Fn(f64) -> f64) -> Vec<f64> {
    let start = variable(sigmas[i]);
    let length = variable(sigmas[i + 1]) - start;
    sigmas[..=i].iter().rev().take(count).map(|&sigma| (variable(sigma) - start) / length).collect()
}

/// The same nodes after one more evaluation, at the step's end.
fn with_end_node(nodes: &[f64]) -> Vec<f64> {
    [&[1.0], nodes].concat()
}

/// The level to which an ancestral step descends before it adds noise.
pub(crate) fn ancestral_level(from: f64, to: f64) -> f64 {
    to * to / from
}

/// λ = ln(α/σ), half the logarithm of the signal-to-noise ratio.
fn lambda(sigma: f64) -> f64 {
    ((1.0 - sigma) / sigma).ln()
}
