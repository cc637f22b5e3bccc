//! Orders inner joins by cost, and chooses each hash join's build side.
//!
//! DataFusion joins in the order written. For `sales JOIN stock USING (item) JOIN promotions USING (promo)`,
//! it pairs each sale with all the stock of its item, and only then drops the sales without a promotion.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::joins::PartitionMode;

use super::join_graph::JoinGraph;
use super::join_search::Search;
use super::nodes::fresh_hash_join;
use super::size::Sizes;
use crate::plan::Plan;
use crate::settings::is_distributed;

/// Estimates are rough, so a change must cut the cost to this share of what it was.
const REQUIRED_GAIN: f64 = 0.9;

pub(super) fn reorder(plan: Plan, sizes: &Sizes, config: &ConfigOptions) -> Result<Plan> {
    if let Some(reordered) = reorder_inner_joins(&plan, sizes, config)? {
        return Ok(reordered);
    }
    let plan = plan
        .map_children(|child| reorder(child, sizes, config).map(Transformed::yes))?
        .data;
    choose_sides(plan, sizes, config)
}

fn reorder_inner_joins(plan: &Plan, sizes: &Sizes, config: &ConfigOptions) -> Result<Option<Plan>> {
    let Some((mut graph, written)) = JoinGraph::of(plan, sizes)? else {
        return Ok(None);
    };
    let Some(search) = Search::try_new(&graph, sizes) else {
        return Ok(None);
    };
    let written = search.with_best_sides(&written);
    let cheapest = search
        .cheapest()
        .filter(|best| sizes.is_forced || best.cost < REQUIRED_GAIN * written.cost);
    for input in &mut graph.inputs {
        input.plan = reorder(Arc::clone(&input.plan), sizes, config)?;
    }
    let mode = |build, probe| partition_mode(search.rows(build), search.rows(probe), config);
    let joins = graph.build(&cheapest.unwrap_or(written).order, &mode, &plan.schema())?;
    // The metadata of a join's schema depends on the order of its inputs.
    Ok(Some(if joins.schema() == plan.schema() {
        joins
    } else {
        Arc::clone(plan)
    }))
}

/// For any other hash join, such as an outer join.
fn choose_sides(plan: Plan, sizes: &Sizes, config: &ConfigOptions) -> Result<Plan> {
    let Some(join) = fresh_hash_join(&plan) else {
        return Ok(plan);
    };
    let Some((left, right)) = sizes.of(join.left()).zip(sizes.of(join.right())) else {
        return Ok(plan);
    };
    if join.join_type.supports_swap() && right.rows < REQUIRED_GAIN * left.rows {
        let swapped = join.swap_inputs(partition_mode(right.rows, left.rows, config))?;
        return Ok(if swapped.schema() == plan.schema() {
            swapped
        } else {
            plan
        });
    }
    join.builder()
        .with_partition_mode(partition_mode(left.rows, right.rows, config))
        .build_exec()
}

/// One hash table for all partitions spares shuffling the probe side, but one thread must build it.
fn partition_mode(build_rows: f64, probe_rows: f64, config: &ConfigOptions) -> PartitionMode {
    let partitions = config.execution.target_partitions;
    let small = config.optimizer.hash_join_single_partition_threshold_rows;
    let is_quicker =
        small > 0 && build_rows * partitions as f64 <= probe_rows && !is_distributed(config);
    match partitions == 1
        || !config.optimizer.repartition_joins
        || build_rows < small as f64
        || is_quicker
    {
        true => PartitionMode::CollectLeft,
        false => PartitionMode::Partitioned,
    }
}
