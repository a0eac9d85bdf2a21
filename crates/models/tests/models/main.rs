//! Finding models in folders, and downloading them from a mock of the hub.

mod addresses;
mod downloads;
mod fetching;
mod folders;
mod mock;
mod recognition;
mod support;
mod tokenizers;
