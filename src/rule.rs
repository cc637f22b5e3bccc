//! The public rule, and the kinds of scan that it knows.

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::optimizer;
use crate::plan::Plan;
use crate::provider::LateScanExec;
use crate::prunable::{PrunableScan, RULE_NAME, has_scan};
use crate::scan::DeferredScan;

/// The one place that names each kind of prunable scan.
pub(crate) fn find_scan(plan: &Plan) -> Option<&dyn PrunableScan> {
    let deferred: Option<&dyn PrunableScan> = DeferredScan::of(plan).map(|scan| scan as _);
    deferred.or_else(|| Some(plan.downcast_ref::<LateScanExec>()?))
}

/// The physical optimizer rule that lets joins and scalar subqueries prune the directories of
/// [`PartitionedListingTable`](crate::PartitionedListingTable)s, and hand their keys to
/// [`PrunableTable`](crate::PrunableTable)s.
///
/// For `sales JOIN days ON sales.day = days.day WHERE days.holiday`, it wraps the filtered `days`
/// in a [`KeyCollectExec`](crate::KeyCollectExec), and makes the scan of `sales` wait for those days before it lists
/// any partition.
///
/// It belongs after DataFusion's own rules, when join sides and limits are final. It changes no
/// node's schema, ordering or partitioning. Added on its own, it prunes just as well, but
/// DataFusion then chooses join sides without the tables' estimated value ranges, and some of its
/// own faults are not prevented.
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
    /// Creates the rule. It reads [`DppOptions`](crate::DppOptions) from each query's session.
    pub fn new() -> Self {
        Self
    }
}

impl PhysicalOptimizerRule for DynamicPartitionPruning {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !has_scan(&plan, find_scan) {
            return Ok(plan);
        }
        // A view is planned on its own first, and other rules have rearranged it since.
        let plan = optimizer::remove_pruning(plan, find_scan)?;
        optimizer::prune(plan, find_scan, config)
    }

    fn name(&self) -> &str {
        RULE_NAME
    }

    fn schema_check(&self) -> bool {
        true
    }
}
