//! Our table of files in partition directories: opening, estimates, scans and writes.

mod comparisons;
mod delete;
mod derived;
mod estimate;
mod files;
mod filters;
mod lessons;
mod open;
mod options;
mod partitions;
mod scan;
mod statements;
mod table;
mod write;

pub(crate) use comparisons::CompareByMeaning;
pub(crate) use lessons::Lessons;
pub use lessons::Replanner;
pub(crate) use open::SampledTable;
pub use options::PartitionedListingOptions;
pub(crate) use partitions::PartitionsFunction;
#[cfg(feature = "distributed")]
pub(crate) use scan::UnfitForWorkers;
pub(crate) use scan::{DeferredScan, OpenFiles};
pub(crate) use statements::PlanStatements;
pub(crate) use table::Declaration;
pub use table::PartitionedListingTable;
pub(crate) use write::PlanWrites;
pub use write::{stop_writes, wait_for_cancelled_writes};
