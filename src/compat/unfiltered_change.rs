//! `DELETE` and `UPDATE` tell a table only the filters that lie directly above its scan, and a table
//! takes none to mean every row. So a subquery, a `LIMIT` or `WHERE false` would change them all.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, WriteOp, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct RefuseUnfilteredChanges;

impl OptimizerRule for RefuseUnfilteredChanges {
    fn name(&self) -> &str {
        "RefuseUnfilteredChanges"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Dml(change) = &plan else {
            return Ok(Transformed::no(plan));
        };
        if !matches!(change.op, WriteOp::Delete | WriteOp::Update) {
            return Ok(Transformed::no(plan));
        }
        let input: &Arc<LogicalPlan> = &change.input;
        if matches!(**input, LogicalPlan::EmptyRelation(_)) {
            let none = LogicalPlanBuilder::empty(true).project([lit(0_u64).alias("count")])?;
            return Ok(Transformed::yes(none.build()?));
        }
        let is_lost = |node: &LogicalPlan| match node {
            LogicalPlan::TableScan(scan) => Ok(scan.fetch.is_some()),
            LogicalPlan::Filter(_) | LogicalPlan::Projection(_) => Ok(false),
            LogicalPlan::SubqueryAlias(_) => Ok(false),
            _ => Ok(true),
        };
        match input.exists(is_lost)? {
            true => not_impl_err!(
                "{} of {} takes only conditions on its own columns, and no subquery or LIMIT",
                change.op.name().to_uppercase(),
                change.table_name
            ),
            false => Ok(Transformed::no(plan)),
        }
    }
}
