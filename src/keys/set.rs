//! The distinct keys of a source, or as much of them as fits a size limit.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array};
use datafusion::arrow::compute::{concat, filter, take};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;

use super::columns::Columns;
use super::condition::Condition;

#[derive(Debug)]
pub(crate) enum Keys {
    /// Nothing is known, so everything may match.
    All,
    /// The source is empty, so nothing matches.
    None,
    /// Every distinct tuple.
    Tuples(Columns),
    /// The tuples were too many: only the range of each equality key is left.
    Ranges(Vec<Option<KeyRange>>),
}

#[derive(Debug)]
pub(crate) struct KeyRange {
    /// The least and the greatest value, or no rows if every value was NULL.
    pub(super) bounds: ArrayRef,
    pub(super) has_null: bool,
}

impl Keys {
    /// The keys of a predicate that needs no source: one row of no columns.
    pub(crate) fn unit() -> Self {
        Self::Tuples(Columns {
            arrays: vec![],
            len: 1,
        })
    }

    /// The keys in `batches`, and whether they passed `limit` bytes.
    pub(crate) fn collect(
        batches: &[Columns],
        condition: &Condition,
        limit: usize,
    ) -> Result<(Self, bool)> {
        let batches: Vec<_> = batches.iter().filter(|batch| batch.len > 0).collect();
        let Some(first) = batches.first() else {
            return Ok((Self::None, false));
        };
        let used: Vec<_> = (0..first.arrays.len())
            .filter(|at| first.has(*at))
            .collect();
        if let Some(tuples) = distinct(&batches, &used, limit)? {
            return Ok((Self::Tuples(tuples), false));
        }

        let equal: Vec<_> = used
            .iter()
            .copied()
            .filter(|at| condition.is_equality(*at))
            .collect();
        if equal.is_empty() {
            return Ok((Self::All, true));
        }
        // Without the columns that only the filter needs, the tuples may fit.
        if equal.len() < used.len()
            && let Some(tuples) = distinct(&batches, &equal, limit)?
        {
            return Ok((Self::Tuples(tuples), true));
        }
        let ranges = (0..first.arrays.len())
            .map(|at| equal.contains(&at).then(|| range(&batches, at)).transpose());
        Ok((Self::Ranges(ranges.collect::<Result<_>>()?), true))
    }

    /// The number of distinct tuples held.
    pub(crate) fn count(&self) -> usize {
        match self {
            Self::Tuples(tuples) => tuples.len,
            Self::All | Self::None | Self::Ranges(_) => 0,
        }
    }
}

/// Turns tuples into bytes that compare as a join compares the tuples.
pub(super) struct Encoder(RowConverter);

impl Encoder {
    pub(super) fn like(arrays: &[&ArrayRef]) -> Result<Self> {
        let fields = arrays.iter().map(|a| SortField::new(a.data_type().clone()));
        Ok(Self(RowConverter::new(fields.collect())?))
    }

    pub(super) fn encode(&self, arrays: &[&ArrayRef]) -> Result<Rows> {
        let normalized: Vec<_> = arrays.iter().map(|a| normalize_float_zero(a)).collect();
        Ok(self.0.convert_columns(&normalized)?)
    }

    /// Keeps `-0.0` and `0.0` apart, as a filter can.
    pub(super) fn encode_exactly(&self, arrays: &[&ArrayRef]) -> Result<Rows> {
        let arrays: Vec<_> = arrays.iter().copied().map(Arc::clone).collect();
        Ok(self.0.convert_columns(&arrays)?)
    }
}

/// The distinct rows of some columns, or `None` if they pass `limit` bytes.
fn distinct(batches: &[&Columns], columns: &[usize], limit: usize) -> Result<Option<Columns>> {
    let mut tuples = Columns {
        arrays: vec![None; batches[0].arrays.len()],
        len: 1,
    };
    if columns.is_empty() {
        return Ok(Some(tuples));
    }
    let arrays_of = |batch: &Columns| -> Vec<ArrayRef> {
        let arrays = columns.iter().filter_map(|at| batch.get(*at));
        arrays.map(Arc::clone).collect()
    };
    // Not normalized: a filter can tell the two zeros apart.
    let encoder = Encoder::like(&arrays_of(batches[0]).iter().collect::<Vec<_>>())?;
    let mut seen: HashSet<Box<[u8]>> = HashSet::new();
    let mut size = 0;
    let mut pieces = vec![vec![]; columns.len()];
    for batch in batches {
        let arrays = arrays_of(batch);
        let mut is_new = Vec::with_capacity(batch.len);
        for row in &encoder.0.convert_columns(&arrays)? {
            let new = !seen.contains(row.data()) && seen.insert(row.data().into());
            if new {
                // Each encoded value has one byte that only marks NULLs.
                size += row.data().len().saturating_sub(columns.len()).max(1);
                if size > limit {
                    return Ok(None);
                }
            }
            is_new.push(new);
        }
        let is_new = BooleanArray::from(is_new);
        for (piece, array) in pieces.iter_mut().zip(&arrays) {
            piece.push(filter(array, &is_new)?);
        }
    }
    tuples.len = seen.len();
    for (at, piece) in columns.iter().zip(&pieces) {
        tuples.arrays[*at] = Some(joined(piece)?);
    }
    Ok(Some(tuples))
}

fn range(batches: &[&Columns], column: usize) -> Result<KeyRange> {
    let arrays: Vec<_> = batches
        .iter()
        .filter_map(|batch| batch.get(column))
        .collect();
    let candidates = arrays
        .iter()
        .map(|a| bounds(a))
        .collect::<Result<Vec<_>>>()?;
    Ok(KeyRange {
        bounds: bounds(&joined(&candidates)?)?,
        has_null: arrays.iter().any(|array| array.logical_null_count() > 0),
    })
}

fn bounds(array: &ArrayRef) -> Result<ArrayRef> {
    let rows = Encoder::like(&[array])?.encode(&[array])?;
    let nulls = array.logical_nulls();
    let valid = (0..array.len()).filter(|at| nulls.as_ref().is_none_or(|n| n.is_valid(*at)));
    let least = valid.clone().min_by_key(|at| rows.row(*at));
    let greatest = valid.max_by_key(|at| rows.row(*at));
    let picks = least.into_iter().chain(greatest).map(|at| at as u64);
    Ok(take(array, &UInt64Array::from_iter_values(picks), None)?)
}

fn joined(pieces: &[ArrayRef]) -> Result<ArrayRef> {
    let pieces: Vec<&dyn Array> = pieces.iter().map(AsRef::as_ref).collect();
    Ok(concat(&pieces)?)
}
