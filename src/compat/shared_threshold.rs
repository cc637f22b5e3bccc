//! The partitions of a top-n share one threshold, and drop each row that is no better. That is sound
//! only if they sort by all the keys. But a key that is constant within each partition is left out,
//! even if the partitions have different constants:
//!
//! ```sql
//! SELECT a, 1 AS side FROM t UNION ALL SELECT a, 2 FROM t ORDER BY side, a LIMIT 3
//! ```
//!
//! Whichever branch is read first then sets a threshold on `a` for the other.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::{AcrossPartitions, LexOrdering};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn sort_by_every_key(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| {
        let merge = node.downcast_ref::<SortPreservingMergeExec>();
        let keys = merge.map(|merge| merge.expr().clone());
        node.map_children(|child| {
            Ok(corrected(&child, keys.as_ref()).map_or(Transformed::no(child), Transformed::yes))
        })
    })
    .data()
}

/// `all_keys` are those of the merge directly above `plan`, if there is one.
fn corrected(plan: &Plan, all_keys: Option<&LexOrdering>) -> Option<Plan> {
    let sort = plan.downcast_ref::<SortExec>()?;
    let fetch = sort
        .fetch()
        .filter(|_| plan.output_partitioning().partition_count() > 1)?;
    if let Some(keys) = all_keys {
        let whole = || {
            SortExec::new(keys.clone(), Arc::clone(sort.input())).with_preserve_partitioning(true)
        };
        return (!sort.expr().starts_with(keys))
            .then(|| Arc::new(whole().with_fetch(Some(fetch))) as _);
    }
    // The missing keys are not known here, so the partitions get no threshold at all.
    let constants = sort.input().equivalence_properties().constants();
    let varies = constants
        .iter()
        .any(|c| c.across_partitions == AcrossPartitions::Heterogeneous);
    varies.then(|| Arc::new(LocalLimitExec::new(Arc::new(sort.with_fetch(None)), fetch)) as _)
}
