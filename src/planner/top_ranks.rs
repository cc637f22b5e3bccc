//! Keeps only the best rows of each window partition, where a filter wants only the first ranks.
//!
//! For `rank() OVER (PARTITION BY shop ORDER BY total DESC) <= 10`, a heap for each shop takes the place of
//! sorting every row. DataFusion's own rule for this is off by default, knows no `= 1`, and applies whatever
//! the heaps would hold.

use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};
use datafusion::functions_window::rank::rank_udwf;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::partitioned_topk::{PartitionedTopKExec, WindowFnKind};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};

use super::size::Sizes;
use crate::keys::{equal_means_identical, is_repeatable};
use crate::plan::{Plan, replace_nodes};

const MAX_RANK: u64 = 1000;
/// The heaps cannot spill, so with their ties they must hold at most this share of the rows.
const MAX_KEPT: f64 = 0.05;

pub(super) fn keep_best_rows(plan: Plan, sizes: &Sizes) -> Result<Plan> {
    replace_nodes(plan, |node| with_heaps(node, sizes))
}

fn with_heaps(plan: &Plan, sizes: &Sizes) -> Option<Plan> {
    let filter = plan.downcast_ref::<FilterExec>()?;
    let window = filter.input().downcast_ref::<BoundedWindowAggExec>()?;
    let ([function], input) = (window.window_expr(), window.input()) else {
        return None;
    };
    let called = function
        .as_any()
        .downcast_ref::<StandardWindowExpr>()?
        .get_standard_func_expr();
    let is_rank = *called.as_any().downcast_ref::<WindowUDFExpr>()?.fun() == rank_udwf();

    let test = filter.predicate().downcast_ref::<BinaryExpr>()?;
    let is_of_rank = test.left().downcast_ref::<Column>()?.index() == input.schema().fields().len();
    let ScalarValue::UInt64(Some(limit @ 1..=MAX_RANK)) =
        *test.right().downcast_ref::<Literal>()?.value()
    else {
        return None;
    };
    let (partitions, order) = (function.partition_by(), function.order_by());
    let keys = Vec::from_iter(
        partitions
            .iter()
            .cloned()
            .map(PhysicalSortExpr::new_default)
            .chain(order.iter().cloned()),
    );
    let is_plain = |key: &PhysicalSortExpr| {
        is_repeatable(&key.expr)
            && key
                .expr
                .data_type(&input.schema())
                .is_ok_and(|t| equal_means_identical(&t))
    };
    let is_valid = is_rank
        && is_of_rank
        && matches!(test.op(), Operator::Eq | Operator::Lt | Operator::LtEq)
        && !(partitions.is_empty() || order.is_empty() || input.is::<PartitionedTopKExec>())
        && keys.iter().all(is_plain);
    // No join key could pass the heaps, to prune the table below them.
    let pays = || {
        sizes.of(input).is_some_and(|size| {
            let prunes = partitions
                .iter()
                .any(|key| size.values(key).is_some_and(|(_, values)| values.prunes));
            let ties = size.rows / size.groups(keys.iter().map(|key| &key.expr));
            let kept = size.groups(partitions) * ties.max(limit as f64);
            !prunes && kept <= MAX_KEPT * size.rows
        })
    };
    if !is_valid || !(sizes.is_forced || pays()) {
        return None;
    }
    // An ordering leaves out a key that it has already.
    let ordering =
        LexOrdering::new(keys.clone()).filter(|ordering| ordering.len() == keys.len())?;
    let heaps = PartitionedTopKExec::try_new(
        Arc::clone(input),
        ordering,
        partitions.len(),
        limit as usize,
        WindowFnKind::Rank,
    );
    let window =
        replace_children_if_necessary(Arc::clone(filter.input()), vec![Arc::new(heaps.ok()?)]);
    replace_children_if_necessary(Arc::clone(plan), vec![window.ok()?]).ok()
}
