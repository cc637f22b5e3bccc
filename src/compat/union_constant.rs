//! A column that holds a different constant in each branch of a union counts as "constant within each
//! partition", and is then left out of sort keys:
//!
//! ```sql
//! SELECT a, 1 AS side FROM t UNION ALL SELECT a, 2 FROM t ORDER BY side, a LIMIT 3
//! ```
//!
//! Each partition is sorted by `a` alone, which does harm in two ways. The partitions of the top-n share
//! one threshold on `a`, so the branch that is read first drops rows of the other. And the merged result
//! claims to be sorted by `a`, so a later `ORDER BY a LIMIT 2` is removed, with its limit.
//!
//! So the optimizer is not told about the constants of such a union.

use std::sync::Arc;

use datafusion::physical_expr::AcrossPartitions;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::fence::Fence;

pub(super) static FENCE: Fence = Fence {
    name: "union_constant",
    hides_equivalences: true,
};

pub(super) fn hide_constants(plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    let has_differing_constant = || {
        let mut constants = plan.equivalence_properties().constants().into_iter();
        constants.any(|constant| constant.across_partitions == AcrossPartitions::Heterogeneous)
    };
    match plan.is::<UnionExec>() && has_differing_constant() {
        true => FENCE.above(plan),
        false => plan,
    }
}
