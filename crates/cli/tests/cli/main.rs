//! The real binary, on the built-in demo model.

mod batch;
mod generate;
mod metadata;
mod output;
mod stored;
mod support;
mod sweep;
