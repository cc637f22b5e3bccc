//! What one scan is to read.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{Constraints, Result, internal_err};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::utils::collect_columns;

use super::estimate::ScanEstimate;
use super::file_set::FileSet;
use super::metadata::TableMetadata;
use super::row_ids::row_id_output;
use super::static_filters::StaticFilters;
use crate::format::Wanted;
use crate::keys::column;
use crate::prunable::{Pruning, file_scan_outputs, stock_file_scan};

#[derive(Debug, Clone)]
pub(crate) struct ScanSpec {
    pub(crate) files: Arc<dyn FileSet>,
    /// A stock scan with one empty group for each output partition. It takes the projections,
    /// filters and limits, so the file format's own pruning still applies.
    pub(crate) config: FileScanConfig,
    /// `config` as it was before it took any of those, for counting a file's rows.
    pub(super) unprojected: Arc<FileScanConfig>,
    pub(super) filters: StaticFilters,
    pub(super) estimate: ScanEstimate,
    pub(crate) pruning: Pruning,
    /// Whether a sort above has told the scan which rows it would like first.
    pub(super) has_wanted_order: bool,
    pub(crate) wanted: Wanted,
    pub(crate) has_row_ids: bool,
    /// Whether a write changes the rows by those ids.
    pub(crate) finds_changed_rows: bool,
}

impl ScanSpec {
    /// A scan of `files`. The `projection` counts columns in the order in which queries see them,
    /// followed by the two row ids.
    pub(crate) async fn try_new(
        session: &dyn Session,
        files: Arc<dyn FileSet>,
        projection: &[usize],
        filters: &[Expr],
        limit: Option<usize>,
        constraints: Constraints,
        wanted: Wanted,
    ) -> Result<Self> {
        let table = files.metadata();
        let filters = StaticFilters::try_new(session, filters, table, files.has_bounds())?;
        let estimate = files.estimate().after(&filters.exact);

        let (store, format) = (table.location.url().object_store(), table.format.stock());
        let groups = vec![FileGroup::default(); output_partitions(session, &estimate)];
        let config = FileScanConfigBuilder::new(store, format.file_source(table.schema.clone()))
            .with_file_groups(groups)
            .with_statistics(estimate.without_bounds())
            .with_constraints(constraints)
            .build();
        let stock = format.create_physical_plan(session, config).await?;
        let Some(unprojected) = stock_file_scan(&stock) else {
            return internal_err!(
                "The file format of {} did not plan a file scan",
                table.location
            );
        };
        let (columns, in_scan) = (table.columns.fields(), table.schema.table_schema());
        let output = |at: &usize| -> Result<_> {
            let Some(field) = columns.get(*at) else {
                return row_id_output(at - columns.len(), table);
            };
            let at = match in_scan.field(*at) == field.as_ref() {
                true => *at,
                false => in_scan.index_of(field.name())?,
            };
            Ok(ProjectionExpr::new(column(in_scan, at), field.name()))
        };
        let outputs = projection.iter().map(output).collect::<Result<Vec<_>>>()?;
        let mut config = with_outputs(unprojected, outputs)?;
        config.limit = limit.filter(|_| filters.are_all_exact);
        Ok(Self {
            config,
            has_row_ids: projection.iter().any(|at| *at >= columns.len()),
            finds_changed_rows: false,
            unprojected: Arc::new(unprojected.clone()),
            files,
            filters,
            estimate,
            pruning: Pruning::default(),
            has_wanted_order: false,
            wanted,
        })
    }

    pub(crate) fn table(&self) -> &TableMetadata {
        self.files.metadata()
    }

    /// Whether both are plain scans of the same partitions of one version of a table.
    pub(crate) fn has_files_of(&self, other: &Self) -> bool {
        let is_plain = |scan: &Self| {
            matches!(scan.wanted, Wanted::Named | Wanted::EveryColumn)
                && !scan.has_row_ids
                && scan.pruning.is_empty()
                && scan.config.limit.is_none()
                && scan.config.file_source.filter().is_none()
        };
        Arc::ptr_eq(self.files.metadata(), other.files.metadata())
            && self.files.describe() == other.files.describe()
            && self.filters.exact == other.filters.exact
            && is_plain(self)
            && is_plain(other)
    }

    /// Whether both also take the same columns, and may skip the same rows.
    pub(crate) fn has_rows_of(&self, other: &Self) -> bool {
        self.has_files_of(other)
            && self.filters.given == other.filters.given
            && file_scan_outputs(&self.config) == file_scan_outputs(&other.config)
    }

    /// The share of a file's bytes that are in the columns which the scan reads. It is 1 where that is not known.
    pub(super) fn needed_share(&self) -> f64 {
        let outputs = file_scan_outputs(&self.config).into_iter().flatten();
        let read = BTreeSet::from_iter(
            outputs
                .flat_map(|expr| collect_columns(&expr))
                .map(|c| c.index()),
        );
        let stored = self.config.file_schema().fields().len();
        let (mut needed, mut all) = (0.0, 0.0);
        for (at, column) in self
            .estimate
            .statistics
            .column_statistics
            .iter()
            .enumerate()
            .take(stored)
        {
            let Some(bytes) = column.byte_size.get_value() else {
                return 1.0;
            };
            all += *bytes as f64;
            needed += if read.contains(&at) {
                *bytes as f64
            } else {
                0.0
            };
        }
        if all > 0.0 { needed / all } else { 1.0 }
    }

    /// Whether files are sent to their readers with the keys, to skip row groups by.
    pub(super) fn skips_row_groups(&self) -> bool {
        let has_keys = self
            .pruning
            .filters
            .iter()
            .any(|filter| filter.by_statistics);
        (has_keys || self.filters.has_long_list) && self.table().format.has_statistics()
    }

    /// Whether every join on a partition column prunes this scan. If one does not, its dynamic filter may
    /// yet rule files out unopened, so no file should be fetched ahead.
    pub(super) fn is_pruned_by_every_join(&self) -> bool {
        let pruning = &self.pruning;
        pruning.filters.iter().any(|filter| !filter.by_statistics)
            && pruning.refusals.is_empty()
            && pruning.filters.iter().all(|f| f.why_idle().is_none())
    }
}

pub(super) fn with_outputs(
    scan: &FileScanConfig,
    outputs: Vec<ProjectionExpr>,
) -> Result<FileScanConfig> {
    let mut scan = scan.clone();
    match (scan.file_source).try_pushdown_projection(&ProjectionExprs::new(outputs))? {
        Some(source) => scan.file_source = source,
        None => return internal_err!("A file format takes no projection"),
    }
    Ok(scan)
}

/// One small file gets one partition, so that DataFusion spreads its rows as it would for a
/// stock scan.
fn output_partitions(session: &dyn Session, estimate: &ScanEstimate) -> usize {
    let target = session.config().target_partitions().max(1);
    let optimizer = &session.config_options().optimizer;
    if optimizer.repartition_file_scans && estimate.bytes >= optimizer.repartition_file_min_size {
        target
    } else {
        estimate.files.clamp(1, target)
    }
}
