//! All that the optimizer knows of a scan. A new kind of table implements [`PrunableScan`].

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::PhysicalExprRef;

use crate::collect::PruningFilter;
use crate::keys::{Condition, Exprs, columns_of};
use crate::plan::Plan;

/// The name of the rule that prunes.
pub(crate) const RULE_NAME: &str = "DynamicPartitionPruning";

/// Recognises the plan nodes that are prunable scans.
pub(crate) type FindScan = fn(&Plan) -> Option<&dyn PrunableScan>;

/// A leaf of a plan that can wait for keys, and then skip what they rule out.
pub(crate) trait PrunableScan {
    /// A short name, for `EXPLAIN` and reports.
    fn table_name(&self) -> String;

    /// The table's columns. Every expression here is over them.
    fn table_schema(&self) -> SchemaRef;

    /// The expression behind each column of the scan's output.
    fn outputs(&self) -> Exprs;

    /// Whether the scan can skip data by this column.
    fn is_prunable(&self, column: usize) -> bool;

    /// Whether a filter on prunable columns is of a shape that the scan can put to use.
    fn can_use(&self, _condition: &Condition, _operands: &Exprs) -> bool {
        true
    }

    /// The bytes that a few keys of a stored `column` are likely to skip, by the statistics of files and row
    /// groups. `None` if the scan has no such statistics.
    fn skippable_bytes(&self, _column: usize) -> Option<f64> {
        None
    }

    /// Whether the files are partitioned by a function of a stored `column`, such as its day.
    fn is_partitioned_by(&self, _column: usize) -> bool {
        false
    }

    /// The number of files that the scan would read unpruned, and their bytes.
    fn stored_size(&self) -> Option<(usize, usize)>;

    fn pruning(&self) -> &Pruning;

    /// A copy of this scan, with `pruning` in place of its own.
    fn with_pruning(&self, pruning: Pruning) -> Plan;

    /// The scan as one of partitioned files, if it is that.
    fn as_file_scan(&self) -> Option<&dyn PrunableFileScan> {
        None
    }
}

/// A scan that DataFusion's rules see as a stock file scan, with estimated statistics.
pub(crate) trait PrunableFileScan {
    /// The stock scan, without files, that takes projections, filters and limits.
    fn config(&self) -> &FileScanConfig;

    fn with_config(&self, config: FileScanConfig) -> Plan;

    /// A copy with or without estimated minima and maxima in its statistics.
    fn with_estimated_bounds(&self, visible: bool) -> Plan;

    /// Whether it applies its filter to each row, in place of a `FilterExec`.
    fn applies_its_filter(&self, config: &ConfigOptions) -> bool;
}

/// What the optimizer adds to a scan.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pruning {
    pub(crate) filters: Vec<PruningFilter>,
    pub(crate) row_filters: Vec<RowFilter>,
    /// If there are any, the scan need only yield the files that meet them.
    pub(crate) needs: Vec<Need>,
    /// Why joins on prunable columns do not prune.
    pub(crate) refusals: Vec<String>,
    /// Why joins on stored columns skip nothing of a large scan.
    pub(crate) stored_refusals: Vec<String>,
    pub(crate) top: Option<Top>,
}

impl Pruning {
    pub(crate) fn is_empty(&self) -> bool {
        self.filters.is_empty()
            && self.row_filters.is_empty()
            && self.needs.is_empty()
            && self.top.is_none()
            && self.all_refusals().next().is_none()
    }

    pub(crate) fn all_refusals(&self) -> impl Iterator<Item = &String> {
        self.refusals.iter().chain(&self.stored_refusals)
    }
}

/// Drops the rows of a scan that a join will not match.
#[derive(Debug, Clone)]
pub(crate) struct RowFilter {
    /// Its operands are over the scan's output.
    pub(crate) keys: PruningFilter,
    /// Whether it must test every row, since an operator above could fail on part of a group.
    pub(crate) keeps_groups_whole: bool,
}

/// A top-n above the scan whose first sort key is a stored column.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Top {
    pub(crate) column: usize,
    pub(crate) order: SortOptions,
    /// How many rows it keeps. `None` if a filter comes first, so that a file's rows may not count.
    pub(crate) count: Option<usize>,
}

/// A question that the first partitions in some order can answer.
///
/// `SELECT region, max(day) … GROUP BY region` needs, per `region`, by `day` descending, one value.
#[derive(Debug, Clone)]
pub(crate) struct Need {
    /// Partition columns, by their place among those. Each tuple of their values is served apart.
    pub(crate) per: Vec<usize>,
    pub(crate) order: Vec<(usize, SortOptions)>,
    pub(crate) amount: Amount,
    /// Only rows that pass this count.
    pub(crate) predicate: Option<PhysicalExprRef>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Amount {
    /// A row for each of this many tuples of the order's columns.
    Values(usize),
    /// This many rows and, if further columns decide among them, all that tie with the last.
    Rows { count: usize, with_ties: bool },
}

/// The stock file scan that `plan` is, if it is one.
pub(crate) fn stock_file_scan(plan: &Plan) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?
        .data_source()
        .downcast_ref()
}

/// The expression over its table's columns behind each output column of a file scan.
pub(crate) fn file_scan_outputs(scan: &FileScanConfig) -> Exprs {
    match scan.file_source.projection() {
        Some(projection) => projection.expr_iter().map(Some).collect(),
        None => columns_of(scan.file_source.table_schema().table_schema()),
    }
}

pub(crate) fn has_scan(plan: &Plan, find_scan: FindScan) -> bool {
    matches!(plan.exists(|node| Ok(find_scan(node).is_some())), Ok(true))
}

/// The number of files that a stock scan reads, and their bytes.
pub(crate) fn stock_file_size(plan: &Plan) -> Option<(usize, usize)> {
    let groups = &stock_file_scan(plan)?.file_groups;
    let files = groups.iter().flat_map(|group| group.iter());
    Some(files.fold((0, 0), |(count, bytes), file| {
        let is_first_part = file.range.as_ref().is_none_or(|range| range.start == 0);
        (
            count + usize::from(is_first_part),
            bytes + file.effective_size() as usize,
        )
    }))
}
