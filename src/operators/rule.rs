//! Puts the stand-ins into a plan, and takes them out again.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::partial_sort::PartialSortExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};

use super::aggregate::{Aggregate, without_gathering};
use super::join::Join;
use super::memory_table::counted_inputs;
use super::sort::Sort;
use super::stand_in::{Operator, StandIn};
use super::top_rows::for_top_n;
use super::window::{Way, Window};
use super::window_totals::WindowTotals;
use crate::optimizer::Tree;
use crate::plan::Plan;
use crate::settings::{DppOptions, is_distributed};

pub(crate) fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    if rules
        .iter()
        .any(|rule| rule.name() == StockOperators.name())
    {
        return builder;
    }
    rules.insert(0, Arc::new(StockOperators));
    builder.with_physical_optimizer_rule(Arc::new(OwnOperators))
}

#[derive(Debug)]
struct OwnOperators;

impl PhysicalOptimizerRule for OwnOperators {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !DppOptions::of(config).own_operators || is_distributed(config) {
            return Ok(plan);
        }
        let tree = Tree::new(Arc::clone(&plan), |_| None);
        if tree
            .ids()
            .any(|id| tree[id].plan.boundedness().is_unbounded())
        {
            return Ok(plan);
        }
        with_stand_ins(&tree)
    }

    fn name(&self) -> &str {
        "OwnOperators"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A view is planned by itself first, and its plan then passes through every rule again.
#[derive(Debug)]
struct StockOperators;

impl PhysicalOptimizerRule for StockOperators {
    fn optimize(&self, plan: Plan, _config: &ConfigOptions) -> Result<Plan> {
        with_stock_operators(plan)
    }

    fn name(&self) -> &str {
        "StockOperators"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

pub(crate) fn with_stock_operators(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| match node.downcast_ref::<StandIn>() {
        Some(stand_in) => stand_in.to_stock().map(Transformed::yes),
        None => Ok(Transformed::no(node)),
    })
    .data()
}

fn with_stand_ins(tree: &Tree) -> Result<Plan> {
    // Whether anything relies on the order of a node's rows. The caller can, if they come in one stream.
    let mut keeps_order = vec![tree[0].plan.output_partitioning().partition_count() == 1];
    keeps_order.resize(tree.ids().len(), false);
    let mut windows = Vec::with_capacity(tree.ids().len());
    for id in tree.ids() {
        let window = Window::of(&tree[id].plan, keeps_order[id]);
        let needs = match &window {
            Some(window) => vec![keeps_order[id] || window.way == Way::Sorted],
            None => needs_input_order(&tree[id].plan, keeps_order[id]),
        };
        for (child, is_needed) in tree[id].children.iter().zip(needs) {
            keeps_order[*child] = is_needed;
        }
        windows.push(window);
    }

    let mut rebuilt = Vec::from_iter(tree.ids().map(|id| Arc::clone(&tree[id].plan)));
    for (id, window) in windows.into_iter().enumerate().rev() {
        let (stock, keeps_order) = (Arc::clone(&tree[id].plan), keeps_order[id]);
        let children = tree[id].children.iter();
        let mut inputs = Vec::from_iter(children.map(|child| Arc::clone(&rebuilt[*child])));
        rebuilt[id] = if let Some(window) = window {
            let skips_sort =
                !keeps_order && window.way != Way::Sorted && is_full_sort(stock.children()[0]);
            if skips_sort {
                inputs[0] = Arc::clone(inputs[0].children()[0]);
            }
            let operator: Arc<dyn Operator> = match window.way {
                Way::Totals => Arc::new(WindowTotals::try_new(&window)?),
                Way::Hashed | Way::Sorted => Arc::new(window),
            };
            StandIn::plan(stock, operator, inputs, keeps_order, skips_sort)
        } else {
            let inputs = counted_inputs(&stock, inputs).into_iter();
            let inputs = inputs
                .map(|input| for_top_n(&stock, without_gathering(&stock, input)?))
                .collect::<Result<Vec<_>>>()?;
            let stock = replace_children_if_necessary(stock, inputs.clone())?;
            match Aggregate::of(&stock)?
                .or_else(|| Join::of(&stock))
                .or_else(|| Sort::of(&stock))
            {
                Some(operator) => StandIn::plan(stock, operator, inputs, keeps_order, false),
                None => stock,
            }
        };
    }
    Ok(rebuilt.swap_remove(0))
}

fn is_full_sort(plan: &Plan) -> bool {
    plan.is::<SortExec>() && plan.fetch().is_none()
}

/// For each input of `plan`, whether its order matters, given whether `plan` `keeps_order` for the nodes above.
fn needs_input_order(plan: &Plan, keeps_order: bool) -> Vec<bool> {
    if plan.is::<SortExec>() || plan.is::<PartialSortExec>() {
        return vec![plan.is::<PartialSortExec>()];
    }
    let maintains = plan.maintains_input_order();
    // A grouping asks for the order that its input happens to have, and can do without it.
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let mut calls = aggregate.aggr_expr().iter();
        let has_ordered_call = calls.any(|call| !call.order_bys().is_empty());
        return vec![has_ordered_call || (keeps_order && maintains[0])];
    }
    let is_limit = plan.fetch().is_some() || plan.is::<GlobalLimitExec>();
    // A union can owe its order to an input without saying so.
    let is_ordered = plan.output_ordering().is_some();
    let inputs = plan.required_input_ordering().into_iter().zip(maintains);
    inputs
        .map(|(required, maintains)| {
            required.is_some() || ((maintains || is_ordered) && (keeps_order || is_limit))
        })
        .collect()
}
