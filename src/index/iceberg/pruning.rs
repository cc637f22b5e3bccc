//! Carries the wanted values of a column through a partition's transform.
//!
//! ```text
//! seen is in                               day(seen) is in    bucket[4](seen) is in
//! 03-02 03:00..05:00, or 03-09 12:00       03-02, 03-09       any, since a range has no bucket
//! ```

use std::ops::Bound;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

use super::transform::Transform;
use super::value::Value;
use crate::keys::Domain;

/// Both ends are included. `None` is no end.
type Range = (Option<Value>, Option<Value>);

/// The values that one partition field may have, if its files are to hold a wanted row.
#[derive(Debug)]
pub(super) struct WantedPartitions {
    /// In order, and apart from each other.
    ranges: Vec<Range>,
    has_null: bool,
}

impl WantedPartitions {
    /// `None` if the `domain`, of a column of type `source`, rules out no value of the field.
    pub(super) fn of(domain: &Domain, transform: Transform, source: &DataType) -> Option<Self> {
        let mut ranges = vec![];
        for (low, high) in &domain.intervals {
            let (low, high) = (included(low, 1)?, included(high, -1)?);
            let keeps_order = !matches!(transform, Transform::Bucket(_));
            (keeps_order || (low.is_some() && low == high)).then_some(())?;
            if let Transform::Truncate(width) = transform {
                ranges.extend(wrapped_around(low.as_ref(), width.into(), source));
            }
            // An end that has no image, such as a date too far for a calendar, becomes no end.
            let [low, mut high] = [low, high].map(|end| transform.apply(&end?, source));
            // Before version 0.11, Java put a time before 1970 into the partition after its own.
            if let Some(Value::Number(number @ ..0)) =
                high.as_mut().filter(|_| transform.is_of_time())
            {
                *number += 1;
            }
            ranges.push((low, high));
        }
        (!matches!(transform, Transform::Void | Transform::Unknown)).then(|| Self {
            ranges: merged(ranges),
            has_null: domain.has_null,
        })
    }

    pub(super) fn contains(&self, value: Option<&Value>) -> bool {
        match value {
            Some(_) => self.overlaps(value, value),
            None => self.has_null,
        }
    }

    /// Whether a manifest with these bounds, of which `None` is unknown, may have a wanted value.
    pub(super) fn may_be_in(
        &self,
        low: Option<&Value>,
        high: Option<&Value>,
        has_null: bool,
    ) -> bool {
        (has_null && self.has_null) || self.overlaps(low, high)
    }

    fn overlaps(&self, low: Option<&Value>, high: Option<&Value>) -> bool {
        let first = self
            .ranges
            .partition_point(|(_, end)| is_below(end.as_ref(), low));
        self.ranges
            .get(first)
            .is_some_and(|(start, _)| !is_below(high, start.as_ref()))
    }
}

/// Whether a range that ends at `end` lies wholly below one that begins at `start`.
fn is_below(end: Option<&Value>, start: Option<&Value>) -> bool {
    end.zip(start).is_some_and(|(end, start)| end < start)
}

/// An end that is included: a number that was not moves `inwards` by one.
fn included(end: &Bound<ScalarValue>, inwards: i128) -> Option<Option<Value>> {
    Some(match end {
        Bound::Unbounded => None,
        Bound::Included(value) => Some(Value::of(value)?),
        Bound::Excluded(value) => Some(match Value::of(value)? {
            Value::Number(number) => Value::Number(number.saturating_add(inwards)),
            other => other,
        }),
    })
}

/// Truncating one of the very lowest integers overflows, and Java then gives one of the very highest.
fn wrapped_around(low: Option<&Value>, width: i128, source: &DataType) -> Vec<Range> {
    let limits = [i32::MAX.into(), i64::MAX.into()].into_iter();
    let may_wrap =
        |max: &i128| source.is_integer() && low.is_none_or(|low| *low < Value::Number(width - max));
    let highest = |max| (Some(Value::Number(max - width)), Some(Value::Number(max)));
    limits.filter(may_wrap).map(highest).collect()
}

fn merged(mut ranges: Vec<Range>) -> Vec<Range> {
    ranges.retain(|(low, high)| !is_below(high.as_ref(), low.as_ref()));
    ranges.sort();
    let mut merged: Vec<Range> = vec![];
    for (low, high) in ranges {
        match merged.last_mut() {
            Some((_, end)) if !is_below(end.as_ref(), low.as_ref()) => {
                *end = end.take().zip(high).map(|(a, b)| a.max(b));
            }
            _ => merged.push((low, high)),
        }
    }
    merged
}
