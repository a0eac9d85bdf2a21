//! From a job to a picture.
//!
//! [`Settings`] are what a user wrote, a [`Planner`] completes and checks them into a [`Job`], and an [`Engine`] renders
//! jobs, keeping the networks loaded between them.
//!
//! ```
//! use std::sync::Arc;
//!
//! use animaflow_pipeline::{DeviceChoice, Engine, Planner, Settings, Silent};
//!
//! let settings = Settings::from_pairs([("prompt", "a red circle"), ("model", "demo"), ("steps", "4")])?;
//! let job = Planner::new(Arc::new(Silent)).job(&settings)?;
//! let picture = Engine::new(DeviceChoice::Cpu, Arc::new(Silent))?.render(&job)?;
//! assert_eq!(picture.pixels.dimensions(), (128, 128));
//! # Ok::<(), anyhow::Error>(())
//! ```

pub mod codec;
mod companion;
mod config;
mod controls;
mod engine;
mod error;
pub mod files;
mod input;
mod job;
mod loras;
mod metadata;
pub mod models;
pub mod naming;
mod notices;
mod observer;
mod passes;
mod picture;
mod planner;
mod preview;
mod record;
pub mod settings;
mod versions;

pub use animaflow_anima::Strength;
pub use animaflow_ops::{DeviceChoice, Precision};
pub use animaflow_sampler::did_you_mean;
pub use companion::Companion;
pub use config::{Config, ConfigOption, scalar};
pub use engine::{Benchmark, Engine};
pub use error::{BadInput, Blame, is_bad_input, message};
pub use input::{InputPicture, Rectangle};
pub use job::{ControlChoice, Detail, Fact, Hires, Job, Schedule, Start, Value};
pub use loras::LoraChoice;
pub use metadata::{ControlClue, Dialect, FileClue, LoraClue, Metadata};
pub use notices::Notices;
pub use observer::{Cancelled, Event, Observer, Silent};
pub use picture::{Picture, SaveOptions, Timings, save_picture};
pub use planner::{Planner, draw_seed};
pub use preview::Estimate;
pub use record::{ControlRecord, FileRecord, LoraRecord, Record};
pub use settings::Settings;
pub use settings::values::Dtype;
pub use versions::Versions;
