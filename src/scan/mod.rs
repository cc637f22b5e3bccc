//! The deferred scan, which chooses its files while the query runs. It reads the files of any [`FileSet`].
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
mod file_set;
mod metadata;
mod needs;
mod open;
mod partition;
mod partition_filter;
mod prefetch;
mod queue;
mod read;
mod read_ahead;
mod row_filters;
mod row_ids;
mod select;
mod skipping;
mod source;
mod spec;
mod static_filters;
mod workers;

pub(crate) use count::RowCounter;
pub use estimate::Estimate;
pub use file_set::{FileSet, ScanRequest};
pub use metadata::TableMetadata;
pub(crate) use metadata::{Inferred, Lookalike};
pub use partition::{FilePages, Partition};
#[cfg(feature = "catalogs")]
pub(crate) use partition::{Member, grouped};
pub use partition_filter::PartitionFilter;
pub(crate) use read_ahead::OpenFiles;
pub(crate) use row_ids::{FILE, ROW, text_columns, with_row_ids};
pub(crate) use source::{DeferredScan, with_scans};
pub(crate) use spec::ScanSpec;
pub(crate) use static_filters::{StaticFilters, filter_support};
pub(crate) use workers::{UnfitForWorkers, WorkerScan};
