//! Manifest lists and manifests are Avro files. Arrow decodes them, and this reads single cells of the result.

use std::sync::Arc;

use arrow_avro::reader::{ReaderBuilder, read_header_info};
use arrow_avro::schema::AvroSchema;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::datatypes::{Int32Type, Int64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use serde_json::Value as Json;

use super::avro_blocks::in_one_block;
use crate::memory::value_bytes;

/// The statistics that no scan uses.
const UNUSED: [&str; 5] = [
    "column_sizes",
    "value_counts",
    "nan_value_counts",
    "distinct_counts",
    "split_offsets",
];

/// The records of an Avro `file`, and its schema.
pub(super) fn decode(file: &[u8]) -> Result<(Vec<Record>, Json)> {
    let header = read_header_info(file).map_err(ArrowError::from)?;
    let written = header
        .writer_schema()
        .map_err(ArrowError::from)?
        .json_string;
    let mut schema = serde_json::from_str(&written)
        .map_err(|e| exec_datafusion_err!("Invalid Avro schema: {e}"))?;
    leave_out_unused(&mut schema);
    let reader = ReaderBuilder::new().with_reader_schema(AvroSchema::new(schema.to_string()));
    let (count, plain) = in_one_block(file, &header, &written)?;
    if count == 0 {
        return Ok((vec![], schema));
    }
    let mut batches = reader.with_batch_size(count).build(&plain[..])?;
    match (batches.next().transpose()?, batches.next()) {
        (Some(batch), None) => Ok((
            Record::all(&(Arc::new(StructArray::from(batch)) as _)).collect(),
            schema,
        )),
        _ => exec_err!("The file has more than its {count} records"),
    }
}

/// Arrow cannot read a record of no fields either, which is the partition of an unpartitioned table.
fn leave_out_unused(record: &mut Json) {
    let Some(fields) = record.get_mut("fields").and_then(Json::as_array_mut) else {
        return;
    };
    fields.retain(|field| {
        !UNUSED.iter().any(|name| field["name"] == *name)
            && !field["type"]["fields"]
                .as_array()
                .is_some_and(Vec::is_empty)
    });
    let data_file = fields.iter_mut().find(|field| field["name"] == "data_file");
    data_file
        .and_then(|field| field.get_mut("type"))
        .into_iter()
        .for_each(leave_out_unused);
}

/// One record. A field that it lacks reads as NULL, since each format version has other ones.
#[derive(Debug, Clone)]
pub(super) struct Record {
    rows: ArrayRef,
    row: usize,
}

impl Record {
    fn all(rows: &ArrayRef) -> impl Iterator<Item = Self> + use<> {
        let rows = Arc::clone(rows);
        (0..rows.len()).map(move |row| Self {
            rows: Arc::clone(&rows),
            row,
        })
    }

    /// The bytes of this record and all that were decoded with it, which it keeps alive.
    pub(super) fn shared_bytes(&self) -> usize {
        value_bytes(&self.rows)
    }

    /// The column of each field, and this record's row in them.
    pub(super) fn cells(&self) -> (&[ArrayRef], usize) {
        (
            self.rows.as_struct_opt().map_or(&[], StructArray::columns),
            self.row,
        )
    }

    fn column(&self, name: &str) -> Option<&ArrayRef> {
        (self.rows.as_struct_opt()?.column_by_name(name)).filter(|column| column.is_valid(self.row))
    }

    pub(super) fn record(&self, name: &str) -> Option<Self> {
        Some(Self {
            rows: Arc::clone(self.column(name)?),
            row: self.row,
        })
    }

    pub(super) fn integer(&self, name: &str) -> Option<i64> {
        integer(self.column(name)?, self.row)
    }

    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        Some(self.column(name)?.as_boolean_opt()?.value(self.row))
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        Some(self.column(name)?.as_string_opt::<i32>()?.value(self.row))
    }

    pub(super) fn bytes(&self, name: &str) -> Option<&[u8]> {
        Some(self.column(name)?.as_binary_opt::<i32>()?.value(self.row))
    }

    /// The column that holds the items of the list `name`, and their rows in it.
    fn items(&self, name: &str) -> Option<(&ArrayRef, std::ops::Range<usize>)> {
        let lists = self.column(name)?.as_list_opt::<i32>()?;
        let offsets = lists.value_offsets();
        Some((
            lists.values(),
            offsets[self.row] as usize..offsets[self.row + 1] as usize,
        ))
    }

    pub(super) fn records(&self, name: &str) -> Option<Vec<Self>> {
        let (items, rows) = self.items(name)?;
        Some(
            rows.map(|row| Self {
                rows: Arc::clone(items),
                row,
            })
            .collect(),
        )
    }

    pub(super) fn integers(&self, name: &str) -> Option<Vec<i64>> {
        let (items, rows) = self.items(name)?;
        rows.map(|row| integer(items, row)).collect()
    }

    /// The `key` and `value` for the field `id` in the map `name`, which is stored as a list of them.
    pub(super) fn entry(&self, name: &str, id: i32) -> Option<Self> {
        let (items, mut rows) = self.items(name)?;
        let keys = items
            .as_struct_opt()?
            .column_by_name("key")?
            .as_primitive_opt::<Int32Type>()?;
        let row = rows.find(|row| keys.value(*row) == id)?;
        Some(Self {
            rows: Arc::clone(items),
            row,
        })
    }
}

fn integer(column: &ArrayRef, row: usize) -> Option<i64> {
    let long = || Some(column.as_primitive_opt::<Int64Type>()?.value(row));
    (column
        .as_primitive_opt::<Int32Type>()
        .map(|column| column.value(row).into()))
    .or_else(long)
}
