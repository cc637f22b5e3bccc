//! What is known of a key before grouping sets is still believed after them, though they set it to NULL.
//!
//! After `WHERE g = 1 GROUP BY ROLLUP (g)`, `g` counts as a constant, and `ORDER BY g` is dropped. Equal keys and
//! sorted keys fare alike. Where anything of that sort is claimed, the sets are spelled out instead: each row is
//! repeated for each set, and grouped by `CASE WHEN has_g THEN g END`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::case;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary,
};

use crate::keys::column;

type Plan = Arc<dyn ExecutionPlan>;
type Keys = Vec<(PhysicalExprRef, String)>;

pub(super) fn spell_out_sets(plan: Plan) -> Result<Plan> {
    let Some(stage) = plan.downcast_ref::<AggregateExec>() else {
        return Ok(plan);
    };
    let (known, grouping) = (plan.equivalence_properties(), stage.group_expr());
    let claims_something = !known.eq_group().is_empty() || !known.oeq_class().is_empty();
    if *stage.mode() != AggregateMode::Partial || !grouping.has_grouping_set() || !claims_something
    {
        return Ok(plan);
    }
    let (calls, filters) = (stage.aggr_expr().to_vec(), stage.filter_expr().to_vec());
    for_each_set(
        stage,
        Arc::clone(stage.input()),
        grouping.expr().to_vec(),
        |keys, rows| {
            let (keys, schema) = (PhysicalGroupBy::new_single(keys), rows.schema());
            Ok(Arc::new(AggregateExec::try_new(
                AggregateMode::Partial,
                keys,
                calls,
                filters,
                rows,
                schema,
            )?))
        },
    )
}

/// A plan that yields what the first `stage` of grouping sets does.
///
/// `aggregate` gets each row of `input` once for each set, with further columns after its own. It also gets what to
/// group by: each of the `keys` over `input`, or NULL where a set leaves it out, and then the set's id.
pub(crate) fn for_each_set(
    stage: &AggregateExec,
    input: Plan,
    keys: Keys,
    aggregate: impl FnOnce(Keys, Plan) -> Result<Plan>,
) -> Result<Plan> {
    // In a set, `true` stands for a key that is left out. Its id is those flags as a binary number, below the
    // number of equal sets before it.
    let (sets, id) = (
        stage.group_expr().groups(),
        stage.schema().field(keys.len()).clone(),
    );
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
