//! Writes CSV so that an empty text is told from NULL, and a row of NULLs from a blank line.
//!
//! Arrow's writer quotes a cell only if it must. So such a cell gets a mark that needs quotes, which is then cut out.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::datasource::file_format::csv::{CsvSerializer, CsvSink};
use datafusion::datasource::file_format::write::BatchSerializer;
use object_store::path::Path;
use regex::bytes::Regex;
use uuid::Uuid;

use crate::format::text::Author;
use crate::keys::value_type;

static MARK: LazyLock<String> = LazyLock::new(|| format!("\n{}", Uuid::new_v4().simple()));
static MARKS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&MARK).expect("the mark has no operator"));

pub(in crate::format) struct CsvWriter {
    stock: CsvSerializer,
    marks_blank_rows: bool,
    null: String,
    /// Arrow's writer puts it before a quote, but not before itself.
    escape: Option<char>,
}

impl CsvWriter {
    pub(in crate::format) fn new(sink: &CsvSink, path: &Path) -> Self {
        let builder = &sink.writer_options().writer_options;
        Self {
            stock: CsvSerializer::new()
                .with_builder(builder.clone())
                .with_header(builder.header()),
            // Under an engine's name, every record is a row.
            marks_blank_rows: builder.null().is_empty() && Author::of_path(path) < Author::Engine,
            null: builder.null().to_owned(),
            escape: (!builder.double_quote()).then(|| builder.escape().into()),
        }
    }
}

impl BatchSerializer for CsvWriter {
    fn serialize(&self, rows: RecordBatch, is_first: bool) -> Result<Bytes> {
        let is_text = |column: &ArrayRef| value_type(column.data_type()).is_string();
        let mut columns = rows.columns().to_vec();
        let mut is_blank = vec![self.marks_blank_rows; rows.num_rows()];
        let mut is_marked = false;
        for column in &mut columns {
            if !is_text(column) {
                let nulls = column.logical_nulls();
                for (row, is_blank) in is_blank.iter_mut().enumerate() {
                    *is_blank &= nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                }
                continue;
            }
            let cells = cast(column, &DataType::Utf8View)?;
            let cells = cells.as_string_view();
            is_blank
                .iter_mut()
                .zip(cells)
                .for_each(|(is_blank, cell)| *is_blank &= cell.is_none());
            if let Some(escape) = self.escape {
                let doubled = String::from_iter([escape; 2]);
                let cells = cells
                    .iter()
                    .map(|cell| Some(cell?.replace(escape, &doubled)));
                (*column, is_marked) = (Arc::new(StringArray::from_iter(cells)), true);
            }
            let looks_null = |cell: &str| cell.trim_ascii().is_empty() || cell == self.null;
            if cells.iter().flatten().any(looks_null) {
                (*column, is_marked) = (
                    marked(column, |_, cell| cell.is_some_and(looks_null))?,
                    true,
                );
            }
        }
        if is_blank.contains(&true) {
            // Every reader takes two quotes for NULL where it expects a number.
            let is_number = |column: &ArrayRef| {
                column.data_type().is_numeric() || *column.data_type() == DataType::Boolean
            };
            let at = columns
                .iter()
                .position(is_number)
                .or_else(|| columns.iter().position(is_text));
            if let Some(column) = columns.get_mut(at.unwrap_or(0)) {
                (*column, is_marked) = (marked(column, |row, _| is_blank[row])?, true);
            }
        }
        if !is_marked {
            return self.stock.serialize(rows, is_first);
        }
        let names = rows.schema_ref().fields().iter().map(|field| field.name());
        let text = self
            .stock
            .serialize(RecordBatch::try_from_iter(names.zip(columns))?, is_first)?;
        Ok(MARKS.replace_all(&text, b"").into_owned().into())
    }
}

fn marked(
    column: &ArrayRef,
    needs_quotes: impl Fn(usize, Option<&str>) -> bool,
) -> Result<ArrayRef> {
    let cells = cast(column, &DataType::Utf8View)?;
    let cells = cells
        .as_string_view()
        .iter()
        .enumerate()
        .map(|(row, cell)| match needs_quotes(row, cell) {
            true => Some([&MARK, cell.unwrap_or_default()].concat()),
            false => cell.map(str::to_owned),
        });
    Ok(Arc::new(StringArray::from_iter(cells)))
}
