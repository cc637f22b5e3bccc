//! Plan time: finds which joins can prune which scans, and wires them together.

mod bounds;
mod cost;
mod cycles;
mod dynamic_filters;
mod edges;
mod extended;
mod extremes;
mod fallible;
mod join;
mod lineage;
mod passage;
mod rewrite;
mod trace;
mod tree;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

pub(crate) use bounds::{lacks_bounds, show_bounds_to_join_selection};
pub(crate) use cost::stored_size;

use crate::exec::{DeferredScan, Pruning};
use crate::{DppOptions, KeyCollectExec};

/// The physical optimizer rule that lets joins and scalar subqueries prune the directories of
/// [`PartitionedListingTable`](crate::PartitionedListingTable)s.
///
/// For `sales JOIN days ON sales.day = days.day WHERE days.holiday`, it wraps the filtered `days`
/// in a [`KeyCollectExec`], and makes the scan of `sales` wait for those days before it lists
/// any partition.
///
/// It belongs after DataFusion's own rules, when join sides and limits are settled. It changes no
/// node's schema, ordering or partitioning. Added on its own, it prunes just as well, but
/// DataFusion then chooses join sides without the tables' estimated value ranges.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion_dpp::datafusion::execution::SessionStateBuilder;
/// # use datafusion_dpp::DynamicPartitionPruning;
/// let state = SessionStateBuilder::new()
///     .with_default_features()
///     .with_physical_optimizer_rule(Arc::new(DynamicPartitionPruning::new()))
///     .build();
/// ```
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct DynamicPartitionPruning;

impl DynamicPartitionPruning {
    pub(crate) const NAME: &'static str = "DynamicPartitionPruning";

    /// Creates the rule. It reads [`DppOptions`] from each query's session.
    pub fn new() -> Self {
        Self
    }
}

impl PhysicalOptimizerRule for DynamicPartitionPruning {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !plan.exists(|node| Ok(DeferredScan::of(node).is_some()))? {
            return Ok(plan);
        }
        // A view is planned on its own first, and other rules have rearranged it since.
        let plan = remove_pruning(plan)?;
        let plan = dynamic_filters::remove_misplaced(&tree::Tree::new(plan))?;
        let options = DppOptions::of(config);
        if !options.enabled {
            return Ok(plan);
        }
        let tree = tree::Tree::new(Arc::clone(&plan));
        let mut graph = edges::Graph::find(&tree, config);
        if graph.live_edges().any(|edge| edge.source.is_some()) {
            let sized = tree::Tree::new(bounds::with_bounds(plan, true)?);
            cost::remove_costly_edges(&mut graph, &sized, &options);
            cycles::break_cycles(&mut graph, &sized);
        }
        graph.remove_dead_links();
        rewrite::apply(&graph, &tree)
    }

    fn name(&self) -> &str {
        Self::NAME
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// `plan` without collectors, and with scans that wait for nothing.
pub(crate) fn remove_pruning(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|node| {
        if let Some(collector) = node.downcast_ref::<KeyCollectExec>() {
            return Ok(Transformed::yes(Arc::clone(collector.input())));
        }
        Ok(
            match DeferredScan::of(&node).filter(|scan| !scan.pruning.is_empty()) {
                Some(scan) => Transformed::yes(scan.with_pruning(Pruning::default())),
                None => Transformed::no(node),
            },
        )
    })
    .data()
}
