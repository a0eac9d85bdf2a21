use std::f64::consts::FRAC_PI_4;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::error::{Error, within};

/// The shift that Anima was trained with.
pub const DEFAULT_SHIFT: f64 = 3.0;
/// The shifts that a schedule accepts.
pub const SHIFTS: RangeInclusive<f64> = 0.01..=100.0;
/// The step counts that a schedule accepts.
pub const STEPS: RangeInclusive<usize> = 1..=10_000;

/// How many levels the model's table of training levels has.
const TABLE: usize = 1000;
/// Keeps logarithms of levels, and the integrals over them, in range.
const SMALLEST_LEVEL: f64 = 1e-12;
/// Where a tiny denoise stops lengthening the schedule that it cuts.
const LONGEST_UNCUT: usize = 1 << 30;

/// A rule that places the noise levels. All but the last two are ComfyUI's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Scheduler {
    /// Equal strides through the model's table of levels.
    #[default]
    Simple,
    /// Equal steps in time, down to a level near 0.
    Normal,
    /// Equal steps in time, without that last level.
    SgmUniform,
    /// Quantiles of Beta(0.6, 0.6): dense at both ends.
    Beta,
    /// Equal steps in σ^(1/7) (Karras et al., 2022).
    Karras,
    /// Equal steps in ln σ.
    Exponential,
    /// Equal strides up from the table's low end. It starts below 1 and often has a step more than was asked.
    DdimUniform,
    /// Half of the steps above 0.975, then a parabola.
    LinearQuadratic,
    /// Equal steps in atan σ.
    KlOptimal,
    /// Quantiles of Beta(0.5, 0.7).
    Beta57,
    /// The grid of the `guided_wls` sampler: see [`guided_grid`].
    GuidedWls,
}

impl Scheduler {
    /// Every scheduler.
    pub const ALL: [Self; 11] = [
        Self::Simple,
        Self::Normal,
        Self::SgmUniform,
        Self::Beta,
        Self::Karras,
        Self::Exponential,
        Self::DdimUniform,
        Self::LinearQuadratic,
        Self::KlOptimal,
        Self::Beta57,
        Self::GuidedWls,
    ];

    /// The levels, with the final 0. `skipped` more levels are placed, and then left out just before the 0.
    pub(crate) fn sigmas(
        self,
        steps: usize,
        shift: f64,
        denoise: f64,
        skipped: usize,
        snr: SoftSnr,
    ) -> Result<Vec<f64>, Error> {
        within("steps", steps, STEPS)?;
        within("shift", shift, SHIFTS)?;
        if within("denoise", denoise, 0.0..=1.0)? == 0.0 {
            return Ok(vec![0.0]);
        }
        let (uncut, kept) = if denoise > 0.9999 {
            (steps, usize::MAX)
        } else {
            (((steps as f64 / denoise) as usize).min(LONGEST_UNCUT), steps + skipped)
        };
        let mut levels = self.last_levels(uncut + skipped, kept, shift, snr);
        levels.truncate(levels.len() - skipped);
        // A step of no length changes nothing for Euler, and divides by zero in a multistep rule.
        levels.dedup_by(|next, previous| *next as f32 >= *previous as f32);
        levels.push(0.0);
        Ok(levels)
    }

    /// At most the last `kept` of the levels above 0 for `n` steps, at a cost that does not grow with `n`.
    fn last_levels(self, n: usize, kept: usize, shift: f64, snr: SoftSnr) -> Vec<f64> {
        let first = n.saturating_sub(kept);
        let each = |level: &dyn Fn(f64) -> f64| (first..n).map(|i| f64::from(level(i as f64) as f32)).collect();
        let from_table = |rising: &mut dyn Iterator<Item = usize>| {
            let levels: Vec<f64> = rising.take(kept).map(|index| table(index, shift)).collect();
            levels.into_iter().rev().collect()
        };
        let (count, last, lowest) = (n as f64, (n - 1).max(1) as f64, table(0, shift));
        let simple = |i: f64| table(TABLE - 1 - (i * (TABLE as f64 / count)) as usize, shift);
        match self {
            Self::Simple => each(&simple),
            Self::Normal => each(&|i| shifted(1.0 + (lowest - 1.0) * i / last, shift)),
            Self::SgmUniform => each(&|i| shifted(1.0 + (lowest - 1.0) * i / count, shift)),
            Self::Beta => from_table(&mut beta_indices(n, 0.6, 0.6).into_iter()),
            Self::Beta57 => from_table(&mut beta_indices(n, 0.5, 0.7).into_iter()),
            Self::Karras => each(&|i| (1.0 + i / last * (lowest.powf(1.0 / 7.0) - 1.0)).powi(7)),
            Self::Exponential => each(&|i| lowest.powf(i / last)),
            Self::DdimUniform => from_table(&mut (1..TABLE).step_by((TABLE / n).max(1))),
            Self::LinearQuadratic => each(&|i| linear_quadratic(i, count)),
            Self::KlOptimal => each(&|i| (FRAC_PI_4 + i / last * (lowest.atan() - FRAC_PI_4)).tan()),
            Self::GuidedWls => {
                // It starts where `simple` does, so that a denoise strength means the same on both.
                let mut grid = snr.grid(simple(first as f64), n - first);
                grid.pop();
                grid
            }
        }
    }
}

pub(crate) fn shifted(time: f64, shift: f64) -> f64 {
    shift * time / (1.0 + (shift - 1.0) * time)
}

/// The noise levels of a part of sampling, which is given as ComfyUI gives it: in shares of the unshifted time.
pub fn levels_of(part: &RangeInclusive<f64>, shift: f64) -> RangeInclusive<f64> {
    let level = |share: f64| shift * (1.0 - share) / (shift * (1.0 - share) + share);
    level(*part.end())..=level(*part.start())
}

/// A training level, in f32 arithmetic so that it has ComfyUI's very bits.
fn table(index: usize, shift: f64) -> f64 {
    if index == TABLE - 1 {
        return 1.0;
    }
    let time = (index + 1) as f32 / TABLE as f32;
    f64::from(shift as f32 * time / (1.0 + (shift - 1.0) as f32 * time))
}

/// The distinct table indices at `n` equally spaced quantiles, lowest first.
fn beta_indices(n: usize, a: f64, b: f64) -> Vec<usize> {
    // This many quantiles already meet every index.
    let n = n.min(4 * TABLE);
    let position = |i| (TABLE - 1) as f64 * puruspe::invbetai(i as f64 / n as f64, a, b);
    // The median falls exactly between two indices, where the inverse's last bits must not decide.
    let mut indices: Vec<usize> =
        (1..=n).map(|i| ((position(i) * 1e7).round() / 1e7).round_ties_even() as usize).collect();
    indices.dedup();
    indices
}

fn linear_quadratic(i: f64, count: f64) -> f64 {
    const LINEAR_DROP: f64 = 0.025;
    let linear = (count / 2.0).floor().max(1.0);
    let curve = if i > linear { ((i - linear) / (count - linear)).powi(2) } else { 0.0 };
    1.0 - LINEAR_DROP * i / linear - (1.0 - LINEAR_DROP * count / linear) * curve
}

/// A log signal-to-noise ratio, softened so as to be finite at σ = 0 and 1: the abscissa of `guided_wls`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SoftSnr {
    /// How far above σ = 1 its pole lies.
    pub offset: f64,
    /// How far below σ = 0 the other lies.
    pub floor: f64,
}

impl SoftSnr {
    pub const DEFAULT: Self = Self { offset: 0.01, floor: 0.25 };

    pub fn at(self, sigma: f64) -> f64 {
        ((sigma + self.floor) / (1.0 + self.offset - sigma)).ln()
    }

    pub fn antiderivative(self, sigma: f64) -> f64 {
        let (below, above) = (sigma + self.floor, 1.0 + self.offset - sigma);
        below * below.ln() + above * above.ln()
    }

    fn grid(self, start: f64, steps: usize) -> Vec<f64> {
        let (top, bottom) = (self.at(start), self.at(0.0));
        let inverse = |u: f64| ((1.0 + self.offset) * u.exp() - self.floor) / (1.0 + u.exp());
        let inner = (1..steps).map(|i| inverse(top + (bottom - top) * i as f64 / steps as f64));
        [start].into_iter().chain(inner).chain([0.0]).collect()
    }
}

/// `steps` equal steps in `ln((σ + 0.25)/(1.01 − σ))`, from exactly `start` to exactly 0.
pub fn guided_grid(start: f64, steps: usize) -> Vec<f64> {
    SoftSnr::DEFAULT.grid(start, steps)
}

/// Checks levels that a user gave for a finished picture: at least one step, falling from at most 1 to 0.
pub fn check_sigmas(sigmas: &[f64]) -> Result<(), Error> {
    if !STEPS.contains(&sigmas.len().saturating_sub(1)) {
        return Err(Error::Sigmas(format!("have 2 to {} values, as in 1,0.9,0.5,0", STEPS.end() + 1)));
    }
    check_falling(sigmas)?;
    match sigmas.last() {
        Some(&last) if last > 0.0 => Err(Error::Sigmas(format!("end in 0, or noise is left; add 0 after {last}"))),
        _ => Ok(()),
    }
}

/// The check for any stretch of a flow, which need not reach 0.
pub(crate) fn check_falling(sigmas: &[f64]) -> Result<(), Error> {
    let problem = if sigmas.is_empty() {
        "not be empty".into()
    } else if let Some(sigma) = sigmas.iter().find(|sigma| !(0.0..=1.0).contains(*sigma)) {
        format!("lie between 0 and 1, as a flow's do, but one is {sigma}")
    } else if let Some(sigma) = sigmas.iter().find(|&&sigma| sigma > 0.0 && sigma < SMALLEST_LEVEL) {
        format!("be 0 or at least {SMALLEST_LEVEL:e}, but one is {sigma:e}")
    } else if let Some(pair) = sigmas.windows(2).find(|pair| pair[1] as f32 >= pair[0] as f32) {
        format!("fall at every step (in f32), but {} is followed by {}", pair[0], pair[1])
    } else if sigmas[sigmas.len() - 1] as f32 == 1.0 {
        "go below 1".into()
    } else {
        return Ok(());
    };
    Err(Error::Sigmas(problem))
}

impl fmt::Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Simple => "simple",
            Self::Normal => "normal",
            Self::SgmUniform => "sgm_uniform",
            Self::Beta => "beta",
            Self::Karras => "karras",
            Self::Exponential => "exponential",
            Self::DdimUniform => "ddim_uniform",
            Self::LinearQuadratic => "linear_quadratic",
            Self::KlOptimal => "kl_optimal",
            Self::Beta57 => "beta57",
            Self::GuidedWls => "guided_wls",
        })
    }
}

impl FromStr for Scheduler {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = crate::names::plain(text);
        let found = Self::ALL.into_iter().find(|scheduler| scheduler.to_string() == name);
        found.ok_or_else(|| Error::unknown("scheduler", text, Self::ALL.iter()))
    }
}
