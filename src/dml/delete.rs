//! `DELETE`.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

use super::changes::{Action, Changed, name_and_condition};
use crate::format::Wanted;
use crate::index::Intent;
use crate::scan::ROW;
use crate::table::PartitionedListingTable;

/// The plan that deletes the rows of `input` from `table`. `input` is as the SQL planner has made it.
pub(super) fn plan_delete(
    table: &PartitionedListingTable,
    input: &LogicalPlan,
) -> Result<LogicalPlan> {
    let (name, condition) = name_and_condition(input)?;
    let changed = Changed {
        table,
        name,
        intent: Intent::Delete,
    };
    let is_stored = |column: &Column| table.file_schema().index_of(&column.name).is_ok();
    let mut reads_rows = condition.column_refs().into_iter().any(is_stored);
    input.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            if expr.is_volatile() {
                return not_impl_err!(
                    "DELETE needs a condition that gives one answer for a row, as random() does not"
                );
            }
            reads_rows |= expr.exists(|part| {
                Ok(matches!(part, Expr::OuterReferenceColumn(_, c) if is_stored(c)))
            })?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    // A condition on partition columns alone takes whole files, which then stay unopened.
    let (wanted, row) = match reads_rows {
        true => (Wanted::Named, changed.column(ROW)),
        false => (Wanted::NoRows, lit(ScalarValue::Int64(None)).alias(ROW)),
    };
    changed.plan(
        changed.scan(wanted)?.filter(condition)?,
        vec![(lit(true), Action::Delete)],
        row,
    )
}
