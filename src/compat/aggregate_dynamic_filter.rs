//! The dynamic filter of `min` and `max` leaves out a function whose argument is not a bare column,
//! and one that has met a batch of NULLs. It then skips rows that this function needs.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/24816>,
//! <https://github.com/apache/datafusion/issues/25147>

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

/// Such a filter is sound only for a single function.
pub(super) fn neglects_a_function(producer: &Arc<dyn ExecutionPlan>) -> bool {
    producer
        .downcast_ref::<AggregateExec>()
        .is_some_and(|aggregate| {
            aggregate.aggr_expr().len() > 1 || aggregate.filter_expr().iter().any(Option::is_some)
        })
}
