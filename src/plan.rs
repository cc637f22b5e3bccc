//! Short names for DataFusion's long types, and the commonest way to change a plan.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type Provider = Arc<dyn TableProvider>;
pub(crate) type Rewritten = Result<Transformed<LogicalPlan>>;

/// `plan` with each node replaced by what `change` returns for it, if anything. Inputs come before their parents.
pub(crate) fn replace_nodes(
    plan: Plan,
    mut change: impl FnMut(&Plan) -> Option<Plan>,
) -> Result<Plan> {
    let replace = |node| Ok(change(&node).map_or(Transformed::no(node), Transformed::yes));
    Ok(plan.transform_up(replace)?.data)
}
