use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use candle_core::Tensor;

use crate::error::{Error, within};
use crate::plan_file::PlanFile;
use crate::schedule::{SoftSnr, check_falling};
use crate::{DEFAULT_SHIFT, Field, NoiseSource, Plan, SHIFTS, Scheduler, rules};

/// The windows that Flow-WLS accepts. The paper goes up to 8.
pub const WINDOWS: RangeInclusive<usize> = 2..=16;
/// The degrees that Flow-WLS accepts.
pub const DEGREES: RangeInclusive<usize> = 0..=7;
/// The values of gamma that Flow-WLS accepts.
pub const GAMMAS: RangeInclusive<f64> = 0.01..=1.0;
/// The offsets and floors that `guided_wls` accepts.
pub const MARGINS: RangeInclusive<f64> = 0.0001..=100.0;
/// The trust that `guided_wls` accepts.
pub const TRUSTS: RangeInclusive<f64> = 0.0..=1.0;
/// Under guidance a parabola through so few steps overshoots, and a line is closer.
const FEW_STEPS: usize = 16;

/// A sampler with its parameters. It is made by parsing a name, such as `er_sde` or `flow_wls_5:degree=1:gamma=0.7`,
/// and displays as a name that parses back to it. The default is `flow_wls_3`. [`from_json`](Self::from_json)
/// makes one that only its JSON brings back.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampler(pub(crate) Family);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Family {
    FlowWls(Fit),
    GuidedWls(Guided),
    Euler,
    EulerAncestral,
    Heun,
    ErSde,
    Dpmpp2m,
    ResMultistep,
    UniPc,
    AdamsBashforth(usize),
    Cab(usize),
    FlowUniPc(usize),
    DpmMultistep(usize, Form),
    DpmAdaptive(Form),
    DpmSinglestep(usize, Form),
    Written(Arc<PlanFile>),
}

/// The three forms of each extended DPM++ family.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Sde,
    Heun,
    Ancestral,
}

/// A polynomial fit to the newest `window` velocities, of which the one of age k counts `gamma`ᵏ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fit {
    pub window: usize,
    pub degree: usize,
    pub gamma: f64,
}

impl Fit {
    pub const DEFAULT: Self = Self { window: 3, degree: 2, gamma: 0.85 };

    pub fn through(points: usize) -> Self {
        Self { window: points, degree: points - 1, gamma: 1.0 }
    }
}

/// The constants of `guided_wls`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Guided {
    pub snr: SoftSnr,
    /// The share of the guidance term's slope that the predictor follows.
    pub trust: f64,
}

impl Guided {
    pub const DEFAULT: Self = Self { snr: SoftSnr::DEFAULT, trust: 0.5 };
}

impl Default for Sampler {
    fn default() -> Self {
        Self(Family::FlowWls(Fit::DEFAULT))
    }
}

impl Sampler {
    /// The sampler to use for this many steps when none is asked for.
    pub fn default_for(steps: usize) -> Self {
        if steps < FEW_STEPS { Self(Family::FlowWls(Fit { window: 2, ..Fit::DEFAULT })) } else { Self::default() }
    }

    /// Every sampler that the paper, ComfyUI or this crate names, without variants.
    pub fn all() -> Vec<Self> {
        use Family::*;
        let mut families: Vec<Family> = (2..=8).map(|window| FlowWls(Fit { window, ..Fit::DEFAULT })).collect();
        families.extend([GuidedWls(Guided::DEFAULT), Euler, EulerAncestral, Heun, ErSde, Dpmpp2m, ResMultistep, UniPc]);
        families.extend((2..=6).map(AdamsBashforth).chain((2..=6).map(Cab)).chain((2..=3).map(FlowUniPc)));
        for form in [Form::Sde, Form::Heun, Form::Ancestral] {
            families.extend((1..=8).map(|order| DpmMultistep(order, form)));
            families.push(DpmAdaptive(form));
            families.extend((3..=8).map(|stages| DpmSinglestep(stages, form)));
        }
        families.into_iter().map(Self).collect()
    }

    /// A sampler whose levels and weights are written out, as [`to_json`](Self::to_json) writes them.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        Ok(Self(Family::Written(PlanFile::parse(json)?.into())))
    }

    /// The plan over `sigmas`, on one line. Its name is the sampler's with `plan_` before it, so that the two differ.
    pub fn to_json(&self, sigmas: &[f64], shift: f64) -> Result<String, Error> {
        let name = if self.fixed_sigmas().is_some() {
            self.to_string()
        } else {
            format!("plan_{self}").replace([':', '='], "_")
        };
        Ok(PlanFile::new(name, sigmas, self.plan(sigmas, shift)?).to_json())
    }

    /// The JSON that makes this sampler again, if it came from JSON.
    pub fn written_json(&self) -> Option<String> {
        if let Family::Written(file) = &self.0 { Some(file.to_json()) } else { None }
    }

    /// The only levels that a sampler from JSON runs over.
    pub fn fixed_sigmas(&self) -> Option<&[f64]> {
        if let Family::Written(file) = &self.0 { Some(&file.sigmas) } else { None }
    }

    /// This sampler with another value for one parameter.
    ///
    /// Flow-WLS fits a polynomial of a `degree` to a `window` of velocities, each of which counts `gamma` times as much
    /// as the next newer one. `guided_wls` works in `ln((σ + floor)/(1 + offset − σ))`, which also spaces its grid, and
    /// follows the guidance term's slope by the share `trust`.
    pub fn with(&self, parameter: &str, value: impl Display) -> Result<Self, Error> {
        const PARAMETERS: [&str; 6] = ["window", "degree", "gamma", "offset", "floor", "trust"];
        let Some(parameter) = PARAMETERS.into_iter().find(|known| *known == parameter) else {
            return Err(Error::unknown("sampler parameter", parameter, PARAMETERS.iter()));
        };
        let (mut family, text) = (self.0.clone(), &value.to_string());
        match (&mut family, parameter) {
            (Family::FlowWls(fit), "window") => fit.window = number(parameter, text, WINDOWS)?,
            (Family::FlowWls(fit), "degree") => fit.degree = number(parameter, text, DEGREES)?,
            (Family::FlowWls(fit), "gamma") => fit.gamma = number(parameter, text, GAMMAS)?,
            (Family::GuidedWls(guided), "offset") => guided.snr.offset = number(parameter, text, MARGINS)?,
            (Family::GuidedWls(guided), "floor") => guided.snr.floor = number(parameter, text, MARGINS)?,
            (Family::GuidedWls(guided), "trust") => guided.trust = number(parameter, text, TRUSTS)?,
            _ => return Err(Error::NoParameter { sampler: self.to_string(), parameter }),
        }
        Ok(Self(family))
    }

    /// Whether it adds noise as it goes.
    pub fn is_stochastic(&self) -> bool {
        use Family::*;
        match self.0 {
            DpmMultistep(_, form) | DpmAdaptive(form) | DpmSinglestep(_, form) => form != Form::Heun,
            Written(ref file) => file.plan().steps.iter().any(|step| step.noise_factor() > 0.0),
            _ => matches!(self.0, EulerAncestral | ErSde),
        }
    }

    /// The scheduler to use when none is asked for.
    pub fn default_scheduler(&self) -> Scheduler {
        if matches!(self.0, Family::GuidedWls(_)) { Scheduler::GuidedWls } else { Scheduler::Simple }
    }

    /// How often a step evaluates the field. A step to σ = 0 does so once.
    pub fn evaluations_per_step(&self) -> usize {
        use Family::*;
        match self.0 {
            Heun | DpmMultistep(_, Form::Heun) | DpmAdaptive(Form::Heun) => 2,
            DpmSinglestep(stages, _) => stages,
            Written(ref file) => self.evaluations(&file.sigmas).div_ceil(file.sigmas.len() - 1),
            _ => 1,
        }
    }

    /// How often sampling over `sigmas` evaluates the field.
    pub fn evaluations(&self, sigmas: &[f64]) -> usize {
        if let Family::Written(file) = &self.0 {
            return file.plan().levels().count();
        }
        sigmas.iter().skip(1).map(|&next| if next > 0.0 { self.evaluations_per_step() } else { 1 }).sum()
    }

    /// The noise levels that ComfyUI's sampler node would use, ending in 0.
    ///
    /// A `denoise` below 1 keeps the end of a longer schedule, and 0 leaves only the final 0. A level that would
    /// repeat is dropped, so there can be fewer steps than were asked for.
    pub fn sigmas(&self, scheduler: Scheduler, steps: usize, shift: f64, denoise: f64) -> Result<Vec<f64>, Error> {
        let snr = if let Family::GuidedWls(guided) = self.0 { guided.snr } else { SoftSnr::DEFAULT };
        scheduler.sigmas(steps, shift, denoise, usize::from(self.0 == Family::UniPc), snr)
    }

    /// The weights of every step over `sigmas`, which must fall and need not reach 0.
    ///
    /// `shift` matters only to the samplers that work in the log signal-to-noise ratio, which is infinite at σ = 1:
    /// as in ComfyUI, they start at the shifted time 0.9999 instead.
    pub fn plan(&self, sigmas: &[f64], shift: f64) -> Result<Plan, Error> {
        self.plan_restarting(sigmas, shift, 0.0)
    }

    /// A [`plan`](Self::plan) whose first step from below `level` starts without history, for a field that jumps there.
    pub fn plan_restarting(&self, sigmas: &[f64], shift: f64, level: f64) -> Result<Plan, Error> {
        check_falling(sigmas)?;
        let restart = sigmas.iter().position(|&sigma| sigma < level).unwrap_or(0);
        let Family::Written(file) = &self.0 else {
            return Ok(rules::plan(&self.0, sigmas, within("shift", shift, SHIFTS)?, restart));
        };
        let cannot = |problem| Error::Fixed { sampler: self.to_string(), problem };
        if sigmas != file.sigmas {
            return Err(cannot(format!("whose weights fit its own {} steps only", file.sigmas.len() - 1)));
        }
        let reaches_back = |problem| cannot(format!("which cannot start anew below {level}: there, {problem}"));
        file.check_steps_from(restart).map_err(reaches_back)?;
        Ok(file.plan())
    }

    /// Carries `x`, the state at `sigmas[0]`, to the last level: [`Plan::run`] of the plan for [`DEFAULT_SHIFT`].
    /// For another shift, call [`plan`](Self::plan) yourself.
    pub fn sample(
        &self,
        field: &mut dyn Field,
        x: Tensor,
        sigmas: &[f64],
        step_noise: &mut dyn NoiseSource,
    ) -> candle_core::Result<Tensor> {
        self.plan(sigmas, DEFAULT_SHIFT).map_err(candle_core::Error::wrap)?.run(field, x, step_noise)
    }
}

fn number<T: FromStr + Display + PartialOrd>(
    what: &'static str,
    text: &str,
    range: RangeInclusive<T>,
) -> Result<T, Error> {
    let value = text.parse().map_err(|_| Error::out_of_range(what, format_args!("{text:?}"), &range))?;
    within(what, value, range)
}
