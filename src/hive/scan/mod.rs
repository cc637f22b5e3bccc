//! The scan that chooses its files while the query runs.

mod count;
mod early_stop;
mod filter;
mod needs;
mod open;
mod prefetch;
mod queue;
mod read;
mod read_ahead;
mod select;
mod source;
mod spec;

pub(super) use filter::LevelFilters;
#[cfg(feature = "distributed")]
pub(crate) use open::UnfitForWorkers;
pub(crate) use read_ahead::OpenFiles;
pub(crate) use source::DeferredScan;
pub(super) use source::{with_file, with_scans};
pub(super) use spec::{FileSet, ScanSpec};
