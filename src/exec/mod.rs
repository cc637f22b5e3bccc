//! Run time: collectors gather keys, and deferred scans wait for them before listing.

mod adapter;
mod backoff;
mod channel;
mod collect;
mod csv;
mod drain;
mod extremes;
mod filter;
mod memory;
mod metrics;
mod open;
mod parquet;
mod probe;
mod queue;
mod read;
mod read_ahead;
mod scan;
mod select;
mod table_files;

pub(crate) use adapter::{ByNameAdapterFactory, find_field, widen};
pub(crate) use channel::{Channel, Tap};
pub use collect::KeyCollectExec;
pub(crate) use csv::NO_COMMON_HEADER;
pub(crate) use extremes::Extreme;
pub use metrics::{PruningMonitor, PruningSummary};
pub(crate) use probe::{Feed, Probe};
pub(crate) use read_ahead::OpenFiles;
pub(crate) use scan::{DeferredScan, Pruning, ScanEstimate};
pub(crate) use table_files::{TableFiles, option_for_reading_only, option_unknown_to_workers};

/// The answer of an unresolved node that is asked to serialise itself.
#[cfg(feature = "distributed")]
fn refuse_to_serialise<T>(node: &str) -> datafusion::common::Result<T> {
    datafusion::common::plan_err!(
        "{node} cannot be serialised, because its keys stay in this process. Resolve the plan \
         first: install with_distributed_partition_pruning(), or wrap the session's query \
         planner in ResolvingQueryPlanner"
    )
}
