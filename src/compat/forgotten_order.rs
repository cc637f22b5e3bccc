//! A sort is left out because a column is constant, and the plan later forgets that: through another of
//! DataFusion's rules, or through the fence of `padded_constant`. `SanityCheckPlan` then refuses the query:
//!
//! ```sql
//! SET datafusion.optimizer.prefer_hash_join = false;
//! SELECT * FROM (SELECT low FROM d RIGHT JOIN (SELECT min(p) low FROM f) ON k = low) JOIN d ON k = low
//! ```
//!
//! So the missing sorts are put back before that check.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::{LexOrdering, OrderingRequirements, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary,
};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn restore_sorts(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| {
        let inputs = node
            .children()
            .into_iter()
            .zip(node.required_input_ordering());
        let inputs = inputs.map(|(input, required)| sorted(input, required));
        let inputs = inputs.collect::<Result<_>>()?;
        replace_children_if_necessary(node, inputs).map(Transformed::yes)
    })
    .data()
}

fn sorted(input: &Plan, required: Option<OrderingRequirements>) -> Result<Plan> {
    let Some(required) = required.map(OrderingRequirements::into_single) else {
        return Ok(Arc::clone(input));
    };
    let known = input.equivalence_properties();
    if input.boundedness().is_unbounded() || known.ordering_satisfy_requirement(required.clone())? {
        return Ok(Arc::clone(input));
    }
    // The order that the rows have already must survive, since nodes above may rely on it.
    let own = input.output_ordering().into_iter().flatten().cloned();
    let keys = required.into_iter().map(|key| {
        let direction = own.clone().find(|known| known.expr.eq(&key.expr));
        let options = key.options.or(direction.map(|known| known.options));
        PhysicalSortExpr::new(key.expr, options.unwrap_or_default())
    });
    Ok(match LexOrdering::new(keys.chain(own.clone())) {
        Some(keys) => {
            Arc::new(SortExec::new(keys, Arc::clone(input)).with_preserve_partitioning(true))
        }
        None => Arc::clone(input),
    })
}
