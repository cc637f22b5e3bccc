//! Follows a test down a plan, to the scans and join inputs that it applies to.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;

use super::join::{Join, LEFT, RIGHT, Restate, Side, other};
use super::passage::{Passage, completes_groups, is_union};
use super::trace::{Exprs, Trace, column, columns_of};
use super::tree::{NodeId, Tree};
use crate::exec::DeferredScan;

/// A place where a test can be of use.
#[derive(Debug, Clone, Copy)]
pub(super) enum Stop {
    /// A file scan. The test is over its table's columns.
    Scan(NodeId),
    /// An input of a lower join. The test can narrow the keys that this input gives the other.
    JoinInput(NodeId, Side),
}

/// Every stop at or below `start` that `trace`, a test of `start`'s output, can reach.
pub(super) fn follow(tree: &Tree, start: NodeId, trace: Trace) -> Vec<(Stop, Trace)> {
    let mut stops = vec![];
    let mut waiting = vec![(start, trace)];
    while let Some((id, trace)) = waiting.pop() {
        let node = &tree[id];
        if let Some(scan) = file_scan(&node.plan) {
            stops.extend(into_scan(&node.plan, scan, &trace).map(|trace| (Stop::Scan(id), trace)));
        } else if let Some(join) = Join::of(&node.plan) {
            let trace = match node.plan.fetch() {
                Some(_) => trace.blocked(format!("blocked by the limit in {}", node.plan.name())),
                None => trace,
            };
            let adds_forbidden_rows = |side| trace.forbids_new_rows && join.reacts_to_losing(side);
            for side in [LEFT, RIGHT] {
                for mut inner in into_join_input(&join, side, &trace) {
                    if adds_forbidden_rows(side) {
                        inner = inner
                            .blocked("blocked by an expression that could fail on unmatched rows");
                    }
                    // A chain drops rows of the other side, and only some of those that fail.
                    if inner.blocked_by.is_none()
                        && !inner.forbids_partial_groups
                        && !adds_forbidden_rows(other(side))
                        && !is_carried_whole(&join, other(side), &trace)
                    {
                        let mut link = inner.clone();
                        link.may_invent_rows |= join.reacts_to_losing(other(side));
                        stops.push((Stop::JoinInput(id, side), link));
                    }
                    inner.may_invent_rows |= join.reacts_to_losing(side);
                    waiting.push((node.children[side], inner.below(&node.plan)));
                }
            }
        } else {
            let trace = if is_union(&node.plan) && trace.forbids_partial_groups {
                // Its branches may be pruned unequally.
                trace.blocked("blocked by an expression that could fail on part of a group")
            } else if completes_groups(&node.plan) {
                trace.grouped()
            } else {
                trace
            };
            for &child in &node.children {
                let inner = Passage::of(&node.plan, &tree[child].plan).follow(&trace);
                waiting.extend(inner.map(|trace| (child, trace.below(&node.plan))));
            }
        }
    }
    stops
}

fn into_join_input(join: &Join, side: Side, trace: &Trace) -> Vec<Trace> {
    let restated = |own_columns, equal_keys| {
        let how = Restate {
            own_columns,
            equal_keys,
        };
        trace.with_operands(join.restate(&trace.operands, side, how))
    };
    // A row whose key fails the test can only match rows that fail it too.
    let carries_keys = join.can_prune(side);
    let traces = if join.pads(side) {
        // A padded row has NULLs for these columns but keeps the other side's keys, so the two
        // kinds of operand must not share a test.
        let own = restated(true, false).and_then(|own| own.padded(&join.schemas[side]));
        [own, restated(false, carries_keys)]
    } else {
        [restated(true, carries_keys), None]
    };
    traces.into_iter().flatten().collect()
}

/// Whether the join's equalities take all of `trace` to `side`, which makes a chain needless.
fn is_carried_whole(join: &Join, side: Side, trace: &Trace) -> bool {
    let how = Restate {
        own_columns: !join.pads(side),
        equal_keys: join.can_prune(side),
    };
    let carried = join.restate(&trace.operands, side, how);
    carried.iter().flatten().count() == trace.operands.iter().flatten().count()
}

fn into_scan(plan: &Arc<dyn ExecutionPlan>, scan: &FileScanConfig, trace: &Trace) -> Option<Trace> {
    let source = &scan.file_source;
    let passage = match source.projection() {
        Some(projection) => Passage::of_projection(projection),
        None => Passage::unobstructed(columns_of(source.table_schema().table_schema())),
    };
    passage.unless_limited(plan).follow(trace)
}

/// The file scan that `plan` runs, whether stock or deferred.
pub(super) fn file_scan(plan: &Arc<dyn ExecutionPlan>) -> Option<&FileScanConfig> {
    match DeferredScan::of(plan) {
        Some(scan) => Some(&scan.template),
        None => plan
            .downcast_ref::<DataSourceExec>()?
            .data_source()
            .downcast_ref(),
    }
}

/// For each column of the scan's table, the partition column that it is, if any.
pub(super) fn partition_columns(scan: &DeferredScan) -> Exprs {
    let fields = scan.template.table_partition_cols().clone();
    let schema = Schema::new(fields);
    let levels = (0..schema.fields().len()).map(|level| Some(column(&schema, level)));
    std::iter::repeat_n(None, scan.file_column_count())
        .chain(levels)
        .collect()
}
