//! The header and the data rows of one file, without what a spreadsheet leaves around them.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Buf;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::config::CsvOptions;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::datasource::listing::FileRange;
use futures::{StreamExt, stream};
use object_store::ObjectMeta;

use super::records::Records;
use super::{dialect, top};
use crate::format::interface::TextOptions;
use crate::format::pinned::PinnedFile;
use crate::format::schema::find_field;
use crate::format::text::{Author, TextFile};

const NOT_A_HEADER: &str = "If a title or another line stands above the header, remove it";

/// How a table's files are to be read.
#[derive(Debug, Clone)]
pub(super) struct RowOptions {
    /// With the session's defaults filled in.
    pub(super) csv: CsvOptions,
    pub(super) text: TextOptions,
    pub(super) is_inferred: bool,
    /// Whether the user has said if there is a header.
    pub(super) is_header_known: bool,
}

impl RowOptions {
    /// A stock table gives declared columns the cells in their places, whatever the header says.
    /// Only a header with the very same names in another order is better read by those.
    pub(super) fn goes_by_position(&self, header: &Schema, table: &Schema) -> bool {
        let is_in_header = |column: &FieldRef| find_field(header, column.name(), table).is_some();
        self.text.stands_in_for_stock
            && !self.is_inferred
            && header.fields().len() == table.fields().len()
            && !table.fields().iter().all(is_in_header)
    }
}

pub(super) struct Rows {
    records: Records,
    pub(super) header: Option<Vec<String>>,
    /// The number of cells in a row. Without a header it is that of the first row, or is given.
    pub(super) width: Option<usize>,
    /// Whether every record is a row, and every cell is meant as it stands.
    pub(super) is_exact: bool,
    /// Whether DataFusion's reader, told the table's options, would have found the same so far.
    pub(super) is_plain: bool,
    options: CsvOptions,
    /// Whether a record of as many blank cells as the table has columns is a row.
    keeps_rows_of_nulls: bool,
    /// Whether a space follows each separator.
    is_spaced: bool,
    /// Whether these rows are the file's first, and whether they are its last.
    starts_file: bool,
    ends_file: bool,
    count: usize,
    is_totals_row: bool,
}

impl Rows {
    /// Reads the header. `suits_table` tells whether a first line is what the table expects.
    pub(super) async fn open(
        file: &Arc<PinnedFile>,
        range: Option<&FileRange>,
        options: &RowOptions,
        suits_table: impl Fn(&[&str]) -> bool,
    ) -> Result<Self> {
        let mut text = TextFile::open(file).await?;
        let mut csv = options.csv.clone();
        let (author, has_header) = (Author::of(file.object()), csv.has_header == Some(true));
        let is_exact = options.text.is_exact
            || author >= Author::Engine
            || is_pyarrow_output(file.object(), &text.head);
        let announced = dialect::announced(&text.head).filter(|_| !is_exact);
        if let Some((separator, length)) = announced {
            csv.delimiter = separator;
            text.head.advance(length);
        }
        let has_known_names = |head: &[u8], csv: &CsvOptions| {
            let [first] = top::first_rows(head, csv);
            suits_table(&Vec::from_iter(first.iter().map(String::as_str)))
        };
        let may_have_title = has_header && !is_exact && !has_known_names(&text.head, &csv);
        let title = may_have_title
            .then(|| top::title_length(&text.head, &csv))
            .flatten();
        if let Some(length) = title {
            // Its line ends stay, so that messages give the right lines.
            let line_ends = text.head[..length].iter().filter(|c| **c == b'\n');
            text.head = line_ends.chain(&text.head[length..]).copied().collect();
        }
        if announced.is_none() && !options.text.is_exact && !options.text.has_given_separator {
            csv.delimiter =
                dialect::sniffed(&text.head, &csv, &suits_table).unwrap_or(csv.delimiter);
        }
        let trusts_header =
            options.is_header_known || options.text.is_exact || author == Author::ThisCrate;
        if has_header && !trusts_header && !has_known_names(&text.head, &csv) {
            top::check_has_header(&text.head, &csv)?;
        }
        // A declared type refuses a word or a comma by itself, or else is text.
        if !is_exact && options.is_inferred {
            dialect::check_thousands_points(&text.head, csv.delimiter)?;
            if has_header {
                top::check_no_units(&text.head, &csv)?;
            }
        }
        let can_be_cut = !text.is_compressed
            && announced.is_none()
            && title.is_none()
            && !dialect::has_line_breaks_in_values(&text.head, csv.quote);
        let is_from_spreadsheet = text.has_byte_order_mark
            || csv.delimiter != options.csv.delimiter
            || text.head.contains(&b'\r');
        let mut rows = Self {
            header: None,
            keeps_rows_of_nulls: !is_from_spreadsheet
                && (options.text.stands_in_for_stock || author == Author::PerhapsEngine),
            width: None,
            is_exact,
            is_plain: can_be_cut && csv.delimiter == options.csv.delimiter,
            is_spaced: false,
            starts_file: true,
            ends_file: true,
            count: 0,
            is_totals_row: false,
            records: Records::new(text.into_chunks(), &csv),
            options: csv,
        };
        if has_header {
            rows.read_header().await?;
        }
        let Some(range) = range else { return Ok(rows) };

        rows.starts_file = range.start == 0;
        if can_be_cut && rows.records.line() <= 1 {
            let terminator = rows.options.terminator.unwrap_or(b'\n');
            let lines = TextFile::lines_in(file, range, terminator).await?;
            rows.records = Records::new(lines, &rows.options);
            rows.ends_file = u64::try_from(range.end).is_ok_and(|end| end >= file.object().size);
            if has_header && rows.starts_file {
                rows.read_header().await?;
            }
        } else if !rows.starts_file {
            rows.records = Records::new(stream::empty().boxed(), &rows.options);
        }
        Ok(rows)
    }

    async fn read_header(&mut self) -> Result<()> {
        if !self.next_record().await? {
            return Ok(());
        }
        let cells = || (0..self.records.width()).map(|at| self.records.cell(at));
        self.is_spaced = !self.is_exact
            && self.records.width() > 1
            && cells().skip(1).all(|cell| cell.starts_with(b" "));
        self.is_plain &= !self.is_spaced;
        let name = |at| {
            let name = self.cell(at)?;
            Ok(if self.is_exact { &name } else { name.trim() }.to_owned())
        };
        let names = (0..self.records.width()).map(name);
        let mut names: Vec<_> = names.collect::<Result<_>>()?;
        while !self.is_exact && names.pop_if(|name| name.is_empty()).is_some() {
            self.is_plain = false;
        }
        self.width = Some(names.len());
        self.header = Some(names);
        Ok(())
    }

    async fn next_record(&mut self) -> Result<bool> {
        while self.records.advance().await? {
            let (text, width) = (self.records.text(), self.records.width());
            // In a table of one column, `""` is how programs write a NULL.
            let is_null = self.width == Some(width)
                && (self.keeps_rows_of_nulls || (text.is_empty() && width == 1));
            if self.is_exact || is_null || !text.trim_ascii().is_empty() {
                self.is_plain = self.is_plain && !text.contains(&b'\n');
                return Ok(true);
            }
            self.is_plain = false;
        }
        Ok(false)
    }

    /// Moves to the next data row, if there is one.
    pub(super) async fn advance(&mut self) -> Result<bool> {
        if !self.next_record().await? {
            if self.is_totals_row && self.ends_file {
                return exec_err!(
                    "The last row looks like a row of totals, which would be counted twice. \
                     Remove it, or if it is data, set the table option 'dpp.exact_text'"
                );
            }
            return Ok(false);
        }
        self.count += 1;
        self.check_width()?;
        self.is_totals_row = !self.is_exact && self.count > 1 && self.looks_like_totals();
        Ok(true)
    }

    /// The text of a cell in the current row. It is empty past the row's end.
    pub(super) fn cell(&self, at: usize) -> Result<Cow<'_, str>> {
        let cell = str::from_utf8(self.records.cell(at)).map_err(|_| {
            exec_datafusion_err!(
                "{} is not UTF-8. Save the file in that encoding",
                self.place()
            )
        })?;
        if !self.is_spaced || at == 0 {
            return Ok(cell.into());
        }
        // After a space, the parser takes a quote for part of the text.
        let cell = cell.strip_prefix(' ').unwrap_or(cell);
        let quoted = cell.strip_prefix('"').and_then(|c| c.strip_suffix('"'));
        Ok(quoted.map_or(cell.into(), |inner| inner.replace("\"\"", "\"").into()))
    }

    /// The current row's line, where that is known.
    pub(super) fn line(&self) -> Option<u64> {
        self.starts_file.then(|| self.records.line())
    }

    fn place(&self) -> String {
        self.line()
            .map_or("A line".to_owned(), |line| format!("Line {line}"))
    }

    fn check_width(&mut self) -> Result<()> {
        let found = self.records.width();
        let width = *self.width.get_or_insert(found);
        let is_blank = |at| self.records.cell(at).trim_ascii().is_empty();
        let may_be_short = self.options.truncated_rows == Some(true);
        let has_spare_cells = found > width && !self.is_exact && (width..found).all(is_blank);
        self.is_plain &= !has_spare_cells;
        if found != width && !has_spare_cells && !(found < width && may_be_short) {
            let place = self.place();
            return match self.header {
                Some(_) => exec_err!(
                    "{place} has {found} cells, but the header names {width}. {NOT_A_HEADER}. If \
                     the separator is not '{}', set the table option 'format.delimiter'",
                    char::from(self.options.delimiter).escape_default()
                ),
                None => exec_err!("{place} has {found} cells, where {width} were expected"),
            };
        }
        // pandas leaves the name of its first column empty.
        let names = self.header.iter().flatten().enumerate().skip(1);
        let mut unnamed = names.filter(|(at, name)| name.is_empty() && !is_blank(*at));
        if let Some((at, _)) = unnamed.next().filter(|_| !self.is_exact) {
            return exec_err!(
                "{} has a value in column {}, which the header does not name. {NOT_A_HEADER}",
                self.place(),
                at + 1
            );
        }
        Ok(())
    }

    /// A label such as `Total`, and after it only numbers.
    fn looks_like_totals(&self) -> bool {
        let cells = (0..self.records.width()).map(|at| self.records.cell(at).trim_ascii());
        let mut filled = cells.filter(|cell| !cell.is_empty()).peekable();
        let label = filled.next().unwrap_or_default();
        let label = label.strip_suffix(b":").unwrap_or(label);
        matches!(
            label,
            b"Total" | b"TOTAL" | b"Totals" | b"TOTALS" | b"Grand Total" | b"Grand total" | b"Sum"
        ) && filled.peek().is_some()
            && filled.all(is_number)
    }
}

/// People name files `part-0.csv` too, but they do not quote a header.
fn is_pyarrow_output(file: &ObjectMeta, head: &[u8]) -> bool {
    let name = file.location.filename().unwrap_or_default();
    let number = name
        .strip_prefix("part-")
        .and_then(|rest| rest.strip_suffix(".csv"));
    number.is_some_and(|number| number.parse::<u32>().is_ok()) && head.starts_with(b"\"")
}

fn is_number(cell: &[u8]) -> bool {
    let is_part = |c: &u8| c.is_ascii_digit() || b"+-., ".contains(c);
    cell.iter().any(u8::is_ascii_digit) && cell.iter().all(is_part)
}
