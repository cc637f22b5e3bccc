//! The text keys of a [`GroupTable`](super::group_table::GroupTable).
//!
//! Comparing a long text with a group's key waits for memory twice: for its view, and for its bytes. Here the waits of
//! many rows overlap, as they do for the table's slots.

use std::hint::black_box;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanBufferBuilder, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::util::bit_util::get_bit;
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::GroupSelection;
use datafusion::physical_plan::aggregates::group_values::multi_group_by::GroupColumn;

const ROWS_AT_ONCE: usize = 128;

#[derive(Default)]
pub(super) struct TextColumn {
    keys: StringViewBuilder,
    len: usize,
}

impl TextColumn {
    #[inline]
    fn equals(&self, group: usize, texts: &StringViewArray, row: usize) -> bool {
        let is_valid = self
            .keys
            .validity_slice()
            .is_none_or(|bits| get_bit(bits, group));
        match texts.is_valid(row) {
            true => is_valid && self.keys.get_value(group) == texts.value(row).as_bytes(),
            false => !is_valid,
        }
    }
}

impl GroupColumn for TextColumn {
    fn equal_to(&self, group: usize, array: &ArrayRef, row: usize) -> bool {
        self.equals(group, array.as_string_view(), row)
    }

    fn vectorized_equal_to(
        &mut self,
        groups: &[usize],
        array: &ArrayRef,
        rows: &[usize],
        are_equal: &mut BooleanBufferBuilder,
    ) {
        let (texts, mut at) = (array.as_string_view(), 0);
        for (groups, rows) in groups.chunks(ROWS_AT_ONCE).zip(rows.chunks(ROWS_AT_ONCE)) {
            let keys = groups.iter().map(|group| self.keys.get_value(*group));
            black_box(keys.fold(0, |all, key| {
                all ^ key.first().unwrap_or(&0) ^ key.last().unwrap_or(&0)
            }));
            for (group, row) in groups.iter().zip(rows) {
                if !self.equals(*group, texts, *row) {
                    are_equal.set_bit(at, false);
                }
                at += 1;
            }
        }
    }

    fn append_val(&mut self, array: &ArrayRef, row: usize) -> Result<()> {
        self.vectorized_append(array, &[row])
    }

    fn vectorized_append(&mut self, array: &ArrayRef, rows: &[usize]) -> Result<()> {
        let texts = array.as_string_view();
        for row in rows {
            match texts.is_valid(*row) {
                true => self.keys.try_append_value(texts.value(*row))?,
                false => self.keys.append_null(),
            }
        }
        self.len += rows.len();
        Ok(())
    }

    fn len(&self) -> usize {
        self.len
    }

    fn size(&self) -> usize {
        self.keys.allocated_size()
    }

    fn build(mut self: Box<Self>) -> ArrayRef {
        Arc::new(self.keys.finish())
    }

    fn values_preserving(&self, _: GroupSelection<'_>) -> Result<ArrayRef> {
        internal_err!("Groups are taken all at once")
    }

    fn take_n(&mut self, count: usize) -> ArrayRef {
        let all = self.keys.finish();
        self.keys.extend(all.iter().skip(count));
        self.len -= count;
        Arc::new(all.slice(0, count))
    }
}
