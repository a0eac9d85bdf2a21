//! Many jobs: prompt files, sweeps, scores and reports.

pub mod batch;
pub mod gallery;
pub mod report;
pub mod run;
pub mod score;
pub mod session;
pub mod sweep;
mod upscaling;
mod viewer;

pub use upscaling::Upscaling;
