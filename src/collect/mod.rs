//! Runs a source of keys once, replays its rows to the join, and publishes its keys to scans.

mod collector;
mod drain;
mod exec;
mod filter;
mod source;

pub(crate) use collector::KeyRequest;
pub use exec::KeyCollectExec;
#[cfg(feature = "distributed")]
pub(crate) use exec::refuse_to_serialise;
pub(crate) use filter::{KeyInput, PruningFilter};
pub(crate) use source::SharedSource;
