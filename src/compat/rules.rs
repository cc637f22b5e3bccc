//! Places the workarounds among DataFusion's rules.
//!
//! They guard every plan of the session, since that of a wrapped provider may show no sign of us.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::optimizer::OptimizerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizerContext;
use datafusion::physical_optimizer::topk_aggregation::TopKAggregation;
use datafusion::physical_plan::ExecutionPlan;

use super::huge_limit::DropUnreachableLimits;
use super::nanosecond_overflow::CompareInMicroseconds;
use super::zone_cast::KeepZoneCasts;
use super::{
    dictionary_join_key, estimated_bounds, forgotten_order, grouping_set_constant, huge_limit,
    merge_join_projection, misplaced_dynamic_filter, misplaced_static_filter, padded_constant,
    piecewise_outer_join, union_constant,
};
use crate::optimizer::Tree;
use crate::prunable::FindScan;

type Plan = Arc<dyn ExecutionPlan>;
type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;
type Guard = fn(Plan, FindScan, &dyn Fn(Plan) -> Result<Plan>) -> Result<Plan>;

/// Adds the workarounds to `rules`, which must end in one that calls [`repair`].
pub(crate) fn install(rules: &mut Vec<Rule>, find_scan: FindScan) {
    if is_installed(rules) {
        return;
    }
    for rule in rules.iter_mut() {
        let guard: Guard = if rule.name() == JoinSelection::new().name() {
            estimated_bounds::with_bounds_shown
        } else if rule.name() == FilterPushdown::new().name() {
            |plan, _, rule| misplaced_static_filter::with_shared_names_fenced(plan, rule)
        } else if rule.name() == TopKAggregation::new().name() {
            |plan, _, rule| huge_limit::unless_limit_is_large(plan, rule)
        } else {
            continue;
        };
        let inner = Arc::clone(rule);
        *rule = Arc::new(Guarded {
            inner,
            guard,
            find_scan,
        });
    }
    rules.insert(0, Arc::new(AddFences));
}

/// Adds the workarounds for logical plans, which must come before any constant is evaluated.
pub(crate) fn install_logical(rules: &mut Vec<Arc<dyn OptimizerRule + Send + Sync>>) {
    if !rules
        .iter()
        .any(|rule| rule.name() == CompareInMicroseconds.name())
    {
        rules.insert(0, Arc::new(KeepZoneCasts));
        rules.insert(0, Arc::new(CompareInMicroseconds));
        rules.insert(0, Arc::new(DropUnreachableLimits));
    }
}

pub(crate) fn is_installed(rules: &[Rule]) -> bool {
    rules
        .iter()
        .any(|rule| (rule.as_ref() as &dyn Any).is::<AddFences>())
}

/// Takes the fences away once DataFusion's rules have run, and undoes what none could prevent.
pub(crate) fn repair(plan: Plan, find_scan: FindScan) -> Result<Plan> {
    let plan = padded_constant::FENCE.remove(plan)?;
    let plan = merge_join_projection::FENCE.remove(plan)?;
    let plan = union_constant::FENCE.remove(plan)?;
    let plan = forgotten_order::restore_sorts(plan)?;
    misplaced_dynamic_filter::remove_unsound(&Tree::new(plan, find_scan))
}

#[derive(Debug)]
struct AddFences;

impl PhysicalOptimizerRule for AddFences {
    fn optimize(&self, plan: Plan, _config: &ConfigOptions) -> Result<Plan> {
        let plan = piecewise_outer_join::use_nested_loops(plan)?;
        plan.transform_up(|node| {
            let node =
                grouping_set_constant::spell_out_sets(dictionary_join_key::join_on_values(node)?)?;
            let node = union_constant::hide_constants(padded_constant::hide_constants(node)?);
            Ok(Transformed::yes(
                merge_join_projection::hold_back_projections(node),
            ))
        })
        .data()
    }

    fn name(&self) -> &str {
        "AddFences"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// One of DataFusion's rules, under its own name, with steps before and after it.
#[derive(Debug)]
struct Guarded {
    inner: Rule,
    guard: Guard,
    find_scan: FindScan,
}

impl PhysicalOptimizerRule for Guarded {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        (self.guard)(plan, self.find_scan, &|plan| {
            self.inner.optimize(plan, config)
        })
    }

    fn optimize_with_context(
        &self,
        plan: Plan,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Plan> {
        (self.guard)(plan, self.find_scan, &|plan| {
            self.inner.optimize_with_context(plan, context)
        })
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn schema_check(&self) -> bool {
        self.inner.schema_check()
    }
}
