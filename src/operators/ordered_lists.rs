//! `array_agg` and `string_agg` with an `ORDER BY`, for all groups in one table of rows.
//!
//! DataFusion keeps an accumulator of some kilobytes for each group. The state here has the same type as DataFusion's:
//! a list of each group's values, and a list of their sort keys.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, LargeStringArray, ListArray, StructArray, UInt32Array,
    new_empty_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{
    SortOptions, and, cast, concat, filter, is_not_null, take, take_arrays,
};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, UInt32Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, internal_err};
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;

use super::group_table::{offsets_of, rows_by_group};
use crate::memory::{value_bytes, without_unused_bytes};

/// For a row's group, and its place while the rows are sorted.
const BYTES_PER_ROW: usize = 16;

#[derive(Debug, Clone)]
pub(super) struct OrderedLists {
    /// The items of the two lists of the state.
    items: [FieldRef; 2],
    keys: Fields,
    order: Vec<SortOptions>,
    /// Whether the results have the opposite of that order.
    is_reversed: bool,
    skips_nulls: bool,
    /// Set for `string_agg`.
    separator: Option<String>,
    /// The values and then each sort key, in pieces.
    columns: Vec<Vec<ArrayRef>>,
    groups_of_rows: Vec<u32>,
    groups: usize,
    bytes: usize,
}

/// The rows of all groups, as the values and then each sort key.
struct Taken {
    columns: Vec<ArrayRef>,
    /// The rows' numbers, with those of each group together.
    rows: Vec<u32>,
    offsets: OffsetBuffer<i32>,
}

impl OrderedLists {
    /// `None` for any other `function`, and for nested types and dictionaries.
    pub(super) fn of(function: &AggregateFunctionExpr, state: &[FieldRef]) -> Option<Self> {
        let [DataType::List(value), DataType::List(tuple)] =
            Vec::from_iter(state.iter().map(|list| list.data_type()))[..]
        else {
            return None;
        };
        let DataType::Struct(keys) = tuple.data_type() else {
            return None;
        };
        let separator = match function.fun().inner() {
            kind if kind.is::<ArrayAgg>() => None,
            // Strict SQL has a function of its own under this name.
            kind if kind.name() == "string_agg" => {
                let arguments = function.expressions();
                let separator = arguments.get(1)?.downcast_ref::<Literal>()?.value();
                Some(separator.try_as_str()??.to_owned())
            }
            _ => return None,
        };
        let is_flat = |field: &FieldRef| {
            !field.data_type().is_nested() && !matches!(field.data_type(), DataType::Dictionary(..))
        };
        let order = Vec::from_iter(function.order_bys().iter().map(|key| key.options));
        let is_supported = !function.is_distinct()
            && order.len() == keys.len()
            && keys.iter().chain([value]).all(is_flat);
        is_supported.then(|| Self {
            items: [value, tuple].map(Arc::clone),
            keys: keys.clone(),
            order,
            is_reversed: function.is_reversed(),
            skips_nulls: function.ignore_nulls() || separator.is_some(),
            separator,
            columns: Vec::from_iter(
                [value]
                    .into_iter()
                    .chain(keys)
                    .map(|field| vec![new_empty_array(field.data_type())]),
            ),
            groups_of_rows: vec![],
            groups: 0,
            bytes: 0,
        })
    }

    /// Keeps those rows of the `columns` that have a value and that `pass`.
    fn add<'a>(
        &mut self,
        columns: impl Iterator<Item = &'a ArrayRef>,
        groups: UInt32Array,
        passes: Option<&BooleanArray>,
    ) -> Result<()> {
        let columns = Vec::from_iter(columns);
        let mut kept = match self.skips_nulls {
            true => is_not_null(columns[0])?,
            false => BooleanArray::from(vec![true; groups.len()]),
        };
        if let Some(passes) = passes {
            kept = and(&kept, passes)?;
        }
        for (pieces, column) in self.columns.iter_mut().zip(columns) {
            let piece = without_unused_bytes(&filter(column, &kept)?)?;
            self.bytes += value_bytes(&piece);
            pieces.push(piece);
        }
        let groups = filter(&groups, &kept)?;
        self.groups_of_rows
            .extend(groups.as_primitive::<UInt32Type>().values());
        Ok(())
    }

    /// Empties it.
    fn take_rows(&mut self, emit_to: EmitTo) -> Result<Taken> {
        if emit_to != EmitTo::All {
            return internal_err!("Groups are taken all at once");
        }
        let joined = |pieces: &mut Vec<ArrayRef>| {
            let column = concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)));
            pieces.truncate(1);
            column
        };
        let columns = self
            .columns
            .iter_mut()
            .map(joined)
            .collect::<Result<_, _>>()?;
        let (rows, ends) = rows_by_group(&std::mem::take(&mut self.groups_of_rows), self.groups);
        (self.groups, self.bytes) = (0, 0);
        Ok(Taken {
            columns,
            rows,
            offsets: offsets_of(ends)?,
        })
    }
}

impl GroupsAccumulator for OrderedLists {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        passes: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.groups = count;
        let keys = &arguments[arguments.len() - self.keys.len()..];
        let groups = UInt32Array::from_iter_values(groups.iter().map(|group| *group as u32));
        self.add(arguments[..1].iter().chain(keys), groups, passes)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.groups = count;
        let [values, keys] = [0, 1].map(|at| states[at].as_list::<i32>());
        if !values.offsets().lengths().eq(keys.offsets().lengths()) {
            return internal_err!("A group has more values than sort keys, or fewer");
        }
        let lengths = groups.iter().zip(values.offsets().lengths());
        let groups = Vec::from_iter(
            lengths.flat_map(|(group, len)| std::iter::repeat_n(*group as u32, len)),
        );
        let [values, keys] = [values, keys].map(|lists| {
            lists
                .values()
                .slice(lists.offsets()[0] as usize, groups.len())
        });
        self.add(
            [&values].into_iter().chain(keys.as_struct().columns()),
            groups.into(),
            None,
        )
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let Taken {
            columns,
            mut rows,
            offsets,
        } = self.take_rows(emit_to)?;
        let fields = self.keys.iter().zip(&self.order);
        let fields =
            fields.map(|(key, order)| SortField::new_with_options(key.data_type().clone(), *order));
        let keys = RowConverter::new(fields.collect())?.convert_columns(&columns[1..])?;
        let groups = offsets
            .windows(2)
            .map(|ends| ends[0] as usize..ends[1] as usize);
        for group in groups.clone() {
            rows[group.clone()].sort_by_key(|row| keys.row(*row as usize));
            if self.is_reversed {
                rows[group].reverse();
            }
        }
        let values = take(&columns[0], &UInt32Array::from(rows), None)?;
        let Some(separator) = &self.separator else {
            let has_rows = NullBuffer::from_iter(groups.map(|group| !group.is_empty()));
            return Ok(Arc::new(ListArray::try_new(
                Arc::clone(&self.items[0]),
                offsets,
                values,
                Some(has_rows),
            )?));
        };
        let texts = cast(&values, &DataType::Utf8View)?;
        let texts = texts.as_string_view();
        let joined = groups.map(|group| {
            (!group.is_empty())
                .then(|| Vec::from_iter(group.map(|row| texts.value(row))).join(separator))
        });
        Ok(Arc::new(LargeStringArray::from_iter(joined)))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let Taken {
            columns,
            rows,
            offsets,
        } = self.take_rows(emit_to)?;
        let mut columns = take_arrays(&columns, &UInt32Array::from(rows), None)?;
        let keys = Arc::new(StructArray::try_new(
            self.keys.clone(),
            columns.split_off(1),
            None,
        )?);
        let lists = self.items.iter().zip([columns.remove(0), keys]);
        let list = |(item, values)| {
            Ok(Arc::new(ListArray::try_new(
                Arc::clone(item),
                offsets.clone(),
                values,
                None,
            )?) as _)
        };
        lists.map(list).collect()
    }

    fn convert_to_state(&self, _: &[ArrayRef], _: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        internal_err!("A first stage with lists is never skipped")
    }

    fn size(&self) -> usize {
        self.bytes + self.groups_of_rows.len() * BYTES_PER_ROW
    }
}
