//! Every way in which a plan's joins and subqueries could prune its scans.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt, split_conjunction};
use datafusion::physical_plan::filter::FilterExec;

use super::column_mapping::only_moves_rows;
use super::extended::earlier_inputs;
use super::join::{Join, LEFT, RIGHT, Side, other};
use super::lineage::{Destination, follow, over_table};
use super::rows::by_rows;
use super::stored::by_statistics;
use super::traced_filter::TracedFilter;
use super::tree::{NodeId, Tree};
use crate::keys::{Condition, Exprs, columns_of};
use crate::prunable::PrunableScan;
use crate::settings::DppOptions;

pub(super) type SourceId = usize;

#[derive(Default)]
pub(super) struct Graph {
    pub(super) sources: Vec<Source>,
    pub(super) edges: Vec<Edge>,
}

/// A join input whose keys could prune.
pub(super) struct Source {
    /// The node to collect.
    pub(super) node: NodeId,
    pub(super) keys: Exprs,
    /// The join's whole condition.
    pub(super) condition: Condition,
    /// Whether its join reads it whole before the other input anyway.
    pub(super) is_build_side: bool,
    /// Whether it stands in for a later join's input.
    pub(super) is_extended: bool,
}

pub(super) struct Edge {
    /// `None` for a predicate with a scalar subquery, which needs no collector.
    pub(super) source: Option<SourceId>,
    pub(super) target: Target,
    /// The edge is live as long as this is not blocked.
    pub(super) traced: TracedFilter,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Target {
    Scan(NodeId),
    /// A link in a chain: the filter chooses which rows of a lower source yield keys.
    Source(SourceId),
}

impl Edge {
    pub(super) fn is_live(&self) -> bool {
        self.traced.blocked_by.is_none()
    }

    pub(super) fn is_by_statistics(&self) -> bool {
        self.traced.skippable_bytes.is_some()
    }

    pub(super) fn is_by_rows(&self) -> bool {
        self.traced.tested_rows.is_some()
    }

    pub(super) fn block(&mut self, reason: &str) {
        self.traced
            .blocked_by
            .get_or_insert_with(|| reason.to_owned());
    }
}

/// The source that each join input is, where it may prune the other input.
type Inputs = HashMap<(NodeId, Side), SourceId>;

impl Graph {
    /// Edges come in bottom-up order: a source's own edges are before any edge that targets it.
    pub(super) fn find(tree: &Tree, config: &ConfigOptions) -> Self {
        let options = &DppOptions::of(config);
        let mut graph = Self::default();
        let mut inputs = Inputs::new();
        for id in tree.ids().rev() {
            let node = &tree[id];
            if let Some(join) = Join::of(&node.plan) {
                for side in [LEFT, RIGHT] {
                    graph.add_join_input(tree, (id, side), &join, &mut inputs, options);
                }
            } else if let Some(filter) = node.plan.downcast_ref::<FilterExec>() {
                let traced = subquery_conjuncts(filter.predicate())
                    .and_then(|part| TracedFilter::of_predicate(&part, &filter.input().schema()));
                let destinations = traced
                    .into_iter()
                    .flat_map(|traced| follow(tree, node.children[0], traced.below(&node.plan)));
                let reached = graph.targets(tree, destinations, &inputs, options);
                graph.add_subquery_edges(reached);
            } else if let Some(scan) = tree.scan(id) {
                let traced = pushed_down_subqueries(scan, config);
                graph.add_subquery_edges(traced.map(|traced| (Target::Scan(id), traced)));
            }
        }
        graph
    }

    fn add_join_input(
        &mut self,
        tree: &Tree,
        (id, side): (NodeId, Side),
        join: &Join,
        inputs: &mut Inputs,
        options: &DppOptions,
    ) {
        let Some((mut traced, keys)) = join.filter_of(other(side)) else {
            return;
        };
        if join.null_aware {
            traced = traced.blocked("join type: NOT IN depends on every row");
        } else if !join.can_prune(other(side)) {
            traced = traced.blocked(format!(
                "join type: a {} join keeps this side's unmatched rows",
                join.kind
            ));
        } else if tree[id].repeats {
            traced = traced.blocked("blocked by a recursive query");
        }
        let (is_live, condition) = (traced.blocked_by.is_none(), traced.condition.clone());
        let reached = self.targets(
            tree,
            follow(
                tree,
                tree[id].children[other(side)],
                traced.below(&tree[id].plan),
            ),
            inputs,
            options,
        );
        if reached.is_empty() {
            return;
        }

        let earlier = match is_live && options.extended {
            true => earlier_inputs(tree, tree[id].children[side], &keys),
            false => vec![],
        };
        if is_live {
            inputs.insert((id, side), self.sources.len());
        }
        for (join_id, side, keys) in [(id, side, keys)].into_iter().chain(earlier) {
            let is_extended = join_id != id;
            let is_build_side =
                side == LEFT && Join::of(&tree[join_id].plan).is_some_and(|j| j.builds_left);
            for (target, traced) in &reached {
                let traced = traced
                    .with_keys(&keys)
                    .filter(|t| is_build_side || t.tested_rows.is_none())
                    .filter(|t| !is_extended || t.blocked_by.is_none());
                self.edges.extend(traced.map(|traced| Edge {
                    source: Some(self.sources.len()),
                    target: *target,
                    traced,
                }));
            }
            self.sources.push(Source {
                node: below_row_movers(tree, tree[join_id].children[side]),
                keys,
                condition: condition.clone(),
                is_build_side,
                is_extended,
            });
        }
    }

    fn add_subquery_edges(&mut self, reached: impl IntoIterator<Item = (Target, TracedFilter)>) {
        for (target, traced) in reached {
            if traced.condition.filter.as_ref().is_some_and(has_subquery) {
                self.edges.push(Edge {
                    source: None,
                    target,
                    traced,
                });
            }
        }
    }

    fn targets(
        &self,
        tree: &Tree,
        destinations: impl IntoIterator<Item = (Destination, TracedFilter)>,
        inputs: &Inputs,
        options: &DppOptions,
    ) -> Vec<(Target, TracedFilter)> {
        let target = |(destination, mut traced): (Destination, TracedFilter)| match destination {
            Destination::Leaf(id) => {
                let scan = tree.scan(id)?;
                let of_table = over_table(&tree[id].plan, scan.outputs(), &traced)?;
                let filters = [
                    usable_by(scan, &of_table),
                    by_statistics(scan, &of_table, options),
                    by_rows(&tree[id].plan, scan, &traced, options),
                ];
                Some(filters.map(|traced| Some((Target::Scan(id), traced?))))
            }
            Destination::JoinInput(id, side) => {
                let lower = *inputs.get(&(id, side))?;
                // The lower join discards the rows that its own keys invent, but not those that
                // narrower keys do.
                let invents = self.live_edges().any(|edge| {
                    edge.source == Some(lower)
                        && !edge.is_by_rows()
                        && edge.traced.effects.may_invent_rows()
                });
                traced.effects.invent_rows_if(invents);
                (!invents || traced.effects.tolerates_new_rows()).then_some([
                    Some((Target::Source(lower), traced)),
                    None,
                    None,
                ])
            }
        };
        destinations
            .into_iter()
            .filter_map(target)
            .flatten()
            .flatten()
            .collect()
    }

    pub(super) fn as_sql(&self, edge: &Edge) -> String {
        let keys = edge
            .source
            .map(|source| self.sources[source].keys.as_slice());
        edge.traced.describe(keys.unwrap_or_default())
    }

    pub(super) fn live_edges(&self) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(|edge| edge.is_live())
    }

    /// Drops the links to sources that prune nothing. The keys that test rows are never narrowed by a link.
    pub(super) fn remove_dead_links(&mut self) {
        let mut prunes = vec![false; self.sources.len()];
        self.edges.retain(|edge| {
            let leads_somewhere = match edge.target {
                Target::Scan(_) => true,
                Target::Source(lower) => prunes[lower],
            };
            if let Some(source) = edge.source {
                prunes[source] |= leads_somewhere && edge.is_live() && !edge.is_by_rows();
            }
            leads_somewhere
        });
    }
}

/// Collecting below a sort or a shuffle gets the same keys sooner, and buffers the rows once.
fn below_row_movers(tree: &Tree, mut id: NodeId) -> NodeId {
    while only_moves_rows(&tree[id].plan) && tree[id].plan.fetch().is_none() {
        id = tree[id].children[0];
    }
    id
}

/// What is left of a filter on a table's columns that `scan` can prune by.
fn usable_by(scan: &dyn PrunableScan, traced: &TracedFilter) -> Option<TracedFilter> {
    let mut columns = columns_of(&scan.table_schema());
    for (at, column) in columns.iter_mut().enumerate() {
        column.take_if(|_| !scan.is_prunable(at));
    }
    let traced = traced.through(&columns)?;
    Some(match scan.can_use(&traced.condition, &traced.operands) {
        true => traced,
        false => traced.blocked("shape: the table takes only lists and ranges of a column"),
    })
}

/// The subquery conjuncts of a filter that `scan` applies in place of a `FilterExec`.
fn pushed_down_subqueries(scan: &dyn PrunableScan, config: &ConfigOptions) -> Option<TracedFilter> {
    let files = scan
        .as_file_scan()
        .filter(|files| files.applies_its_filter(config))?;
    let part = subquery_conjuncts(&files.config().file_source.filter()?)?;
    usable_by(
        scan,
        &TracedFilter::of_predicate(&part, &scan.table_schema())?,
    )
}

/// The conjuncts with a scalar subquery, which `TableProvider::scan` never sees.
fn subquery_conjuncts(predicate: &PhysicalExprRef) -> Option<PhysicalExprRef> {
    conjunction_opt(
        split_conjunction(predicate)
            .into_iter()
            .filter(|e| has_subquery(e))
            .map(Arc::clone),
    )
}

fn has_subquery(expr: &PhysicalExprRef) -> bool {
    matches!(expr.exists(|e| Ok(e.is::<ScalarSubqueryExpr>())), Ok(true))
}
