//! Computes grouping sets from their finest grouping.
//!
//! For `ROLLUP (year, month)`, DataFusion groups each input row three times. Here it is grouped once, and it
//! is the far fewer groups that are repeated for each set:
//!
//! ```text
//! final aggregate by year, month, id
//!   merge by CASE WHEN has_year THEN year END, CASE WHEN has_month THEN month END, id
//!     cross join
//!       the sets: (true, true, 0), (true, false, 1), (false, false, 3)
//!       first stage by year, month
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};

use super::nodes::{Functions, Plan, mergeable_stage, project};
use super::size::Sizes;
use crate::compat::for_each_set;
use crate::keys::{column, equal_means_identical, is_repeatable};

/// The finest grouping must leave at most this share of the rows.
const MAX_GROUPS: f64 = 0.5;

pub(super) fn from_finest_groups(plan: Plan, sizes: &Sizes) -> Result<Plan> {
    plan.transform_up(|node| {
        match mergeable_stage(&node).filter(|stage| is_worth_it(stage, sizes)) {
            Some(stage) => expand(stage).map(Transformed::yes),
            None => Ok(Transformed::no(node)),
        }
    })
    .data()
}

fn is_worth_it(stage: &AggregateExec, sizes: &Sizes) -> bool {
    let (sets, keys, input) = (
        stage.group_expr().groups(),
        stage.group_expr().input_exprs(),
        stage.input(),
    );
    let are_plain = || {
        keys.iter().all(|key| {
            is_repeatable(key)
                && key
                    .data_type(&input.schema())
                    .is_ok_and(|t| equal_means_identical(&t))
        })
    };
    let shrinks = || {
        sizes
            .of(input)
            .is_some_and(|size| size.groups(&keys) <= MAX_GROUPS * size.rows)
    };
    sets.len() > 1 && !keys.is_empty() && are_plain() && (sizes.is_forced || shrinks())
}

fn expand(stage: &AggregateExec) -> Result<Plan> {
    let (grouping, Functions { calls, filters }) = (stage.group_expr(), Functions::of(stage));
    let aggregate = |mode, grouping, filters, input| -> Result<Plan> {
        Ok(Arc::new(AggregateExec::try_new(
            mode,
            grouping,
            calls.clone(),
            filters,
            input,
            stage.input_schema(),
        )?))
    };
    let finest = PhysicalGroupBy::new_single(grouping.expr().to_vec());
    let finest = aggregate(
        AggregateMode::Partial,
        finest,
        filters,
        Arc::clone(stage.input()),
    )?;
    let schema = finest.schema();
    let keys = grouping
        .expr()
        .iter()
        .enumerate()
        .map(|(at, (_, name))| (column(&schema, at), name.clone()));
    let states = (grouping.expr().len()..schema.fields().len()).map(|at| column(&schema, at));
    for_each_set(stage, finest, keys.collect(), |keys, repeated| {
        let columns = keys.into_iter().map(|(key, _)| key).chain(states).collect();
        let repeated = project(repeated, columns, &stage.schema())?;
        aggregate(
            AggregateMode::PartialReduce,
            grouping.as_final(),
            vec![None; calls.len()],
            repeated,
        )
    })
}
