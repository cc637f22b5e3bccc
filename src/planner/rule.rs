//! Places the planner among DataFusion's rules.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;

use super::size::Sizes;
use super::{below_join, join_order, repeats, rollup, top_ranks, totals};
use crate::plan::Plan;
use crate::prunable::FindScan;
use crate::settings::{DppOptions, is_distributed};

const NAME: &str = "CostBasedPlanner";
/// Integer keys that span no more than this are joined through an array, which takes four bytes for each.
const ARRAY_JOIN_SPAN: usize = 1 << 20;

pub(crate) fn install(
    mut builder: SessionStateBuilder,
    find_scan: FindScan,
) -> SessionStateBuilder {
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    if rules.iter().any(|rule| rule.name() == NAME) {
        return builder;
    }
    let join_selection = rules
        .iter()
        .position(|rule| rule.name() == JoinSelection::new().name());
    rules.insert(
        join_selection.map_or(0, |at| at + 1),
        Arc::new(CostBasedPlanner { find_scan }),
    );

    let execution = &mut builder
        .config()
        .get_or_insert_default()
        .options_mut()
        .execution;
    let span = &mut execution.perfect_hash_join_small_build_threshold;
    if *span
        == ConfigOptions::default()
            .execution
            .perfect_hash_join_small_build_threshold
    {
        *span = ARRAY_JOIN_SPAN;
    }
    builder
}

#[derive(Debug)]
struct CostBasedPlanner {
    find_scan: FindScan,
}

impl PhysicalOptimizerRule for CostBasedPlanner {
    fn optimize(&self, mut plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let options = DppOptions::of(config);
        let sizes = &Sizes::new(self.find_scan, &options);
        if options.share_subplans && !is_distributed(config) {
            plan = totals::merge(plan, sizes)?;
            plan = repeats::share(plan, sizes, config)?;
        }
        if options.reorder_joins && config.optimizer.join_reordering {
            plan = join_order::reorder(plan, sizes, config)?;
        }
        if options.aggregate_early {
            plan = rollup::from_finest_groups(plan, sizes)?;
            plan = below_join::aggregate_inputs(plan, sizes)?;
        }
        if options.rank_early && !is_distributed(config) {
            plan = top_ranks::keep_best_rows(plan, sizes)?;
        }
        Ok(plan)
    }

    fn name(&self) -> &str {
        NAME
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_planner_follows_join_selection() {
        let state = install(SessionStateBuilder::new(), |_| None).build();
        let names = Vec::from_iter(state.physical_optimizers().iter().map(|rule| rule.name()));
        let neighbours = [JoinSelection::new().name().to_owned(), NAME.to_owned()];
        assert!(names.windows(2).any(|pair| pair == neighbours), "{names:?}");
    }
}
