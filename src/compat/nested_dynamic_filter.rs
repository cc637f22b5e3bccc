//! A dynamic filter bounds structs and lists by another order than it compares them in, once one
//! of them has a NULL inside. Between `{3, 1}` and `{NULL, 1}` it then lets nothing pass.
//!
//! Dynamic filters only save time, so a plan with such keys gets none.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::HashJoinExec;

use crate::plan::Plan;

pub(super) fn unless_keys_are_nested(
    plan: Plan,
    push_dynamic_filters: &dyn Fn(Plan) -> Result<Plan>,
) -> Result<Plan> {
    match plan.exists(|node| Ok(has_nested_key(node)))? {
        true => Ok(plan),
        false => push_dynamic_filters(plan),
    }
}

fn has_nested_key(node: &Plan) -> bool {
    // A join filters its right input; a sort or an aggregate, its only one.
    let Some(input) = node.children().last().map(|input| input.schema()) else {
        return false;
    };
    let is_nested = |key: &PhysicalExprRef| key.data_type(&input).is_ok_and(|t| t.is_nested());
    match node.downcast_ref::<HashJoinExec>() {
        // A join has no filter yet, since it makes one as it is pushed down.
        Some(join) => join.on().iter().any(|(_, key)| is_nested(key)),
        None => (node.dynamic_expressions_produced().iter())
            .any(|filter| filter.children().into_iter().any(is_nested)),
    }
}
