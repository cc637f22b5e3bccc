//! What scans report about their pruning.

use std::fmt;
use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, Time,
};
use parking_lot::Mutex;

use crate::layout::WalkCounts;

pub(super) fn counter(metrics: &ExecutionPlanMetricsSet, name: &'static str) -> Count {
    let builder = MetricBuilder::new(metrics).with_type(MetricType::Summary);
    builder.global_counter(name)
}

fn timer(metrics: &ExecutionPlanMetricsSet, name: &'static str) -> Time {
    let builder = MetricBuilder::new(metrics).with_type(MetricType::Summary);
    builder.subset_time(name, 0)
}

#[derive(Debug)]
pub(super) struct ScanMetrics {
    pub(super) directories: WalkCounts,
    pub(super) listings: Count,
    pub(super) files_selected: Count,
    pub(super) key_wait_time: Time,
    pub(super) key_test_time: Time,
}

impl ScanMetrics {
    /// Adds the metrics to `metrics`, and to the session's monitor if it has one.
    pub(super) fn register(metrics: &ExecutionPlanMetricsSet, context: &TaskContext) -> Arc<Self> {
        let scan = Arc::new(Self {
            directories: WalkCounts {
                seen: counter(metrics, "directories_seen"),
                kept: counter(metrics, "directories_kept"),
            },
            listings: counter(metrics, "listings"),
            files_selected: counter(metrics, "files_selected"),
            key_wait_time: timer(metrics, "key_wait_time"),
            key_test_time: timer(metrics, "key_test_time"),
        });
        if let Some(monitor) = context.session_config().get_extension::<PruningMonitor>() {
            monitor.watch(&scan);
        }
        scan
    }
}

/// Adds up the pruning of a session's queries, whether they run here or on a cluster.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion_dpp::datafusion::{self, prelude::*};
/// # use datafusion_dpp::{PruningMonitor, SessionContextExt};
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// let monitor = Arc::new(PruningMonitor::default());
/// let config = SessionConfig::new().with_extension(Arc::clone(&monitor));
/// let ctx = SessionContext::new_with_config(config).with_dynamic_partition_pruning();
/// ctx.sql("CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION 'data/lake/sales'").await?;
///
/// ctx.sql("SELECT * FROM sales WHERE day = '2024-03-02'").await?.collect().await?;
/// assert_eq!(monitor.take().directories_kept, 1);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Default)]
pub struct PruningMonitor {
    tally: Mutex<Tally>,
}

#[derive(Debug, Default)]
struct Tally {
    finished: PruningSummary,
    running: Vec<Arc<ScanMetrics>>,
}

impl PruningMonitor {
    /// The totals of the scans that began since the last call.
    pub fn take(&self) -> PruningSummary {
        let Tally {
            mut finished,
            running,
        } = std::mem::take(&mut *self.tally.lock());
        running
            .iter()
            .for_each(|scan| finished.add(&scan.summary()));
        finished
    }

    #[cfg(feature = "distributed")]
    pub(crate) fn add(&self, summary: &PruningSummary) {
        self.tally.lock().finished.add(summary);
    }

    fn watch(&self, scan: &Arc<ScanMetrics>) {
        let Tally { finished, running } = &mut *self.tally.lock();
        for scan in running.extract_if(.., |scan| Arc::strong_count(scan) == 1) {
            finished.add(&scan.summary());
        }
        running.push(Arc::clone(scan));
    }
}

/// Totals over scans of [`PartitionedListingTable`](crate::PartitionedListingTable)s.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PruningSummary {
    /// Partition directories that listings showed, on all levels.
    pub directories_seen: usize,
    /// Those of them that were not pruned.
    pub directories_kept: usize,
    /// Listings asked of the store. A long one takes a request for each page.
    pub listings: usize,
    /// Files handed on to be read.
    pub files_selected: usize,
}

impl PruningSummary {
    fn add(&mut self, other: &Self) {
        self.directories_seen += other.directories_seen;
        self.directories_kept += other.directories_kept;
        self.listings += other.listings;
        self.files_selected += other.files_selected;
    }
}

impl ScanMetrics {
    fn summary(&self) -> PruningSummary {
        PruningSummary {
            directories_seen: self.directories.seen.value(),
            directories_kept: self.directories.kept.value(),
            listings: self.listings.value(),
            files_selected: self.files_selected.value(),
        }
    }
}

impl fmt::Display for PruningSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "kept {} of {} directories, {} listings, {} files",
            self.directories_kept, self.directories_seen, self.listings, self.files_selected
        )
    }
}
