//! A hash table of groups for when they outgrow the processor's caches.
//!
//! DataFusion's table looks up one row after another, and so waits for memory once or twice on each. This one first
//! reads the slots of some hundred rows in a loop without branches, in which those waits overlap. Its keys are then
//! compared a column at a time.

use std::hint::black_box;

use datafusion::arrow::array::{ArrayRef, BooleanBufferBuilder, downcast_primitive};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{BinaryViewType, DataType};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{Result, resources_err};
use datafusion::physical_plan::aggregates::group_values::multi_group_by::GroupColumn;
use datafusion::physical_plan::aggregates::group_values::multi_group_by::bytes_view::ByteViewGroupValueBuilder;
use datafusion::physical_plan::aggregates::group_values::multi_group_by::primitive::PrimitiveGroupValueBuilder;
use datafusion::physical_plan::aggregates::group_values::multi_group_by::row_backed::RowsGroupColumn;

use super::text_column::TextColumn;

const SEED: RandomState = RandomState::with_seed(0x6772_6f75_7073);
/// The slots of this many rows fit the fastest cache.
const ROWS_AT_ONCE: usize = 256;
const MAX_SLOTS: u64 = 1 << 32;
const NUMBER: u64 = u32::MAX as u64;

pub(super) struct GroupTable {
    /// A slot has a key's *tag*, the upper half of its hash, and in the lower half its group's number plus one. An
    /// empty slot is 0. A tag's first bits give its place, so growing needs no keys and writes in order.
    slots: Vec<u64>,
    columns: Vec<Box<dyn GroupColumn>>,
    len: usize,
}

impl GroupTable {
    /// `None` if a type is not supported.
    pub(super) fn new<'a>(types: impl Iterator<Item = &'a DataType>) -> Option<Self> {
        Some(Self {
            columns: types.map(column_of).collect::<Option<_>>()?,
            slots: vec![0; 2],
            len: 0,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn size(&self) -> usize {
        let keys: usize = self.columns.iter().map(|column| column.size()).sum();
        keys + size_of_val(&self.slots[..])
    }

    pub(super) fn into_keys(self) -> Vec<ArrayRef> {
        drop(self.slots);
        Vec::from_iter(self.columns.into_iter().map(GroupColumn::build))
    }

    /// Makes a group of each row, in order. No two may be equal, and none may have a group yet.
    pub(super) fn add_distinct(&mut self, keys: &[ArrayRef]) -> Result<()> {
        let tags = self.tags_with_room(keys)?;
        for tag in &tags {
            self.find_or_add(*tag, |_, _| false);
        }
        self.append(keys, &Vec::from_iter(0..tags.len()))
    }

    /// Sets `groups` to the number of each row's group, and adds the groups that are new.
    pub(super) fn intern(&mut self, keys: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        let tags = self.tags_with_room(keys)?;
        // At first a row is taken to belong to any group with its tag.
        let mut new_rows = Vec::with_capacity(tags.len());
        let (mut rows, mut guesses) = (new_rows.clone(), new_rows.clone());
        rows.reserve(tags.len());
        guesses.reserve(tags.len());
        groups.clear();
        for tags in tags.chunks(ROWS_AT_ONCE) {
            let slots = tags.iter().map(|tag| self.slots[self.place(*tag)]);
            black_box(slots.fold(0, |all, slot| all ^ slot));
            for tag in tags {
                let (group, is_new) = self.find_or_add(*tag, |_, _| true);
                if is_new {
                    new_rows.push(groups.len());
                } else {
                    rows.push(groups.len());
                    guesses.push(group);
                }
                groups.push(group);
            }
        }
        self.append(keys, &new_rows)?;

        let mut is_right = BooleanBufferBuilder::new(rows.len());
        is_right.append_n(rows.len(), true);
        for (column, keys) in self.columns.iter_mut().zip(keys) {
            column.vectorized_equal_to(&guesses, keys, &rows, &mut is_right);
        }
        for row in (!&is_right.finish()).set_indices().map(|at| rows[at]) {
            let (group, is_new) = self.find_or_add(tags[row], |table, group| {
                let mut columns = table.columns.iter().zip(keys);
                columns.all(|(column, keys)| column.equal_to(group, keys, row))
            });
            if is_new {
                for (column, keys) in self.columns.iter_mut().zip(keys) {
                    column.append_val(keys, row)?;
                }
            }
            groups[row] = group;
        }
        Ok(())
    }

    /// The first group with this `tag` that `is_wanted`, or else a new one, whose keys the caller must append.
    #[inline]
    fn find_or_add(&mut self, tag: u64, is_wanted: impl Fn(&Self, usize) -> bool) -> (usize, bool) {
        let mut at = self.place(tag);
        while let slot @ 1.. = self.slots[at] {
            let group = (slot & NUMBER) as usize - 1;
            if slot & !NUMBER == tag && is_wanted(self, group) {
                return (group, false);
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
        self.len += 1;
        self.slots[at] = tag | self.len as u64;
        (self.len - 1, true)
    }

    #[inline]
    fn place(&self, tag: u64) -> usize {
        (tag >> (u64::BITS - self.slots.len().trailing_zeros())) as usize
    }

    fn append(&mut self, keys: &[ArrayRef], rows: &[usize]) -> Result<()> {
        let mut columns = self.columns.iter_mut().zip(keys);
        columns.try_for_each(|(column, keys)| match rows {
            [] => Ok(()),
            rows => column.vectorized_append(keys, rows),
        })
    }

    /// The tag of each row. The table grows so that it stays under two thirds full if all the rows are new.
    fn tags_with_room(&mut self, keys: &[ArrayRef]) -> Result<Vec<u64>> {
        let mut tags = vec![0; keys.first().map_or(0, |column| column.len())];
        create_hashes(keys, &SEED, &mut tags)?;
        // The product spreads every bit of the hash over the upper half.
        (tags.iter_mut())
            .for_each(|hash| *hash = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) & !NUMBER);

        let wanted = ((self.len + tags.len()) * 3 / 2 + 1).next_power_of_two();
        if wanted as u64 > MAX_SLOTS {
            return resources_err!(
                "One thread has over two billion groups. Lower the memory limit"
            );
        }
        if wanted > self.slots.len() {
            let old = std::mem::replace(&mut self.slots, vec![0; wanted]);
            for slot in old.into_iter().filter(|slot| *slot != 0) {
                let mut at = self.place(slot);
                while self.slots[at] != 0 {
                    at = (at + 1) & (wanted - 1);
                }
                self.slots[at] = slot;
            }
        }
        Ok(tags)
    }
}

/// A counting sort of rows by their `groups`, which are numbered below `count`. Returns the rows' numbers, with those of
/// each group together and in order, and the place at which each group ends.
pub(super) fn rows_by_group(groups: &[u32], count: usize) -> (Vec<u32>, Vec<u32>) {
    let mut places = vec![0_u32; count];
    groups.iter().for_each(|group| places[*group as usize] += 1);
    let mut start = 0;
    for place in &mut places {
        start += std::mem::replace(place, start);
    }
    let mut rows = vec![0; groups.len()];
    for (row, group) in (0..).zip(groups) {
        let place = &mut places[*group as usize];
        rows[*place as usize] = row;
        *place += 1;
    }
    (rows, places)
}

/// The offsets of lists that have these `ends`.
pub(super) fn offsets_of(ends: Vec<u32>) -> Result<OffsetBuffer<i32>> {
    match [0]
        .into_iter()
        .chain(ends)
        .map(i32::try_from)
        .collect::<Result<Vec<_>, _>>()
    {
        Ok(offsets) => Ok(OffsetBuffer::new(offsets.into())),
        Err(_) => resources_err!("One thread has over two billion values in its groups"),
    }
}

fn column_of(data_type: &DataType) -> Option<Box<dyn GroupColumn>> {
    macro_rules! primitive {
        ($type:ty) => {
            Some(Box::new(PrimitiveGroupValueBuilder::<$type, true>::new(
                data_type.clone(),
            )))
        };
    }
    // Floats have two zeros, which DataFusion's table knows how to merge.
    if data_type.is_floating() {
        return None;
    }
    downcast_primitive! {
        data_type => (primitive),
        DataType::Utf8View => Some(Box::new(TextColumn::default())),
        DataType::BinaryView => Some(Box::new(ByteViewGroupValueBuilder::<BinaryViewType>::new())),
        DataType::Utf8 | DataType::Boolean => {
            Some(Box::new(RowsGroupColumn::try_new(data_type.clone()).ok()?))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Arc;

    use datafusion::arrow::array::{Int64Array, StringViewArray};

    use super::*;

    /// Of 300,000 keys, about ten pairs share a tag.
    #[test]
    fn keys_that_share_a_tag_get_groups_of_their_own() {
        let mut table = GroupTable::new([DataType::Int64, DataType::Utf8View].iter()).unwrap();
        let (mut groups, mut known) = (vec![], HashMap::new());
        for start in (0..400_000_i64).step_by(10_000) {
            let keys = (start..start + 10_000).map(|n| n * 7919 % 300_000);
            let numbers = Int64Array::from_iter(keys.clone().map(|n| (n > 1).then_some(n / 2)));
            let texts =
                StringViewArray::from_iter_values(keys.clone().map(|n| ["a", "b"][n as usize % 2]));
            table
                .intern(&[Arc::new(numbers), Arc::new(texts)], &mut groups)
                .unwrap();
            for (key, group) in keys.zip(&groups) {
                assert_eq!(known.entry(key).or_insert(*group), group);
            }
        }
        assert_eq!(table.len(), 300_000);
    }
}
