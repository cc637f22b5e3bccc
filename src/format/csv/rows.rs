//! The header and the data rows of one file, without what a spreadsheet leaves around them.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::config::CsvOptions;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::FileRange;
use futures::{StreamExt, stream};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::records::Records;
use super::top::Top;
use crate::format::interface::TextOptions;
use crate::format::schema::find_field;
use crate::format::text::{Author, TextFile, looks_typed};
use crate::io::PinnedFile;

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
    /// The separator of the last file that had another than the options say, or else zero.
    pub(super) found_separator: Arc<AtomicU8>,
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
    pub(super) records: Records,
    /// The byte-order mark and the title, and the number of line ends that `records` has in the title's place.
    pub(super) preamble: (Vec<u8>, usize),
    pub(super) compression: FileCompressionType,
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
    pub(super) is_totals_row: bool,
}

impl Rows {
    /// Reads the header. `suits_table` tells whether a first line is what the table expects.
    pub(super) async fn open(
        file: &Arc<PinnedFile>,
        range: Option<&FileRange>,
        options: &RowOptions,
        suits_table: impl Fn(&[String]) -> bool,
    ) -> Result<Self> {
        let mut text = TextFile::open(file).await?;
        let mut csv = options.csv.clone();
        let (author, has_header) = (Author::of(file.object()), csv.has_header == Some(true));
        let is_exact = options.text.is_exact || author >= Author::Engine;
        let head = text.head.clone();
        let is_announced =
            !is_exact && matches!(head[..], [b's', b'e', b'p', b'=', _, b'\r' | b'\n', ..]);
        if is_announced {
            csv.delimiter = head[4];
        }
        let mut start = if is_announced { "sep=;".len() } else { 0 };
        let mut top = Top::of(&head[start..], &csv);
        if !options.text.is_exact && !suits_table(&top.row(0, csv.delimiter)) {
            if has_header && !is_exact {
                start = top.drop_title(&head).unwrap_or(start);
            }
            // Only the default may be a mere assumption.
            let is_given = is_announced || options.text.has_given_separator;
            if !is_given && csv.delimiter == b',' && csv.terminator.is_none() {
                let own = top
                    .only_separator()
                    .filter(|_| has_header && author == Author::ThisCrate);
                csv.delimiter = own.or_else(|| top.sniff()).unwrap_or(b',');
            }
            if has_header && !options.is_header_known && author != Author::ThisCrate {
                top.check_has_header(csv.delimiter)?;
            }
        }
        // A declared type refuses a word or a comma by itself, or else is text.
        if !is_exact && options.is_inferred {
            top.check_no_thousands_points(csv.delimiter)?;
            if has_header {
                top.check_no_units(csv.delimiter)?;
            }
        }
        let can_be_cut =
            !text.compression.is_compressed() && start == 0 && !top.has_line_breaks_in_values();
        if csv.delimiter != options.csv.delimiter {
            options.found_separator.store(csv.delimiter, Relaxed);
        }
        let title_lines = head[..start].iter().filter(|c| **c == b'\n').count();
        if start > 0 {
            // The line ends of a title stay, so that messages give the right lines.
            let line_ends = head[..start].iter().filter(|c| **c == b'\n');
            text.head = line_ends.chain(&head[start..]).copied().collect();
        }
        let is_from_spreadsheet = text.has_byte_order_mark
            || csv.delimiter != options.csv.delimiter
            || text.head.contains(&b'\r');
        let mut rows = Self {
            header: None,
            preamble: (
                [text.byte_order_mark(), &head[..start]].concat(),
                title_lines,
            ),
            compression: text.compression,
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
            // A spreadsheet leaves no quotes in a blank row. Programs write them to tell a row of NULLs.
            let is_null = self.width == Some(width)
                && (self.keeps_rows_of_nulls
                    || (text.trim_ascii().is_empty() && self.records.has_quotes()));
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
        Ok(self.advance_unchecked().await? && self.check().map(|()| true)?)
    }

    /// The same, but the row is yet to be [checked](Self::check).
    pub(super) async fn advance_unchecked(&mut self) -> Result<bool> {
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
        self.is_totals_row = !self.is_exact && self.count > 1 && self.looks_like_totals();
        Ok(true)
    }

    /// The text of a cell in the current row. It is empty past the row's end.
    pub(super) fn cell(&self, at: usize) -> Result<Cow<'_, str>> {
        let cell = str::from_utf8(self.records.cell(at)).map_err(|_| {
            exec_datafusion_err!("{} is not UTF-8. Save the file as that", self.place())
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

    /// Fails if the current row has other cells than the header names.
    pub(super) fn check(&mut self) -> Result<()> {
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
        const LABELS: [&str; 4] = ["total", "totals", "grand total", "sum"];
        let cells = (0..self.records.width()).flat_map(|at| str::from_utf8(self.records.cell(at)));
        let mut filled = cells.map(str::trim).filter(|cell| !cell.is_empty());
        let label = filled.next().unwrap_or_default().trim_end_matches(':');
        label.starts_with(char::is_uppercase)
            && LABELS.iter().any(|known| known.eq_ignore_ascii_case(label))
            && filled.next().is_some_and(looks_typed)
            && filled.all(looks_typed)
    }
}
