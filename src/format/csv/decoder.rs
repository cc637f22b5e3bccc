//! Turns a file's rows into batches of the table's columns.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{
    ArrayRef, RecordBatch, RecordBatchOptions, StringArray, StringBuilder,
};
use datafusion::arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, exec_err};
use datafusion::datasource::listing::FileRange;
use futures::{StreamExt, stream};
use regex::Regex;

use super::header::{SampledNames, schema_of};
use super::rows::{RowOptions, Rows};
use crate::format::interface::{Batches, Wanted};
use crate::format::schema::{check_none_is_new, stored_key};
use crate::format::text::{
    Guesses, TextDecoder, TextScan, infer_type, is_carried_whole, parse_column,
};
use crate::format::unsampled::unsampled;
use crate::io::PinnedFile;
use crate::names::same_name;

/// A batch ends early at this size, well before the offsets of a string column overflow.
const MAX_BATCH_BYTES: usize = 512 << 20;

#[derive(Debug)]
pub(super) struct CsvDecoder {
    pub(super) options: RowOptions,
    pub(super) null: Option<Regex>,
    pub(super) sampled_names: SampledNames,
    pub(super) guesses: Guesses,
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
        let is_known = |name: &String| {
            columns.iter().any(|f| same_name(f.name(), name)) || self.sampled_names.contains(name)
        };
        let suits_table = |cells: &[String]| match has_header {
            true => cells.iter().any(is_known),
            false => cells.len() == columns.len(),
        };
        let mut rows = Rows::open(file, range, &self.options, suits_table).await?;
        let in_order: Vec<_> = (0..columns.len()).map(Some).collect();
        let header = rows.header.as_deref().map(schema_of);
        let (options, table, mut places) = (&self.options, &scan.table, in_order.clone());
        if let Some(header) = header.filter(|h| !options.goes_by_position(h, table.file_schema())) {
            places = (self.sampled_names).places(&header, table, options.is_inferred)?;
            // With this option, a stock reader wants each column under its exact name.
            if options.csv.match_columns_by_header == Some(true) {
                let names = header.fields().iter().map(|field| field.name());
                scan.note_plain(names.eq(columns.iter().map(|field| field.name())));
            }
            // A declared column may stand for one of another name.
            let has_more = places.iter().flatten().count() < header.fields().len();
            if has_more && scan.wanted.keeps_columns(options.is_inferred) {
                check_none_is_new(&header, table)?;
            }
            if has_more && scan.wanted == Wanted::Everything {
                let unread = (0..header.fields().len()).find(|at| !places.contains(&Some(*at)));
                return match unread.map_or("", |at| header.field(at).name()) {
                    "" => exec_err!("A rewrite would drop a column that has no name"),
                    key => Err(stored_key(key)),
                };
            }
        }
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
        let (columns, lines) = self.next_cells(rows, places, scan.batch_size).await?;
        if lines.is_empty() {
            return Ok(None);
        }
        let columns = columns.into_iter().zip(scan.schema.fields());
        let arrays = columns.map(|(cells, f)| self.typed(cells, f, rows.is_exact, &lines, scan));
        let options = RecordBatchOptions::new().with_row_count(Some(lines.len()));
        let (schema, arrays) = (Arc::clone(&scan.schema), arrays.collect::<Result<_>>()?);
        Ok(Some(RecordBatch::try_new_with_options(
            schema, arrays, &options,
        )?))
    }

    /// The cells at `places` of up to `most` more rows, and the lines of those rows.
    pub(super) async fn next_cells(
        &self,
        rows: &mut Rows,
        places: &[Option<usize>],
        most: usize,
    ) -> Result<(Vec<StringArray>, Vec<Option<u64>>)> {
        let is_null = |cell: &str| cell.is_empty() || self.null.iter().any(|n| n.is_match(cell));
        let mut columns: Vec<_> = places.iter().map(|_| StringBuilder::new()).collect();
        let (mut lines, mut bytes) = (vec![], 0);
        while lines.len() < most && bytes < MAX_BATCH_BYTES && rows.advance().await? {
            for (column, place) in columns.iter_mut().zip(places) {
                let cell = place.map(|at| rows.cell(at)).transpose()?;
                bytes += cell.as_ref().map_or(0, |cell| cell.len());
                column.append_option(cell.filter(|cell| !is_null(cell)));
            }
            lines.push(rows.line());
        }
        Ok((columns.iter_mut().map(|c| c.finish()).collect(), lines))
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
        let mut texts = cells.iter().flatten();
        let is_typed = |found: DataType| !found.is_null() && !found.is_string();
        if self.guesses.blank.contains(name) && is_typed(infer_type(&cells, is_exact)?) {
            return Err(unsampled(format_args!("Column '{name}' is not text here")));
        }
        if data_type.is_string() && !is_exact && self.guesses.doubts(name) {
            texts.try_for_each(|text| self.guesses.check(name, text))?;
        }
        let keeps_values = scan.wanted.keeps_values(self.options.is_inferred);
        if scan.wanted == Wanted::Everything
            && let Some(cell) = cells
                .iter()
                .flatten()
                .find(|cell| !is_carried_whole(cell, data_type))
        {
            return exec_err!(
                "Column '{name}' has '{cell}', which a rewrite as {data_type} would change"
            );
        }
        let row = match parse_column(cells.clone(), data_type, keeps_values)? {
            Ok((values, is_plain)) => {
                scan.note_plain(is_plain);
                return Ok(values);
            }
            Err(row) => row,
        };
        let line = lines[row].map_or(String::new(), |n| format!(" on line {n}"));
        let cell = cells.value(row);
        let misfit = format!("Column '{name}' has '{cell}'{line}, which does not fit {data_type}");
        // A wider type is worth learning. Text is not, since it would sort the numbers wrongly.
        let is_of_its_kind = match data_type.is_temporal() {
            true => string_to_timestamp_nanos(cell).is_ok(),
            false => data_type.is_numeric() && cell.trim().parse::<f64>().is_ok(),
        };
        match self.options.is_inferred && is_of_its_kind {
            true => Err(unsampled(misfit)),
            false => exec_err!(
                "{misfit}. Declare another type, or save numbers like 1234.5 and dates like 2024-01-31"
            ),
        }
    }
}
