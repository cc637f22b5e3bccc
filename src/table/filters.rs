//! Turns a query's static filters into tests of directories.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;

use crate::exec::Probe;
use crate::keys::Condition;

/// Expressions over the partition columns alone.
pub(super) struct PartitionFilters {
    pub(super) exact: Vec<PhysicalExprRef>,
    pub(super) implied: Vec<Probe>,
}

impl PartitionFilters {
    pub(super) fn try_new(
        session: &dyn Session,
        filters: &[Expr],
        table: &TableSchema,
    ) -> Result<Self> {
        let levels = table.table_partition_cols();
        let schema = DFSchema::try_from(Schema::new(levels.clone()))?;
        let plan =
            |filter: &Expr| session.create_physical_expr(unnormalize_col(filter.clone()), &schema);
        let (mut exact, mut implied) = (vec![], vec![]);
        for filter in filters {
            let is_exact = is_exact(filter, table);
            if is_exact {
                exact.push(plan(filter)?);
            }
            // `(y = 1 AND m = 2) OR (y = 2 AND m = 1)` is exact at `m`, and rules out some `y` too.
            if (!is_exact || filter.column_refs().len() > 1)
                && let Some(predicate) = implied_by(filter, table).and_then(|e| plan(&e).ok())
            {
                let columns = levels.iter().enumerate();
                implied.push(Probe {
                    description: String::new(),
                    condition: Condition::of_predicate(predicate, levels.len()),
                    operands: columns
                        .map(|(at, f)| Some(Arc::new(Column::new(f.name(), at)) as _))
                        .collect(),
                    padded_rows: vec![],
                    feed: None,
                });
            }
        }
        Ok(Self { exact, implied })
    }
}

/// Whether a directory's values alone decide `filter` for all its rows.
pub(super) fn is_exact(filter: &Expr, table: &TableSchema) -> bool {
    let columns = filter.column_refs();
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
    !columns.is_empty()
        && columns
            .iter()
            .all(|column| table.table_partition_cols().find(&column.name).is_some())
        && !filter.is_volatile()
        && matches!(filter.exists(needs_more), Ok(false))
}

/// A filter on partition columns that every row passing `filter` passes too.
fn implied_by(filter: &Expr, table: &TableSchema) -> Option<Expr> {
    match filter {
        _ if is_exact(filter, table) => Some(filter.clone()),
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
