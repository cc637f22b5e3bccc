//! A tree of inner joins and semi joins, taken apart into its inputs and its conditions, and put together in any order.
//!
//! All the inputs' columns are numbered in one row, and every expression here is over that row.
//!
//! A join is taken apart only if its rows can be estimated and its conditions cannot fail. So a cast or a
//! division still sees just the rows that the joins below it have let through.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt, split_conjunction};
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;

use super::nodes::{
    columns_in, filter_over_inputs, fresh_hash_join, join_filter, moved, project, restated, select,
};
use super::size::Sizes;
use crate::optimizer::never_fails;
use crate::plan::Plan;

/// Some of a graph's inputs, one for each bit.
pub(super) type Set = u64;

#[derive(Debug, Clone)]
pub(super) enum Order {
    Input(usize),
    /// The build side, and then the probe side.
    Join(Box<[Order; 2]>),
}

impl Order {
    pub(super) fn set(&self) -> Set {
        match self {
            Self::Input(at) => 1 << at,
            Self::Join(sides) => sides[0].set() | sides[1].set(),
        }
    }
}

pub(super) struct Input {
    pub(super) plan: Plan,
    pub(super) columns: Range<usize>,
    /// Whether it only filters the rest, through a semi join on one key. None of its columns is passed on.
    pub(super) is_filter: bool,
}

#[derive(Default)]
pub(super) struct JoinGraph {
    pub(super) inputs: Vec<Input>,
    /// Pairs of equal keys. Each is a column of one input, perhaps cast.
    pub(super) keys: Vec<[PhysicalExprRef; 2]>,
    pub(super) filters: Vec<PhysicalExprRef>,
    pub(super) outputs: Vec<PhysicalExprRef>,
}

impl JoinGraph {
    /// The graph of the joins at the top of `plan`, and the order that they have there.
    pub(super) fn of(plan: &Plan, sizes: &Sizes) -> Result<Option<(Self, Order)>> {
        if !leads_to_join(plan, sizes) {
            return Ok(None);
        }
        let mut graph = Self::default();
        let (outputs, order) = graph.add(plan, sizes, &mut (Set::BITS - 1))?;
        graph.outputs = outputs;
        Ok(Some((graph, order)))
    }

    /// Returns the expressions behind the columns of `plan`, and its order.
    fn add(
        &mut self,
        plan: &Plan,
        sizes: &Sizes,
        joins_left: &mut u32,
    ) -> Result<(Vec<PhysicalExprRef>, Order)> {
        if *joins_left == 0 || !leads_to_join(plan, sizes) {
            return Ok(self.add_input(plan, false));
        }
        let over = |expr: &PhysicalExprRef, columns: &[PhysicalExprRef]| {
            restated(expr, |at| columns.get(at).cloned())
        };
        let Some(join) = plan.downcast_ref::<HashJoinExec>() else {
            let (columns, order) = self.add(plan.children()[0], sizes, joins_left)?;
            let outputs = plan
                .downcast_ref()
                .map(ProjectionExec::expr)
                .unwrap_or_default();
            return Ok((
                outputs
                    .iter()
                    .map(|output| over(&output.expr, &columns))
                    .collect::<Result<_>>()?,
                order,
            ));
        };
        *joins_left -= 1;
        let mut add_side = |input, filtering| match join.join_type == filtering {
            true => Ok(self.add_input(input, true)),
            false => self.add(input, sizes, joins_left),
        };
        let (left, left_order) = add_side(join.left(), JoinType::RightSemi)?;
        let (right, right_order) = add_side(join.right(), JoinType::LeftSemi)?;
        for (l, r) in join.on() {
            self.keys.push([over(l, &left)?, over(r, &right)?]);
        }
        let (width, both) = (left.len(), passed_on(join.join_type, left, right));
        if let Some(filter) = join.filter() {
            let filter = over(&filter_over_inputs(filter, width)?, &both)?;
            self.filters
                .extend(split_conjunction(&filter).into_iter().cloned());
        }
        Ok((both, Order::Join(Box::new([left_order, right_order]))))
    }

    fn add_input(&mut self, plan: &Plan, is_filter: bool) -> (Vec<PhysicalExprRef>, Order) {
        let start = self.inputs.last().map_or(0, |last| last.columns.end);
        let schema = plan.schema();
        let columns = start..start + schema.fields().len();
        let outputs = schema
            .fields()
            .iter()
            .zip(columns.clone())
            .map(|(field, at)| Arc::new(Column::new(field.name(), at)) as _);
        let outputs = outputs.collect();
        self.inputs.push(Input {
            plan: Arc::clone(plan),
            columns,
            is_filter,
        });
        (outputs, Order::Input(self.inputs.len() - 1))
    }

    /// The inputs that `exprs` read.
    pub(super) fn set_of<'a>(&self, exprs: impl IntoIterator<Item = &'a PhysicalExprRef>) -> Set {
        let input = |column| {
            self.inputs
                .partition_point(|input| input.columns.end <= column)
        };
        columns_in(exprs)
            .into_iter()
            .fold(0, |set, column| set | 1 << input(column))
    }

    /// For each column, the inputs that must be joined before it can be dropped. An output never can.
    pub(super) fn last_uses(&self) -> Vec<Option<Set>> {
        let mut uses = vec![Some(0); self.inputs.last().map_or(0, |last| last.columns.end)];
        let conditions = self
            .keys
            .iter()
            .map(|pair| &pair[..])
            .chain(self.filters.chunks(1));
        for exprs in conditions {
            let set = self.set_of(exprs);
            columns_in(exprs)
                .into_iter()
                .for_each(|at| uses[at] = uses[at].map(|known| known | set));
        }
        columns_in(&self.outputs)
            .into_iter()
            .for_each(|at| uses[at] = None);
        uses
    }

    /// The joins in this `order`, with columns `like` the original's. `mode` sees each build and probe side.
    pub(super) fn build(
        &self,
        order: &Order,
        mode: &dyn Fn(Set, Set) -> PartitionMode,
        like: &Schema,
    ) -> Result<Plan> {
        let (plan, places) = self.build_part(order, mode, &self.last_uses())?;
        let outputs = self
            .outputs
            .iter()
            .map(|output| moved(output, &places, &plan.schema()));
        project(Arc::clone(&plan), outputs.collect::<Result<_>>()?, like)
    }

    /// Also returns the place in the graph's row of each of the plan's columns.
    fn build_part(
        &self,
        order: &Order,
        mode: &dyn Fn(Set, Set) -> PartitionMode,
        last_uses: &[Option<Set>],
    ) -> Result<(Plan, Vec<usize>)> {
        let sides = match order {
            Order::Input(at) => {
                return Ok((
                    Arc::clone(&self.inputs[*at].plan),
                    self.inputs[*at].columns.clone().collect(),
                ));
            }
            Order::Join(sides) => sides,
        };
        let (left, left_places) = self.build_part(&sides[0], mode, last_uses)?;
        let (right, right_places) = self.build_part(&sides[1], mode, last_uses)?;
        let (set, [build, probe]) = (order.set(), sides.each_ref().map(Order::set));

        let mut on = vec![];
        for [l, r] in self.keys.iter().flat_map(|[a, b]| [[a, b], [b, a]]) {
            if self.set_of([l]) & build != 0 && self.set_of([r]) & probe != 0 {
                on.push((
                    moved(l, &left_places, &left.schema())?,
                    moved(r, &right_places, &right.schema())?,
                ));
            }
        }
        // A filter belongs to the lowest join that has all of its inputs.
        let is_due = |filter: &&PhysicalExprRef| {
            let is_within = |set: Set| set.count_ones() > 1 && self.set_of([*filter]) & !set == 0;
            is_within(set) && !is_within(build) && !is_within(probe)
        };
        let is_filter =
            |side: &Order| matches!(side, Order::Input(at) if self.inputs[*at].is_filter);
        let kind = match sides.each_ref().map(is_filter) {
            [true, _] => JoinType::RightSemi,
            [_, true] => JoinType::LeftSemi,
            _ => JoinType::Inner,
        };
        let places = [&left_places[..], &right_places].concat();
        let filter = conjunction_opt(self.filters.iter().filter(is_due).cloned());
        let filter = filter
            .map(|filter| join_filter(&filter, &places, [&left, &right]))
            .transpose()?;
        let join = HashJoinExecBuilder::new(left, right, on, kind)
            .with_filter(filter)
            .with_partition_mode(mode(build, probe))
            .build_exec()?;

        let is_needed =
            |(_, place): &(usize, usize)| last_uses[*place].is_none_or(|uses| uses & !set != 0);
        let places = passed_on(kind, left_places, right_places);
        let (kept, places): (Vec<_>, _) = places.into_iter().enumerate().filter(is_needed).unzip();
        Ok((select(join, &kept)?, places))
    }
}

/// The columns of a join of this `kind`.
fn passed_on<T>(kind: JoinType, left: Vec<T>, right: Vec<T>) -> Vec<T> {
    match kind {
        JoinType::LeftSemi => left,
        JoinType::RightSemi => right,
        _ => left.into_iter().chain(right).collect(),
    }
}

/// Whether `plan` is a join that can be taken apart, perhaps below projections that only pick and widen columns.
fn leads_to_join(mut plan: &Plan, sizes: &Sizes) -> bool {
    while let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        plan = projection.input();
        if !projection
            .expr()
            .iter()
            .all(|output| is_column(&output.expr, &plan.schema()))
        {
            return false;
        }
    }
    let has_movable_kind = |join: &&HashJoinExec| match join.join_type {
        JoinType::LeftSemi | JoinType::RightSemi => join.on().len() == 1 && join.filter().is_none(),
        other => other == JoinType::Inner,
    };
    let Some(join) = fresh_hash_join(plan).filter(has_movable_kind) else {
        return false;
    };
    let is_movable = |(l, r): &(PhysicalExprRef, PhysicalExprRef)| {
        is_column(l, &join.left().schema()) && is_column(r, &join.right().schema())
    };
    join.null_equality == NullEquality::NullEqualsNothing
        && sizes.of(plan).is_some()
        && join.on().iter().all(is_movable)
        && join
            .filter()
            .is_none_or(|filter| never_fails(filter.expression(), filter.schema()))
}

fn is_column(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    let cast = expr.downcast_ref::<CastExpr>();
    cast.map_or(expr, CastExpr::expr).is::<Column>() && never_fails(expr, schema)
}
