//! Prompt files: reading them, checking them whole, and turning them into a run's tasks.

mod entry;
mod example;
mod expand;
mod jobs;
mod listing;
mod plan;
mod problem;
mod read;
mod running;
mod stream;
mod wildcard;

use std::path::PathBuf;

use animaflow_pipeline::Settings;
use animaflow_pipeline::codec::Format;

pub use self::entry::Line;
pub use self::example::Example;
pub use self::expand::{Output, Planned};
pub use self::jobs::jobs;
pub use self::plan::{Plan, PromptFile};
pub(crate) use self::read::text_of;
pub use self::running::{Listing, rehearse, serve};
pub use self::stream::Stream;
pub use self::wildcard::Wildcards;

/// What holds for each line that does not say otherwise.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    pub settings: Settings,
    pub wildcards: Option<Wildcards>,
    /// Searched in order.
    pub wildcard_folders: Vec<PathBuf>,
    /// For names that have no ending.
    pub format: Format,
}
