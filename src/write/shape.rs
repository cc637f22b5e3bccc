//! How a write's rows are divided among files and directories.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{cast, is_not_null};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use crate::io::Location;
use crate::scan::TableMetadata;

#[derive(Debug)]
pub(super) struct Shape {
    /// A folder, a glob, or the one file to write.
    pub(super) location: Location,
    /// The positions of the columns that files store, and of the partition columns.
    pub(super) stored: Vec<usize>,
    pub(super) keys: Vec<usize>,
    /// The table that the rows must fit. A `COPY` has none.
    pub(super) table: Option<Arc<TableMetadata>>,
}

impl Shape {
    /// The columns to store, and the partition columns. Fails for a row that the table may not have.
    ///
    /// After a table's columns, the `rows` may have a text for each stored one, which is then stored in its place.
    pub(super) fn split(&self, mut rows: RecordBatch) -> Result<(RecordBatch, Vec<ArrayRef>)> {
        let mut texts = vec![];
        if let Some(table) = &self.table {
            texts = rows.columns()[table.columns.fields().len()..].to_vec();
            // Text may come as any of Arrow's string types.
            let schema = table.schema.table_schema();
            let columns = rows.columns().iter().zip(schema.fields());
            let columns = columns.map(|(column, field)| cast(column, field.data_type()));
            rows = RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_, _>>()?)?;
            table.derived.check(&rows)?;
            table.format.check_writable(&rows.project(&self.stored)?)?;
        }
        let keys = self.keys.iter().map(|key| Arc::clone(rows.column(*key)));
        let mut stored = rows.project(&self.stored)?;
        if !texts.is_empty() {
            let mut columns = vec![];
            for ((field, values), text) in stored
                .schema_ref()
                .fields()
                .iter()
                .zip(stored.columns())
                .zip(texts)
            {
                let (text, spelt) = (
                    cast(&text, &DataType::Utf8)?,
                    cast(values, &DataType::Utf8)?,
                );
                columns.push((
                    field.name().clone(),
                    zip(&is_not_null(&text)?, &text, &spelt)?,
                ));
            }
            stored = RecordBatch::try_from_iter_with_nullable(
                columns.into_iter().map(|(name, cells)| (name, cells, true)),
            )?;
        }
        Ok((stored, keys.collect()))
    }

    /// Whether a partition gets a further file after many rows. DataFusion's `COPY` gives a partition only one.
    pub(super) fn limits_file_size(&self) -> bool {
        self.table.is_some() || (self.keys.is_empty() && self.location.file().is_none())
    }
}
