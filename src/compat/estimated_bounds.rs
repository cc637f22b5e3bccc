//! `FilterExec` takes estimated bounds for facts: if the samples' greatest `a` is 10, it concludes
//! that `a >= 10` makes `a` a constant, and a later rule then drops `ORDER BY a`.
//!
//! Without bounds DataFusion picks ruinous join sides. So scans show their estimated minima and
//! maxima to join selection, and to no other rule.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;

use crate::optimizer::{Join, with_estimated_bounds};
use crate::plan::Plan;
use crate::prunable::{FindScan, has_scan};

pub(super) fn with_bounds_shown(
    plan: Plan,
    find_scan: FindScan,
    select_joins: &dyn Fn(Plan) -> Result<Plan>,
) -> Result<Plan> {
    if !has_scan(&plan, find_scan) || !plan.exists(|node| Ok(Join::of(node).is_some()))? {
        return select_joins(plan);
    }
    let selected = select_joins(with_estimated_bounds(plan, find_scan, true)?)?;
    with_estimated_bounds(selected, find_scan, false)
}
