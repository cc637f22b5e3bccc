//! The values that one column may have if its row is to match some key.
//!
//! A directory's values can be tested against the keys themselves. But to name a directory without
//! listing, to filter another provider, or to pass through a derived partition, the values must be
//! known beforehand. `p BETWEEN k AND k + 1` with the keys 3, 4 and 9 has the domain 3..=5, 9..=10.

use std::cmp::Ordering;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::kernels::cmp::{eq, not_distinct};
use datafusion::arrow::compute::{cast, filter};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::cast::as_boolean_array;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, IsNullExpr};
use datafusion::physical_expr::utils::collect_columns;

use super::casts::{column_behind, is_distinct_cast, is_lossless_cast, value_type};
use super::columns::Columns;
use super::condition::Condition;
use super::exprs::{Exprs, equal_means_identical, substitute_columns};
use super::set::Keys;

pub(crate) type Interval = (Bound<ScalarValue>, Bound<ScalarValue>);

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Domain {
    /// In order, and apart from each other. Their values are of the column's [`value_type`].
    pub(crate) intervals: Vec<Interval>,
    pub(crate) has_null: bool,
}

impl Domain {
    /// The domain of a `column` of `table`, which `operands` are over. `None` if it is not narrowed.
    pub(crate) fn of(
        condition: &Condition,
        operands: &Exprs,
        keys: &Keys,
        table: &Schema,
        column: usize,
    ) -> Option<Self> {
        let target = Target::new(operands, table, column);
        if !equal_means_identical(target.data_type) {
            return None;
        }
        let equalities = condition.equalities.iter();
        let mut equalities = equalities.filter(|equality| target.is_operand(equality.position));
        match keys {
            Keys::All | Keys::Members(_) => None,
            Keys::None => Some(Self::default()),
            Keys::Ranges(ranges) => equalities.find_map(|equality| {
                let range = ranges.get(equality.position)?.as_ref()?;
                let from = target.compared(Operator::GtEq, &range.bounds)?;
                let up_to = target.compared(Operator::LtEq, &range.bounds)?;
                let pairs = from.iter().zip(&up_to[1.min(up_to.len())..]).step_by(2);
                let within = Self::union(pairs.map(|(from, up_to)| from.intersect(up_to)));
                let has_null = equality.null_equals_null && range.has_null;
                Some(Self { has_null, ..within })
            }),
            Keys::Tuples(tuples) => {
                let of_equalities = equalities.filter_map(|equality| {
                    let operator = match equality.null_equals_null {
                        true => Operator::IsNotDistinctFrom,
                        false => Operator::Eq,
                    };
                    target.compared(operator, tuples.get(equality.position)?)
                });
                let of_filter = condition.filter.as_ref().and_then(|filter| {
                    let mut arrays = vec![None; condition.operand_count];
                    arrays.extend(tuples.arrays.iter().cloned());
                    let rows = Columns {
                        arrays,
                        len: tuples.len,
                    };
                    target.of_predicate(filter, &rows, &rows.clone().into_batch().ok()?)
                });
                let each = of_equalities.chain(of_filter).reduce(intersect_each)?;
                Some(Self::union(each)).filter(|domain| *domain != Self::all())
            }
        }
    }

    /// The same domain as an array of values in any order, if one equality is all that narrows the column.
    /// A NULL in it is wanted too.
    pub(super) fn as_list(
        condition: &Condition,
        operands: &Exprs,
        keys: &Keys,
        table: &Schema,
        column: usize,
    ) -> Option<ArrayRef> {
        let target = Target::new(operands, table, column);
        let equalities = Vec::from_iter(
            condition
                .equalities
                .iter()
                .filter(|equality| target.is_operand(equality.position)),
        );
        let (Keys::Tuples(tuples), [equality], None) = (keys, &equalities[..], &condition.filter)
        else {
            return None;
        };
        let [keys, narrowed, restored] =
            target.converted(Operator::Eq, tuples.get(equality.position)?)?;
        let is_exact = match equality.null_equals_null {
            true => not_distinct(&keys, &restored),
            false => eq(&keys, &restored),
        };
        filter(&narrowed, &is_exact.ok()?).ok()
    }

    /// Whether [`Self::of`] can narrow `column` for some keys.
    pub(crate) fn can_narrow(
        condition: &Condition,
        operands: &Exprs,
        table: &Schema,
        column: usize,
    ) -> bool {
        let data_type = table.field(column).data_type();
        let target = Target::new(operands, table, column);
        equal_means_identical(data_type)
            && (condition
                .equalities
                .iter()
                .any(|equality| target.is_operand(equality.position))
                || condition
                    .filter
                    .as_ref()
                    .is_some_and(|filter| target.is_narrowed_by(filter)))
    }

    /// The values other than NULL, if they are single ones.
    pub(crate) fn values(&self) -> Option<Vec<ScalarValue>> {
        let value = |interval: &Interval| match interval {
            (Included(low), Included(high)) if low == high => Some(low.clone()),
            _ => None,
        };
        self.intervals.iter().map(value).collect()
    }

    /// One interval in place of all.
    pub(crate) fn hull(&self) -> Self {
        let ends = self.intervals.first().zip(self.intervals.last());
        let hull = ends.map(|(first, last)| (first.0.clone(), last.1.clone()));
        Self {
            intervals: hull.into_iter().collect(),
            has_null: self.has_null,
        }
    }

    pub(crate) fn intersect(&self, other: &Self) -> Self {
        let (mut intervals, mut mine, mut theirs) = (vec![], 0, 0);
        while let (Some(a), Some(b)) = (self.intervals.get(mine), other.intervals.get(theirs)) {
            let low = if Point::low(&a.0) > Point::low(&b.0) {
                &a.0
            } else {
                &b.0
            };
            let ends_first = Point::high(&a.1) < Point::high(&b.1);
            let high = if ends_first { &a.1 } else { &b.1 };
            if Point::low(low) <= Point::high(high) {
                intervals.push((low.clone(), high.clone()));
            }
            *(if ends_first { &mut mine } else { &mut theirs }) += 1;
        }
        Self {
            intervals,
            has_null: self.has_null && other.has_null,
        }
    }

    fn union(domains: impl IntoIterator<Item = Self>) -> Self {
        let mut union = Self::default();
        let mut all = vec![];
        for domain in domains {
            union.has_null |= domain.has_null;
            all.extend(domain.intervals);
        }
        all.sort_by(|a, b| {
            Point::low(&a.0)
                .partial_cmp(&Point::low(&b.0))
                .unwrap_or(Ordering::Equal)
        });
        for (low, high) in all {
            match union.intervals.last_mut() {
                Some((_, end)) if Point::low(&low) <= Point::high(end) => {
                    if Point::high(&high) > Point::high(end) {
                        *end = high;
                    }
                }
                _ => union.intervals.push((low, high)),
            }
        }
        union
    }

    fn all() -> Self {
        Self {
            intervals: vec![(Unbounded, Unbounded)],
            has_null: true,
        }
    }
}

/// A bound as a place on the line: a value, and whether it is just below or just above that.
#[derive(PartialEq, PartialOrd)]
enum Point<'a> {
    Least,
    At(&'a ScalarValue, i8),
    Greatest,
}

impl<'a> Point<'a> {
    fn low(bound: &'a Bound<ScalarValue>) -> Self {
        match bound {
            Included(value) => Self::At(value, 0),
            Excluded(value) => Self::At(value, 1),
            Unbounded => Self::Least,
        }
    }

    fn high(bound: &'a Bound<ScalarValue>) -> Self {
        match bound {
            Included(value) => Self::At(value, 0),
            Excluded(value) => Self::At(value, -1),
            Unbounded => Self::Greatest,
        }
    }
}

/// The predicates that have a domain.
enum Shape<'a> {
    Both(&'a PhysicalExprRef, &'a PhysicalExprRef),
    Either(&'a PhysicalExprRef, &'a PhysicalExprRef),
    /// The column stands on the left, and is compared so with any of the values.
    Compared(Operator, &'a [PhysicalExprRef]),
    IsNull,
}

impl<'a> Shape<'a> {
    fn of(predicate: &'a PhysicalExprRef, target: &Target) -> Option<Self> {
        use Operator::*;
        let is_column = |expr| target.is_behind(expr);
        if let Some(list) = predicate.downcast_ref::<InListExpr>() {
            return (is_column(list.expr()) && !list.negated())
                .then(|| Self::Compared(Eq, list.list()));
        }
        if let Some(is_null) = predicate.downcast_ref::<IsNullExpr>() {
            return is_column(is_null.arg()).then_some(Self::IsNull);
        }
        let binary = predicate.downcast_ref::<BinaryExpr>()?;
        let (left, right) = (binary.left(), binary.right());
        match *binary.op() {
            And => Some(Self::Both(left, right)),
            Or => Some(Self::Either(left, right)),
            op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq | IsNotDistinctFrom) => {
                match is_column(left) {
                    true => Some(Self::Compared(op, std::slice::from_ref(right))),
                    false if is_column(right) => Some(Self::Compared(
                        op.swap().unwrap_or(op),
                        std::slice::from_ref(left),
                    )),
                    false => None,
                }
            }
            _ => None,
        }
    }
}

/// The column whose domain is wanted. Its methods give a domain for each key tuple.
struct Target<'a> {
    operands: &'a Exprs,
    table: &'a Schema,
    column: usize,
    data_type: &'a DataType,
}

impl<'a> Target<'a> {
    fn new(operands: &'a Exprs, table: &'a Schema, column: usize) -> Self {
        Self {
            operands,
            table,
            column,
            data_type: value_type(table.field(column).data_type()),
        }
    }

    fn is_operand(&self, at: usize) -> bool {
        let operand = self.operands[at].as_ref();
        operand.and_then(|e| column_behind(e, self.table)) == Some(self.column)
    }

    /// Whether `expr`, a part of the condition's filter, is the column.
    fn is_behind(&self, expr: &PhysicalExprRef) -> bool {
        let over_table = substitute_columns(&[Some(Arc::clone(expr))], self.operands).pop();
        over_table
            .flatten()
            .and_then(|e| column_behind(&e, self.table))
            == Some(self.column)
    }

    fn is_narrowed_by(&self, predicate: &PhysicalExprRef) -> bool {
        let is_key = |e| {
            collect_columns(e)
                .iter()
                .all(|c| c.index() >= self.operands.len())
        };
        match Shape::of(predicate, self) {
            Some(Shape::Both(a, b)) => self.is_narrowed_by(a) || self.is_narrowed_by(b),
            Some(Shape::Either(a, b)) => [a, b].iter().all(|e| is_key(e) || self.is_narrowed_by(e)),
            Some(Shape::Compared(_, values)) => values.iter().all(is_key),
            Some(Shape::IsNull) => true,
            None => false,
        }
    }

    fn of_predicate(
        &self,
        predicate: &PhysicalExprRef,
        keys: &Columns,
        batch: &RecordBatch,
    ) -> Option<Vec<Domain>> {
        let evaluate = |expr: &PhysicalExprRef| {
            let is_known = collect_columns(expr).iter().all(|c| keys.has(c.index()));
            is_known.then(|| expr.evaluate(batch).ok()?.into_array(keys.len).ok())?
        };
        let Some(shape) = Shape::of(predicate, self) else {
            let holds = evaluate(predicate)?;
            let domain = |holds| {
                if holds == Some(true) {
                    Domain::all()
                } else {
                    Domain::default()
                }
            };
            return Some(as_boolean_array(&holds).ok()?.iter().map(domain).collect());
        };
        let alternatives = match shape {
            Shape::Both(a, b) => {
                let known = [a, b]
                    .into_iter()
                    .filter_map(|e| self.of_predicate(e, keys, batch));
                return known.reduce(intersect_each);
            }
            Shape::IsNull => {
                return Some(vec![
                    Domain {
                        intervals: vec![],
                        has_null: true
                    };
                    keys.len
                ]);
            }
            Shape::Either(a, b) => Vec::from([a, b].map(|e| self.of_predicate(e, keys, batch))),
            Shape::Compared(operator, values) => values
                .iter()
                .map(|e| self.compared(operator, &evaluate(e)?))
                .collect(),
        };
        let mut alternatives: Vec<_> = alternatives.into_iter().collect::<Option<_>>()?;
        let union = |row| {
            Domain::union(
                alternatives
                    .iter_mut()
                    .map(|each: &mut Vec<_>| std::mem::take(&mut each[row])),
            )
        };
        Some((0..keys.len).map(union).collect())
    }

    /// The `keys`, the same in the column's type, and those cast back, if the `operator` holds across that cast.
    fn converted(&self, operator: Operator, keys: &ArrayRef) -> Option<[ArrayRef; 3]> {
        let keys = cast(keys, value_type(keys.data_type())).ok()?;
        if !is_lossless_cast(self.data_type, keys.data_type()) {
            // Text made from numbers or dates is as distinct as they are, but sorts otherwise.
            let is_equality = matches!(operator, Operator::Eq | Operator::IsNotDistinctFrom);
            (is_equality && is_distinct_cast(self.data_type, keys.data_type())).then_some(())?;
        }
        let narrowed = cast(&keys, self.data_type).ok()?;
        let restored = cast(&narrowed, keys.data_type()).ok()?;
        Some([keys, narrowed, restored])
    }

    /// The keys may be of a wider type. One that the column's type cannot hold equals no value of
    /// it, and as a bound it is rounded either way, which an inclusive bound tolerates.
    fn compared(&self, operator: Operator, keys: &ArrayRef) -> Option<Vec<Domain>> {
        let [keys, narrowed, restored] = self.converted(operator, keys)?;
        let domain = |row| {
            let [key, value, restored] =
                [&keys, &narrowed, &restored].map(|a| ScalarValue::try_from_array(a, row).ok());
            let (key, value) = (key?, value?);
            let is_exact = restored? == key;
            let bound = |is_strict: bool| match is_strict && is_exact {
                _ if value.is_null() => Unbounded,
                true => Excluded(value.clone()),
                false => Included(value.clone()),
            };
            let intervals = match operator {
                _ if key.is_null() => vec![],
                Operator::Lt | Operator::LtEq => vec![(Unbounded, bound(operator == Operator::Lt))],
                Operator::Gt | Operator::GtEq => vec![(bound(operator == Operator::Gt), Unbounded)],
                Operator::NotEq if is_exact => {
                    vec![(Unbounded, bound(true)), (bound(true), Unbounded)]
                }
                Operator::NotEq => vec![(Unbounded, Unbounded)],
                _ if is_exact => vec![(bound(false), bound(false))],
                _ => vec![],
            };
            let has_null = key.is_null() && operator == Operator::IsNotDistinctFrom;
            Some(Domain {
                intervals,
                has_null,
            })
        };
        (0..keys.len()).map(domain).collect()
    }
}

fn intersect_each(a: Vec<Domain>, b: Vec<Domain>) -> Vec<Domain> {
    a.iter().zip(&b).map(|(a, b)| a.intersect(b)).collect()
}
