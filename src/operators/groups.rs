//! Numbers the distinct keys of rows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupClustering;

use super::group_table::GroupTable;
use crate::keys::{is_repeatable, value_type};

/// Up to this many groups, DataFusion's table fits the processor's caches, and is the quicker.
const FEW_GROUPS: usize = 1 << 14;

pub(super) struct Groups {
    keys: Vec<PhysicalExprRef>,
    schema: SchemaRef,
    table: Table,
    /// The group of each row of the last batch.
    pub(super) of_rows: Vec<usize>,
}

enum Table {
    /// Without keys, all rows are one group.
    Keyless,
    Few(Box<dyn GroupValues>),
    Many(GroupTable),
}

impl Groups {
    pub(super) fn try_new(keys: &[PhysicalExprRef], input: &Schema) -> Result<Self> {
        let field = |key: &PhysicalExprRef| Ok(Field::new("", key.data_type(input)?, true));
        let fields = keys.iter().map(field).collect::<Result<Vec<_>>>()?;
        let schema = Arc::new(Schema::new(fields));
        let table = match keys {
            [] => Table::Keyless,
            _ => Table::Few(new_group_values(
                Arc::clone(&schema),
                &GroupClustering::None,
            )?),
        };
        Ok(Self {
            keys: keys.to_vec(),
            schema,
            table,
            of_rows: vec![],
        })
    }

    pub(super) fn len(&self) -> usize {
        match &self.table {
            Table::Keyless => 1,
            Table::Few(table) => table.len(),
            Table::Many(table) => table.len(),
        }
    }

    pub(super) fn size(&self) -> usize {
        match &self.table {
            Table::Keyless => 0,
            Table::Few(table) => table.size(),
            Table::Many(table) => table.size(),
        }
    }

    /// Finds the group of each row of `batch`, and adds those that are new.
    pub(super) fn intern(&mut self, batch: &RecordBatch) -> Result<()> {
        if let Table::Few(few) = &mut self.table
            && few.len() > FEW_GROUPS
            && let Some(mut many) =
                GroupTable::new(self.schema.fields.iter().map(|f| f.data_type()))
        {
            many.add_distinct(&few.emit(EmitTo::All)?)?;
            self.table = Table::Many(many);
        }
        let keys = self.keys.iter().map(|key| values_of(key, batch));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        match &mut self.table {
            Table::Keyless => {
                self.of_rows.resize(batch.num_rows(), 0);
                Ok(())
            }
            Table::Few(table) => table.intern(&keys, &mut self.of_rows),
            Table::Many(table) => table.intern(&keys, &mut self.of_rows),
        }
    }

    /// The keys of all groups, in the order of their numbers.
    pub(super) fn into_keys(self) -> Result<Vec<ArrayRef>> {
        match self.table {
            Table::Keyless => Ok(vec![]),
            Table::Few(mut table) => table.emit(EmitTo::All),
            Table::Many(table) => Ok(table.into_keys()),
        }
    }
}

/// A partition column has one value in most batches. A `key` such as `to_char(day, '%Y-%m')` is then computed once.
fn values_of(key: &PhysicalExprRef, batch: &RecordBatch) -> Result<ArrayRef> {
    let rows = batch.num_rows();
    let is_constant = |at: usize| {
        let [early, late] = [0, 1].map(|start| batch.column(at).slice(start, rows - 1));
        let own = value_type(early.data_type());
        (own.is_primitive() || own.is_string()) && early.to_data() == late.to_data()
    };
    if rows > 1
        && !key.children().is_empty()
        && collect_columns(key)
            .iter()
            .all(|own| is_constant(own.index()))
        && is_repeatable(key)
    {
        let value = key.evaluate(&batch.slice(0, 1))?.into_array(1)?;
        return Ok(take(&value, &UInt32Array::from_value(0, rows), None)?);
    }
    key.evaluate(batch)?.into_array_of_size(rows)
}
