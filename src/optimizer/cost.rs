//! Removes the edges whose source is too large, or costs more than it can save.

use datafusion::physical_plan::{ExecutionPlanProperties, StatisticsArgs, StatisticsContext};

use super::edges::{Edge, Graph, Source, Target};
use super::tree::{NodeId, Tree};
use crate::plan::Plan;
use crate::prunable::{FindScan, stock_file_size};
use crate::settings::DppOptions;

/// A source that scans no more than this is always worth starting early.
const SMALL_SCAN: f64 = (8 << 20) as f64;
/// The bytes that could be read in the time that opening one file takes.
pub(crate) const FILE_COST: f64 = (256 << 10) as f64;
/// Skipping by statistics is less sure than by partitions, so it must save this many times what it costs.
const STATISTICS_MARGIN: f64 = 4.0;
/// The bytes of more rows than a calendar has.
const MANY_ROWS: usize = 4 << 20;
/// The assumed size of a value whose type has no fixed width.
const VARIABLE_WIDTH: usize = 16;

pub(super) fn remove_costly_edges(graph: &mut Graph, tree: &Tree, options: &DppOptions) {
    remove_costly_links(graph, tree, options);
    let mut savings = vec![0.0; graph.sources.len()];
    let Graph { sources, edges } = graph;
    for edges in edges.chunk_by_mut(|a, b| a.source == b.source) {
        let Some(id) = edges[0].source else { continue };
        for edge in edges
            .iter_mut()
            .filter(|edge| edge.is_live() && options.min_skipped_size > 0)
        {
            if let Some(saving) = edge.traced.skippable_bytes
                && STATISTICS_MARGIN * cost_of_keys(&sources[id], tree) > saving
            {
                edge.block("size: the source is too large for what its keys could skip");
            }
        }
        let live = edges.iter().filter(|edge| edge.is_live());
        let saving: f64 = live.map(|edge| saving_of(edge, tree, &savings)).sum();
        if !edges.iter().any(Edge::is_live) {
            continue;
        }
        match objection(&sources[id], saving, tree, options) {
            Some(reason) => edges.iter_mut().for_each(|edge| edge.block(&reason)),
            None => savings[id] = saving,
        }
    }
    graph.remove_dead_links();
}

/// A link tests each row of the lower source. If those are many, and their keys skip no directory, a filter on the rows
/// of their scan does the same for less.
fn remove_costly_links(graph: &mut Graph, tree: &Tree, options: &DppOptions) {
    let mut is_worth_a_link = vec![!options.filter_rows; graph.sources.len()];
    for edge in graph
        .live_edges()
        .filter(|edge| !edge.is_by_statistics() && !edge.is_by_rows())
    {
        edge.source
            .inspect(|source| is_worth_a_link[*source] = true);
    }
    for edge in &mut graph.edges {
        if let Target::Source(lower) = edge.target
            && !is_worth_a_link[lower]
            && estimated_bytes(&tree[graph.sources[lower].node].plan) > Some(MANY_ROWS)
        {
            edge.block("size: the lower source has too many rows");
        }
    }
}

/// What it adds to a plan to take the keys of `source`: holding its rows and, unless its join reads it first
/// anyway, waiting for its scans. A text file has no estimate of its rows, so its size stands in for them.
fn cost_of_keys(source: &Source, tree: &Tree) -> f64 {
    let scanned = Scanned::below(tree, source.node);
    let rows = estimated_bytes(&tree[source.node].plan).map_or(scanned.bytes, |bytes| bytes as f64);
    rows + if source.is_build_side {
        0.0
    } else {
        scanned.cost()
    }
}

fn objection(source: &Source, saving: f64, tree: &Tree, options: &DppOptions) -> Option<String> {
    let plan = &tree[source.node].plan;
    if plan.boundedness().is_unbounded() {
        return Some("size: the source is unbounded".to_owned());
    }
    if let Some(bytes) = estimated_bytes(plan).filter(|bytes| *bytes > options.max_data_size) {
        return Some(format!(
            "size: the source's estimated {bytes} bytes exceed dpp.max_data_size"
        ));
    }
    let scanned = Scanned::below(tree, source.node);
    if scanned.has_unknown_leaf && tree[source.node].may_be_cut_short && !source.is_build_side {
        return Some(
            "size: the source may be endless, and a limit needs only part of it".to_owned(),
        );
    }
    // Any source but a build side gives up the dynamic filter that its join would have given it.
    let is_free = source.is_build_side || scanned.bytes <= SMALL_SCAN;
    let pays = is_free || (!source.is_extended && scanned.cost() < saving);
    (!pays).then(|| "size: scanning the source first costs more than pruning can save".to_owned())
}

/// For each edge, the most that it can save for what its source costs.
pub(super) fn usefulness(graph: &Graph, tree: &Tree) -> Vec<f64> {
    let mut savings = vec![0.0; graph.sources.len()];
    let of_edge = |edge: &Edge| {
        let saving = saving_of(edge, tree, &savings);
        let Some(id) = edge.source.filter(|_| edge.is_live()) else {
            return saving;
        };
        savings[id] += saving;
        let source = &graph.sources[id];
        // Of two sources that scan alike, the one with fewer rows has the fewer keys.
        let rows = estimated_bytes(&tree[source.node].plan).unwrap_or(0) as f64;
        let head_start = if source.is_build_side { 2.0 } else { 1.0 };
        head_start * saving / (1.0 + Scanned::below(tree, source.node).cost() + rows)
    };
    graph.edges.iter().map(of_edge).collect()
}

fn saving_of(edge: &Edge, tree: &Tree, savings: &[f64]) -> f64 {
    match edge.target {
        Target::Scan(scan) => {
            (edge.traced.skippable_bytes).unwrap_or_else(|| Scanned::below(tree, scan).cost())
        }
        Target::Source(lower) => savings[lower],
    }
}

/// The size of `plan`'s output, where its statistics tell.
fn estimated_bytes(plan: &Plan) -> Option<usize> {
    let statistics = StatisticsContext::new()
        .compute(plan.as_ref(), &StatisticsArgs::new())
        .ok()?;
    let schema = plan.schema();
    let widths = schema
        .fields()
        .iter()
        .map(|f| f.data_type().primitive_width().unwrap_or(VARIABLE_WIDTH));
    // `total_byte_size` often counts columns that a projection has dropped.
    Some(
        statistics
            .num_rows
            .get_value()?
            .saturating_mul(widths.sum()),
    )
}

/// What the leaves of a subtree read. An aggregate's small output would hide it.
#[derive(Default)]
struct Scanned {
    bytes: f64,
    files: f64,
    has_unknown_leaf: bool,
}

impl Scanned {
    fn below(tree: &Tree, id: NodeId) -> Self {
        let mut total = Self::default();
        for leaf in tree[id]
            .subtree
            .clone()
            .filter(|id| tree[*id].children.is_empty())
        {
            let plan = &tree[leaf].plan;
            let stored = stored_size(plan, tree.find_scan);
            // Only the projected columns are read.
            let sizes = [stored.map(|(_, bytes)| bytes), estimated_bytes(plan)];
            let bytes = sizes.into_iter().flatten().min();
            total.has_unknown_leaf |= bytes.is_none();
            total.bytes += bytes.unwrap_or(0) as f64;
            total.files += stored.map_or(0, |(files, _)| files) as f64;
        }
        total
    }

    fn cost(&self) -> f64 {
        self.bytes + self.files * FILE_COST
    }
}

/// The number of files that `leaf` reads, and their bytes.
pub(crate) fn stored_size(leaf: &Plan, find_scan: FindScan) -> Option<(usize, usize)> {
    find_scan(leaf).map_or_else(|| stock_file_size(leaf), |scan| scan.stored_size())
}
