//! The distinct keys of a source, or as much of them as fits a size limit.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array};
use datafusion::arrow::compute::{concat, filter, take};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::float_semantics::normalize_floats;
use datafusion::common::{HashSet, Result};

use super::columns::Columns;
use super::condition::Condition;
use super::members::Members;

/// The keys' span is cut into this many equal parts, of which the empty ones are left out of its ranges.
const SPAN_PARTS: usize = 256;

#[derive(Debug)]
pub(crate) enum Keys {
    /// Nothing is known, so everything may match.
    All,
    /// The source is empty, so nothing matches.
    None,
    /// Every distinct tuple.
    Tuples(Columns),
    /// The tuples were too many: only a few ranges of each equality key are left.
    Ranges(Vec<Option<KeyRange>>),
    /// Rows can be tested against the equality keys, but those cannot be listed.
    Members(Members),
}

#[derive(Debug)]
pub(crate) struct KeyRange {
    /// The two ends of each range, in ascending order. It has no rows if every value was NULL.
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
            Self::All | Self::None | Self::Ranges(_) | Self::Members(_) => 0,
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
        let normalized: Vec<_> = arrays.iter().map(|a| normalize_floats(a)).collect();
        Ok(self.0.convert_columns(&normalized)?)
    }

    /// Keeps `-0.0` and `0.0` apart, as a filter can.
    pub(super) fn encode_exactly(&self, arrays: &[&ArrayRef]) -> Result<Rows> {
        let arrays: Vec<_> = arrays.iter().copied().map(Arc::clone).collect();
        Ok(self.0.convert_columns(&arrays)?)
    }
}

/// An encoded key as a number for its first 16 bytes, and the rest. Such pairs compare as the keys do, but most often by
/// the numbers alone. The padding confuses no two keys, since none begins with another.
#[inline]
pub(crate) fn head_and_tail(key: &[u8]) -> (u128, &[u8]) {
    if let Some((head, tail)) = key.split_first_chunk() {
        return (u128::from_be_bytes(*head), tail);
    }
    let mut head = [0; 16];
    head[..key.len()].copy_from_slice(key);
    (u128::from_be_bytes(head), &[])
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
    let mut seen: HashSet<(u128, Box<[u8]>)> = HashSet::new();
    let mut size = 0;
    let mut pieces = vec![vec![]; columns.len()];
    for batch in batches {
        let arrays = arrays_of(batch);
        let mut is_new = Vec::with_capacity(batch.len);
        for row in &encoder.0.convert_columns(&arrays)? {
            let (head, tail) = head_and_tail(row.data());
            let new = seen.insert((head, tail.into()));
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

/// For the keys 1 to 1,000 and 9,000 to 9,999, the two ranges with those ends. It takes at most two passes, and no sort.
fn range(batches: &[&Columns], column: usize) -> Result<KeyRange> {
    let arrays = Vec::from_iter(
        batches
            .iter()
            .filter_map(|batch| batch.get(column).cloned()),
    );
    let has_null = arrays.iter().any(|array| array.logical_null_count() > 0);
    let encoder = Encoder::like(&[&arrays[0]])?;
    let ends_of = |arrays: &[ArrayRef], part: &dyn Fn(&[u8]) -> usize| {
        let each = arrays
            .iter()
            .map(|array| ends(array, &encoder, part, false));
        ends(
            &joined(&each.collect::<Result<Vec<_>>>()?)?,
            &encoder,
            part,
            true,
        )
    };
    let span = ends_of(&arrays, &|_| 0)?;
    if span.is_empty() {
        return Ok(KeyRange {
            bounds: span,
            has_null,
        });
    }
    // A value's place in the span is read from the first eight bytes in which the span's ends differ.
    let encoded = encoder.encode(&[&span])?;
    let (least, greatest) = (encoded.row(0).data(), encoded.row(1).data());
    let shared = least
        .iter()
        .zip(greatest)
        .take_while(|(a, b)| a == b)
        .count();
    let place = |value: &[u8]| (head_and_tail(value.get(shared..).unwrap_or(&[])).0 >> 64) as u64;
    let start = place(least);
    let width = (place(greatest) - place(least)) / SPAN_PARTS as u64 + 1;
    let part = |value: &[u8]| ((place(value) - start) / width) as usize;
    // Keys that are scattered over the whole span most often show it in their first batch.
    let mut bounds = ends_of(&[Arc::clone(&span), Arc::clone(&arrays[0])], &part)?;
    if bounds.len() > span.len() {
        bounds = ends_of(&arrays, &part)?;
    }
    Ok(KeyRange { bounds, has_null })
}

/// The least and the greatest value of `array` in each `part`. Neighbouring parts become one if it `merges`.
fn ends(
    array: &ArrayRef,
    encoder: &Encoder,
    part: &dyn Fn(&[u8]) -> usize,
    merges: bool,
) -> Result<ArrayRef> {
    let (rows, nulls) = (encoder.encode(&[array])?, array.logical_nulls());
    let mut parts = [None; SPAN_PARTS];
    for (at, row) in rows.iter().enumerate() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)) {
            let key = (head_and_tail(row.data()), at);
            let [least, greatest] = parts[part(row.data())].get_or_insert([key, key]);
            if key < *least {
                *least = key;
            } else if key > *greatest {
                *greatest = key;
            }
        }
    }
    let runs = parts.chunk_by(|a, b| merges && a.is_some() && b.is_some());
    let picks = runs.filter_map(|run| Some([(*run.first()?)?[0], (*run.last()?)?[1]]));
    Ok(take(
        array,
        &UInt64Array::from_iter_values(picks.flatten().map(|(_, at)| at as u64)),
        None,
    )?)
}

fn joined(pieces: &[ArrayRef]) -> Result<ArrayRef> {
    let pieces: Vec<&dyn Array> = pieces.iter().map(AsRef::as_ref).collect();
    Ok(concat(&pieces)?)
}
