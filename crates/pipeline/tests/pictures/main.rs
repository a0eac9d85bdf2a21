//! Pictures in and out: second passes, metadata and replays, on the demo model.

mod cancelling;
mod config;
mod foreign;
mod formats;
mod fuzz;
mod inpainting;
mod inputs;
mod layers;
mod passes;
mod records;
mod replays;
mod studio;
