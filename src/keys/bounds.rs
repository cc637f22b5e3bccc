//! Tests a column's wanted values against what statistics say of files, row groups or pages.
//!
//! ```text
//! wanted     3..5            90         400..410
//! units   [0, 9] [10, 49] [50, 99] [100, 399] [400, 999]
//! kept      yes     no      yes        no        yes
//! ```
//!
//! The keys' own range, 3 to 410, would keep all five. Each unit takes one binary search.

use std::cmp::Ordering;
use std::fmt::Debug;
use std::ops::Bound;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, UInt64Array, make_comparator, new_empty_array,
};
use datafusion::arrow::compute::kernels::cmp::gt;
use datafusion::arrow::compute::{SortOptions, concat, nullif, partition, sort, take};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};

use super::casts::value_type;
use super::domain::Domain;
use super::keyed_filter::KeyedFilter;

/// The most units that are compared with each other to tell how well a column is clustered.
const COMPARED_UNITS: usize = 64;

/// Whether statistics can bound the values of a type. Those of floats leave out NaN.
pub(crate) fn has_reliable_bounds(data_type: &DataType) -> bool {
    use DataType::{Boolean, Date32, Decimal128, Time32, Time64, Timestamp};
    let data_type = value_type(data_type);
    data_type.is_integer()
        || data_type.is_string()
        || data_type.is_binary()
        || matches!(
            data_type,
            Boolean | Date32 | Decimal128(..) | Time32(_) | Time64(_) | Timestamp(..)
        )
}

/// The statistics of one column in some units: files, row groups or pages.
#[derive(Debug, Clone)]
pub(crate) struct Bounds {
    /// No value is below its unit's minimum or above its maximum, though none need reach them. Both are of
    /// the column's [`value_type`], and NULL where they are unknown.
    pub(crate) mins: ArrayRef,
    pub(crate) maxes: ArrayRef,
    pub(crate) null_counts: Vec<Option<u64>>,
    pub(crate) row_counts: Vec<Option<u64>>,
}

impl Bounds {
    /// The exact bounds of one `column` in each unit's `statistics`.
    pub(crate) fn of_column(
        column: usize,
        data_type: &DataType,
        statistics: &[Option<&Statistics>],
    ) -> Option<Self> {
        fn exact<T: Debug + Clone + Eq + PartialOrd>(known: &Precision<T>) -> Option<&T> {
            known.get_value().filter(|_| known.is_exact() == Some(true))
        }
        let data_type = Some(value_type(data_type)).filter(|t| has_reliable_bounds(t))?;
        let columns = || {
            statistics
                .iter()
                .map(|unit| (*unit)?.column_statistics.get(column))
        };
        let unknown = ScalarValue::try_from(data_type).ok()?;
        let ends = |end: fn(&ColumnStatistics) -> &Precision<ScalarValue>| {
            let ends =
                columns().map(|known| exact(end(known?)).filter(|v| v.data_type() == *data_type));
            ScalarValue::iter_to_array(ends.map(|end| end.unwrap_or(&unknown).clone())).ok()
        };
        Self {
            mins: ends(|known| &known.min_value)?,
            maxes: ends(|known| &known.max_value)?,
            null_counts: columns()
                .map(|known| Some(*exact(&known?.null_count)? as u64))
                .collect(),
            row_counts: vec![None; statistics.len()],
        }
        .without_reversed()
    }

    /// Forgets the bounds whose minimum is above their maximum. Their writer has gone by another order.
    pub(crate) fn without_reversed(mut self) -> Option<Self> {
        let is_reversed = gt(&self.mins, &self.maxes).ok()?;
        self.mins = nullif(&self.mins, &is_reversed).ok()?;
        self.maxes = nullif(&self.maxes, &is_reversed).ok()?;
        Some(self)
    }

    pub(crate) fn may_have_null(&self, unit: usize) -> bool {
        self.null_counts[unit] != Some(0)
    }

    fn may_have_value(&self, unit: usize) -> bool {
        self.null_counts[unit].is_none() || self.null_counts[unit] != self.row_counts[unit]
    }

    /// The share of pairs of units whose ranges lie apart: near 1 in a column that the rows are sorted by,
    /// and 0 in one whose values are scattered. That is about how much a few keys would skip.
    pub(crate) fn clustering(parts: &[Self]) -> Option<f64> {
        let joined =
            |end: fn(&Self) -> &dyn Array| concat(&Vec::from_iter(parts.iter().map(end))).ok();
        let (mins, maxes) = (joined(|part| &part.mins)?, joined(|part| &part.maxes)?);
        let compare = make_comparator(&maxes, &mins, SortOptions::default()).ok()?;
        let units = (0..mins.len()).step_by(mins.len().div_ceil(COMPARED_UNITS).max(1));
        let pairs = units
            .clone()
            .flat_map(|a| units.clone().map(move |b| (a, b)));
        let is_below = |(a, b): &(usize, usize)| {
            maxes.is_valid(*a) && mins.is_valid(*b) && compare(*a, *b).is_lt()
        };
        let count = units.len();
        (count > 1)
            .then(|| 2.0 * pairs.filter(is_below).count() as f64 / (count * (count - 1)) as f64)
    }
}

/// A [`Domain`] as sorted arrays. Every interval includes its ends, so it may hold a little more.
#[derive(Debug)]
pub(crate) struct WantedValues {
    /// Only the first low end and the last high end can be NULL, which means "unbounded".
    lows: ArrayRef,
    highs: ArrayRef,
    has_null: bool,
}

impl WantedValues {
    /// The values of a `column` of `table` that all `filters` leave. `None` if they leave any.
    pub(crate) fn of(filters: &[KeyedFilter], table: &Schema, column: usize) -> Option<Self> {
        let data_type = table.field(column).data_type();
        has_reliable_bounds(data_type).then_some(())?;
        let narrows =
            |f: &&KeyedFilter| Domain::can_narrow(&f.condition, &f.operands, table, column);
        // An interval for each of 100,000 keys would take longer to make than the join does to run.
        if let [only] = Vec::from_iter(filters.iter().filter(narrows))[..]
            && let Some(list) =
                Domain::as_list(&only.condition, &only.operands, &only.keys, table, column)
        {
            return Self::of_list(&list).ok();
        }
        Self::of_domain(KeyedFilter::domain(filters, table, column)?, data_type).ok()
    }

    fn of_list(list: &ArrayRef) -> Result<Self> {
        let nulls = list.null_count();
        let sorted =
            sort(list, Some(SortOptions::new(false, true)))?.slice(nulls, list.len() - nulls);
        let runs = partition(std::slice::from_ref(&sorted))?.ranges();
        let firsts = UInt64Array::from_iter_values(runs.iter().map(|run| run.start as u64));
        let values = take(&sorted, &firsts, None)?;
        Ok(Self {
            lows: Arc::clone(&values),
            highs: values,
            has_null: nulls > 0,
        })
    }

    fn of_domain(domain: Domain, data_type: &DataType) -> Result<Self> {
        let (data_type, has_null) = (value_type(data_type), domain.has_null);
        let null = ScalarValue::try_new_null(data_type)?;
        let array = |ends: Vec<Bound<ScalarValue>>| match ends.is_empty() {
            true => Ok(new_empty_array(data_type)),
            false => ScalarValue::iter_to_array(ends.into_iter().map(|end| match end {
                Bound::Included(value) | Bound::Excluded(value) => value,
                Bound::Unbounded => null.clone(),
            })),
        };
        let (lows, highs) = domain.intervals.into_iter().unzip();
        Ok(Self {
            lows: array(lows)?,
            highs: array(highs)?,
            has_null,
        })
    }

    /// Whether no row at all is wanted.
    pub(crate) fn is_empty(&self) -> bool {
        self.lows.is_empty() && !self.has_null
    }

    /// For each unit, whether it may hold a wanted value.
    pub(crate) fn may_be_in(&self, bounds: &Bounds) -> Result<Vec<bool>> {
        let overlapping = self.overlapping(&bounds.mins, &bounds.maxes)?;
        let may_match = |unit| {
            (self.has_null && bounds.may_have_null(unit))
                || (bounds.may_have_value(unit) && !overlapping(unit).is_empty())
        };
        Ok((0..bounds.mins.len()).map(may_match).collect())
    }

    /// The wanted values within the bounds of one `unit`, if they are single ones, at most `most`, and NULL
    /// is not among them.
    pub(crate) fn few_in(&self, bounds: &Bounds, unit: usize, most: usize) -> Option<ArrayRef> {
        let within = self.overlapping(&bounds.mins, &bounds.maxes).ok()?(unit);
        let [lows, highs] =
            [&self.lows, &self.highs].map(|ends| ends.slice(within.start, within.len()));
        let are_single = || lows.null_count() == 0 && *lows == *highs;
        (within.len() <= most && !(self.has_null && bounds.may_have_null(unit)) && are_single())
            .then_some(lows)
    }

    /// For each of `values`, whether it is wanted.
    pub(crate) fn contains(&self, values: &ArrayRef) -> Result<BooleanArray> {
        let to_low = self.comparator(values, false)?;
        let to_high = self.comparator(values, true)?;
        let (count, mut next) = (self.lows.len(), 0);
        let is_wanted = |row| {
            if values.is_null(row) {
                return self.has_null;
            }
            // In a clustered column, a value mostly lies where the one before it did.
            let is_near = (next == 0 || to_high(row, next - 1).is_gt())
                && (next == count || to_high(row, next).is_le());
            if !is_near {
                next = first_where(count, |at| to_high(row, at).is_le());
            }
            next < count && to_low(row, next).is_ge()
        };
        Ok(Vec::from_iter((0..values.len()).map(is_wanted)).into())
    }

    /// For a unit, the positions of the intervals that meet its range.
    fn overlapping<'a>(
        &'a self,
        mins: &'a ArrayRef,
        maxes: &'a ArrayRef,
    ) -> Result<impl Fn(usize) -> std::ops::Range<usize> + 'a> {
        let (min_to_high, max_to_low) =
            (self.comparator(mins, true)?, self.comparator(maxes, false)?);
        let count = self.lows.len();
        Ok(move |unit| {
            let start = first_where(count, |at| {
                mins.is_null(unit) || min_to_high(unit, at).is_le()
            });
            let end = first_where(count, |at| {
                maxes.is_valid(unit) && max_to_low(unit, at).is_lt()
            });
            start..end.max(start)
        })
    }

    /// Compares one of `values` with the low or the high end of an interval.
    fn comparator(
        &self,
        values: &ArrayRef,
        is_high: bool,
    ) -> Result<impl Fn(usize, usize) -> Ordering + use<>> {
        let ends = if is_high { &self.highs } else { &self.lows };
        // An unbounded low end is below every value, and an unbounded high end above.
        Ok(make_comparator(
            values,
            ends,
            SortOptions::new(false, !is_high),
        )?)
    }
}

/// The first of `0..count` that passes, given that all later ones do too. `count` if none does.
fn first_where(count: usize, passes: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low + (high - low) / 2;
        match passes(middle) {
            true => high = middle,
            false => low = middle + 1,
        }
    }
    low
}
