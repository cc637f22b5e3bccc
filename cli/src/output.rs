//! Result rows on stdout.

use std::io::{self, BufReader, BufWriter, IsTerminal, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::arrow::{csv, json};
use datafusion::common::{Result, exec_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use futures::TryStreamExt;
use tempfile::SpooledTempFile;
use tokio::sync::SetOnce;

use crate::not_finite::NotFiniteAsText;
use crate::table::Table;

/// Longer results wait in a temporary file.
const MAX_IN_MEMORY: usize = 32 << 20;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Csv,
    /// One object on each line
    Ndjson,
    /// One array of objects
    Json,
    Parquet,
}

#[derive(Debug, Clone)]
pub(crate) struct Style {
    pub(crate) format: Format,
    max_rows: usize,
    temp_dir: PathBuf,
    has_printed_parquet: Arc<AtomicBool>,
}

impl Style {
    /// Only a table on a terminal is cut short, since a pipe's reader relies on every row.
    pub(crate) fn for_stdout(
        format: Format,
        max_rows: usize,
        temp_dir: Option<PathBuf>,
    ) -> Result<Self> {
        let is_terminal = io::stdout().is_terminal();
        if format == Format::Parquet && is_terminal {
            return exec_err!("--format parquet needs a pipe or a file, not a terminal");
        }
        let is_capped = max_rows > 0 && format == Format::Table && is_terminal;
        Ok(Self {
            format,
            max_rows: if is_capped { max_rows } else { usize::MAX },
            temp_dir: temp_dir.unwrap_or_else(std::env::temp_dir),
            has_printed_parquet: Arc::default(),
        })
    }
}

/// A whole result. Nothing is printed before its end, so a query that fails prints no rows.
pub(crate) struct Rendered {
    spool: SpooledTempFile,
    /// Set if `spool` has cells that are still to be drawn.
    table: Option<Table>,
    max_rows: usize,
    pub(crate) rows: usize,
}

/// `None` for a statement that has no result, such as `SET`. The result of a write `is_count` of its rows.
pub(crate) async fn render(
    mut batches: SendableRecordBatchStream,
    style: &Style,
    is_count: bool,
) -> Result<Option<Rendered>> {
    let (schema, max_rows) = (batches.schema(), style.max_rows);
    let mut spool = SpooledTempFile::new_in(MAX_IN_MEMORY, &style.temp_dir);
    let (mut out, mut table, mut rows) =
        (BufWriter::with_capacity(BUFFER_BYTES, &mut spool), None, 0);
    let mut each =
        async |write: &mut (dyn FnMut(&RecordBatch) -> Result<()> + Send)| -> Result<()> {
            while let Some(batch) = batches.try_next().await? {
                write(&batch.slice(0, max_rows.saturating_sub(rows).min(batch.num_rows())))?;
                rows += batch.num_rows();
            }
            Ok(())
        };
    let json = json::WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(NotFiniteAsText));
    match style.format {
        _ if schema.fields().is_empty() => return each(&mut |_| Ok(())).await.map(|()| None),
        Format::Table => {
            let table = table.insert(Table::begin(&schema, &mut out)?);
            each(&mut |batch| table.add(batch, &mut out)).await?;
        }
        Format::Csv => {
            let mut writer = csv::Writer::new(&mut out);
            writer.write(&flattened(&RecordBatch::new_empty(schema))?)?;
            each(&mut |batch| Ok(writer.write(&flattened(batch)?)?)).await?;
        }
        Format::Ndjson => {
            let mut writer = json.build::<_, json::writer::LineDelimited>(&mut out);
            each(&mut |batch| Ok(writer.write(batch)?)).await?;
        }
        Format::Json => {
            let mut writer = json.build::<_, json::writer::JsonArray>(&mut out);
            each(&mut |batch| Ok(writer.write(batch)?)).await?;
            writer.finish()?;
            writeln!(out)?;
        }
        // Two Parquet files end to end are no file.
        Format::Parquet if is_count => each(&mut |_| Ok(())).await?,
        Format::Parquet if style.has_printed_parquet.load(Relaxed) => {
            return exec_err!(
                "--format parquet can print only one result. Save the others with COPY"
            );
        }
        Format::Parquet => {
            let properties = WriterProperties::builder()
                .set_compression(Compression::SNAPPY)
                .set_max_row_group_bytes(Some(MAX_IN_MEMORY));
            let mut writer = ArrowWriter::try_new(&mut out, schema, Some(properties.build()))?;
            each(&mut |batch| Ok(writer.write(batch)?)).await?;
            writer.close()?;
            style.has_printed_parquet.store(true, Relaxed);
        }
    }
    out.flush()?;
    drop(out);
    Ok(Some(Rendered {
        spool,
        table,
        max_rows,
        rows,
    }))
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

/// A result that is printed as it stands.
pub(crate) fn render_text(text: &str, style: &Style) -> Result<Rendered> {
    let mut spool = SpooledTempFile::new_in(MAX_IN_MEMORY, &style.temp_dir);
    writeln!(spool, "{text}")?;
    Ok(Rendered {
        spool,
        table: None,
        max_rows: usize::MAX,
        rows: 1,
    })
}

impl Rendered {
    pub(crate) fn print(mut self, cancelled: &SetOnce<()>) -> io::Result<()> {
        self.spool.rewind()?;
        let mut spool = BufReader::with_capacity(BUFFER_BYTES, self.spool);
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, Stdout { cancelled });
        let mut print = || {
            match &self.table {
                Some(table) => table.draw(&mut spool, &mut out)?,
                None => drop(io::copy(&mut spool, &mut out)?),
            }
            if self.rows > self.max_rows {
                writeln!(
                    out,
                    "Showing the first {} of {} rows. --max-rows 0 shows all.",
                    self.max_rows, self.rows
                )?;
            }
            out.flush()
        };
        match print() {
            // The reader has seen enough, as `head` does.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome,
        }
    }
}

/// It is closed to a statement that has been cancelled.
struct Stdout<'a> {
    cancelled: &'a SetOnce<()>,
}

impl Write for Stdout<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.cancelled.initialized() {
            true => Err(io::ErrorKind::BrokenPipe.into()),
            false => io::stdout().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
