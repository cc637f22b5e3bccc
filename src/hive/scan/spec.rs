//! What one scan is to read.

use std::sync::Arc;

use datafusion::datasource::physical_plan::FileScanConfig;

use crate::hive::estimate::ScanEstimate;
use crate::hive::files::TableFiles;
use crate::hive::filters::StaticFilters;
use crate::layout::Snapshot;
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
    /// Whether the query would also want a column that the table does not know of.
    pub(in crate::hive) takes_every_column: bool,
    /// The listing of an overwrite that this scan feeds.
    pub(in crate::hive) snapshot: Option<Arc<Snapshot>>,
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
