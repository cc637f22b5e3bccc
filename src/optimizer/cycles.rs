//! Removes edges until nothing can wait for itself.
//!
//! A scan waits for the keys of its sources. Keys wait for their source's rows, and for the keys
//! chained to them. Rows wait for the scans beneath. Any cycle of these waits is a deadlock.
//!
//! In `f JOIN g ON f.p = g.p`, each table could prune the other:
//!
//! ```text
//! scan of f ──▶ keys of g ──▶ scan of g ──▶ keys of f ──▶ scan of f
//!           (1)                         (2)
//! ```
//!
//! The plan's own waits, of a node for its children, form a tree. So every cycle has one of our
//! edges, here (1) and (2). Both are taken out, and then put back in order of usefulness, each
//! unless its end can already reach its start. So the second stays out. What is left has no cycle,
//! hence some scan waits for nothing, and so on up.
//!
//! A join's order of polling adds no wait: a scan that wants keys starts their source itself.

use std::collections::HashMap;

use petgraph::algo::{has_path_connecting, tarjan_scc};
use petgraph::graph::{DiGraph, NodeIndex};

use super::cost::usefulness;
use super::edges::{Edge, Graph, Target};
use super::tree::Tree;

pub(super) fn break_cycles(graph: &mut Graph, tree: &Tree) {
    let usefulness = usefulness(graph, tree);
    let live: Vec<_> = (0..graph.edges.len())
        .filter(|at| graph.edges[*at].is_live())
        .collect();
    let all = Waits::new(graph, tree, &live);
    let components = tarjan_scc(&all.graph).into_iter().enumerate();
    let component: HashMap<_, _> = components
        .flat_map(|(number, nodes)| nodes.into_iter().map(move |node| (node, number)))
        .collect();
    let (mut in_cycles, safe): (Vec<_>, Vec<_>) = live.into_iter().partition(|at| {
        let ends = all.ends(&graph.edges[*at]);
        ends.is_some_and(|(waiter, keys)| component[&waiter] == component[&keys])
    });

    // Take the edges of cycles back, the most useful first, unless one would close a cycle.
    // An edge to partitions is surer to skip something than one to statistics, and one to rows skips no read.
    let sureness = |at: &usize| {
        (
            !graph.edges[*at].is_by_rows(),
            !graph.edges[*at].is_by_statistics(),
        )
    };
    in_cycles.sort_by(|a, b| {
        (sureness(a).cmp(&sureness(b))).then(usefulness[*a].total_cmp(&usefulness[*b]))
    });
    let mut waits = Waits::new(graph, tree, &safe);
    for at in in_cycles.into_iter().rev() {
        match waits.ends(&graph.edges[at]) {
            Some((waiter, keys)) if !has_path_connecting(&waits.graph, keys, waiter, None) => {
                waits.graph.update_edge(waiter, keys, ());
            }
            _ => graph.edges[at].block("cycle: the source itself waits for this scan"),
        }
    }
}

/// One vertex for the output of each plan node, then one for the keys of each source.
struct Waits {
    graph: DiGraph<(), ()>,
    first_source: usize,
}

impl Waits {
    fn new(graph: &Graph, tree: &Tree, edges: &[usize]) -> Self {
        let mut waits = Self {
            graph: DiGraph::new(),
            first_source: tree.ids().len(),
        };
        for _ in 0..waits.first_source + graph.sources.len() {
            waits.graph.add_node(());
        }
        let on_children = tree
            .ids()
            .flat_map(|id| tree[id].children.iter().map(move |child| (id, *child)));
        let on_rows = (waits.first_source..).zip(graph.sources.iter().map(|source| source.node));
        for (waiter, awaited) in on_children.chain(on_rows) {
            waits
                .graph
                .add_edge(NodeIndex::new(waiter), NodeIndex::new(awaited), ());
        }
        for at in edges {
            if let Some((waiter, keys)) = waits.ends(&graph.edges[*at]) {
                waits.graph.add_edge(waiter, keys, ());
            }
        }
        waits
    }

    /// Who waits because of `edge`, and for what.
    fn ends(&self, edge: &Edge) -> Option<(NodeIndex, NodeIndex)> {
        let waiter = match edge.target {
            Target::Scan(scan) => scan,
            Target::Source(lower) => self.first_source + lower,
        };
        Some((
            NodeIndex::new(waiter),
            NodeIndex::new(self.first_source + edge.source?),
        ))
    }
}
