//! Places the workarounds among DataFusion's rules. All but one touch only plans that have a scan
//! of ours.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizerContext;
use datafusion::physical_plan::ExecutionPlan;

use super::{
    estimated_bounds, merge_join_projection, misplaced_dynamic_filter, misplaced_static_filter,
    padded_constant, piecewise_outer_join,
};
use crate::optimizer::Tree;
use crate::prunable::{FindScan, has_scan};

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
    rules.insert(0, Arc::new(AddFences(find_scan)));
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
    misplaced_dynamic_filter::remove_unsound(&Tree::new(plan, find_scan))
}

#[derive(Debug)]
struct AddFences(FindScan);

impl PhysicalOptimizerRule for AddFences {
    fn optimize(&self, plan: Plan, _config: &ConfigOptions) -> Result<Plan> {
        // A wrapped provider's own plan shows no sign of us, and must not hang either.
        let plan = piecewise_outer_join::use_nested_loops(plan)?;
        if !has_scan(&plan, self.0) {
            return Ok(plan);
        }
        plan.transform_up(|node| {
            let node = padded_constant::hide_constants(node)?;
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

impl Guarded {
    fn around(&self, plan: Plan, rule: &dyn Fn(Plan) -> Result<Plan>) -> Result<Plan> {
        match has_scan(&plan, self.find_scan) {
            true => (self.guard)(plan, self.find_scan, rule),
            false => rule(plan),
        }
    }
}

impl PhysicalOptimizerRule for Guarded {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.around(plan, &|plan| self.inner.optimize(plan, config))
    }

    fn optimize_with_context(
        &self,
        plan: Plan,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Plan> {
        self.around(plan, &|plan| {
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
