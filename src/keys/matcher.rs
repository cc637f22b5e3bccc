//! Tests rows of operands against a key set.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::{Array, ArrayRef, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::row::{Row, Rows};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::PhysicalExprRef;
use parking_lot::Mutex;

use super::columns::{Columns, keep_failures};
use super::condition::{Condition, Equality};
use super::set::{Encoder, KeyRange, Keys};

/// The most pairs of a row and a key on which one matcher evaluates its filter.
const MAX_PAIRS: usize = 1 << 25;
const PAIRS_PER_BATCH: usize = 1 << 14;

/// Finds the rows that may match a key. It can keep too many, never too few.
pub(crate) struct Matcher {
    condition: Condition,
    keys: Arc<Keys>,
    index: Option<TupleIndex>,
    pairs_left: AtomicUsize,
    /// The filter's first verdict on each row, by its encoding.
    verdicts: Mutex<HashMap<Box<[u8]>, bool>>,
}

/// The key tuples, grouped by their equality columns.
struct TupleIndex {
    encoder: Encoder,
    rows: Rows,
    /// Each tuple's hash and position. Sorted by hash first, so a search seldom reads a row.
    order: Vec<(u64, usize)>,
}

impl Matcher {
    /// `None` when the known operands and keys can rule out no row.
    pub(crate) fn new(
        condition: &Condition,
        keys: &Arc<Keys>,
        has_operand: impl Fn(usize) -> bool,
    ) -> Option<Self> {
        let mut index = None;
        let condition = match keys.as_ref() {
            Keys::All => return None,
            Keys::None | Keys::Members(_) => condition.clone(),
            Keys::Ranges(ranges) => {
                condition.weaken(has_operand, |at| matches!(ranges.get(at), Some(Some(_))))?
            }
            Keys::Tuples(tuples) => {
                let condition = condition.weaken(has_operand, |at| tuples.has(at))?;
                if !condition.equalities.is_empty() {
                    index = Some(TupleIndex::new(&condition.equalities, tuples).ok()?);
                }
                condition
            }
        };
        Some(Self {
            condition,
            keys: Arc::clone(keys),
            index,
            pairs_left: AtomicUsize::new(MAX_PAIRS),
            verdicts: Mutex::default(),
        })
    }

    pub(crate) fn matches(&self, operands: &Columns) -> Vec<bool> {
        let matched = match self.keys.as_ref() {
            Keys::All => Ok(vec![true; operands.len]),
            Keys::None => Ok(vec![false; operands.len]),
            Keys::Tuples(tuples) => self.match_tuples(operands, tuples),
            Keys::Ranges(ranges) => self.match_ranges(operands, ranges),
            Keys::Members(members) => members
                .contains(operands)
                .map(|found| Vec::from_iter(&found)),
        };
        matched.unwrap_or_else(|error| {
            log::debug!("Keeping directories that cannot be compared with the keys: {error}");
            vec![true; operands.len]
        })
    }

    /// Like `matches`, but equal rows always fare alike, even after the pairs run out. Otherwise
    /// a group could lose only some of its directories.
    pub(crate) fn matches_consistently(&self, operands: &Columns) -> Result<Vec<bool>> {
        let mut matched = self.matches(operands);
        if self.condition.filter.is_some() && matches!(*self.keys, Keys::Tuples(_)) {
            let arrays: Vec<_> = operands.arrays.iter().flatten().collect();
            let rows = Encoder::like(&arrays)?.encode_exactly(&arrays)?;
            let mut verdicts = self.verdicts.lock();
            for (row, matched) in rows.iter().zip(&mut matched) {
                *matched = *verdicts.entry(row.data().into()).or_insert(*matched);
            }
        }
        Ok(matched)
    }

    fn match_tuples(&self, operands: &Columns, tuples: &Columns) -> Result<Vec<bool>> {
        let candidates = match &self.index {
            Some(index) => index.lookup(&self.condition.equalities, operands)?,
            None => vec![0..tuples.len; operands.len],
        };
        let Some(filter) = &self.condition.filter else {
            return Ok(candidates.iter().map(|keys| !keys.is_empty()).collect());
        };
        Ok(keep_failures(0..operands.len, &|rows| {
            let candidates = &candidates[rows.clone()];
            let pairs = candidates.iter().map(ExactSizeIterator::len).sum();
            let spend = |left: usize| left.checked_sub(pairs);
            if self
                .pairs_left
                .fetch_update(Relaxed, Relaxed, spend)
                .is_err()
            {
                return Ok(candidates.iter().map(|keys| !keys.is_empty()).collect());
            }
            self.match_filter(filter, operands, rows, candidates, tuples)
        }))
    }

    fn match_filter(
        &self,
        filter: &PhysicalExprRef,
        operands: &Columns,
        rows: Range<usize>,
        candidates: &[Range<usize>],
        tuples: &Columns,
    ) -> Result<Vec<bool>> {
        let key_at = |at: usize| self.index.as_ref().map_or(at, |index| index.order[at].1);
        let mut pairs = (rows.clone().zip(candidates))
            .flat_map(|(row, keys)| keys.clone().map(move |at| (row as u64, key_at(at) as u64)));
        let mut matched = vec![false; rows.len()];
        loop {
            let (left, right): (Vec<_>, Vec<_>) = pairs.by_ref().take(PAIRS_PER_BATCH).unzip();
            if left.is_empty() {
                return Ok(matched);
            }
            let (left, right) = (UInt64Array::from(left), UInt64Array::from(right));
            let mut paired = operands.map(left.len(), |a| take(a, &left, None))?;
            paired.arrays.resize(self.condition.operand_count, None);
            let keys = tuples.map(right.len(), |a| take(a, &right, None))?;
            paired.arrays.extend(keys.arrays);
            let passed = filter
                .evaluate(&paired.into_batch()?)?
                .into_array(left.len())?;
            for (row, passed) in left.values().iter().zip(as_boolean_array(&passed)?) {
                matched[*row as usize - rows.start] |= passed == Some(true);
            }
        }
    }

    fn match_ranges(&self, operands: &Columns, ranges: &[Option<KeyRange>]) -> Result<Vec<bool>> {
        let mut matched = vec![true; operands.len];
        for equality in &self.condition.equalities {
            let (Some(values), Some(range)) =
                (operands.get(equality.position), &ranges[equality.position])
            else {
                continue;
            };
            let encoder = Encoder::like(&[values])?;
            let rows = encoder.encode(&[values])?;
            let bounds = encoder.encode(&[&range.bounds])?;
            let (nulls, ends) = (values.logical_nulls(), Vec::from_iter(&bounds));
            for (at, matched) in matched.iter_mut().enumerate() {
                *matched &= if nulls.as_ref().is_some_and(|nulls| nulls.is_null(at)) {
                    equality.null_equals_null && range.has_null
                } else {
                    // The ends alternate, low and high, so an odd number lie below a value inside a range.
                    let below = ends.partition_point(|end| *end < rows.row(at));
                    below % 2 == 1 || ends.get(below) == Some(&rows.row(at))
                };
            }
        }
        Ok(matched)
    }
}

impl TupleIndex {
    fn new(equalities: &[Equality], tuples: &Columns) -> Result<Self> {
        let arrays = equality_columns(equalities, tuples)?;
        let encoder = Encoder::like(&arrays)?;
        let rows = encoder.encode(&arrays)?;
        let mut order: Vec<_> = rows.iter().map(hash).zip(0..).collect();
        order.sort_unstable_by(|a, b| {
            a.0.cmp(&b.0)
                .then_with(|| rows.row(a.1).cmp(&rows.row(b.1)))
        });
        Ok(Self {
            encoder,
            rows,
            order,
        })
    }

    /// For each row, the part of `order` that holds the tuples equal to it.
    fn lookup(&self, equalities: &[Equality], operands: &Columns) -> Result<Vec<Range<usize>>> {
        let arrays = equality_columns(equalities, operands)?;
        let never_equal: Vec<_> = (equalities.iter().zip(&arrays))
            .filter(|(equality, _)| !equality.null_equals_null)
            .filter_map(|(_, array)| array.logical_nulls())
            .collect();
        let wanted = self.encoder.encode(&arrays)?;
        let find = |(at, row)| {
            if never_equal.iter().any(|nulls| nulls.is_null(at)) {
                return 0..0;
            }
            let hash = hash(row);
            let compare = |key: &(u64, usize)| {
                key.0
                    .cmp(&hash)
                    .then_with(|| self.rows.row(key.1).cmp(&row))
            };
            let start = self.order.partition_point(|key| compare(key).is_lt());
            let equal = self.order[start..].partition_point(|key| compare(key).is_eq());
            start..start + equal
        };
        Ok(wanted.iter().enumerate().map(find).collect())
    }
}

fn hash(row: Row) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(row)
}

fn equality_columns<'a>(
    equalities: &[Equality],
    columns: &'a Columns,
) -> Result<Vec<&'a ArrayRef>> {
    let arrays: Option<_> = equalities.iter().map(|e| columns.get(e.position)).collect();
    arrays.ok_or_else(|| internal_datafusion_err!("An equality lacks its column"))
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int64Array;
    use datafusion::logical_expr::Operator;
    use datafusion::physical_expr::expressions::{BinaryExpr, Column};

    use super::*;

    fn column(values: &[i64]) -> Columns {
        Columns {
            arrays: vec![Some(Arc::new(Int64Array::from(values.to_vec())))],
            len: values.len(),
        }
    }

    #[test]
    fn a_value_keeps_its_verdict_when_the_pairs_run_out() {
        let [operand, key] = [0, 1].map(|at| Arc::new(Column::new("", at)));
        let below = Arc::new(BinaryExpr::new(operand, Operator::Lt, key));
        let keys = Arc::new(Keys::Tuples(column(&[5])));
        let matcher = Matcher::new(&Condition::of_predicate(below, 1), &keys, |_| true).unwrap();
        matcher.pairs_left.store(3, Relaxed);
        let test = |values| matcher.matches_consistently(&column(values)).unwrap();
        assert_eq!(test(&[1, 7]), [true, false]);
        assert_eq!(test(&[7, 8]), [false, true]);
        assert_eq!(test(&[8]), [true]);
    }
}
