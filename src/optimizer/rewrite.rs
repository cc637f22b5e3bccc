//! Puts the surviving edges into the plan: collectors at their sources, filters in their scans.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr_common::physical_expr::fmt_sql;

use super::edges::{Edge, Graph, SourceId, Target};
use super::needs;
use super::tree::{NodeId, Tree};
use crate::collect::{KeyCollectExec, KeyInput, KeyRequest, PruningFilter, SharedSource};
use crate::keys::Exprs;
use crate::plan::Plan;
use crate::prunable::{Pruning, RowFilter};

pub(super) fn apply(graph: &Graph, tree: &Tree) -> Result<Plan> {
    let wiring = Wiring::new(graph);
    let mut pruning = wiring.pruning_by_scan();
    // Of two operators that need little of one scan, the upper one needs less.
    for (scan, needs) in tree.ids().rev().filter_map(|id| needs::find(tree, id)) {
        pruning.entry(scan).or_default().needs = needs;
    }
    for (scan, top) in tree.ids().filter_map(|id| needs::stored_top(tree, id)) {
        pruning.entry(scan).or_default().top = Some(top);
    }

    tree.rebuild(|id, mut plan| {
        if let Some((scan, pruning)) = (tree.find_scan)(&plan).zip(pruning.remove(&id)) {
            plan = scan.with_pruning(pruning);
        }
        let Some(source) = wiring.sources.get(&id) else {
            return plan;
        };
        let (keys, feeds) = wiring.describe_collector(id, tree);
        Arc::new(KeyCollectExec::new(plan, Arc::clone(source), keys, feeds))
    })
}

/// A source, the keys that an edge uses of it, and whether they test rows. Edges that agree on all share a request.
type RequestId = (SourceId, Exprs, bool);

struct Wiring<'a> {
    graph: &'a Graph,
    sources: HashMap<NodeId, Arc<SharedSource>>,
    inputs: HashMap<RequestId, Arc<KeyInput>>,
}

impl<'a> Wiring<'a> {
    fn new(graph: &'a Graph) -> Self {
        let mut wiring = Self {
            graph,
            sources: HashMap::new(),
            inputs: HashMap::new(),
        };
        let mut requests: BTreeMap<NodeId, Vec<RequestId>> = BTreeMap::new();
        for request in graph
            .live_edges()
            .filter_map(|edge| wiring.request_of(edge))
        {
            let requests = requests.entry(graph.sources[request.0].node).or_default();
            if !requests.contains(&request) {
                requests.push(request);
            }
        }
        for (number, (node, requests)) in requests.iter().enumerate() {
            let requests = requests.iter().map(|request| {
                let edges = graph
                    .live_edges()
                    .filter(|edge| edge.source == Some(request.0));
                KeyRequest {
                    condition: graph.sources[request.0].condition.clone(),
                    keys: request.1.clone(),
                    chained: wiring
                        .links_to(request)
                        .map(|link| link.traced.operands.clone())
                        .collect(),
                    tested_rows: edges
                        .filter_map(|edge| edge.traced.tested_rows)
                        .max()
                        .filter(|_| request.2),
                }
            });
            let source = SharedSource::new(number + 1, requests.collect());
            wiring.sources.insert(*node, Arc::new(source));
        }

        // An input holds the filters of the joins above it, whose sources come later in the graph.
        let mut top_down: Vec<_> = requests
            .values()
            .flat_map(|requests| requests.iter().enumerate())
            .collect();
        top_down.sort_by_key(|(_, (source, ..))| std::cmp::Reverse(*source));
        for (position, request) in top_down {
            let input = KeyInput {
                source: Arc::clone(&wiring.sources[&graph.sources[request.0].node]),
                request: position,
                chained: wiring
                    .links_to(request)
                    .map(|link| wiring.filter(link))
                    .collect(),
            };
            wiring.inputs.insert(request.clone(), Arc::new(input));
        }
        wiring
    }

    fn request_of(&self, edge: &Edge) -> Option<RequestId> {
        let source = edge.source?;
        let keys = self.graph.sources[source].keys.iter().enumerate();
        let used = keys.map(|(at, key)| key.clone().filter(|_| edge.traced.condition.uses_key(at)));
        Some((source, used.collect(), edge.is_by_rows()))
    }

    fn links_to(&self, request: &RequestId) -> impl Iterator<Item = &'a Edge> + use<'a> {
        let &(source, _, tests_rows) = request;
        self.graph
            .live_edges()
            .filter(move |edge| !tests_rows && edge.target == Target::Source(source))
    }

    fn filter(&self, edge: &Edge) -> PruningFilter {
        let input = self
            .request_of(edge)
            .map(|request| Arc::clone(&self.inputs[&request]));
        let mut description = self.graph.as_sql(edge);
        if let Some(input) = &input {
            description = format!("#{}: {description}", input.source.id);
            for link in &input.chained {
                description += &format!(" where ({})", link.description);
            }
        }
        PruningFilter {
            description,
            condition: edge.traced.condition.clone(),
            operands: edge.traced.operands.clone(),
            padded_rows: edge.traced.padded_rows.clone(),
            by_statistics: edge.is_by_statistics(),
            input,
        }
    }

    fn pruning_by_scan(&self) -> HashMap<NodeId, Pruning> {
        let mut scans: HashMap<NodeId, Pruning> = HashMap::new();
        for edge in &self.graph.edges {
            let Target::Scan(scan) = edge.target else {
                continue;
            };
            let is_extended = edge
                .source
                .is_some_and(|id| self.graph.sources[id].is_extended);
            match &edge.traced.blocked_by {
                None if edge.is_by_rows() => {
                    scans.entry(scan).or_default().row_filters.push(RowFilter {
                        keys: self.filter(edge),
                        keeps_groups_whole: !edge.traced.effects.tolerates_partial_groups(),
                    });
                }
                None => scans
                    .entry(scan)
                    .or_default()
                    .filters
                    .push(self.filter(edge)),
                Some(_) if is_extended || edge.is_by_rows() => {}
                Some(reason) => {
                    let refusal = format!("{} ({reason})", self.graph.as_sql(edge));
                    let pruning = scans.entry(scan).or_default();
                    match edge.is_by_statistics() {
                        true => pruning.stored_refusals.push(refusal),
                        false => pruning.refusals.push(refusal),
                    }
                }
            }
        }
        scans
    }

    /// The keys of the collector at `node`, and their users.
    fn describe_collector(&self, node: NodeId, tree: &Tree) -> (String, String) {
        let (mut keys, mut users) = (vec![], vec![]);
        for edge in self.graph.live_edges() {
            let request = self
                .request_of(edge)
                .filter(|(id, ..)| self.graph.sources[*id].node == node);
            let Some((_, used, _)) = request else {
                continue;
            };
            keys.extend(
                used.iter()
                    .flatten()
                    .map(|key| fmt_sql(key.as_ref()).to_string()),
            );
            users.extend(match edge.target {
                Target::Source(lower) => Some(format!(
                    "#{}",
                    self.sources[&self.graph.sources[lower].node].id
                )),
                Target::Scan(scan) => tree.scan(scan).map(|scan| {
                    let name = scan.table_name();
                    name.rsplit('/').next().unwrap_or_default().to_owned()
                }),
            });
        }
        (distinct_list(keys), distinct_list(users))
    }
}

fn distinct_list(mut items: Vec<String>) -> String {
    items.sort();
    items.dedup();
    items.join(", ")
}
