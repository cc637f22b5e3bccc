//! Result rows on stdout.

use std::io::{self, BufWriter, IsTerminal, Seek, Write};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::arrow::{csv, json};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use tempfile::SpooledTempFile;

/// Longer results wait in a temporary file.
const MAX_IN_MEMORY: usize = 32 << 20;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Csv,
    Ndjson,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Style {
    format: Format,
    max_rows: usize,
}

impl Style {
    /// Only a table on a terminal is cut short, since a pipe's reader relies on every row.
    pub(crate) fn for_stdout(format: Format, max_rows: usize) -> Self {
        let is_capped =
            max_rows > 0 && matches!(format, Format::Table) && io::stdout().is_terminal();
        Self {
            format,
            max_rows: if is_capped { max_rows } else { usize::MAX },
        }
    }
}

/// A whole result. Nothing is printed before its end, so a query that fails prints no rows.
pub(crate) struct Rendered {
    text: SpooledTempFile,
    pub(crate) rows: usize,
}

/// `None` for a statement that has no result, such as `SET`.
pub(crate) async fn render(
    mut batches: SendableRecordBatchStream,
    Style { format, max_rows }: Style,
) -> Result<Option<Rendered>> {
    let schema = batches.schema();
    let mut text = SpooledTempFile::new(MAX_IN_MEMORY);
    let mut out = BufWriter::new(&mut text);
    let mut table = vec![];
    let mut rows = 0;
    if matches!(format, Format::Csv) {
        csv::Writer::new(&mut out).write(&flattened(&RecordBatch::new_empty(batches.schema()))?)?;
    }
    while let Some(batch) = batches.try_next().await? {
        let shown = max_rows.saturating_sub(rows).min(batch.num_rows());
        rows += batch.num_rows();
        match format {
            Format::Table => table.extend((shown > 0).then(|| batch.slice(0, shown))),
            Format::Csv => csv::WriterBuilder::new()
                .with_header(false)
                .build(&mut out)
                .write(&flattened(&batch)?)?,
            Format::Ndjson => json::WriterBuilder::new()
                .with_explicit_nulls(true)
                .build::<_, json::writer::LineDelimited>(&mut out)
                .write(&batch)?,
        }
    }
    if schema.fields().is_empty() {
        return Ok(None);
    }
    if matches!(format, Format::Table) {
        writeln!(
            out,
            "{}",
            pretty_format_batches_with_schema(schema, &table)?
        )?;
    }
    if rows > max_rows {
        writeln!(
            out,
            "Showing the first {max_rows} of {rows} rows. --max-rows 0 shows all."
        )?;
    }
    out.flush()?;
    drop(out);
    Ok(Some(Rendered { text, rows }))
}

/// CSV has no lists or structs, so they become text.
fn flattened(batch: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = vec![];
    for (field, array) in batch.schema().fields().iter().zip(batch.columns()) {
        let mut array = Arc::clone(array);
        if array.data_type().is_nested() {
            let text = |row| {
                array
                    .is_valid(row)
                    .then(|| array_value_to_string(&array, row))
                    .transpose()
            };
            array = Arc::new(
                (0..array.len())
                    .map(text)
                    .collect::<Result<StringArray, _>>()?,
            );
        }
        columns.push((field.name().clone(), array, true));
    }
    if columns.is_empty() {
        return Ok(batch.clone());
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

impl Rendered {
    pub(crate) fn print(mut self) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        self.text.rewind()?;
        match io::copy(&mut self.text, &mut stdout).and_then(|_| stdout.flush()) {
            // The reader has seen enough, as `head` does.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome,
        }
    }
}
