//! Puts the surviving edges into the plan: collectors at their sources, probes in their scans.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::ExecutionPlan;

use super::edges::{Edge, Graph, SourceId, Target};
use super::extremes;
use super::trace::Exprs;
use super::tree::{NodeId, Tree};
use crate::KeyCollectExec;
use crate::exec::{Channel, DeferredScan, Feed, Probe, Pruning, Tap};

pub(super) fn apply(graph: &Graph, tree: &Tree) -> Result<Arc<dyn ExecutionPlan>> {
    let wiring = Wiring::new(graph, tree);
    let mut pruning = wiring.pruning_by_scan();
    for (scan, extremes) in tree.ids().filter_map(|id| extremes::find(tree, id)) {
        pruning.entry(scan).or_default().extremes = extremes;
    }

    tree.rebuild(|id, mut plan| {
        if let Some((scan, pruning)) = DeferredScan::of(&plan).zip(pruning.remove(&id)) {
            plan = scan.with_pruning(pruning);
        }
        let Some(channel) = wiring.channels.get(&id) else {
            return plan;
        };
        let (keys, feeds) = wiring.describe_collector(id, tree);
        Arc::new(KeyCollectExec::new(plan, Arc::clone(channel), keys, feeds))
    })
}

/// A source with the keys that an edge uses of it. Edges that agree on both share a tap.
type TapId = (SourceId, Exprs);

struct Wiring<'a> {
    graph: &'a Graph,
    channels: HashMap<NodeId, Arc<Channel>>,
    feeds: HashMap<TapId, Arc<Feed>>,
}

impl<'a> Wiring<'a> {
    fn new(graph: &'a Graph, tree: &Tree) -> Self {
        let mut wiring = Self {
            graph,
            channels: HashMap::new(),
            feeds: HashMap::new(),
        };
        let mut taps: BTreeMap<NodeId, Vec<TapId>> = BTreeMap::new();
        for tap in graph.live_edges().filter_map(|edge| wiring.tap_of(edge)) {
            let taps = taps.entry(graph.sources[tap.0].node).or_default();
            if !taps.contains(&tap) {
                taps.push(tap);
            }
        }
        for (number, (node, taps)) in taps.iter().enumerate() {
            let taps = taps.iter().map(|(source, keys)| Tap {
                condition: graph.sources[*source].condition.clone(),
                keys: keys.clone(),
                chained: wiring
                    .links_to(*source)
                    .map(|link| link.trace.operands.clone())
                    .collect(),
            });
            let channel = Channel::new(number + 1, taps.collect(), tree[*node].may_be_reread);
            wiring.channels.insert(*node, Arc::new(channel));
        }

        // A feed holds the probes of the joins above it, whose sources come later in the graph.
        let mut top_down: Vec<_> = taps
            .values()
            .flat_map(|taps| taps.iter().enumerate())
            .collect();
        top_down.sort_by_key(|(_, (source, _))| std::cmp::Reverse(*source));
        for (position, tap) in top_down {
            let feed = Feed {
                channel: Arc::clone(&wiring.channels[&graph.sources[tap.0].node]),
                tap: position,
                chained: wiring
                    .links_to(tap.0)
                    .map(|link| wiring.probe(link))
                    .collect(),
            };
            wiring.feeds.insert(tap.clone(), Arc::new(feed));
        }
        wiring
    }

    fn tap_of(&self, edge: &Edge) -> Option<TapId> {
        let source = edge.source?;
        let keys = self.graph.sources[source].keys.iter().enumerate();
        let used = keys.map(|(at, key)| key.clone().filter(|_| edge.trace.condition.uses_key(at)));
        Some((source, used.collect()))
    }

    fn links_to(&self, source: SourceId) -> impl Iterator<Item = &'a Edge> + use<'a> {
        self.graph
            .live_edges()
            .filter(move |edge| edge.target == Target::Source(source))
    }

    fn probe(&self, edge: &Edge) -> Probe {
        let feed = self.tap_of(edge).map(|tap| Arc::clone(&self.feeds[&tap]));
        let mut description = self.test_as_sql(edge);
        if let Some(feed) = &feed {
            description = format!("#{}: {description}", feed.channel.id);
            for link in &feed.chained {
                description += &format!(" where ({})", link.description);
            }
        }
        Probe {
            description,
            condition: edge.trace.condition.clone(),
            operands: edge.trace.operands.clone(),
            padded_rows: edge.trace.padded_rows.clone(),
            feed,
        }
    }

    fn test_as_sql(&self, edge: &Edge) -> String {
        let keys = edge
            .source
            .map(|source| self.graph.sources[source].keys.as_slice());
        edge.trace.describe(keys.unwrap_or_default())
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
            match &edge.trace.blocked_by {
                None => scans.entry(scan).or_default().probes.push(self.probe(edge)),
                Some(_) if is_extended => {}
                Some(reason) => {
                    let refusal = format!("{} ({reason})", self.test_as_sql(edge));
                    scans.entry(scan).or_default().refusals.push(refusal);
                }
            }
        }
        scans
    }

    /// The keys of the collector at `node`, and their users.
    fn describe_collector(&self, node: NodeId, tree: &Tree) -> (String, String) {
        let (mut keys, mut users) = (vec![], vec![]);
        for edge in self.graph.live_edges() {
            let tap = self
                .tap_of(edge)
                .filter(|(id, _)| self.graph.sources[*id].node == node);
            let Some((_, used)) = tap else { continue };
            keys.extend(
                used.iter()
                    .flatten()
                    .map(|key| fmt_sql(key.as_ref()).to_string()),
            );
            users.extend(match edge.target {
                Target::Source(lower) => Some(format!(
                    "#{}",
                    self.channels[&self.graph.sources[lower].node].id
                )),
                Target::Scan(scan) => DeferredScan::of(&tree[scan].plan).map(|scan| {
                    let name = scan.table.layout.location.root().filename();
                    name.unwrap_or("/").to_owned()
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
