//! From prompt files to jobs. Nothing here makes a picture.

mod formats;
mod fuzz;
mod seeds;
mod support;
mod wildcards;
