//! A top-n over groups allocates ten slots for each row of its limit before it has read any. So the process aborts
//! on `LIMIT 9223372036854775807`, which tools write for "no limit".

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;

use crate::plan::Plan;

/// Past this limit, an ordinary aggregate needs less memory than one that keeps the top groups.
const MOST_TOP_GROUPS: usize = 1 << 20;

pub(super) fn unless_limit_is_large(
    plan: Plan,
    keep_top_groups: &dyn Fn(Plan) -> Result<Plan>,
) -> Result<Plan> {
    match plan.exists(|node| Ok(node.fetch() > Some(MOST_TOP_GROUPS)))? {
        true => Ok(plan),
        false => keep_top_groups(plan),
    }
}
