//! Follows a pruning filter down a plan, to the scans and join inputs that it applies to.
//!
//! Columns are followed by position, never by name. Each node restates the filter over its input:
//!
//! ```text
//! HashJoinExec: on=[(k, month), (w, total)]      month = k AND total = w
//!   AggregateExec: by month, sum(v) AS total     month = k           `total` is no grouping key
//!     ProjectionExec: p / 31 AS month            p / 31 = k
//!       HashJoinExec: f JOIN g ON f.p = g.p      f.p / 31 = k, and also g.p / 31 = k
//!         scan of f, scan of g                   both are pruned
//! ```
//!
//! A part that cannot pass is left out, so the filter only ever keeps more. An operator that is not
//! on the allow-list of [`ColumnMapping`] blocks it.
//!
//! A filter can also end at an input of a lower join, which makes a *chain*. In
//! `(f JOIN d ON p = k) JOIN w ON d.week = w.week`, `w` says nothing about a column of `f`. But rows
//! of `d` with other weeks are bound to be discarded, so their `k` need not count among the keys
//! that prune `f`. The lower join still gets all of `d`; only its keys are narrowed.

use super::column_mapping::{ColumnMapping, completes_groups, is_union};
use super::join::{Join, LEFT, RIGHT, Restate, Side, other};
use super::traced_filter::TracedFilter;
use super::tree::{NodeId, Tree};
use crate::keys::Exprs;
use crate::plan::Plan;

/// A place where a filter can be of use.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Destination {
    /// A node without inputs. The filter is over its output.
    Leaf(NodeId),
    /// An input of a lower join. The filter can narrow the keys that this input gives the other.
    JoinInput(NodeId, Side),
}

/// Every destination at or below `start` that `traced`, a filter of `start`'s output, can reach.
pub(crate) fn follow(
    tree: &Tree,
    start: NodeId,
    traced: TracedFilter,
) -> Vec<(Destination, TracedFilter)> {
    let mut destinations = vec![];
    let mut waiting = vec![(start, traced)];
    while let Some((id, traced)) = waiting.pop() {
        let node = &tree[id];
        if node.children.is_empty() {
            destinations.push((Destination::Leaf(id), traced));
        } else if let Some(join) = Join::of(&node.plan) {
            let traced = match node.plan.fetch() {
                Some(_) => traced.blocked(format!("blocked by the limit in {}", node.plan.name())),
                None => traced,
            };
            let adds_forbidden_rows =
                |side| !traced.effects.tolerates_new_rows() && join.reacts_to_losing(side);
            for side in [LEFT, RIGHT] {
                for mut inner in into_join_input(&join, side, &traced) {
                    if adds_forbidden_rows(side) {
                        inner = inner
                            .blocked("blocked by an expression that could fail on unmatched rows");
                    }
                    // A chain drops rows of the other side, and only some of those that fail.
                    if inner.blocked_by.is_none()
                        && inner.effects.tolerates_partial_groups()
                        && !adds_forbidden_rows(other(side))
                        && !is_carried_whole(&join, other(side), &traced)
                    {
                        let mut link = inner.clone();
                        link.effects
                            .invent_rows_if(join.reacts_to_losing(other(side)));
                        destinations.push((Destination::JoinInput(id, side), link));
                    }
                    inner.effects.invent_rows_if(join.reacts_to_losing(side));
                    waiting.push((node.children[side], inner.below(&node.plan)));
                }
            }
        } else {
            let mut traced = traced;
            if is_union(&node.plan) && !traced.effects.tolerates_partial_groups() {
                // Its branches may be pruned unequally.
                traced =
                    traced.blocked("blocked by an expression that could fail on part of a group");
            } else if completes_groups(&node.plan) {
                traced.effects.pass_grouping();
            }
            for &child in &node.children {
                let inner = ColumnMapping::of(&node.plan, &tree[child].plan).follow(&traced);
                waiting.extend(inner.map(|traced| (child, traced.below(&node.plan))));
            }
        }
    }
    destinations
}

fn into_join_input(join: &Join, side: Side, traced: &TracedFilter) -> Vec<TracedFilter> {
    let restated = |own_columns, equal_keys| {
        let how = Restate {
            own_columns,
            equal_keys,
        };
        traced.with_operands(join.restate(&traced.operands, side, how))
    };
    // A row whose key fails the filter can only match rows that fail it too.
    let carries_keys = join.can_prune(side);
    let filters = if join.pads(side) {
        // A padded row has NULLs for these columns but keeps the other side's keys, so the two
        // kinds of operand must not share a filter.
        let own = restated(true, false).and_then(|own| own.padded(&join.schemas[side]));
        [own, restated(false, carries_keys)]
    } else {
        [restated(true, carries_keys), None]
    };
    filters.into_iter().flatten().collect()
}

/// Whether the join's equalities take all of `traced` to `side`, which makes a chain needless.
fn is_carried_whole(join: &Join, side: Side, traced: &TracedFilter) -> bool {
    let how = Restate {
        own_columns: !join.pads(side),
        equal_keys: join.can_prune(side),
    };
    let carried = join.restate(&traced.operands, side, how);
    carried.iter().flatten().count() == traced.operands.iter().flatten().count()
}

/// `traced` over the columns of the table that `scan` reads, given the scan's `outputs`.
pub(crate) fn over_table(
    scan: &Plan,
    outputs: Exprs,
    traced: &TracedFilter,
) -> Option<TracedFilter> {
    ColumnMapping::of_projection(outputs)
        .unless_limited(scan)
        .follow(traced)
}
