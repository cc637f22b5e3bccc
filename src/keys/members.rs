//! A set of keys in a few bits each, against which a scan can test every row.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Date32Type, Int32Type, Int64Type};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{Result, internal_datafusion_err};

use super::columns::Columns;

const SEED: RandomState = RandomState::with_seed(0x6d65_6d62_6572);
/// Integers get a bit for each value in their range if that takes no more than this, or than a word for each key.
const SMALL_BITMAP: u64 = 1 << 22;
/// A Bloom filter has at least 16 bits for a key, and then passes under 1% of other values.
const KEYS_PER_WORD: usize = 4;

/// It may hold values that were never put in. But a value always gets the same answer, so a group stays whole.
#[derive(Debug)]
pub(crate) struct Members {
    /// The positions of the keys, which are those of their operands too.
    positions: Vec<usize>,
    /// For a bitmap, the value of its first bit. Otherwise the words are a Bloom filter.
    least: Option<i64>,
    words: Vec<u64>,
    /// Whether a bitmap holds NULL.
    has_null: bool,
}

/// Evaluates `$body` with the values of an array of integers or dates, if it is one.
macro_rules! with_integers {
    ($array:expr, |$values:ident| $body:expr) => {
        match $array.data_type() {
            DataType::Int32 => Some($array.as_primitive::<Int32Type>()).map(|$values| $body),
            DataType::Date32 => Some($array.as_primitive::<Date32Type>()).map(|$values| $body),
            DataType::Int64 => Some($array.as_primitive::<Int64Type>()).map(|$values| $body),
            _ => None,
        }
    };
}

impl Members {
    /// The keys at these `positions` of `batches`. `nulls_match` if a NULL can equal a NULL.
    pub(crate) fn collect(
        batches: &[Columns],
        positions: Vec<usize>,
        nulls_match: bool,
    ) -> Result<Self> {
        let count: usize = batches.iter().map(|batch| batch.len).sum();
        let mut members = Self {
            positions,
            least: None,
            words: vec![],
            has_null: false,
        };
        let batches = batches.iter().map(|batch| members.arrays(batch));
        let batches = batches.collect::<Result<Vec<_>>>()?;
        let fits = |(least, greatest): &(i64, i64)| {
            greatest.abs_diff(*least) <= SMALL_BITMAP.max(64 * count as u64)
        };
        if let Some((least, greatest)) = range_of(&batches).filter(fits) {
            members.least = Some(least);
            // The last word stays empty, and stands for all values out of range.
            members.words = vec![0; (greatest.abs_diff(least) / 64) as usize + 2];
            for array in batches.iter().flatten() {
                members.has_null |= nulls_match && array.null_count() > 0;
                with_integers!(array, |values| values.iter().flatten().for_each(|value| {
                    let bit = widened(value).abs_diff(least);
                    members.words[(bit / 64) as usize] |= 1 << (bit % 64);
                }));
            }
            return Ok(members);
        }
        members.words = vec![0; (count / KEYS_PER_WORD).max(1 << 10).next_power_of_two()];
        for arrays in &batches {
            for hash in hashes(arrays)? {
                let (word, bits) = members.place(hash);
                members.words[word] |= bits;
            }
        }
        Ok(members)
    }

    /// For each row of `operands`, whether it may be among the keys.
    pub(crate) fn contains(&self, operands: &Columns) -> Result<BooleanBuffer> {
        self.contains_rows(&self.arrays(operands)?)
    }

    /// The same for `arrays` that have the types of the keys, in their order.
    pub(crate) fn contains_rows(&self, arrays: &[&ArrayRef]) -> Result<BooleanBuffer> {
        let Some(least) = self.least else {
            let hashes = hashes(arrays)?;
            return Ok(BooleanBuffer::collect_bool(hashes.len(), |row| {
                let (word, bits) = self.place(hashes[row]);
                self.words[word] & bits == bits
            }));
        };
        let last_word = self.words.len() as u64 - 1;
        let found = with_integers!(arrays[0], |values| {
            let values = &values.values()[..];
            BooleanBuffer::collect_bool(values.len(), |row| {
                let bit = widened(values[row]).wrapping_sub(least).cast_unsigned();
                self.words[(bit / 64).min(last_word) as usize] >> (bit % 64) & 1 == 1
            })
        });
        let found = found.ok_or_else(|| internal_datafusion_err!("A key has changed its type"))?;
        Ok(match arrays[0].nulls() {
            Some(nulls) if self.has_null => &found | &!nulls.inner(),
            Some(nulls) => &found & nulls.inner(),
            None => found,
        })
    }

    /// A key sets four bits of one word, so a test reads memory once.
    #[inline]
    fn place(&self, hash: u64) -> (usize, u64) {
        let hash = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bit = |shift: u32| 1 << (hash >> shift & 63);
        let word = (hash >> 12) as usize & (self.words.len() - 1);
        (word, bit(40) | bit(46) | bit(52) | bit(58))
    }

    fn arrays<'a>(&self, columns: &'a Columns) -> Result<Vec<&'a ArrayRef>> {
        let arrays: Option<_> = self.positions.iter().map(|at| columns.get(*at)).collect();
        arrays.ok_or_else(|| internal_datafusion_err!("An equality lacks its column"))
    }
}

fn widened(value: impl Into<i64>) -> i64 {
    value.into()
}

fn hashes(arrays: &[&ArrayRef]) -> Result<Vec<u64>> {
    let mut hashes = vec![0; arrays.first().map_or(0, |array| array.len())];
    create_hashes(arrays.iter().copied(), &SEED, &mut hashes)?;
    Ok(hashes)
}

/// The least and the greatest key, if the keys are single integers or dates.
fn range_of(batches: &[Vec<&ArrayRef>]) -> Option<(i64, i64)> {
    let (mut least, mut greatest) = (i64::MAX, i64::MIN);
    for arrays in batches {
        let [array] = arrays[..] else { return None };
        with_integers!(array, |values| values.iter().flatten().for_each(|value| {
            (least, greatest) = (least.min(widened(value)), greatest.max(widened(value)));
        }))?;
    }
    (least <= greatest).then_some((least, greatest))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::Int64Array;

    use super::*;

    fn column(values: impl IntoIterator<Item = Option<i64>>) -> Columns {
        let values = Int64Array::from_iter(values);
        let len = values.len();
        let arrays = vec![Some(Arc::new(values) as _)];
        Columns { arrays, len }
    }

    #[test]
    fn a_bitmap_is_exact_at_the_ends_of_the_integers() {
        let keys = [column([Some(i64::MAX), None, Some(i64::MAX - 70)])];
        let tested = column([
            Some(i64::MIN),
            Some(i64::MAX),
            None,
            Some(i64::MAX - 6),
            Some(0),
        ]);
        for nulls_match in [true, false] {
            let members = Members::collect(&keys, vec![0], nulls_match).unwrap();
            let found = Vec::from_iter(&members.contains(&tested).unwrap());
            assert_eq!(found, [false, true, nulls_match, false, false]);
        }
    }

    #[test]
    fn a_bloom_filter_finds_every_key_and_few_others() {
        let spread = |first: i64| column((first..first + 16_384).map(|n| Some(n << 33)));
        let members = Members::collect(&[spread(0)], vec![0], false).unwrap();
        let found = |first| members.contains(&spread(first)).unwrap().count_set_bits();
        assert_eq!(found(0), 16_384);
        assert!(found(20_000) < 164, "{}", found(20_000));
    }
}
