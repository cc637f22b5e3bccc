//! Turns a file's rows into batches of the table's columns.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray, StringBuilder,
    new_null_array,
};
use datafusion::arrow::compute::filter;
use datafusion::arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use datafusion::datasource::listing::FileRange;
use futures::{StreamExt, stream};
use regex::Regex;

use super::header::{SampledNames, schema_of};
use super::rows::{RowOptions, Rows};
use crate::format::interface::{Batches, Wanted};
use crate::format::rejects::RejectBin;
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
    pub(super) bin: Option<RejectBin>,
}

/// Some rows, as text.
pub(super) struct Cells {
    pub(super) columns: Vec<StringArray>,
    pub(super) lines: Vec<Option<u64>>,
    /// As they are stored, if the table sets bad ones aside.
    records: Vec<Vec<u8>>,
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
        // Only a reading from the start knows a record's line.
        if self.bin.is_some() && range.is_some_and(|range| range.start > 0) {
            return Ok(stream::empty().boxed());
        }
        let mut rows = self
            .open(
                file,
                range.filter(|_| self.bin.is_none()),
                scan.table.file_schema(),
            )
            .await?;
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
        // A record is good or bad whichever of its columns are wanted.
        if self.bin.is_none() {
            places = Vec::from_iter(scan.columns.iter().map(|at| places[*at % columns.len()]));
        }

        let state = (Arc::clone(self), (rows, Arc::clone(file)), places, scan);
        let batches = stream::try_unfold(state, |(this, (mut rows, file), places, scan)| async {
            let batch = this.next_batch((&mut rows, &file), &places, &scan).await?;
            scan.note_plain(rows.is_plain);
            Ok(batch.map(|batch| (batch, (this, (rows, file), places, scan))))
        });
        Ok(batches.boxed())
    }
}

impl CsvDecoder {
    /// The rows of a file of a table that has these `columns`.
    pub(super) async fn open(
        &self,
        file: &Arc<PinnedFile>,
        range: Option<&FileRange>,
        columns: &Schema,
    ) -> Result<Rows> {
        let is_known = |name: &String| {
            columns.fields().iter().any(|f| same_name(f.name(), name))
                || self.sampled_names.contains(name)
        };
        let suits_table = |cells: &[String]| match self.options.csv.has_header == Some(true) {
            true => cells.iter().any(is_known),
            false => cells.len() == columns.fields().len(),
        };
        Rows::open(file, range, &self.options, suits_table).await
    }

    async fn next_batch(
        &self,
        (rows, file): (&mut Rows, &PinnedFile),
        places: &[Option<usize>],
        scan: &TextScan,
    ) -> Result<Option<RecordBatch>> {
        let stored = scan.table.file_schema().fields();
        let has_texts = scan.columns.last().is_some_and(|at| *at >= stored.len());
        let is_verbatim = has_texts || scan.wanted == Wanted::Everything;
        let mut cells = self
            .next_cells((rows, file), places, scan.batch_size, is_verbatim)
            .await?;
        if cells.lines.is_empty() {
            return Ok(None);
        }
        if let Some(bin) = &self.bin {
            cells = self.without_misfits(cells, scan, (bin, file))?;
        }
        let Cells { columns, lines, .. } = cells;
        let array = |(texts, at): (StringArray, &usize)| -> Result<ArrayRef> {
            let field = &stored[*at % stored.len()];
            if !is_verbatim {
                return Ok(self.typed(texts, field, rows.is_exact, &lines, scan)?.0);
            }
            let cells = StringArray::from_iter(
                texts
                    .iter()
                    .map(|cell| cell.filter(|cell| !self.is_null(cell))),
            );
            let (values, is_plain) =
                self.typed(cells.clone(), field, rows.is_exact, &lines, scan)?;
            if *at >= stored.len() {
                // A spelling such as `31.01.2024` may be understood only in the file that has it.
                return Ok(if is_plain {
                    Arc::new(texts)
                } else {
                    new_null_array(&DataType::Utf8, lines.len())
                });
            }
            let (name, data_type) = (field.name(), field.data_type());
            let empty = texts
                .iter()
                .flatten()
                .find(|text| text.is_empty() && data_type.is_string() && rows.width > Some(1));
            let changed = || {
                cells
                    .iter()
                    .flatten()
                    .find(|cell| !is_carried_whole(cell, data_type))
            };
            match empty
                .map(|_| "\"\"")
                .or_else(changed)
                .filter(|_| !(has_texts && is_plain))
            {
                Some(cell) => exec_err!(
                    "Column '{name}' has '{cell}', which a rewrite as {data_type} would change"
                ),
                None => Ok(values),
            }
        };
        let arrays = columns
            .into_iter()
            .zip(&scan.columns)
            .map(array)
            .collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(lines.len()));
        Ok(Some(RecordBatch::try_new_with_options(
            Arc::clone(&scan.schema),
            arrays,
            &options,
        )?))
    }

    /// The scan's columns of those `cells`, which are of all columns, whose rows fit the table. The others go to the `bin`.
    fn without_misfits(
        &self,
        cells: Cells,
        scan: &TextScan,
        (bin, file): (&RejectBin, &PinnedFile),
    ) -> Result<Cells> {
        let (stored, mut fits) = (
            scan.table.file_schema().fields(),
            vec![true; cells.lines.len()],
        );
        let keeps_values = scan.wanted.keeps_values(self.options.is_inferred);
        for (column, field) in cells.columns.iter().zip(stored) {
            if parse_column(column.clone(), field.data_type(), keeps_values)?.is_ok() {
                continue;
            }
            for (row, fits) in fits.iter_mut().enumerate().filter(|(_, fits)| **fits) {
                if parse_column(column.slice(row, 1), field.data_type(), keeps_values)?.is_err() {
                    let cause = self.misfit(field, column.value(row), None);
                    // The table is to learn a wider type.
                    if self.is_worth_learning(field.data_type(), column.value(row)) {
                        return Err(cause);
                    }
                    *fits = false;
                    bin.add(
                        file,
                        cells.lines[row].unwrap_or(0),
                        &cause,
                        &cells.records[row],
                    )?;
                }
            }
        }
        let lines = cells
            .lines
            .iter()
            .zip(&fits)
            .filter(|(_, fits)| **fits)
            .map(|(line, _)| *line)
            .collect();
        let fits = BooleanArray::from(fits);
        let kept = |at: &usize| {
            Ok(filter(&cells.columns[*at % stored.len()], &fits)?
                .as_string()
                .clone())
        };
        Ok(Cells {
            columns: scan.columns.iter().map(kept).collect::<Result<_>>()?,
            lines,
            records: vec![],
        })
    }

    fn is_null(&self, cell: &str) -> bool {
        cell.is_empty() || self.null.iter().any(|null| null.is_match(cell))
    }

    /// The cells at `places` of up to `most` more rows, and the lines of those rows. If they are wanted `verbatim`,
    /// only a cell without any text or quotes is NULL.
    pub(super) async fn next_cells(
        &self,
        (rows, file): (&mut Rows, &PinnedFile),
        places: &[Option<usize>],
        most: usize,
        verbatim: bool,
    ) -> Result<Cells> {
        let mut columns: Vec<_> = places.iter().map(|_| StringBuilder::new()).collect();
        let (mut lines, mut records, mut bytes) = (vec![], vec![], 0);
        while lines.len() < most && bytes < MAX_BATCH_BYTES && rows.advance_unchecked().await? {
            let mut checked = rows.check();
            if let Some(bin) = &self.bin {
                checked = checked.and_then(|()| {
                    (0..rows.records.width()).try_for_each(|at| rows.cell(at).map(drop))
                });
                if let Err(cause) = checked {
                    bin.add(file, rows.records.line(), &cause, rows.records.stored())?;
                    continue;
                }
                records.push(rows.records.stored().to_vec());
            }
            checked?;
            let empty_texts = if verbatim && rows.records.has_quotes() {
                rows.records.empty_texts()
            } else {
                vec![]
            };
            for (column, place) in columns.iter_mut().zip(places) {
                let cell = place.map(|at| rows.cell(at)).transpose()?;
                bytes += cell.as_ref().map_or(0, |cell| cell.len());
                column.append_option(cell.filter(|cell| match verbatim {
                    true => {
                        !cell.is_empty()
                            || place.is_some_and(|at| empty_texts.binary_search(&at).is_ok())
                    }
                    false => !self.is_null(cell),
                }));
            }
            lines.push(rows.line());
        }
        Ok(Cells {
            columns: columns.iter_mut().map(|c| c.finish()).collect(),
            lines,
            records,
        })
    }

    /// The values, and whether any reader would make the same of their `cells`.
    fn typed(
        &self,
        cells: StringArray,
        field: &Field,
        is_exact: bool,
        lines: &[Option<u64>],
        scan: &TextScan,
    ) -> Result<(ArrayRef, bool)> {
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
        let row = match parse_column(cells.clone(), data_type, keeps_values)? {
            Ok((values, is_plain)) => {
                scan.note_plain(is_plain);
                return Ok((values, is_plain));
            }
            Err(row) => row,
        };
        Err(self.misfit(field, cells.value(row), lines[row]))
    }

    /// A wider type is worth learning. Text is not, since it would sort the numbers wrongly.
    fn is_worth_learning(&self, data_type: &DataType, cell: &str) -> bool {
        let is_of_its_kind = match data_type.is_temporal() {
            true => string_to_timestamp_nanos(cell).is_ok(),
            false => data_type.is_numeric() && cell.trim().parse::<f64>().is_ok(),
        };
        self.options.is_inferred && is_of_its_kind
    }

    fn misfit(&self, field: &Field, cell: &str, line: Option<u64>) -> DataFusionError {
        let (name, data_type) = (field.name(), field.data_type());
        let line = line.map_or(String::new(), |n| format!(" on line {n}"));
        let misfit = format!("Column '{name}' has '{cell}'{line}, which does not fit {data_type}");
        match self.is_worth_learning(data_type, cell) {
            true => unsampled(misfit),
            false => exec_datafusion_err!(
                "{misfit}. Declare another type, or save numbers like 1234.5 and dates like 2024-01-31"
            ),
        }
    }
}
