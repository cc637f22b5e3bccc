//! Puts the values that a column may have as a filter that any provider can read.

use std::ops::Bound;

use datafusion::arrow::datatypes::Field;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, lit};

use crate::keys::{Domain, Interval};

/// More ranges than this are sent as one, since each deepens the expression.
const MAX_RANGES: usize = 32;

/// `p IN (3, 9) OR p >= 20 OR p IS NULL`, or those of its parts that `domain` has.
/// `None` if that would rule out nothing, or cannot be put.
pub(super) fn filter_of(domain: &Domain, field: &Field, max_list_size: usize) -> Option<Expr> {
    let column = || Expr::Column(Column::new_unqualified(field.name()));
    let literal = |value: &ScalarValue| value.cast_to(field.data_type()).ok().map(lit);
    let is_value = |interval: &&Interval| matches!(interval, (Bound::Included(a), Bound::Included(b)) if a == b);
    let hull = domain.hull();
    let (mut values, mut ranges): (Vec<_>, Vec<_>) = domain.intervals.iter().partition(is_value);
    if values.len() > max_list_size || ranges.len() > MAX_RANGES {
        (values, ranges) = (vec![], hull.intervals.iter().collect());
    }

    let mut alternatives = vec![];
    if !values.is_empty() {
        let values = values.into_iter().map(|(value, _)| match value {
            Bound::Included(value) => literal(value),
            _ => None,
        });
        alternatives.push(column().in_list(values.collect::<Option<_>>()?, false));
    }
    for (low, high) in ranges {
        let above = match low {
            Bound::Included(value) => Some(column().gt_eq(literal(value)?)),
            Bound::Excluded(value) => Some(column().gt(literal(value)?)),
            Bound::Unbounded => None,
        };
        let below = match high {
            Bound::Included(value) => Some(column().lt_eq(literal(value)?)),
            Bound::Excluded(value) => Some(column().lt(literal(value)?)),
            Bound::Unbounded => None,
        };
        alternatives.push(above.into_iter().chain(below).reduce(Expr::and)?);
    }
    // Some providers refuse a list that holds NULL.
    alternatives.extend(domain.has_null.then(|| column().is_null()));
    alternatives.into_iter().reduce(Expr::or)
}
