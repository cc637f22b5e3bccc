//! Turns a query's static filters into tests of directories.
//!
//! DataFusion drops a filter that a table calls exact, and may simplify it further before `scan`
//! sees it, even to a constant. So `scan` cannot ask again which filters it had promised to apply.
//! Instead it applies every filter that reads no file column, or fails. No rewrite can add a file
//! column to a filter, so none that was called exact can escape.

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown};
use datafusion::physical_expr::PhysicalExprRef;

use super::metadata::TableMetadata;
use crate::collect::PruningFilter;

#[derive(Debug, Clone)]
pub(crate) struct StaticFilters {
    /// Over the partition columns. Nothing above the scan need apply them again.
    pub(crate) exact: Vec<PhysicalExprRef>,
    /// What the filters imply about some levels, where that is less than they say.
    pub(crate) implied: Vec<PruningFilter>,
    /// The filters that read stored columns, to be tested against statistics.
    pub(super) stored: Vec<PruningFilter>,
    /// Whether one of those has an `IN` list that is too long for DataFusion to skip row groups by.
    pub(super) has_long_list: bool,
    /// All the filters, as the query gave them.
    pub(super) given: Vec<Expr>,
    /// Whether the exact ones are all there are.
    pub(super) are_all_exact: bool,
}

pub(crate) fn filter_support(filter: &Expr, table: &TableMetadata) -> TableProviderFilterPushDown {
    if !is_decided_by_values(filter) {
        TableProviderFilterPushDown::Unsupported
    } else if reads_files(filter, table) {
        TableProviderFilterPushDown::Inexact
    } else {
        TableProviderFilterPushDown::Exact
    }
}

impl StaticFilters {
    pub(crate) fn try_new(
        session: &dyn Session,
        filters: &[Expr],
        table: &TableMetadata,
        index_has_bounds: bool,
    ) -> Result<Self> {
        let keys = DFSchema::try_from(Schema::new(table.schema.table_partition_cols().clone()))?;
        let all = DFSchema::try_from(table.schema.table_schema().as_ref().clone())?;
        let plan = |filter: &Expr, schema| {
            session.create_physical_expr(unnormalize_col(filter.clone()), schema)
        };
        let (mut exact, mut implied, mut stored, mut has_long_list) =
            (vec![], vec![], vec![], false);
        let longest = session.config_options().execution.parquet.max_in_list_size;
        let is_long_list =
            |expr: &Expr| Ok(matches!(expr, Expr::InList(list) if list.list.len() > longest));
        for filter in filters {
            let is_exact = !reads_files(filter, table);
            if is_exact {
                if !is_decided_by_values(filter) {
                    return plan_err!(
                        "A scan of {} cannot apply the filter {filter}",
                        table.location
                    );
                }
                exact.push(plan(filter, &keys)?);
            } else if is_decided_by_values(filter) {
                let is_long = filter.exists(is_long_list)?;
                if (is_long || index_has_bounds)
                    && let Ok(predicate) = plan(filter, &all)
                {
                    has_long_list |= is_long;
                    stored.push(PruningFilter {
                        by_statistics: true,
                        ..PruningFilter::of_predicate(predicate, table.schema.table_schema())
                    });
                }
            }
            // `(y = 1 AND m = 2) OR (y = 2 AND m = 1)` is exact at `m`, and rules out some `y` too.
            if (!is_exact || filter.column_refs().len() > 1)
                && let Some(predicate) = implied_by(filter, table).and_then(|e| plan(&e, &all).ok())
            {
                let predicate = table.derived.in_partition_columns(&predicate);
                implied.push(PruningFilter::of_predicate(
                    predicate,
                    table.schema.table_schema(),
                ));
            }
        }
        Ok(Self {
            are_all_exact: exact.len() == filters.len(),
            given: filters.iter().cloned().map(unnormalize_col).collect(),
            exact,
            implied,
            stored,
            has_long_list,
        })
    }
}

fn reads_files(filter: &Expr, table: &TableMetadata) -> bool {
    let keys = table.schema.table_partition_cols();
    filter
        .column_refs()
        .iter()
        .any(|column| keys.find(&column.name).is_none())
}

/// Whether rows with equal columns fare alike, and the scan can tell how by itself.
fn is_decided_by_values(filter: &Expr) -> bool {
    let needs_more = |expr: &Expr| {
        Ok(matches!(
            expr,
            Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
                | Expr::SetComparison(_)
                | Expr::OuterReferenceColumn(..)
                | Expr::Placeholder(_)
                | Expr::HigherOrderFunction(_)
        ) || matches!(expr, Expr::ScalarFunction(call) if call.func.as_async().is_some()))
    };
    !filter.is_volatile() && matches!(filter.exists(needs_more), Ok(false))
}

/// A filter on partition columns, and those they derive from, that holds wherever `filter` does.
fn implied_by(filter: &Expr, table: &TableMetadata) -> Option<Expr> {
    let schema = table.schema.table_schema();
    let mut columns = filter
        .column_refs()
        .into_iter()
        .map(|c| schema.index_of(&c.name));
    let is_prunable = columns.all(|column| column.is_ok_and(|at| table.is_prunable(at)));
    match filter {
        _ if is_prunable && is_decided_by_values(filter) => Some(filter.clone()),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::And,
            right,
        }) => [left, right]
            .into_iter()
            .filter_map(|e| implied_by(e, table))
            .reduce(Expr::and),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Or,
            right,
        }) => Some(implied_by(left, table)?.or(implied_by(right, table)?)),
        _ => None,
    }
}
