//! Finds subplans that occur more than once, such as the uses of a CTE, and runs each once.
//!
//! Copies are compared after filters and projections have been pushed into them. So a CTE that is used for two
//! different years stays two subplans, and each reads only its own year. A copy is also left alone if a join
//! above it would prune it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

use super::nodes::Functions;
use super::shared::{Run, SharedExec};
use super::size::Sizes;
use crate::keys::is_repeatable;
use crate::optimizer::{NodeId, Tree, pruning_joins};
use crate::plan::Plan;
use crate::scan::DeferredScan;

/// A subplan is shared if it scans at least this many rows, and yields at most this share of them.
const MIN_SCANNED_ROWS: f64 = 10_000.0;
const MAX_YIELD: f64 = 0.5;

pub(super) fn share(plan: Plan, sizes: &Sizes, config: &ConfigOptions) -> Result<Plan> {
    let tree = Tree::new(Arc::clone(&plan), sizes.find_scan);
    let mut classes = equal_subplans(&tree);
    classes.retain(|copies| copies.len() > 1 && is_worth_it(&tree, copies[0], sizes));
    if classes.is_empty() {
        return Ok(plan);
    }
    // Larger subplans come first, and what lies in them is not shared again.
    classes.sort_by_key(|copies| std::cmp::Reverse(tree[copies[0]].subtree.len()));
    let (pruned, mut is_inside) = (pruning_joins(&tree, config), vec![false; tree.ids().len()]);
    for id in tree.ids().filter(|id| tree[*id].plan.is::<SharedExec>()) {
        is_inside[tree[id].subtree.clone()].fill(true);
    }
    let (mut shared, mut count) = (HashMap::new(), 0);
    for mut copies in classes {
        copies.retain(|id| {
            let (node, is_own) = (&tree[*id], |other: &NodeId| {
                tree[*id].subtree.contains(other)
            });
            let is_pruned = pruned
                .iter()
                .any(|(source, scan)| is_own(scan) && !is_own(source));
            // An aggregate reads all of its input even under a limit.
            let is_read_whole = !node.may_be_cut_short
                || node.subtree.clone().any(|id| is_last_stage(&tree[id].plan));
            !is_inside[*id] && !node.repeats && is_read_whole && !is_pruned
        });
        if copies.len() > 1 {
            let run = Arc::new(Run::default());
            count += 1;
            for id in copies {
                is_inside[tree[id].subtree.clone()].fill(true);
                shared.insert(id, (Arc::clone(&run), count));
            }
        }
    }
    tree.rebuild(|id, node| match shared.get(&id) {
        Some((run, number)) => SharedExec::around(node, run, format!("subplan={number}")),
        None => node,
    })
}

fn is_worth_it(tree: &Tree, id: NodeId, sizes: &Sizes) -> bool {
    let rows = |id: NodeId| sizes.of(&tree[id].plan).map(|size| size.rows);
    let leaves = tree[id]
        .subtree
        .clone()
        .filter(|id| tree[*id].children.is_empty());
    let scanned: f64 = leaves.filter_map(rows).sum();
    // A filtered scan alone is cheaper to repeat, since each copy can then take its own join's keys.
    let does_work = tree[id]
        .subtree
        .clone()
        .any(|id| is_last_stage(&tree[id].plan));
    let pays = || {
        does_work
            && scanned >= MIN_SCANNED_ROWS
            && rows(id).is_some_and(|rows| rows <= MAX_YIELD * scanned)
    };
    sizes.is_forced || pays()
}

fn is_last_stage(plan: &Plan) -> bool {
    plan.downcast_ref::<AggregateExec>()
        .is_some_and(|stage| stage.mode().output_mode() == AggregateOutputMode::Final)
}

/// The nodes of `tree` that can be shared, in classes that yield the same rows.
fn equal_subplans(tree: &Tree) -> Vec<Vec<NodeId>> {
    let (mut classes, mut class_of) = (Vec::<Vec<NodeId>>::new(), vec![None; tree.ids().len()]);
    let mut candidates = HashMap::<_, Vec<usize>>::new();
    for id in tree.ids().rev() {
        let plan = &tree[id].plan;
        let inputs: Option<Vec<usize>> = tree[id]
            .children
            .iter()
            .map(|child| class_of[*child])
            .collect();
        let Some(inputs) = inputs.filter(|_| is_deterministic(plan) && is_same_step(plan, plan))
        else {
            continue;
        };
        let alike = candidates.entry((inputs, plan.schema())).or_default();
        let known = alike
            .iter()
            .copied()
            .find(|class| is_same_step(&tree[classes[*class][0]].plan, plan));
        let class = known.unwrap_or_else(|| {
            alike.push(classes.len());
            classes.push(vec![]);
            classes.len() - 1
        });
        classes[class].push(id);
        class_of[id] = Some(class);
    }
    classes
}

/// A scalar subquery is computed outside the subplan, which would have to wait for it.
pub(super) fn is_self_contained(expr: &PhysicalExprRef) -> bool {
    is_repeatable(expr)
        && matches!(
            expr.exists(|part| Ok(part.is::<ScalarSubqueryExpr>())),
            Ok(false)
        )
}

fn is_deterministic(plan: &Plan) -> bool {
    // The dynamic filter that a `min` or a `max` has stays inside its own copy.
    if let Some(stage) = plan.downcast_ref::<AggregateExec>() {
        let order = stage
            .aggr_expr()
            .iter()
            .flat_map(|call| call.order_bys())
            .map(|key| Arc::clone(&key.expr));
        let inputs = [
            stage.group_expr().input_exprs(),
            Functions::of(stage).inputs(),
            order.collect(),
        ];
        return inputs.iter().flatten().all(is_self_contained);
    }
    let search = plan.apply_expressions(&mut |expr| {
        Ok(if is_self_contained(expr) {
            TreeNodeRecursion::Continue
        } else {
            TreeNodeRecursion::Stop
        })
    });
    plan.fetch().is_none() && matches!(search, Ok(TreeNodeRecursion::Continue))
}

/// Whether two nodes do the same to their inputs. It is false for any kind of node that is not listed here.
fn is_same_step(a: &Plan, b: &Plan) -> bool {
    if let Some((a, b)) = DeferredScan::of(a).zip(DeferredScan::of(b)) {
        a.0.has_rows_of(&b.0)
    } else if let Some((a, b)) = a
        .downcast_ref::<FilterExec>()
        .zip(b.downcast_ref::<FilterExec>())
    {
        a.predicate() == b.predicate() && a.projection() == b.projection()
    } else if let Some((a, b)) = a
        .downcast_ref::<ProjectionExec>()
        .zip(b.downcast_ref::<ProjectionExec>())
    {
        a.expr() == b.expr()
    } else if let Some((a, b)) = a
        .downcast_ref::<HashJoinExec>()
        .zip(b.downcast_ref::<HashJoinExec>())
    {
        let parts = |filter: &JoinFilter| {
            (
                Arc::clone(filter.expression()),
                filter.column_indices().to_vec(),
            )
        };
        let shape = |join: &HashJoinExec| {
            (
                join.join_type,
                join.null_equality,
                join.null_aware,
                join.null_aware_value_keys,
                join.projection.clone(),
                join.filter().map(parts),
            )
        };
        a.on() == b.on() && shape(a) == shape(b)
    } else if let Some((a, b)) = a
        .downcast_ref::<AggregateExec>()
        .zip(b.downcast_ref::<AggregateExec>())
    {
        // DataFusion's own test of equal functions neglects `DISTINCT`, `IGNORE NULLS` and `ORDER BY`.
        let mut calls = a.aggr_expr().iter().zip(b.aggr_expr());
        (a.mode(), a.group_expr(), a.aggr_expr(), a.filter_expr())
            == (b.mode(), b.group_expr(), b.aggr_expr(), b.filter_expr())
            && a.group_expr().groups() == b.group_expr().groups()
            && calls.all(|(a, b)| {
                (a.is_distinct(), a.ignore_nulls(), a.order_bys())
                    == (b.is_distinct(), b.ignore_nulls(), b.order_bys())
            })
            && a.limit_options().or(b.limit_options()).is_none()
    } else {
        (a.is::<UnionExec>() && b.is::<UnionExec>())
            || (a.is::<CrossJoinExec>() && b.is::<CrossJoinExec>())
    }
}
