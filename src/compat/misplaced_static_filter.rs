//! Filters are pushed down by column name. Where a node has two columns of one name, a filter on
//! the second lands on the first:
//!
//! ```sql
//! SELECT * FROM f LEFT JOIN g ON f.id = g.id WHERE g.p IS NULL OR f.p = 0
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/21246>

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::ExecutionPlan;

use super::fence::Fence;

type Plan = Arc<dyn ExecutionPlan>;

static FENCE: Fence = Fence {
    name: "misplaced_static_filter",
    hides_equivalences: false,
};

/// Runs `push_down` with a fence above each such node.
pub(super) fn with_shared_names_fenced(
    plan: Plan,
    push_down: &dyn Fn(Plan) -> Result<Plan>,
) -> Result<Plan> {
    let fenced = plan.transform_up(|node| {
        let schema = node.schema();
        let names: HashSet<_> = schema.fields().iter().map(|f| f.name()).collect();
        Ok(match names.len() < schema.fields().len() {
            true => Transformed::yes(FENCE.above(node)),
            false => Transformed::no(node),
        })
    });
    FENCE.remove(push_down(fenced.data()?)?)
}
