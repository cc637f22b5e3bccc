//! The optimizer's passes, in order.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;

use super::tree::{NodeId, Tree};
use super::{cost, cycles, edges, join_hints, rewrite};
use crate::collect::KeyCollectExec;
use crate::plan::{Plan, replace_nodes};
use crate::prunable::{FindScan, Pruning};
use crate::settings::DppOptions;

/// Adds collectors to a plan that has none, and makes its scans wait for them.
pub(crate) fn prune(plan: Plan, find_scan: FindScan, config: &ConfigOptions) -> Result<Plan> {
    let options = DppOptions::of(config);
    if !options.enabled {
        return Ok(plan);
    }
    let tree = Tree::new(Arc::clone(&plan), find_scan);
    let mut graph = edges::Graph::find(&tree, config);
    graph.remove_dead_links();
    if graph.live_edges().any(|edge| edge.source.is_some()) {
        let sized = Tree::new(with_estimated_bounds(plan, find_scan, true)?, find_scan);
        cost::remove_costly_edges(&mut graph, &sized, &options);
        cycles::break_cycles(&mut graph, &sized);
    }
    graph.remove_dead_links();
    let pruned = rewrite::apply(&graph, &tree)?;
    join_hints::remove_useless(&Tree::new(pruned, find_scan), config)
}

/// Each source of keys in `tree` with a scan whose partitions it could prune, directly or by a chain.
pub(crate) fn pruning_joins(tree: &Tree, config: &ConfigOptions) -> Vec<(NodeId, NodeId)> {
    let mut graph = edges::Graph::find(tree, config);
    graph.remove_dead_links();
    let mut scans = vec![BTreeSet::new(); graph.sources.len()];
    for edge in graph
        .live_edges()
        .filter(|edge| !edge.is_by_statistics() && !edge.is_by_rows())
    {
        let reached = match edge.target {
            edges::Target::Scan(scan) => BTreeSet::from([scan]),
            edges::Target::Source(lower) => scans[lower].clone(),
        };
        edge.source
            .into_iter()
            .for_each(|source| scans[source].extend(&reached));
    }
    let sources = graph.sources.iter().zip(scans);
    sources
        .flat_map(|(source, scans)| scans.into_iter().map(|scan| (source.node, scan)))
        .collect()
}

/// `plan` without collectors, and with scans that wait for nothing.
pub(crate) fn remove_pruning(plan: Plan, find_scan: FindScan) -> Result<Plan> {
    replace_nodes(plan, |node| match node.downcast_ref::<KeyCollectExec>() {
        Some(collector) => Some(Arc::clone(collector.input())),
        None => {
            let scan = find_scan(node).filter(|scan| !scan.pruning().is_empty())?;
            Some(scan.with_pruning(Pruning::default()))
        }
    })
}

/// `plan` without the filters that test rows, which a cluster's workers could not apply.
pub(crate) fn without_row_filters(plan: Plan, find_scan: FindScan) -> Result<Plan> {
    replace_nodes(plan, |node| match node.downcast_ref::<KeyCollectExec>() {
        Some(collector) => {
            (collector.source().only_filters_rows()).then(|| Arc::clone(collector.input()))
        }
        None => {
            let scan = find_scan(node).filter(|scan| !scan.pruning().row_filters.is_empty())?;
            Some(scan.with_pruning(Pruning {
                row_filters: vec![],
                ..scan.pruning().clone()
            }))
        }
    })
}

/// Every node above a scan is rebuilt, and forgets what it concluded from the old statistics.
pub(crate) fn with_estimated_bounds(
    plan: Plan,
    find_scan: FindScan,
    visible: bool,
) -> Result<Plan> {
    replace_nodes(plan, |node| {
        Some(
            find_scan(node)?
                .as_file_scan()?
                .with_estimated_bounds(visible),
        )
    })
}
