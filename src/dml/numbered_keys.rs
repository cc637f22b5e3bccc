//! Finds the partition columns of text that a statement tests for equality with a number, as in `ver = 1.1`.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};

use crate::keys::value_type;
use crate::scan::TableMetadata;

/// Their places among the partition columns. The `plan` knows the `table` by this `name`.
pub(super) fn numbered_keys(
    plan: &LogicalPlan,
    name: &TableReference,
    table: &TableMetadata,
) -> Result<Vec<usize>> {
    let (keys, mut found) = (table.schema.table_partition_cols(), vec![]);
    let place_of = |expr: &Expr| match expr {
        Expr::Column(column) | Expr::OuterReferenceColumn(_, column)
            if column
                .relation
                .as_ref()
                .is_none_or(|own| own.table() == name.table()) =>
        {
            keys.iter().position(|key| {
                *key.name() == column.name && value_type(key.data_type()).is_string()
            })
        }
        _ => None,
    };
    plan.apply_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        let is_number = |expr: &Expr| expr.get_type(&schema).is_ok_and(|own| own.is_numeric());
        let mut look = |part: &Expr| {
            found.extend(match part {
                Expr::BinaryExpr(both)
                    if matches!(both.op, Operator::Eq | Operator::IsNotDistinctFrom) =>
                {
                    let of_left = place_of(&both.left).filter(|_| is_number(&both.right));
                    of_left.or_else(|| place_of(&both.right).filter(|_| is_number(&both.left)))
                }
                Expr::InList(test) if !test.negated => {
                    place_of(&test.expr).filter(|_| test.list.iter().any(is_number))
                }
                Expr::InSubquery(test) if !test.negated => {
                    let results = test.subquery.subquery.schema().fields();
                    place_of(&test.expr)
                        .filter(|_| results.iter().any(|result| result.data_type().is_numeric()))
                }
                _ => None,
            });
            Ok(TreeNodeRecursion::Continue)
        };
        node.apply_expressions(|expr| expr.apply(&mut look))
    })?;
    found.sort_unstable();
    found.dedup();
    Ok(found)
}
