//! Rows as a table with borders.
//!
//! A column is as wide as its widest cell, so no line can be drawn before the last row has come. Arrow's
//! printer holds all the rows until then. Here their text waits in a file.

use std::io::{self, BufRead, Write};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use unicode_width::UnicodeWidthStr;

/// UTF-8 never has this byte.
const END_OF_CELL: u8 = 0xFF;

pub(crate) struct Table {
    widths: Vec<usize>,
    /// With the header.
    rows: usize,
}

impl Table {
    pub(crate) fn begin(schema: &Schema, spool: &mut impl Write) -> Result<Self> {
        let mut table = Self {
            widths: vec![1; schema.fields().len()],
            rows: 1,
        };
        for (column, field) in schema.fields().iter().enumerate() {
            table.add_cell(column, field.name(), spool)?;
        }
        Ok(table)
    }

    pub(crate) fn add(&mut self, rows: &RecordBatch, spool: &mut impl Write) -> Result<()> {
        let options = FormatOptions::default().with_display_error(true);
        let mut cell = String::new();
        let columns = rows
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for row in 0..rows.num_rows() {
            for (column, values) in columns.iter().enumerate() {
                cell.clear();
                std::fmt::Write::write_fmt(&mut cell, format_args!("{}", values.value(row)))?;
                self.add_cell(column, &cell, spool)?;
            }
        }
        self.rows += rows.num_rows();
        Ok(())
    }

    fn add_cell(&mut self, column: usize, cell: &str, spool: &mut impl Write) -> io::Result<()> {
        self.widths[column] = cell
            .split('\n')
            .map(width)
            .fold(self.widths[column], usize::max);
        spool.write_all(cell.as_bytes())?;
        spool.write_all(&[END_OF_CELL])
    }

    pub(crate) fn draw(&self, spool: &mut impl BufRead, out: &mut impl Write) -> io::Result<()> {
        let border = String::from_iter(
            self.widths
                .iter()
                .map(|width| format!("+{}", "-".repeat(width + 2))),
        ) + "+";
        let spaces = vec![b' '; border.len()];
        let mut cells = vec![vec![]; self.widths.len()];
        writeln!(out, "{border}")?;
        for row in 0..self.rows {
            for cell in &mut cells {
                cell.clear();
                spool.read_until(END_OF_CELL, cell)?;
                cell.pop();
            }
            let mut lines = Vec::from_iter(
                cells
                    .iter()
                    .map(|cell| cell.split(|c| *c == b'\n').peekable()),
            );
            while lines.iter_mut().any(|cell| cell.peek().is_some()) {
                for (cell, room) in lines.iter_mut().zip(&self.widths) {
                    let line = cell.next().unwrap_or_default();
                    let padding = room - width(&String::from_utf8_lossy(line)) + 1;
                    [b"| ", line, &spaces[..padding]]
                        .iter()
                        .try_for_each(|part| out.write_all(part))?;
                }
                out.write_all(b"|\n")?;
            }
            if row == 0 {
                writeln!(out, "{border}")?;
            }
        }
        writeln!(out, "{border}")
    }
}

fn width(line: &str) -> usize {
    if line.is_ascii() {
        line.len()
    } else {
        line.width()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, Int32Array, StringArray};
    use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;

    use super::*;

    #[test]
    fn it_is_drawn_as_arrow_draws_it() {
        let all = RecordBatch::try_from_iter([
            (
                "a",
                Arc::new(StringArray::from(vec![
                    Some("two\nlines"),
                    None,
                    Some("東京 é"),
                ])) as ArrayRef,
            ),
            ("number", Arc::new(Int32Array::from(vec![1, 22, 333]))),
        ])
        .unwrap();
        for rows in [all.slice(0, 0), all] {
            let (mut spool, mut drawn) = (vec![], vec![]);
            let mut table = Table::begin(&rows.schema(), &mut spool).unwrap();
            table.add(&rows, &mut spool).unwrap();
            table.draw(&mut &spool[..], &mut drawn).unwrap();
            let expected = pretty_format_batches_with_schema(rows.schema(), &[rows]).unwrap();
            assert_eq!(String::from_utf8(drawn).unwrap(), format!("{expected}\n"));
        }
    }
}
