//! Tools write `LIMIT 9223372036854775807` for "no limit". Added to an `OFFSET`, it overflows. And a
//! top-n over groups allocates ten slots for each row of its limit before it has read any.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{FetchType, Limit, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;

type Plan = Arc<dyn ExecutionPlan>;

/// No query could run long enough to yield this many rows.
const UNREACHABLE_ROWS: u64 = 1 << 60;
/// Past this limit, an ordinary aggregate needs less memory than one that keeps the top groups.
const MOST_TOP_GROUPS: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct DropUnreachableLimits;

impl OptimizerRule for DropUnreachableLimits {
    fn name(&self) -> &str {
        "drop_unreachable_limits"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        Ok(match plan {
            LogicalPlan::Limit(limit) if matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(rows))) if rows as u64 >= UNREACHABLE_ROWS) => {
                Transformed::yes(LogicalPlan::Limit(Limit {
                    fetch: None,
                    ..limit
                }))
            }
            other => Transformed::no(other),
        })
    }
}

pub(super) fn unless_limit_is_large(
    plan: Plan,
    keep_top_groups: &dyn Fn(Plan) -> Result<Plan>,
) -> Result<Plan> {
    match plan.exists(|node| Ok(node.fetch() > Some(MOST_TOP_GROUPS)))? {
        true => Ok(plan),
        false => keep_top_groups(plan),
    }
}
