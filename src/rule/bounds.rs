//! Shows a scan's estimated minima and maxima to the rules that size joins, and to no others.
//!
//! Without them DataFusion picks ruinous join sides. But its `FilterExec` takes bounds for facts:
//! if the samples' greatest `a` is 10, it concludes that `a >= 10` makes `a` a constant, and a
//! later rule then drops `ORDER BY a`.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_plan::ExecutionPlan;

use super::join::Join;
use crate::exec::DeferredScan;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Wraps the join selection among `rules`, unless it is wrapped already.
pub(crate) fn show_bounds_to_join_selection(rules: &mut [Rule]) {
    for rule in rules.iter_mut().filter(|rule| lacks_bounds(rule)) {
        *rule = Arc::new(WithEstimatedBounds(Arc::clone(rule)));
    }
}

pub(crate) fn lacks_bounds(rule: &Rule) -> bool {
    // Rules cannot be downcast, so ours is known by how it prints.
    rule.name() == JoinSelection::new().name()
        && !format!("{rule:?}").starts_with(stringify!(WithEstimatedBounds))
}

#[derive(Debug)]
struct WithEstimatedBounds(Rule);

impl PhysicalOptimizerRule for WithEstimatedBounds {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !plan.exists(|node| Ok(Join::of(node).is_some()))? {
            return self.0.optimize(plan, config);
        }
        with_bounds(self.0.optimize(with_bounds(plan, true)?, config)?, false)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

/// Every node above a scan is rebuilt, and forgets what it concluded from the old statistics.
pub(super) fn with_bounds(
    plan: Arc<dyn ExecutionPlan>,
    visible: bool,
) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|node| {
        Ok(match DeferredScan::of(&node) {
            Some(scan) => Transformed::yes(scan.with_bounds(visible)),
            None => Transformed::no(node),
        })
    })
    .data()
}
