//! Every way in which a plan's joins and subqueries could prune its scans.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_plan::filter::FilterExec;

use super::extended::earlier_inputs;
use super::join::{Join, LEFT, RIGHT, Side, other};
use super::lineage::{Stop, follow, partition_columns};
use super::passage::only_moves_rows;
use super::trace::{Exprs, Trace, both};
use super::tree::{NodeId, Tree};
use crate::DppOptions;
use crate::exec::DeferredScan;
use crate::keys::Condition;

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
    pub(super) trace: Trace,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Target {
    Scan(NodeId),
    /// A link in a chain: the test chooses which rows of a lower source yield keys.
    Source(SourceId),
}

impl Edge {
    pub(super) fn is_live(&self) -> bool {
        self.trace.blocked_by.is_none()
    }

    pub(super) fn block(&mut self, reason: &str) {
        self.trace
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
                let trace = subquery_test(filter.predicate())
                    .and_then(|test| Trace::of_predicate(&test, &filter.input().schema()));
                let stops = trace
                    .into_iter()
                    .flat_map(|trace| follow(tree, node.children[0], trace.below(&node.plan)));
                let reached = graph.targets(tree, stops, &inputs);
                graph.add_subquery_edges(reached);
            } else if let Some(scan) = DeferredScan::of(&node.plan)
                && applies_its_filter(scan, config)
            {
                graph.add_subquery_edges(
                    pushed_down_test(scan).map(|trace| (Target::Scan(id), trace)),
                );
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
        let Some((mut trace, keys)) = join.test_of(other(side)) else {
            return;
        };
        if join.null_aware {
            trace = trace.blocked("join type: NOT IN depends on every row");
        } else if !join.can_prune(other(side)) {
            trace = trace.blocked(format!(
                "join type: a {} join keeps this side's unmatched rows",
                join.kind
            ));
        } else if tree[id].repeats {
            trace = trace.blocked("blocked by a recursive query");
        }
        let (is_live, condition) = (trace.blocked_by.is_none(), trace.condition.clone());
        let reached = self.targets(
            tree,
            follow(
                tree,
                tree[id].children[other(side)],
                trace.below(&tree[id].plan),
            ),
            inputs,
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
            for (target, trace) in &reached {
                let trace = trace
                    .with_keys(&keys)
                    .filter(|t| !is_extended || t.blocked_by.is_none());
                self.edges.extend(trace.map(|trace| Edge {
                    source: Some(self.sources.len()),
                    target: *target,
                    trace,
                }));
            }
            self.sources.push(Source {
                node: below_row_movers(tree, tree[join_id].children[side]),
                keys,
                condition: condition.clone(),
                is_build_side: side == LEFT
                    && Join::of(&tree[join_id].plan).is_some_and(|j| j.builds_left),
                is_extended,
            });
        }
    }

    fn add_subquery_edges(&mut self, reached: impl IntoIterator<Item = (Target, Trace)>) {
        for (target, trace) in reached {
            if trace.condition.filter.as_ref().is_some_and(has_subquery) {
                self.edges.push(Edge {
                    source: None,
                    target,
                    trace,
                });
            }
        }
    }

    fn targets(
        &self,
        tree: &Tree,
        stops: impl IntoIterator<Item = (Stop, Trace)>,
        inputs: &Inputs,
    ) -> Vec<(Target, Trace)> {
        let target = |(stop, mut trace): (Stop, Trace)| match stop {
            Stop::Scan(id) => {
                let levels = partition_columns(DeferredScan::of(&tree[id].plan)?);
                Some((Target::Scan(id), trace.through(&levels)?))
            }
            Stop::JoinInput(id, side) => {
                let lower = *inputs.get(&(id, side))?;
                // The lower join discards the rows that its own keys invent, but not those that
                // narrower keys do.
                let invents = self
                    .live_edges()
                    .any(|edge| edge.source == Some(lower) && edge.trace.may_invent_rows);
                trace.may_invent_rows |= invents;
                (!invents || !trace.forbids_new_rows).then_some((Target::Source(lower), trace))
            }
        };
        stops.into_iter().filter_map(target).collect()
    }

    pub(super) fn live_edges(&self) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(|edge| edge.is_live())
    }

    /// Drops the links to sources that prune nothing.
    pub(super) fn remove_dead_links(&mut self) {
        let mut prunes = vec![false; self.sources.len()];
        self.edges.retain(|edge| {
            let leads_somewhere = match edge.target {
                Target::Scan(_) => true,
                Target::Source(lower) => prunes[lower],
            };
            if let Some(source) = edge.source {
                prunes[source] |= leads_somewhere && edge.is_live();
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

/// Whether the scan takes the place of a `FilterExec`.
fn applies_its_filter(scan: &DeferredScan, config: &ConfigOptions) -> bool {
    let format = scan.table.format.downcast_ref::<ParquetFormat>();
    config.execution.parquet.pushdown_filters
        || format.is_some_and(|f| f.options().global.pushdown_filters)
}

/// The subquery conjuncts of the filter that was pushed into `scan`, over its partition columns.
fn pushed_down_test(scan: &DeferredScan) -> Option<Trace> {
    let source = &scan.template.file_source;
    let test = subquery_test(&source.filter()?)?;
    Trace::of_predicate(&test, source.table_schema().table_schema())?
        .through(&partition_columns(scan))
}

/// The conjuncts with a scalar subquery, which `TableProvider::scan` never sees.
fn subquery_test(predicate: &PhysicalExprRef) -> Option<PhysicalExprRef> {
    both(
        split_conjunction(predicate)
            .into_iter()
            .filter(|e| has_subquery(e))
            .map(Arc::clone),
    )
}

fn has_subquery(expr: &PhysicalExprRef) -> bool {
    matches!(expr.exists(|e| Ok(e.is::<ScalarSubqueryExpr>())), Ok(true))
}
