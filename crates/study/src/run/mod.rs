//! Making many pictures in one folder, so that an interruption loses nothing and several processes can share the work.
//!
//! An [`Identifier`] gives each job its [`JobId`], a [`Task`] adds a file name, and a [`Runner`] makes those tasks that
//! its [`RunFolder`] does not hold yet.

mod fingerprint;
mod folder;
mod identity;
mod runner;
mod shard;
mod store;
mod task;

pub use self::folder::{Made, RunFolder, Status};
pub use self::identity::{Identifier, JobId, Weights};
pub(crate) use self::identity::{digest, located};
pub use self::runner::{Outcome, Report, Runner, Summary};
pub use self::shard::Shard;
pub use self::task::{Name, Task};
