//! The deferred scan, which chooses its files while the query runs. It reads the files of any [`FileIndex`].
//!
//! 1. `source` is the scan as DataFusion plans it: a stock file scan without files.
//! 2. `select` waits for the join keys, and asks the index for the files that survive them.
//!    `skipping` drops those that the index's statistics rule out.
//! 3. `queue` hands those files to the output partitions as they are found.
//! 4. `read` opens several at once in each partition, through `open`.
//!
//! On a cluster, `workers` takes the place of the last two steps.

mod count;
mod early_stop;
mod estimate;
#[cfg(feature = "iceberg")]
mod following;
#[cfg(any(feature = "delta", feature = "iceberg"))]
mod groups;
mod index;
mod metadata;
mod needs;
mod open;
mod partition_filter;
#[cfg(any(feature = "delta", feature = "iceberg"))]
mod per_statement;
mod prefetch;
mod queue;
mod read;
mod read_ahead;
mod select;
mod skipping;
mod source;
mod spec;
mod static_filters;
mod workers;

pub(crate) use estimate::Estimate;
#[cfg(feature = "iceberg")]
pub(crate) use following::{Definitions, Followed};
#[cfg(feature = "catalogs")]
pub(crate) use groups::Member;
#[cfg(any(feature = "delta", feature = "iceberg"))]
pub(crate) use groups::grouped;
pub use index::TableVersion;
pub(crate) use index::{FileIndex, FilePages, FileSet, Partition, ScanRequest};
pub(crate) use metadata::TableMetadata;
pub(crate) use partition_filter::PartitionFilter;
#[cfg(feature = "delta")]
pub(crate) use per_statement::PerStatement;
pub(crate) use read_ahead::OpenFiles;
pub(crate) use source::{DeferredScan, with_file, with_scans};
pub(crate) use spec::ScanSpec;
pub(crate) use static_filters::{StaticFilters, filter_support};
#[cfg(feature = "distributed")]
pub(crate) use workers::UnfitForWorkers;
pub(crate) use workers::WorkerScan;
