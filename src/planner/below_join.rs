//! Aggregates an input of an inner join, where that shrinks it.
//!
//! For `SELECT name, avg(quantity) FROM stock JOIN items USING (item) GROUP BY name`, the first stage of `avg`
//! moves below the join and groups `stock` by `item`. The join then sees one row for each item, and the final
//! stage merges their states by `name`. A state that finds two matches counts twice, just as its rows would have.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;

use super::nodes::{
    Functions, columns_in, filter_over_inputs, fresh_inner_join, join_filter, mergeable_stage,
    moved, restated, select,
};
use super::size::{HALF, Sizes};
use crate::keys::{column, equal_means_identical, is_repeatable};
use crate::optimizer::never_fails;
use crate::plan::Plan;

/// The early grouping must leave at most this share of the rows.
const MAX_GROUPS: f64 = 0.2;

pub(super) fn aggregate_inputs(plan: Plan, sizes: &Sizes) -> Result<Plan> {
    plan.transform_up(|node| {
        let stage = mergeable_stage(&node).filter(|stage| !stage.group_expr().has_grouping_set());
        let Some((stage, size)) = stage.and_then(|stage| Some((stage, sizes.of(stage.input())?)))
        else {
            return Ok(Transformed::no(node));
        };
        let descent = Descent {
            sizes,
            final_rows: size.rows,
        };
        let keys = stage.group_expr().expr();
        let early = match keys.is_empty() {
            true => None,
            false => descent.below_projection(stage.input(), keys, &Functions::of(stage))?,
        };
        Ok(early.map_or(Transformed::no(node), Transformed::yes))
    })
    .data()
}

/// Each step returns a plan with the columns that it is asked to keep, and then the functions' states.
struct Descent<'a> {
    sizes: &'a Sizes,
    /// The rows that the aggregate was to see.
    final_rows: f64,
}

impl Descent<'_> {
    /// Keeps the `outputs`, which are expressions over `input`.
    fn below_projection(
        &self,
        input: &Plan,
        outputs: &[(PhysicalExprRef, String)],
        functions: &Functions,
    ) -> Result<Option<Plan>> {
        if functions.are_too_large() || !outputs.iter().all(|(expr, _)| is_repeatable(expr)) {
            return Ok(None);
        }
        let kept = Vec::from_iter(columns_in(outputs.iter().map(|(expr, _)| expr)));
        let Some(early) = self.below(input, &kept, functions)? else {
            return Ok(None);
        };
        let schema = early.schema();
        let outputs = outputs
            .iter()
            .map(|(expr, name)| Ok((moved(expr, &kept, &schema)?, name.clone())));
        let states = (kept.len()..schema.fields().len())
            .map(|at| Ok((column(&schema, at), schema.field(at).name().clone())));
        let exprs = outputs.chain(states).collect::<Result<Vec<_>>>()?;
        Ok(Some(Arc::new(ProjectionExec::try_new(exprs, early)?)))
    }

    fn below(&self, plan: &Plan, kept: &[usize], functions: &Functions) -> Result<Option<Plan>> {
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let all = projection.expr();
            let functions = functions
                .map(|input| restated(input, |at| Some(Arc::clone(&all.get(at)?.expr))))?;
            let outputs = Vec::from_iter(
                kept.iter()
                    .map(|at| (Arc::clone(&all[*at].expr), all[*at].alias.clone())),
            );
            return self.below_projection(projection.input(), &outputs, &functions);
        }
        // The functions will see rows that the join would have dropped.
        let are_safe = functions
            .inputs()
            .iter()
            .all(|input| never_fails(input, &plan.schema()));
        match fresh_inner_join(plan).filter(|_| are_safe) {
            Some(join) => self.below_join(join, kept, functions),
            None => Ok(None),
        }
    }

    fn below_join(
        &self,
        join: &HashJoinExec,
        kept: &[usize],
        functions: &Functions,
    ) -> Result<Option<Plan>> {
        let left_width = join.left().schema().fields().len();
        let width = join.schema().fields().len();
        let read = columns_in(&functions.inputs());
        let (side, columns) = match read.last() {
            Some(last) if *last < left_width => (0, 0..left_width),
            _ => (1, left_width..width),
        };
        let filter = join
            .filter()
            .map(|filter| filter_over_inputs(filter, left_width))
            .transpose()?;
        let mut on = Vec::from_iter(
            join.on()
                .iter()
                .map(|(l, r)| [Arc::clone(l), Arc::clone(r)]),
        );
        if !read.iter().all(|at| columns.contains(at))
            || !on.iter().flatten().chain(&filter).all(is_repeatable)
        {
            return Ok(None);
        }

        let mut inputs = [join.left(), join.right()].map(Arc::clone);
        let (schema, own) = (inputs[side].schema(), Vec::from_iter(columns.clone()));
        let mut keys = columns_in(on.iter().map(|pair| &pair[side]));
        let used_above = kept.iter().copied().chain(columns_in(&filter));
        keys.extend(
            used_above
                .filter(|at| columns.contains(at))
                .map(|at| at - columns.start),
        );
        let keys = Vec::from_iter(keys);
        let functions = functions.map(|input| moved(input, &own, &schema))?;
        inputs[side] = match self.below(&inputs[side], &keys, &functions)? {
            Some(early) => early,
            None if self.shrinks(&inputs[side], &keys) => {
                first_stage(&inputs[side], &keys, functions)?
            }
            None => return Ok(None),
        };

        // The states are numbered after the columns that the join had.
        let states = width..width + inputs[side].schema().fields().len() - keys.len();
        let mut places = [
            Vec::from_iter(0..left_width),
            Vec::from_iter(left_width..width),
        ];
        places[side] = keys
            .iter()
            .map(|at| at + columns.start)
            .chain(states.clone())
            .collect();
        let places = places.concat();
        for pair in &mut on {
            pair[side] = moved(&pair[side], &keys, &inputs[side].schema())?;
        }
        let filter = filter
            .map(|filter| join_filter(&filter, &places, inputs.each_ref()))
            .transpose()?;
        let [left, right] = inputs;
        let joined = HashJoinExecBuilder::new(
            left,
            right,
            on.into_iter().map(Into::into).collect(),
            join.join_type,
        )
        .with_filter(filter)
        .with_partition_mode(join.mode)
        .with_null_equality(join.null_equality)
        .build_exec()?;
        let outputs = kept
            .iter()
            .copied()
            .chain(states)
            .filter_map(|old| places.iter().position(|place| *place == old));
        select(joined, &Vec::from_iter(outputs)).map(Some)
    }

    /// Grouping rows that a later join would drop costs more than looking them up.
    fn shrinks(&self, input: &Plan, keys: &[usize]) -> bool {
        let schema = input.schema();
        let pays = || {
            self.sizes.of(input).is_some_and(|size| {
                let groups =
                    size.groups(&Vec::from_iter(keys.iter().map(|at| column(&schema, *at))));
                groups <= MAX_GROUPS * size.rows && self.final_rows >= HALF * size.rows
            })
        };
        let are_plain = keys
            .iter()
            .all(|at| equal_means_identical(schema.field(*at).data_type()));
        !keys.is_empty() && are_plain && (self.sizes.is_forced || pays())
    }
}

fn first_stage(
    input: &Plan,
    keys: &[usize],
    Functions { calls, filters }: Functions,
) -> Result<Plan> {
    let schema = input.schema();
    let keys = keys
        .iter()
        .map(|at| (column(&schema, *at), schema.field(*at).name().clone()));
    let grouping = PhysicalGroupBy::new_single(keys.collect());
    Ok(Arc::new(AggregateExec::try_new(
        AggregateMode::Partial,
        grouping,
        calls,
        filters,
        Arc::clone(input),
        schema,
    )?))
}
