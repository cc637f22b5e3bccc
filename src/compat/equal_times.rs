//! Two constant times count as equal whatever their zones. So of two expressions that differ only in such a zone, as
//! `max(now())` and `max(CAST(now() AS TIMESTAMP))` do, only the first is computed, and serves for both.

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::plan::Rewritten;

pub(super) fn unless_zones_differ(
    plan: LogicalPlan,
    rule: &dyn Fn(LogicalPlan) -> Rewritten,
) -> Rewritten {
    let mut zones = HashMap::new();
    let mut is_in_second_zone = |part: &Expr| {
        Ok(part
            .as_literal()
            .is_some_and(|time| match time.data_type() {
                DataType::Timestamp(_, zone) => {
                    *zones.entry(time.clone()).or_insert(zone.clone()) != zone
                }
                _ => false,
            }))
    };
    let search = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            Ok(match expr.exists(&mut is_in_second_zone)? {
                true => TreeNodeRecursion::Stop,
                false => TreeNodeRecursion::Continue,
            })
        })
    })?;
    match search {
        TreeNodeRecursion::Stop => Ok(Transformed::no(plan)),
        _ => rule(plan),
    }
}
