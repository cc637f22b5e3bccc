//! Small steps for reading and building plans, which several rules share.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{JoinSide, JoinType, Result, internal_datafusion_err};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::projection::ProjectionExec;

use crate::keys::{column, is_too_large, substitute};
use crate::plan::Plan;

/// Functions whose partial states give the same result in whatever order and grouping they are merged.
const MERGEABLE: [&str; 10] = [
    "avg",
    "checked_sum",
    "count",
    "max",
    "min",
    "stddev",
    "stddev_pop",
    "sum",
    "var",
    "var_pop",
];

/// The positions of the columns that `exprs` read.
pub(super) fn columns_in<'a>(
    exprs: impl IntoIterator<Item = &'a PhysicalExprRef>,
) -> BTreeSet<usize> {
    exprs
        .into_iter()
        .flat_map(collect_columns)
        .map(|column| column.index())
        .collect()
}

/// `expr` with each column replaced by what `replace` gives for its position.
pub(super) fn restated(
    expr: &PhysicalExprRef,
    replace: impl Fn(usize) -> Option<PhysicalExprRef>,
) -> Result<PhysicalExprRef> {
    substitute(expr, &|part| {
        replace(part.downcast_ref::<Column>()?.index())
    })
    .ok_or_else(|| internal_datafusion_err!("The planner has lost a column of {expr}"))
}

/// `expr` over `schema`, whose columns used to be at these `places`.
pub(super) fn moved(
    expr: &PhysicalExprRef,
    places: &[usize],
    schema: &Schema,
) -> Result<PhysicalExprRef> {
    restated(expr, |old| {
        Some(column(
            schema,
            places.iter().position(|place| *place == old)?,
        ))
    })
}

/// `exprs` of `input`, under the names that `like` has.
pub(super) fn project(input: Plan, exprs: Vec<PhysicalExprRef>, like: &Schema) -> Result<Plan> {
    let names = like.fields().iter().map(|field| field.name().clone());
    Ok(Arc::new(ProjectionExec::try_new(
        exprs.into_iter().zip(names),
        input,
    )?))
}

/// Some `columns` of `input`.
pub(super) fn select(input: Plan, columns: &[usize]) -> Result<Plan> {
    let schema = input.schema();
    if columns.iter().copied().eq(0..schema.fields().len()) {
        return Ok(input);
    }
    let exprs = columns.iter().map(|at| column(&schema, *at)).collect();
    project(input, exprs, &schema.project(columns)?)
}

/// A hash join that no later rule has touched yet, as those of a view that is planned twice have been.
pub(super) fn fresh_hash_join(plan: &Plan) -> Option<&HashJoinExec> {
    let join = plan.downcast_ref::<HashJoinExec>()?;
    let is_fresh = join.projection.is_none()
        && plan.fetch().is_none()
        && plan.dynamic_expressions_produced().is_empty();
    (is_fresh && !join.null_aware).then_some(join)
}

pub(super) fn fresh_inner_join(plan: &Plan) -> Option<&HashJoinExec> {
    fresh_hash_join(plan).filter(|join| join.join_type == JoinType::Inner)
}

/// A join's `filter` over the columns of both its inputs, of which the left has `left_width`.
pub(super) fn filter_over_inputs(
    filter: &JoinFilter,
    left_width: usize,
) -> Result<PhysicalExprRef> {
    restated(filter.expression(), |at| {
        let ColumnIndex { index, side } = filter.column_indices().get(at)?;
        let offset = if *side == JoinSide::Left {
            0
        } else {
            left_width
        };
        Some(Arc::new(Column::new(
            filter.schema().field(at).name(),
            offset + index,
        )))
    })
}

/// The filter for a join of `inputs`, whose columns together are at these `places` for `predicate`.
pub(super) fn join_filter(
    predicate: &PhysicalExprRef,
    places: &[usize],
    inputs: [&Plan; 2],
) -> Result<JoinFilter> {
    let (read, [left, right]) = (columns_in([predicate]), inputs.map(|input| input.schema()));
    let (mut used, mut indices, mut fields) = (vec![], vec![], vec![]);
    for (at, place) in places
        .iter()
        .enumerate()
        .filter(|(_, place)| read.contains(place))
    {
        let (side, index, schema) = match at.checked_sub(left.fields().len()) {
            None => (JoinSide::Left, at, &left),
            Some(index) => (JoinSide::Right, index, &right),
        };
        used.push(*place);
        indices.push(ColumnIndex { index, side });
        fields.push(schema.field(index).clone());
    }
    let schema = Arc::new(Schema::new(fields));
    Ok(JoinFilter::new(
        moved(predicate, &used, &schema)?,
        indices,
        schema,
    ))
}

/// The first stage of an aggregate, if its functions' states can be made early and merged later.
pub(super) fn mergeable_stage(plan: &Plan) -> Option<&AggregateExec> {
    let stage = plan.downcast_ref::<AggregateExec>()?;
    let is_mergeable = |function: &Arc<AggregateFunctionExpr>| {
        MERGEABLE.contains(&function.fun().name()) && function.order_bys().is_empty()
    };
    let is_plain = *stage.mode() == AggregateMode::Partial && stage.limit_options().is_none();
    (is_plain && !stage.aggr_expr().is_empty() && stage.aggr_expr().iter().all(is_mergeable))
        .then_some(stage)
}

/// The functions of an aggregate's first stage, each with its `FILTER`.
#[derive(Clone, Default)]
pub(super) struct Functions {
    pub(super) calls: Vec<Arc<AggregateFunctionExpr>>,
    pub(super) filters: Vec<Option<PhysicalExprRef>>,
}

impl Functions {
    pub(super) fn of(stage: &AggregateExec) -> Self {
        Self {
            calls: stage.aggr_expr().to_vec(),
            filters: stage.filter_expr().to_vec(),
        }
    }

    /// Every expression that they evaluate.
    pub(super) fn inputs(&self) -> Vec<PhysicalExprRef> {
        let arguments = self.calls.iter().flat_map(|call| call.expressions());
        arguments
            .chain(self.filters.iter().flatten().cloned())
            .collect()
    }

    /// Whether restating them has made them too large to go on. Each layer of projections can triple them.
    pub(super) fn are_too_large(&self) -> bool {
        self.inputs().iter().any(is_too_large)
    }

    /// The same functions, with `change` applied to each of their inputs.
    pub(super) fn map(
        &self,
        change: impl Fn(&PhysicalExprRef) -> Result<PhysicalExprRef>,
    ) -> Result<Self> {
        let call = |call: &Arc<AggregateFunctionExpr>| {
            let arguments = call
                .expressions()
                .iter()
                .map(&change)
                .collect::<Result<_>>()?;
            let changed = call.with_new_expressions(arguments, vec![]).map(Arc::new);
            changed
                .ok_or_else(|| internal_datafusion_err!("The planner cannot move {}", call.name()))
        };
        let filters = self
            .filters
            .iter()
            .map(|filter| filter.as_ref().map(&change).transpose());
        Ok(Self {
            calls: self.calls.iter().map(call).collect::<Result<_>>()?,
            filters: filters.collect::<Result<_>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::SessionStateBuilder;

    use super::*;

    #[test]
    fn every_mergeable_function_exists() {
        let state = SessionStateBuilder::new().with_default_features();
        let state = crate::SessionStateBuilderExt::with_strict_sql(state).build();
        for name in MERGEABLE {
            let functions = state.aggregate_functions();
            assert!(functions.values().any(|f| f.name() == name), "{name}");
        }
    }
}
