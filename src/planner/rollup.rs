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

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::case;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

use super::nodes::{Functions, mergeable_stage, project};
use super::size::Sizes;
use crate::keys::{column, equal_means_identical, is_repeatable};
use crate::plan::Plan;

type Keys = Vec<(PhysicalExprRef, String)>;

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
    let sets = stage.group_expr().groups();
    let keys = stage.group_expr().input_exprs();
    let input = stage.input();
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

/// A plan that yields what the first `stage` of grouping sets does.
///
/// `aggregate` gets each row of `input` once for each set, with further columns after its own. It also gets what to
/// group by: each of the `keys` over `input`, or NULL where a set leaves it out, and then the set's id.
fn for_each_set(
    stage: &AggregateExec,
    input: Plan,
    keys: Keys,
    aggregate: impl FnOnce(Keys, Plan) -> Result<Plan>,
) -> Result<Plan> {
    // In a set, `true` stands for a key that is left out. Its id is those flags as a binary number, below the
    // number of equal sets before it.
    let sets = stage.group_expr().groups();
    let id = stage.schema().field(keys.len()).clone();
    let ids = sets.iter().enumerate().map(|(at, set)| {
        let repeats = sets[..at].iter().filter(|earlier| *earlier == set).count() as u64;
        set.iter()
            .fold(repeats, |id, is_absent| id << 1 | u64::from(*is_absent))
    });
    let ids = cast(&UInt64Array::from_iter_values(ids), id.data_type())?;
    let has_key = |key: usize| {
        Arc::new(BooleanArray::from_iter(
            sets.iter().map(|set| Some(!set[key])),
        )) as ArrayRef
    };
    let flags = (0..keys.len()).map(|key| (format!("__has_key_{key}"), has_key(key)));
    let sets = RecordBatch::try_from_iter(flags.chain([("__set_id".to_owned(), ids)]))?;
    let (added, width) = (sets.num_columns(), input.schema().fields().len());

    let sets = MemorySourceConfig::try_new_from_batches(sets.schema(), vec![sets])?;
    let repeated = Arc::new(CrossJoinExec::new(sets, input));
    let schema = repeated.schema();
    let columns = (added..added + width)
        .chain(0..added)
        .map(|at| (column(&schema, at), schema.field(at).name().clone()));
    let repeated: Plan = Arc::new(ProjectionExec::try_new(columns, repeated)?);

    let schema = repeated.schema();
    let masked = keys.into_iter().zip(width..).map(|((key, name), flag)| {
        Ok((case(None, vec![(column(&schema, flag), key)], None)?, name))
    });
    let keys = masked.chain([Ok((column(&schema, width + added - 1), id.name().clone()))]);
    // Even no rows have a grand total.
    let no_rows = Arc::new(EmptyExec::new(stage.input().schema()));
    let empty_total = replace_children_if_necessary(Arc::new(stage.clone()), vec![no_rows])?;
    UnionExec::try_new(vec![
        aggregate(keys.collect::<Result<_>>()?, repeated)?,
        empty_total,
    ])
}
