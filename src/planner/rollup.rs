//! Computes grouping sets from their finest grouping.
//!
//! For `ROLLUP (year, month)`, DataFusion groups each input row three times. Here it is grouped once, and it
//! is the far fewer groups that are repeated for each set:
//!
//! ```text
//! final aggregate by year, month, id
//!   union
//!     merge by CASE WHEN has_year THEN year END, CASE WHEN has_month THEN month END, id
//!       cross join
//!         the sets: (true, true, 0), (true, false, 1), (false, false, 3)
//!         first stage by year, month
//!     the original first stage over no rows, which gives the grand total of an empty input
//! ```

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::physical_expr::expressions::case;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::union::UnionExec;

use super::nodes::{Functions, Plan, mergeable_stage, project};
use super::size::Sizes;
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
    // A set that is given twice has further bits in its id.
    let is_simple = sets.len() > 1
        && (1..64).contains(&keys.len())
        && HashSet::<_>::from_iter(sets).len() == sets.len();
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
    is_simple && are_plain() && (sizes.is_forced || shrinks())
}

fn expand(stage: &AggregateExec) -> Result<Plan> {
    let (grouping, output, input) = (
        stage.group_expr(),
        stage.schema(),
        Arc::clone(stage.input()),
    );
    let (keys, Functions { calls, filters }) = (grouping.expr().len(), Functions::of(stage));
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
    let no_rows = Arc::new(EmptyExec::new(input.schema()));
    let empty_total = aggregate(
        AggregateMode::Partial,
        grouping.clone(),
        filters.clone(),
        no_rows,
    )?;
    let finest = aggregate(
        AggregateMode::Partial,
        PhysicalGroupBy::new_single(grouping.expr().to_vec()),
        filters,
        input,
    )?;

    // In a set, `true` stands for a key that is left out. Its id is those flags as a binary number.
    let sets = grouping.groups();
    let has_key = |key: usize| {
        Arc::new(BooleanArray::from_iter(
            sets.iter().map(|set| Some(!set[key])),
        )) as ArrayRef
    };
    let ids = sets.iter().map(|set| {
        set.iter()
            .fold(0, |id, is_absent| id << 1 | u64::from(*is_absent))
    });
    let ids = cast(
        &UInt64Array::from_iter_values(ids),
        output.field(keys).data_type(),
    )?;
    let flags = (0..keys).map(|key| (format!("__has_key_{key}"), has_key(key)));
    let sets = RecordBatch::try_from_iter(flags.chain([("__set_id".to_owned(), ids)]))?;
    let sets = MemorySourceConfig::try_new_from_batches(sets.schema(), vec![sets])?;

    let repeated: Plan = Arc::new(CrossJoinExec::new(sets, finest));
    let (schema, first_key) = (repeated.schema(), keys + 1);
    let masked = |key| {
        case(
            None,
            vec![(column(&schema, key), column(&schema, first_key + key))],
            None,
        )
    };
    let mut outputs = (0..keys).map(masked).collect::<Result<Vec<_>>>()?;
    outputs.extend(
        [keys]
            .into_iter()
            .chain(first_key + keys..schema.fields().len())
            .map(|at| column(&schema, at)),
    );
    let repeated = project(repeated, outputs, &output)?;
    let merged = aggregate(
        AggregateMode::PartialReduce,
        grouping.as_final(),
        vec![None; calls.len()],
        repeated,
    )?;
    UnionExec::try_new(vec![merged, empty_total])
}
