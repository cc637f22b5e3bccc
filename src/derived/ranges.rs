//! Passes ranges of a stored column through definitions that rise with it.

use std::ops::Bound;
use std::sync::Arc;

use chrono::{DateTime, Offset, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::compute::{cast, is_null, nullif, or};
use datafusion::arrow::datatypes::{DataType, Schema, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Operator::{self, And, Eq, Gt, GtEq, Lt, LtEq, Or};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, IsNullExpr, Literal};

use super::calendar::Span;
use super::definition::Definition;
use crate::keys::{Columns, Condition, Domain, KeyedFilter, Keys, column, value_type};

/// More ranges than this are taken as one.
const MAX_RANGES: usize = 10_000;

/// The lists of definitions that rise with their one source when compared as tuples.
pub(super) fn rising_tuples<'a>(
    definitions: &[&'a Definition],
    table: &Schema,
) -> Vec<Vec<&'a Definition>> {
    let spans = definitions
        .iter()
        .filter_map(|d| Some((*d, Span::of(&d.expr, table)?)));
    let spans: Vec<_> = spans.collect();
    let starts = spans.iter().filter(|(_, span)| span.first == 0);
    let tuples = starts.map(|(definition, start)| {
        let (mut tuple, mut last) = (vec![*definition], start.last);
        let goes_on = |span: &Span, last| span.of.eq(&start.of) && span.first == last + 1;
        while let Some((next, span)) = spans.iter().find(|(_, span)| goes_on(span, last)) {
            tuple.push(next);
            last = span.last;
        }
        tuple
    });
    tuples.collect()
}

/// A filter that keeps the directories whose `tuple` can come from a value in `domain`.
///
/// Its keys are the tuples at both ends of each range. For `(y, m)` and a range from December 2023
/// on, it is `y > 2023 OR (y = 2023 AND m >= 12)`, which the first level weakens to `y >= 2023`.
pub(super) fn filter(
    tuple: &[&Definition],
    domain: &Domain,
    table: &Schema,
) -> Option<KeyedFilter> {
    let hull = domain.hull();
    let intervals = if domain.intervals.len() > MAX_RANGES {
        &hull.intervals
    } else {
        &domain.intervals
    };
    let lows = ends(tuple, intervals.iter().map(|(low, _)| low), -1, table)?;
    let highs = ends(tuple, intervals.iter().map(|(_, high)| high), 1, table)?;

    let width = tuple.len();
    let at = |position: usize| Arc::new(Column::new("", position)) as PhysicalExprRef;
    let beyond = |keys: usize, strictly: Operator, or_equal: Operator| {
        let last = binary(at(width - 1), or_equal, at(keys + width - 1));
        let compared = (0..width - 1).rev().fold(last, |rest, field| {
            let ties = binary(binary(at(field), Eq, at(keys + field)), And, rest);
            binary(binary(at(field), strictly, at(keys + field)), Or, ties)
        });
        binary(Arc::new(IsNullExpr::new(at(keys))), Or, compared)
    };
    let mut predicate = binary(beyond(width, Gt, GtEq), And, beyond(2 * width, Lt, LtEq));
    if domain.has_null {
        predicate = binary(Arc::new(IsNullExpr::new(at(0))), Or, predicate);
    }
    // As text, years before 0 and after 9999 begin with a sign, and so sort before all others.
    let first_type = table.field(tuple[0].column).data_type();
    if value_type(first_type).is_string() {
        let zero = Arc::new(Literal::new(
            ScalarValue::from("0").cast_to(first_type).ok()?,
        ));
        predicate = binary(binary(at(0), Lt, zero), Or, predicate);
    }
    let arrays = lows.into_iter().chain(highs).map(Some).collect();
    Some(KeyedFilter {
        condition: Condition::of_predicate(predicate, width),
        operands: tuple
            .iter()
            .map(|d| Some(column(table, d.column)))
            .collect(),
        keys: Arc::new(Keys::Tuples(Columns {
            arrays,
            len: intervals.len(),
        })),
    })
}

/// The tuple at each bound, which lies in the direction `outwards`. It is NULL for no bound.
fn ends<'a>(
    tuple: &[&Definition],
    bounds: impl Iterator<Item = &'a Bound<ScalarValue>>,
    outwards: i64,
    table: &Schema,
) -> Option<Vec<ArrayRef>> {
    let source = tuple[0].sources[0];
    let data_type = table.field(source).data_type();
    let zones = zones_of(tuple, table);
    let values = bounds.map(|bound| outermost(bound, outwards, value_type(data_type), &zones));
    let values = ScalarValue::iter_to_array(values.collect::<Option<Vec<_>>>()?).ok()?;
    let mut rows = Columns {
        arrays: vec![None; source],
        len: values.len(),
    };
    rows.arrays.push(Some(cast(&values, data_type).ok()?));
    let exprs: Vec<_> = tuple.iter().map(|d| Some(Arc::clone(&d.expr))).collect();
    let ends = Columns::evaluate(&exprs, &rows.into_batch().ok()?).ok()?;
    let mut ends: Vec<_> = ends.arrays.into_iter().flatten().collect();

    let mut is_open = is_null(&values).ok()?;
    for end in &ends {
        is_open = or(&is_open, &is_null(end).ok()?).ok()?;
    }
    if value_type(ends[0].data_type()).is_string() {
        let texts = cast(&ends[0], &DataType::Utf8).ok()?;
        let is_signed = BooleanArray::from_unary(texts.as_string::<i32>(), |text| text < "0");
        is_open = or(
            &is_open,
            &BooleanArray::new(is_signed.values().clone(), None),
        )
        .ok()?;
    }
    ends[0] = nullif(&ends[0], &is_open).ok()?;
    Some(ends)
}

/// The value within `bound` whose local time is the furthest `outwards`.
fn outermost(
    bound: &Bound<ScalarValue>,
    outwards: i64,
    data_type: &DataType,
    zones: &[Tz],
) -> Option<ScalarValue> {
    let (value, step) = match bound {
        Bound::Unbounded => return ScalarValue::try_new_null(data_type).ok(),
        Bound::Included(value) => (value, 0),
        Bound::Excluded(value) => (value, -outwards),
    };
    let per_second: i64 = match data_type {
        DataType::Timestamp(TimeUnit::Second, _) => 1,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1_000_000_000,
        // A zone could come from a cast of anything, but is understood only for a timestamp.
        _ => return zones.is_empty().then(|| value.clone()),
    };
    let ScalarValue::Int64(Some(ticks)) = value.cast_to(&DataType::Int64).ok()? else {
        return None;
    };
    // If the clock is set back soon inside the range, local times there lie outside the bound's.
    const TWO_DAYS: i64 = 2 * 86_400;
    let mut widening = 0;
    for zone in zones {
        let offset = |seconds| {
            let moment = DateTime::from_timestamp(seconds, 0)?.naive_utc();
            Some(i64::from(
                zone.offset_from_utc_datetime(&moment)
                    .fix()
                    .local_minus_utc(),
            ))
        };
        let seconds = ticks.div_euclid(per_second);
        let inside = offset(seconds.checked_sub(outwards * TWO_DAYS)?)?;
        widening = widening.max(outwards * (inside - offset(seconds)?));
    }
    let ticks = ticks.checked_add(step + outwards * widening * per_second)?;
    ScalarValue::Int64(Some(ticks)).cast_to(data_type).ok()
}

/// The time zones of all the parts of the definitions.
fn zones_of(tuple: &[&Definition], table: &Schema) -> Vec<Tz> {
    let mut zones = vec![];
    for definition in tuple {
        let _ = definition.expr.apply(|part| {
            if let Ok(DataType::Timestamp(_, Some(zone))) = part.data_type(table) {
                zones.extend(zone.parse::<Tz>());
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }
    zones
}

fn binary(left: PhysicalExprRef, operator: Operator, right: PhysicalExprRef) -> PhysicalExprRef {
    Arc::new(BinaryExpr::new(left, operator, right))
}
