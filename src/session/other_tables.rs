//! A first pass for the tables that are not ours.
//!
//! A wrapped provider that no join prunes must get its own plan back before DataFusion's rules run,
//! or it would miss their pushdowns. But only after them is it known which joins prune. So the rules
//! are first tried on a copy of the plan.
//!
//! Neither such a provider nor a stock table keeps a node of ours that could say why it is not
//! pruned. The reasons go into a node at the root, which the next rule removes again. Only
//! `EXPLAIN VERBOSE`, which prints the plan after each rule, ever shows it.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use super::notes::{NotesExec, RemoveNotes};
use crate::optimizer::Join;
use crate::plan::Plan;
use crate::provider::LateScanExec;
use crate::prunable::{PrunableScan, RULE_NAME, stock_file_scan};

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(super) fn install(rules: &mut Vec<Rule>) {
    if !rules.iter().any(is_this_rule) {
        rules.splice(
            0..0,
            [Arc::new(PlanOtherTables) as Rule, Arc::new(RemoveNotes)],
        );
    }
}

fn is_this_rule(rule: &Rule) -> bool {
    (rule.as_ref() as &dyn Any).is::<PlanOtherTables>()
}

#[derive(Debug)]
struct PlanOtherTables;

impl PhysicalOptimizerRule for PlanOtherTables {
    fn optimize(&self, mut plan: Plan, _config: &ConfigOptions) -> Result<Plan> {
        let mut notes = Vec::from_iter(advice_on_stock_tables(&plan)?);
        if let Some(first) = late_scans(&plan).first().and_then(as_late_scan) {
            // If the trial fails, so will the real run, which can word the error.
            let tried =
                trial(Arc::clone(&plan), first.session()).map_or(vec![], |plan| late_scans(&plan));
            let tried: Vec<_> = tried.iter().filter_map(as_late_scan).collect();
            let restored = plan.transform_up(|node| {
                let Some(scan) = as_late_scan(&node) else {
                    return Ok(Transformed::no(node));
                };
                let mut copies = tried
                    .iter()
                    .filter(|copy| Arc::ptr_eq(copy.own_plan(), scan.own_plan()));
                if copies
                    .clone()
                    .any(|copy| !copy.pruning().filters.is_empty())
                {
                    return Ok(Transformed::no(node));
                }
                let refusals = copies
                    .next()
                    .into_iter()
                    .flat_map(|copy| &copy.pruning().refusals);
                notes.extend(refusals.map(|reason| format!("{}: {reason}", scan.table_name())));
                Ok(Transformed::yes(Arc::clone(scan.own_plan())))
            });
            plan = restored.data()?;
        }
        Ok(NotesExec::above(plan, notes))
    }

    fn name(&self) -> &str {
        "PlanOtherTables"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn advice_on_stock_tables(plan: &Plan) -> Result<Option<String>> {
    const ADVICE: &str = "a stock ListingTable lists before any key is known; call \
        convert_listing_tables, or open it with register_partitioned";
    let is_partitioned = |node: &Plan| {
        Ok(stock_file_scan(node).is_some_and(|scan| !scan.table_partition_cols().is_empty()))
    };
    let is_joined =
        plan.exists(is_partitioned)? && plan.exists(|node| Ok(Join::of(node).is_some()))?;
    Ok(is_joined.then(|| ADVICE.to_owned()))
}

/// `plan` after the session's rules from this one up to the one that prunes.
fn trial(mut plan: Plan, session: &SessionState) -> Result<Plan> {
    let rules = session.physical_optimizers().iter();
    for rule in rules.skip_while(|rule| !is_this_rule(rule)).skip(1) {
        plan = rule.optimize(plan, session.config_options())?;
        if rule.name() == RULE_NAME {
            break;
        }
    }
    Ok(plan)
}

fn as_late_scan(plan: &Plan) -> Option<&LateScanExec> {
    plan.downcast_ref()
}

fn late_scans(plan: &Plan) -> Vec<Plan> {
    let mut scans = vec![];
    let _ = plan.apply(|node| {
        scans.extend(as_late_scan(node).map(|_| Arc::clone(node)));
        Ok(TreeNodeRecursion::Continue)
    });
    scans
}
