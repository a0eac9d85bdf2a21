//! Pictures in and out: second passes, metadata and replays, on the demo model.

mod cancelling;
mod colours;
mod config;
mod foreign;
mod formats;
mod fuzz;
mod graphs;
mod inpainting;
mod inputs;
mod layers;
mod passes;
mod records;
mod replays;
mod studio;
