//! Totals over a session's queries.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use parking_lot::Mutex;

use super::scan::ScanMetrics;
use super::summary::PruningSummary;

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

/// Adds a scan's metrics to `metrics`, and to the session's monitor if it has one.
pub(crate) fn register_scan(
    metrics: &ExecutionPlanMetricsSet,
    table: &str,
    context: &TaskContext,
) -> Arc<ScanMetrics> {
    let scan = Arc::new(ScanMetrics::register(metrics, table));
    if let Some(monitor) = context.session_config().get_extension::<PruningMonitor>() {
        monitor.watch(&scan);
    }
    scan
}
