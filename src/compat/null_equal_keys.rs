//! A join on `IS NOT DISTINCT FROM` matches NULL in all its keys. An `a = b` that is later pushed into it becomes one more
//! key, and so holds for two NULLs. Here the join also tests `a IS NOT NULL`.

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};

use crate::plan::Rewritten;

pub(super) fn with_nulls_excluded(
    mut plan: LogicalPlan,
    rule: &dyn Fn(LogicalPlan) -> Rewritten,
) -> Rewritten {
    let mut has_changed = false;
    if let LogicalPlan::Join(join) = &mut plan
        && join.null_equality == NullEquality::NullEqualsNull
        && let Some(filter) = &mut join.filter
    {
        let parts = split_conjunction(filter);
        let tests = parts.iter().filter_map(|part| match part {
            Expr::BinaryExpr(both)
                if both.op == Operator::Eq
                    && both.right.any_column_refs()
                    && !both.left.is_volatile() =>
            {
                Some(both.left.clone().is_not_null())
            }
            _ => None,
        });
        for test in Vec::from_iter(tests.filter(|test| !parts.contains(&test))) {
            (*filter, has_changed) = (filter.clone().and(test), true);
        }
    }
    Transformed::new_transformed(plan, has_changed).transform_data(rule)
}
