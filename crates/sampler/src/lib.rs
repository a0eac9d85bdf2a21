//! Schedules, seeded noise, and ODE and SDE steps over any velocity field.
//!
//! A rectified flow joins data and noise by `x = (1 − σ)·data + σ·noise`. A model of it, a [`Field`], returns the
//! velocity `dx/dσ`, and a [`Sampler`] follows that velocity from σ = 1 down to 0.
//!
//! ```
//! use animaflow_sampler::{Noise, Sampler, Scheduler, Velocity};
//! use candle_core::{Device, Tensor};
//!
//! // Any candle model goes here. This flow carries every point to 2.
//! let mut model = |x: &Tensor, sigma: f64| Ok(Velocity::from(((x - 2.0)? / sigma)?));
//!
//! let sampler: Sampler = "flow_wls_5:gamma=0.7".parse()?;
//! let sigmas = sampler.sigmas(Scheduler::Simple, 12, 3.0, 1.0)?;
//! let start = Noise::new(42).draw(&[4], &Device::Cpu)?;
//! let result = sampler.sample(&mut model, start, &sigmas, &mut Noise::for_steps(42))?;
//! assert!(result.to_vec1::<f32>()?.iter().all(|value| (value - 2.0).abs() < 1e-4));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Every sampler is a list of weights, a [`Plan`], computed in f64 on the host. One loop applies it to the latent, in
//! the latent's own type and on its device, and reads nothing back.
#![deny(missing_docs)]

mod advice;
mod cache;
mod card_noise;
mod cfg_range;
mod coarse;
mod error;
mod field;
mod fit;
pub mod mechanism;
mod names;
mod noise;
mod plan;
mod plan_file;
mod rules;
mod run;
mod sampler;
mod schedule;
mod variation;

pub use cache::StepCache;
pub use card_noise::CardNoise;
pub use cfg_range::CfgRange;
pub use coarse::Coarse;
pub use error::Error;
pub use field::{Field, GaussianFlow, Velocity};
pub use fit::forecast_weights;
pub use noise::{Noise, NoiseSource};
pub use plan::{Basis, Plan, Step};
pub use sampler::{DEGREES, GAMMAS, MARGINS, Sampler, TRUSTS, WINDOWS};
pub use schedule::{DEFAULT_SHIFT, SHIFTS, STEPS, Scheduler, check_sigmas, guided_grid, levels_of};
pub use variation::Variation;
