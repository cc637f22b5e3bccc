//! Hive's text files, whose columns go by position.
//!
//! Hive turns a value that does not fit its column into NULL. Here that is an error.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::BytesMut;
use datafusion::arrow::array::{
    ArrayRef, RecordBatch, RecordBatchOptions, StringArray, StringBuilder,
};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, exec_datafusion_err, exec_err, internal_err, not_impl_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::listing::FileRange;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::TaskContext;
use futures::{StreamExt, stream};

use super::records::{Dialect, Lines, Record};
use crate::format::interface::{Batches, FileReader, Format, Samples, Wanted};
use crate::format::text::{TextDecoder, TextFile, TextReader, TextScan, parse_column};
use crate::io::PinnedFile;

/// A batch ends early at this size, well before the offsets of a string column overflow.
const MAX_BATCH_BYTES: usize = 512 << 20;
/// The endings of Hadoop's own kinds of compression, which have no signature.
const HADOOP_CODECS: [&str; 5] = ["deflate", "lz4", "lzo", "lzo_deflate", "snappy"];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TextLayout {
    pub(super) dialect: Dialect,
    pub(super) header_lines: usize,
    pub(super) footer_lines: usize,
}

#[derive(Debug)]
pub(super) struct HiveText {
    stock: Arc<dyn FileFormat>,
    layout: TextLayout,
}

impl HiveText {
    pub(super) fn new(layout: TextLayout) -> Self {
        Self {
            stock: Arc::new(CsvFormat::default().with_has_header(false)),
            layout,
        }
    }
}

#[async_trait]
impl Format for HiveText {
    fn stock(&self) -> &Arc<dyn FileFormat> {
        &self.stock
    }

    async fn resolve_columns(&mut self, _samples: &Samples<'_>) -> Result<Schema> {
        internal_err!("A Hive table's columns come from its catalog")
    }

    fn reader(
        &self,
        config: &FileScanConfig,
        wanted: Wanted,
        _partition: usize,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>> {
        TextReader::boxed(self.layout.clone(), config, wanted, context)
    }

    fn option_that_workers_lose(&self, _config: &ConfigOptions) -> Option<&'static str> {
        Some("serde")
    }
}

#[async_trait]
impl TextDecoder for TextLayout {
    async fn decode(
        &self,
        file: &Arc<PinnedFile>,
        range: Option<&FileRange>,
        scan: TextScan,
    ) -> Result<Batches> {
        if let Some(codec) = file
            .object()
            .location
            .extension()
            .filter(|ending| HADOOP_CODECS.contains(ending))
        {
            return not_impl_err!(
                "Text that Hadoop has compressed with {codec}. Use gzip, bzip2 or zstd"
            );
        }
        let text = TextFile::open(file).await?;
        let can_be_cut = (self.header_lines, self.footer_lines) == (0, 0)
            && !text.compression.is_compressed()
            && !text.has_byte_order_mark;
        let chunks = match range {
            Some(range) if can_be_cut => TextFile::lines_in(file, range, b'\n').await?,
            Some(range) if range.start > 0 => return Ok(stream::empty().boxed()),
            _ => text.into_chunks(),
        };
        let rows = Rows {
            lines: Lines::new(chunks),
            dialect: self.dialect.clone(),
            header_lines: self.header_lines,
            footer_lines: self.footer_lines,
            held_back: VecDeque::new(),
            scan,
        };
        let next =
            |mut rows: Rows| async { Ok(rows.next_batch().await?.map(|batch| (batch, rows))) };
        Ok(stream::try_unfold(rows, next).boxed())
    }
}

struct Rows {
    lines: Lines,
    dialect: Dialect,
    /// Those that are still to be skipped.
    header_lines: usize,
    footer_lines: usize,
    /// The last lines, which may turn out to be the footer.
    held_back: VecDeque<BytesMut>,
    scan: TextScan,
}

impl Rows {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (scan, mut record) = (&self.scan, Record::default());
        let width = scan.table.file_schema().fields().len();
        let mut columns = Vec::from_iter(scan.columns.iter().map(|_| StringBuilder::new()));
        let (mut rows, mut bytes) = (0, 0);
        while rows < scan.batch_size
            && bytes < MAX_BATCH_BYTES
            && let Some(line) = self.lines.next().await?
        {
            if self.header_lines > 0 {
                self.header_lines -= 1;
                continue;
            }
            self.held_back.push_back(line);
            let line =
                (self.held_back.len() > self.footer_lines).then(|| self.held_back.pop_front());
            // In a table of one column, a blank line is a value.
            let Some(line) = line.flatten().filter(|line| width == 1 || !line.is_empty()) else {
                continue;
            };
            self.dialect.split(&line, width, &mut record)?;
            for (column, at) in columns.iter_mut().zip(&scan.columns) {
                let cell = record.cell(*at).map(str::from_utf8).transpose();
                let cell = cell.map_err(|_| exec_datafusion_err!("The text is not UTF-8"))?;
                bytes += cell.map_or(0, str::len);
                column.append_option(cell);
            }
            rows += 1;
        }
        if rows == 0 {
            return Ok(None);
        }
        let arrays = columns
            .iter_mut()
            .zip(scan.schema.fields())
            .map(|(cells, field)| typed(cells.finish(), field));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(Some(RecordBatch::try_new_with_options(
            Arc::clone(&scan.schema),
            arrays.collect::<Result<_>>()?,
            &options,
        )?))
    }
}

fn typed(cells: StringArray, field: &Field) -> Result<ArrayRef> {
    let (name, data_type) = (field.name(), field.data_type());
    if data_type.is_nested() || data_type.is_binary() {
        return not_impl_err!(
            "Column '{name}' is of the type {data_type}, which cannot be read from Hive's text"
        );
    }
    let row = match parse_column(cells.clone(), data_type, false)? {
        Ok((values, _)) => return Ok(values),
        Err(row) => row,
    };
    exec_err!(
        "Column '{name}' has '{}', which does not fit {data_type}. Check the table's types, its separator and \
         'skip.header.line.count' in the catalog",
        cells.value(row)
    )
}
