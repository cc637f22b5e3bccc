//! `count(DISTINCT x)` for each group, in one table of pairs of a group and a value.
//!
//! DataFusion keeps a set for each group, or looks its pairs up one after another. The state has the same type as
//! DataFusion's: a list of each group's values.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, UInt32Array,
};
use datafusion::arrow::compute::{and, cast, filter, is_not_null, take};
use datafusion::arrow::datatypes::{DataType, FieldRef, UInt32Type};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::group_table::{GroupTable, offsets_of, rows_by_group};

const VALUES_AT_ONCE: usize = 8192;

pub(super) struct DistinctCount {
    item: FieldRef,
    pairs: GroupTable,
    groups: usize,
}

impl DistinctCount {
    /// `None` if the type of the state's `item` is not supported.
    pub(super) fn new(item: &FieldRef) -> Option<Self> {
        Some(Self {
            pairs: GroupTable::new([&DataType::UInt32, item.data_type()].into_iter())?,
            item: Arc::clone(item),
            groups: 0,
        })
    }

    fn add(&mut self, groups: &ArrayRef, values: &ArrayRef) -> Result<()> {
        let mut numbers = vec![];
        for start in (0..values.len()).step_by(VALUES_AT_ONCE) {
            let len = VALUES_AT_ONCE.min(values.len() - start);
            let pairs = [groups.slice(start, len), values.slice(start, len)];
            self.pairs.intern(&pairs, &mut numbers)?;
        }
        Ok(())
    }

    /// Empties it, and returns the number of groups, and the group and the value of each pair.
    fn take_pairs(&mut self, emit_to: EmitTo) -> Result<(usize, UInt32Array, ArrayRef)> {
        let empty = Self::new(&self.item).filter(|_| emit_to == EmitTo::All);
        let empty =
            empty.ok_or_else(|| internal_datafusion_err!("Groups are taken all at once"))?;
        let full = std::mem::replace(self, empty);
        let pairs = full.pairs.into_keys();
        let groups = pairs[0].as_primitive::<UInt32Type>().clone();
        Ok((full.groups, groups, Arc::clone(&pairs[1])))
    }
}

impl GroupsAccumulator for DistinctCount {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        passes: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.groups = count;
        let mut counted = is_not_null(&values[0])?;
        if let Some(passes) = passes {
            counted = and(&counted, passes)?;
        }
        let groups = UInt32Array::from_iter_values(groups.iter().map(|group| *group as u32));
        // The state has a dictionary's values themselves.
        let values = cast(&filter(&values[0], &counted)?, self.item.data_type())?;
        self.add(&filter(&groups, &counted)?, &values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.groups = count;
        let lists = states[0].as_list::<i32>();
        let lengths = groups.iter().zip(lists.offsets().lengths());
        let groups = lengths.flat_map(|(group, len)| std::iter::repeat_n(*group as u32, len));
        let groups: ArrayRef = Arc::new(UInt32Array::from(Vec::from_iter(groups)));
        let values = lists
            .values()
            .slice(lists.offsets()[0] as usize, groups.len());
        // DataFusion's first stage, which grouping sets use, lists NULL among its texts.
        let counted = is_not_null(&values)?;
        self.add(&filter(&groups, &counted)?, &filter(&values, &counted)?)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let (count, groups, _) = self.take_pairs(emit_to)?;
        let mut counts = vec![0; count];
        groups
            .values()
            .iter()
            .for_each(|group| counts[*group as usize] += 1);
        Ok(Arc::new(Int64Array::from(counts)))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let (count, groups, values) = self.take_pairs(emit_to)?;
        let (rows, ends) = rows_by_group(groups.values(), count);
        let values = take(&values, &UInt32Array::from(rows), None)?;
        let lists = ListArray::try_new(Arc::clone(&self.item), offsets_of(ends)?, values, None)?;
        Ok(vec![Arc::new(lists)])
    }

    fn convert_to_state(&self, _: &[ArrayRef], _: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        internal_err!("A first stage with distinct values is never skipped")
    }

    fn size(&self) -> usize {
        self.pairs.size()
    }
}
