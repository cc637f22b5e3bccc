//! A column that is constant in an outer join's input still counts as constant after the join has
//! padded it with NULLs. A sort or a window by that column is then dropped:
//!
//! ```sql
//! SELECT a FROM (SELECT min(k) a FROM d) FULL JOIN f ON p = a ORDER BY a LIMIT 1
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary,
};

use super::fence::Fence;
use crate::optimizer::Join;

pub(super) static FENCE: Fence = Fence {
    name: "padded_constant",
    hides_equivalences: true,
};

/// If `plan` is an outer join, hides the constants of the inputs that it pads.
pub(super) fn hide_constants(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let Some(join) = Join::of(&plan) else {
        return Ok(plan);
    };
    let inputs = plan
        .children()
        .into_iter()
        .enumerate()
        .map(|(side, input)| {
            match join.pads(side) && !input.equivalence_properties().constants().is_empty() {
                true => FENCE.above(Arc::clone(input)),
                false => Arc::clone(input),
            }
        });
    let inputs = inputs.collect();
    replace_children_if_necessary(plan, inputs)
}
