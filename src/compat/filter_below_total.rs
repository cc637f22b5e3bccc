//! A condition that reads no column, such as `HAVING (SELECT …) > 5`, is pushed below an aggregate. One without
//! groups, or with a rollup, then yields its row of totals though the condition is false.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::plan::Rewritten;

pub(super) fn unless_above_total(
    plan: LogicalPlan,
    rule: &dyn Fn(LogicalPlan) -> Rewritten,
) -> Rewritten {
    // The rule merges a stack of filters before it pushes them.
    let (mut below, mut reads_no_column) = (&plan, false);
    while let LogicalPlan::Filter(filter) = below {
        reads_no_column |= split_conjunction(&filter.predicate)
            .iter()
            .any(|part| !part.any_column_refs());
        below = &filter.input;
    }
    match below {
        LogicalPlan::Aggregate(groups)
            if reads_no_column && matches!(groups.group_expr[..], [] | [Expr::GroupingSet(_)]) =>
        {
            Ok(Transformed::no(plan))
        }
        _ => rule(plan),
    }
}
