//! Making many pictures in one folder, so that an interruption loses nothing and several processes can share the work.
//!
//! An [`Identifier`] gives each job its [`JobId`], a [`Task`] adds a file name, and a [`Run`] makes those tasks that
//! its [`RunFolder`] does not hold yet.

mod answer;
mod driver;
mod fingerprint;
mod folder;
mod identity;
mod overlap;
mod shard;
mod store;
mod task;

pub use self::answer::{Origin, Saved, describe};
pub use self::driver::Run;
pub(crate) use self::driver::Summary;
pub(crate) use self::fingerprint::Fingerprint;
pub use self::folder::{Made, RunFolder, Status, Terms};
pub use self::identity::{Identifier, JobId, Weights};
pub(crate) use self::identity::{digest, located};
pub use self::overlap::overlapped;
pub use self::shard::Shard;
pub use self::task::{Name, Task};

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
