//! Pushing a projection through a sort-merge join narrows its inputs, but leaves the columns of its
//! filter as they were. The filter then reads other columns, or panics.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/24414>

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::SortMergeJoinExec;

use super::fence::Fence;

pub(super) static FENCE: Fence = Fence {
    name: "merge_join_projection",
    hides_equivalences: false,
};

pub(super) fn hold_back_projections(plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    match plan.downcast_ref::<SortMergeJoinExec>() {
        Some(join) if join.filter().is_some() => FENCE.above(plan),
        _ => plan,
    }
}
