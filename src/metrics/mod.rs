//! What scans count, and how users see it.

mod monitor;
mod scan;
mod summary;

pub use monitor::PruningMonitor;
pub(crate) use monitor::register_scan;
pub(crate) use scan::{ScanMetrics, counter, summaries_by_table};
pub use summary::PruningSummary;
