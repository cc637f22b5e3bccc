//! Turns a file's rows into batches of the table's columns.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{
    ArrayRef, RecordBatch, RecordBatchOptions, StringArray, StringBuilder,
};
use datafusion::arrow::datatypes::Field;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::listing::FileRange;
use futures::{StreamExt, stream};
use regex::Regex;

use super::header::{SampledNames, schema_of};
use super::rows::{RowOptions, Rows};
use crate::format::interface::Batches;
use crate::format::pinned::PinnedFile;
use crate::format::text::{Lookalikes, TextDecoder, TextScan, parse_column};
use crate::layout::same_name;

/// A batch ends early at this size, well before the offsets of a string column overflow.
const MAX_BATCH_BYTES: usize = 512 << 20;

#[derive(Debug)]
pub(super) struct CsvDecoder {
    pub(super) options: RowOptions,
    pub(super) null_pattern: Option<Regex>,
    pub(super) sampled_names: SampledNames,
    pub(super) lookalikes: Lookalikes,
}

#[async_trait]
impl TextDecoder for Arc<CsvDecoder> {
    async fn decode(
        &self,
        file: &Arc<PinnedFile>,
        range: Option<&FileRange>,
        scan: TextScan,
    ) -> Result<Batches> {
        let columns = scan.table.file_schema().fields();
        let has_header = self.options.csv.has_header == Some(true);
        let is_known = |name: &&str| {
            columns.iter().any(|f| same_name(f.name(), name)) || self.sampled_names.contains(name)
        };
        let suits_table = |cells: &[&str]| match has_header {
            true => cells.iter().any(is_known),
            false => cells.len() == columns.len(),
        };
        let mut rows = Rows::open(file, range, &self.options, suits_table).await?;
        let in_order: Vec<_> = (0..columns.len()).map(Some).collect();
        let places = match rows.header.as_deref().map(schema_of) {
            Some(header)
                if !self
                    .options
                    .goes_by_position(&header, scan.table.file_schema()) =>
            {
                (self.sampled_names).places(&header, &scan.table, self.options.is_inferred)?
            }
            _ => in_order.clone(),
        };
        let width = *rows.width.get_or_insert(columns.len());
        scan.note_plain(places == in_order && width == columns.len());
        let places: Vec<_> = scan.columns.iter().map(|at| places[*at]).collect();

        let state = (Arc::clone(self), rows, places, scan);
        let batches = stream::try_unfold(state, |(this, mut rows, places, scan)| async {
            let batch = this.next_batch(&mut rows, &places, &scan).await?;
            scan.note_plain(rows.is_plain);
            Ok(batch.map(|batch| (batch, (this, rows, places, scan))))
        });
        Ok(batches.boxed())
    }
}

impl CsvDecoder {
    async fn next_batch(
        &self,
        rows: &mut Rows,
        places: &[Option<usize>],
        scan: &TextScan,
    ) -> Result<Option<RecordBatch>> {
        let mut columns: Vec<_> = places.iter().map(|_| StringBuilder::new()).collect();
        let (mut lines, mut bytes) = (vec![], 0);
        while lines.len() < scan.batch_size && bytes < MAX_BATCH_BYTES && rows.advance().await? {
            for (column, place) in columns.iter_mut().zip(places) {
                let cell = place.map(|at| rows.cell(at)).transpose()?;
                bytes += cell.as_ref().map_or(0, |cell| cell.len());
                column.append_option(cell.filter(|cell| !self.is_null(cell)));
            }
            lines.push(rows.line());
        }
        if lines.is_empty() {
            return Ok(None);
        }
        let typed = |(cells, field): (&mut StringBuilder, &Arc<Field>)| {
            self.typed(cells.finish(), field, rows.is_exact, &lines, scan)
        };
        let arrays = columns.iter_mut().zip(scan.schema.fields()).map(typed);
        let options = RecordBatchOptions::new().with_row_count(Some(lines.len()));
        let (schema, arrays) = (Arc::clone(&scan.schema), arrays.collect::<Result<_>>()?);
        Ok(Some(RecordBatch::try_new_with_options(
            schema, arrays, &options,
        )?))
    }

    pub(super) fn is_null(&self, cell: &str) -> bool {
        cell.is_empty() || (self.null_pattern.as_ref()).is_some_and(|null| null.is_match(cell))
    }

    fn typed(
        &self,
        cells: StringArray,
        field: &Field,
        is_exact: bool,
        lines: &[Option<u64>],
        scan: &TextScan,
    ) -> Result<ArrayRef> {
        let (name, data_type) = (field.name(), field.data_type());
        if data_type.is_string() && !is_exact {
            self.lookalikes.check(name, cells.iter().flatten())?;
        }
        match parse_column(cells.clone(), data_type, self.options.is_inferred)? {
            Ok((values, is_plain)) => {
                scan.note_plain(is_plain);
                Ok(values)
            }
            Err(row) => {
                let line = lines[row].map_or(String::new(), |line| format!(" on line {line}"));
                let cure = match self.options.is_inferred {
                    true => "the type inferred from sampled rows. Declare the schema",
                    false => "its declared type. Declare another type",
                };
                exec_err!(
                    "Column '{name}' has '{}'{line}, which does not fit {data_type}, {cure}, or \
                     save numbers like 1234.5 and dates like 2024-01-31",
                    cells.value(row)
                )
            }
        }
    }
}
