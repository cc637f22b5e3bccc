//! Estimates how many rows a node yields, and how many distinct values its columns have.
//!
//! Footers count the distinct values only of columns that have few. But keys are often dense, so a column of integers or
//! dates from 1 to 500 is taken to have 500 values. Of any other column, only its table's rows are known. Where such a
//! column is joined to one of a smaller table, it is taken to refer to that table, and so to have no values but its.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinType, ScalarValue};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlanProperties, StatisticsArgs, StatisticsContext};

use super::nodes::columns_in;
use crate::keys::value_type;
use crate::plan::Plan;
use crate::prunable::FindScan;
use crate::settings::DppOptions;

/// Integers are dense if their range has at most this many values for each row.
const MAX_SPARSITY: f64 = 16.0;
/// The share of rows that is taken to pass a join's filter, or to have a match where nothing says more.
pub(super) const HALF: f64 = 0.5;

#[derive(Debug, Clone)]
pub(super) struct Size {
    pub(super) rows: f64,
    pub(super) columns: Vec<Values>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Values {
    /// An estimate if the column `is_dense`, and otherwise only an upper limit.
    pub(super) distinct: f64,
    pub(super) is_dense: bool,
    pub(super) range: Option<(f64, f64)>,
    /// Names the table that the column comes from. Its columns together have at most `table_rows` values.
    pub(super) table: usize,
    pub(super) table_rows: f64,
    /// The rows of that table, and the column's distinct values, before any filter or join.
    stored: (f64, f64),
    /// Whether a join on it would prune that table's partitions.
    pub(super) prunes: bool,
}

impl Size {
    /// The values of `expr`, if it is a column, or a cast of one that keeps its numbers.
    pub(super) fn values(&self, expr: &PhysicalExprRef) -> Option<(usize, Values)> {
        match expr.downcast_ref::<CastExpr>() {
            Some(cast) if cast.cast_type().is_numeric() => self.values(cast.expr()),
            _ => {
                let at = expr.downcast_ref::<Column>()?.index();
                Some((at, *self.columns.get(at)?))
            }
        }
    }

    /// The number of groups that `keys` make.
    pub(super) fn groups<'a>(&self, keys: impl IntoIterator<Item = &'a PhysicalExprRef>) -> f64 {
        let mut by_table = BTreeMap::new();
        for values in columns_in(keys)
            .into_iter()
            .filter_map(|at| self.columns.get(at))
        {
            let groups: &mut f64 = by_table.entry(values.table).or_insert(1.0);
            *groups = (*groups * values.distinct).min(values.table_rows);
        }
        by_table
            .into_values()
            .product::<f64>()
            .clamp(1.0, self.rows.max(1.0))
    }

    pub(super) fn with_rows(mut self, rows: f64) -> Self {
        self.rows = rows.clamp(1.0, f64::MAX.sqrt());
        for values in &mut self.columns {
            values.distinct = values.distinct.clamp(1.0, self.rows);
            values.table_rows = values.table_rows.clamp(1.0, self.rows);
        }
        self
    }
}

impl Values {
    /// These values, given that they are joined to `other`.
    ///
    /// Of 20 million events with a text key, joined to a table of a million users, at most a million keys differ. If a
    /// filter leaves a hundredth of the users, the join therefore leaves a hundredth of the events.
    pub(super) fn joined_to(mut self, other: &Self) -> Self {
        if !self.is_dense && other.stored.0 <= self.stored.0 {
            self.distinct = self.distinct.min(other.stored.1);
        }
        self
    }
}

/// The estimates for one plan. Each node's is made once.
pub(super) struct Sizes {
    pub(super) find_scan: FindScan,
    /// Whether rules apply wherever they are valid, whatever they would gain.
    pub(super) is_forced: bool,
    prunes: bool,
    /// It holds each plan, so that no other can take its address.
    known: RefCell<HashMap<*const (), (Plan, Option<Size>)>>,
    tables: Cell<usize>,
}

impl Sizes {
    pub(super) fn new(find_scan: FindScan, options: &DppOptions) -> Self {
        Self {
            find_scan,
            is_forced: options.force_planner,
            prunes: options.enabled,
            known: RefCell::default(),
            tables: Cell::new(0),
        }
    }

    pub(super) fn of(&self, plan: &Plan) -> Option<Size> {
        // Children come first, and without recursion, since a plan can be very deep.
        let mut waiting = vec![plan];
        while let Some(&node) = waiting.last() {
            let is_new =
                |node: &&Plan| !self.known.borrow().contains_key(&Arc::as_ptr(node).cast());
            let new_children = Vec::from_iter(node.children().into_iter().filter(is_new));
            if new_children.is_empty() {
                if is_new(&node) {
                    let size = self
                        .estimate(node)
                        .filter(|size| size.columns.len() == node.schema().fields().len());
                    self.known
                        .borrow_mut()
                        .insert(Arc::as_ptr(node).cast(), (Arc::clone(node), size));
                }
                waiting.pop();
            }
            waiting.extend(new_children);
        }
        self.recall(plan)
    }

    fn recall(&self, plan: &Plan) -> Option<Size> {
        self.known
            .borrow()
            .get(&Arc::as_ptr(plan).cast())?
            .1
            .clone()
    }

    fn estimate(&self, plan: &Plan) -> Option<Size> {
        let children = plan.children();
        let Some(first) = children.first() else {
            return self.of_leaf(plan);
        };
        let (mut size, width) = (self.recall(first)?, plan.schema().fields().len());
        if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            size = picked(
                size.filtered(filter.predicate()),
                filter.projection().as_deref(),
            );
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            size.columns = projection
                .expr()
                .iter()
                .map(|output| self.computed(&size, &output.expr))
                .collect();
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            let keys = aggregate.group_expr().input_exprs();
            let rows = size.groups(&keys);
            size.columns = keys.iter().map(|key| self.computed(&size, key)).collect();
            size.columns.resize(width, self.unknown(rows));
            size = size.with_rows(rows);
        } else if plan.is::<WindowAggExec>() || plan.is::<BoundedWindowAggExec>() {
            size.columns.resize(width, self.unknown(size.rows));
        } else if plan.is::<UnionExec>() {
            size = self.of_union(&children)?;
        } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            let inputs = [size, self.recall(join.right())?];
            size = self.of_join(inputs, join.on(), join.join_type, join.filter().is_some());
            size = picked(size, join.projection.as_deref());
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            size = self.of_join(
                [size, self.recall(join.right())?],
                &[],
                *join.join_type(),
                true,
            );
            size = picked(size, join.projection().as_deref());
        } else if let Some(join) = plan.downcast_ref::<CrossJoinExec>() {
            size = self.of_join(
                [size, self.recall(join.right())?],
                &[],
                JoinType::Inner,
                false,
            );
        } else if !plan.is::<ScalarSubqueryExec>()
            && (children.len() > 1 || plan.schema() != first.schema())
        {
            return None;
        }
        let rows = plan
            .fetch()
            .map_or(size.rows, |limit| size.rows.min(limit as f64));
        Some(size.with_rows(rows))
    }

    fn of_leaf(&self, plan: &Plan) -> Option<Size> {
        let scan = (self.find_scan)(plan);
        let with_bounds =
            scan.and_then(|scan| Some(scan.as_file_scan()?.with_estimated_bounds(true)));
        let statistics = StatisticsContext::new().compute(
            with_bounds.as_ref().unwrap_or(plan).as_ref(),
            &StatisticsArgs::new(),
        );
        let statistics = statistics
            .ok()
            .filter(|_| !plan.boundedness().is_unbounded())?;
        let rows = (*statistics.num_rows.get_value()? as f64).max(1.0);
        let (unknown, schema) = (self.unknown(rows), plan.schema());
        let outputs = scan.map(|scan| scan.outputs()).unwrap_or_default();
        let columns = statistics
            .column_statistics
            .iter()
            .zip(schema.fields())
            .enumerate();
        let columns = columns.map(|(at, (known, field))| {
            let [low, high] =
                [&known.min_value, &known.max_value].map(|end| number(end.get_value()?));
            let range = low.zip(high).filter(|(low, high)| low <= high);
            let data_type = value_type(field.data_type());
            let span = range
                .filter(|_| data_type.is_integer() || *data_type == DataType::Date32)
                .map(|(low, high)| high - low + 1.0);
            let counted = known.distinct_count.get_value().map(|count| *count as f64);
            let source = outputs
                .get(at)
                .and_then(|output| output.as_ref()?.downcast_ref::<Column>());
            let distinct = counted.or(span).unwrap_or(rows).min(rows);
            Values {
                distinct,
                stored: (rows, distinct),
                is_dense: counted.is_some() || span.is_some_and(|span| span <= MAX_SPARSITY * rows),
                range,
                prunes: self.prunes
                    && scan
                        .zip(source)
                        .is_some_and(|(scan, column)| scan.is_prunable(column.index())),
                ..unknown
            }
        });
        Some(
            Size {
                rows,
                columns: columns.collect(),
            }
            .with_rows(rows),
        )
    }

    fn of_union(&self, inputs: &[&Plan]) -> Option<Size> {
        let inputs = inputs
            .iter()
            .map(|input| self.recall(input))
            .collect::<Option<Vec<_>>>()?;
        let rows = inputs.iter().map(|input| input.rows).sum();
        let (table, mut columns) = (self.unknown(rows), inputs[0].columns.clone());
        for (all, one) in inputs
            .iter()
            .flat_map(|input| input.columns.iter().enumerate())
        {
            let all = columns.get_mut(all)?;
            *all = Values {
                distinct: all.distinct.max(one.distinct),
                stored: (rows, all.stored.1.max(one.stored.1)),
                is_dense: all.is_dense && one.is_dense,
                range: all
                    .range
                    .zip(one.range)
                    .map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))),
                prunes: all.prunes && one.prunes,
                ..table
            };
        }
        Some(Size { rows, columns })
    }

    /// The side with fewer keys is taken to have only keys that the other has too.
    fn of_join(
        &self,
        [mut left, mut right]: [Size; 2],
        on: &[(PhysicalExprRef, PhysicalExprRef)],
        kind: JoinType,
        has_filter: bool,
    ) -> Size {
        let mut known = vec![];
        for pair in on {
            if let Some(((l, a), (r, b))) = left.values(&pair.0).zip(right.values(&pair.1)) {
                (left.columns[l], right.columns[r]) = (a.joined_to(&b), b.joined_to(&a));
                known.push(pair);
            }
        }
        let left_keys = left.groups(known.iter().map(|pair| &pair.0));
        let right_keys = right.groups(known.iter().map(|pair| &pair.1));
        let passing = if has_filter { HALF } else { 1.0 };
        let mut pairs = left.rows * right.rows / left_keys.max(right_keys);
        if known.len() < on.len() {
            pairs = pairs.min(left.rows.max(right.rows));
        }
        pairs *= passing;
        let matched = |own: f64, others: f64| {
            if known.is_empty() {
                HALF
            } else {
                (others / own).min(1.0) * passing
            }
        };
        let rows = match kind {
            JoinType::Inner => pairs,
            JoinType::Left => pairs.max(left.rows),
            JoinType::Right => pairs.max(right.rows),
            JoinType::Full => pairs.max(left.rows + right.rows),
            JoinType::LeftSemi => left.rows * matched(left_keys, right_keys),
            JoinType::RightSemi => right.rows * matched(right_keys, left_keys),
            JoinType::LeftAnti | JoinType::LeftMark => left.rows,
            JoinType::RightAnti | JoinType::RightMark => right.rows,
        };
        if matches!(
            kind,
            JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi
        ) {
            for (l, r) in known {
                if let Some(((l, a), (r, b))) = left.values(l).zip(right.values(r)) {
                    let common = a.distinct.min(b.distinct);
                    (left.columns[l].distinct, right.columns[r].distinct) = (common, common);
                }
            }
        }
        let columns = match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => left.columns,
            JoinType::RightSemi | JoinType::RightAnti => right.columns,
            JoinType::LeftMark => [left.columns, vec![self.unknown(2.0)]].concat(),
            JoinType::RightMark => [right.columns, vec![self.unknown(2.0)]].concat(),
            _ => [left.columns, right.columns].concat(),
        };
        Size { rows, columns }
    }

    /// An expression has no more values than its columns together.
    fn computed(&self, input: &Size, expr: &PhysicalExprRef) -> Values {
        if let Some((_, values)) = input.values(expr) {
            return values;
        }
        let mut values = self.unknown(input.groups([expr]));
        let mut read = columns_in([expr])
            .into_iter()
            .filter_map(|at| input.columns.get(at));
        if let Some(first) = read
            .next()
            .filter(|first| read.all(|other| other.table == first.table))
        {
            (values.table, values.table_rows) = (first.table, first.table_rows);
        }
        values
    }

    /// A column of a new table, of which only the `rows` are known.
    fn unknown(&self, rows: f64) -> Values {
        Values {
            distinct: rows,
            is_dense: false,
            range: None,
            table: self.tables.replace(self.tables.get() + 1),
            table_rows: rows,
            stored: (rows, rows),
            prunes: false,
        }
    }
}

fn picked(mut size: Size, columns: Option<&[usize]>) -> Size {
    if let Some(columns) = columns {
        size.columns = columns
            .iter()
            .filter_map(|at| size.columns.get(*at).copied())
            .collect();
    }
    size
}

/// A number, or a date's count of days.
pub(super) fn number(value: &ScalarValue) -> Option<f64> {
    match value {
        ScalarValue::Date32(days) => days.map(f64::from),
        ScalarValue::Dictionary(_, value) => number(value),
        _ if value.data_type().is_numeric() => {
            f64::try_from(value.cast_to(&DataType::Float64).ok()?)
                .ok()
                .filter(|n| n.is_finite())
        }
        _ => None,
    }
}
