//! What one scan is to read.

use std::sync::Arc;

use datafusion::datasource::physical_plan::FileScanConfig;
use parking_lot::Mutex;

use crate::format::Wanted;
use crate::hive::estimate::ScanEstimate;
use crate::hive::files::TableFiles;
use crate::hive::filters::StaticFilters;
use crate::layout::{DataFile, Snapshot};
use crate::prunable::Pruning;

#[derive(Debug, Clone)]
pub(crate) struct ScanSpec {
    /// A stock scan with one empty group for each output partition. It takes the projections,
    /// filters and limits, so the file format's own pruning still applies.
    pub(crate) config: FileScanConfig,
    /// The same before it took any, for counting rows.
    pub(in crate::hive) unprojected: Arc<FileScanConfig>,
    pub(crate) table: Arc<TableFiles>,
    pub(in crate::hive) filters: StaticFilters,
    pub(in crate::hive) estimate: ScanEstimate,
    pub(crate) pruning: Pruning,
    /// Whether a sort above has told the scan which rows it would like first.
    pub(in crate::hive) has_wanted_order: bool,
    pub(in crate::hive) wanted: Wanted,
    pub(in crate::hive) files: FileSet,
}

/// Where a scan gets its files from.
#[derive(Debug, Clone)]
pub(in crate::hive) enum FileSet {
    Listed,
    /// The listing of an overwrite that the scan feeds.
    Snapshot(Arc<Snapshot>),
    /// As `Listed`, and each file that it selects is added to these.
    Noted(Arc<Mutex<Vec<DataFile>>>),
    /// A file that has passed the scan's partition filters, once [`with_file`](super::with_file) has given it.
    One(Option<DataFile>),
}

impl ScanSpec {
    /// Whether the joins on partition columns have had their say. If not, their dynamic filters may
    /// yet rule files out unopened, and nothing should be fetched for those.
    pub(super) fn is_pruned_by_every_join(&self) -> bool {
        let pruning = &self.pruning;
        !pruning.filters.is_empty()
            && pruning.refusals.is_empty()
            && pruning.filters.iter().all(|f| f.why_idle().is_none())
    }
}
