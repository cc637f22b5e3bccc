//! Places the workarounds among DataFusion's rules.
//!
//! They guard every plan of the session, since that of a wrapped provider may show no sign of us.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizerContext;
use datafusion::physical_optimizer::topk_aggregation::TopKAggregation;

use super::nanosecond_overflow::CompareInMicroseconds;
use super::{
    equal_times, estimated_bounds, filter_below_total, huge_limit, nested_dynamic_filter,
    null_equal_keys,
};
use crate::plan::{Plan, Rewritten};
use crate::prunable::FindScan;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;
type Guard = fn(Plan, FindScan, &dyn Fn(Plan) -> Result<Plan>) -> Result<Plan>;

/// Each faulty rule, and the guard that it needs.
fn guards() -> [(Rule, Guard); 3] {
    [
        (
            Arc::new(JoinSelection::new()),
            estimated_bounds::with_bounds_shown,
        ),
        (Arc::new(TopKAggregation::new()), |plan, _, rule| {
            huge_limit::unless_limit_is_large(plan, rule)
        }),
        (
            Arc::new(FilterPushdown::new_post_optimization()),
            |plan, _, rule| nested_dynamic_filter::unless_keys_are_nested(plan, rule),
        ),
    ]
}

/// Puts a guard around each of the faulty `rules` that has none yet.
pub(crate) fn install(rules: &mut [Rule], find_scan: FindScan) {
    for (faulty, guard) in guards() {
        for rule in rules.iter_mut() {
            if rule.name() == faulty.name() && !is_guarded(rule) {
                let inner = Arc::clone(rule);
                *rule = Arc::new(Guarded {
                    inner,
                    guard,
                    find_scan,
                });
            }
        }
    }
}

fn is_guarded(rule: &Rule) -> bool {
    (rule.as_ref() as &dyn Any).is::<Guarded>()
}

/// Adds the workarounds for logical plans, which must come before any constant is evaluated.
pub(crate) fn install_logical(rules: &mut Vec<Arc<dyn OptimizerRule + Send + Sync>>) {
    if !rules
        .iter()
        .any(|rule| rule.name() == CompareInMicroseconds.name())
    {
        rules.insert(0, Arc::new(CompareInMicroseconds));
        let guards: [(&dyn OptimizerRule, LogicalGuard); 3] = [
            (
                &CommonSubexprEliminate::new(),
                equal_times::unless_zones_differ,
            ),
            (
                &ExtractEquijoinPredicate::new(),
                null_equal_keys::with_nulls_excluded,
            ),
            (
                &PushDownFilter::new(),
                filter_below_total::unless_above_total,
            ),
        ];
        for (faulty, guard) in guards {
            for rule in rules.iter_mut().filter(|rule| rule.name() == faulty.name()) {
                *rule = Arc::new(GuardedLogical(Arc::clone(rule), guard));
            }
        }
    }
}

type LogicalGuard = fn(LogicalPlan, &dyn Fn(LogicalPlan) -> Rewritten) -> Rewritten;

/// A [`Guarded`] for logical plans.
#[derive(Debug)]
struct GuardedLogical(Arc<dyn OptimizerRule + Send + Sync>, LogicalGuard);

impl OptimizerRule for GuardedLogical {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
        self.1(plan, &|plan| self.0.rewrite(plan, config))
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

#[cfg(test)]
mod tests {
    use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

    use super::*;

    #[test]
    fn datafusion_still_has_every_guarded_rule() {
        let mut rules = PhysicalOptimizer::new().rules;
        install(&mut rules, |_| None);
        for (faulty, _) in guards() {
            let is_found = |rule: &Rule| is_guarded(rule) && rule.name() == faulty.name();
            assert!(rules.iter().any(is_found), "{} is gone", faulty.name());
        }
    }
}
