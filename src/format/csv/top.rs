//! What the top of a file tells: its separator, its title, and whether its header is one.

use csv_nose::{Quote, SampleSize, Sniffer};
use datafusion::common::config::CsvOptions;
use datafusion::common::{Result, exec_err};

use crate::format::text::looks_typed;

pub(super) const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const TOP_BYTES: usize = 16 << 10;
const TITLE_LINES: usize = 24;

/// The first whole lines of a file that are neither blank nor comments.
pub(super) struct Top<'a> {
    lines: Vec<&'a str>,
    quote: u8,
}

impl<'a> Top<'a> {
    pub(super) fn of(head: &'a [u8], csv: &CsvOptions) -> Self {
        let head = &head[head.iter().take_while(|c| b"\r\n".contains(c)).count()..];
        let start = &head[..head.len().min(TOP_BYTES)];
        let mut text = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if text.len() < head.len() {
            text = &text[..text.rfind(['\r', '\n']).unwrap_or(text.len())];
        }
        let is_filled = |line: &&str| line.bytes().any(|c| c != b' ' && !SEPARATORS.contains(&c));
        let mut lines = Vec::from_iter(text.split(['\r', '\n']).filter(is_filled));
        lines.retain(|line| line.bytes().next() != csv.comment);
        let quote = csv.quote;
        Self { lines, quote }
    }

    pub(super) fn row(&self, at: usize, separator: u8) -> Vec<String> {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).quote(self.quote);
        let mut reader = builder.from_reader(self.lines.get(at).unwrap_or(&"").as_bytes());
        let cells = reader.headers().into_iter().flatten();
        cells.map(|cell| cell.trim().to_owned()).collect()
    }

    /// Drops a title of lines too narrow to be records, and returns where the header begins in `head`.
    ///
    /// The list `name` / `Smith, John` / `Doe, Jane` has that shape too. So it takes two of three
    /// signs: several words in the title, a blank line below it, and a column of numbers or dates.
    pub(super) fn drop_title(&mut self, head: &[u8]) -> Option<usize> {
        let width = |at, separator| self.row(at, separator).len();
        let is_regular =
            |separator| width(0, separator) > 1 && width(0, separator) == width(1, separator);
        if SEPARATORS.into_iter().any(is_regular) {
            return None;
        }
        let (at, start) = SEPARATORS.into_iter().find_map(|separator| {
            let lines = 0..self.lines.len().min(TITLE_LINES);
            let rows = Vec::from_iter(lines.map(|at| self.row(at, separator)));
            let width = rows.last()?.len();
            let at = rows.iter().position(|row| row.len() == width)?;
            let start = self.lines[at].as_ptr().addr() - head.as_ptr().addr();
            let is_apart = head[..start].ends_with(b"\n\n") || head[..start].ends_with(b"\n\r\n");
            let has_value =
                |row: &Vec<String>, n| row.get(n).is_some_and(|c: &String| looks_typed(c));
            let has_column = (0..width).any(|n| rows[at + 1..].iter().all(|r| has_value(r, n)));
            let signs = [self.lines[0].contains(' '), is_apart, has_column];
            let widest = rows[..at].iter().map(Vec::len).max()?;
            let is_title = widest < if is_apart { width } else { width.min(2) };
            let is_header = at + 1 < rows.len() && !(0..width).any(|n| has_value(&rows[at], n));
            let is_sure = signs.iter().filter(|sign| **sign).count() > 1;
            (is_title && is_header && is_sure).then_some((at, start))
        })?;
        self.lines.drain(..at);
        Some(start)
    }

    /// Another separator than the comma, if the file clearly has one.
    pub(super) fn sniff(&self) -> Option<u8> {
        let width = |separator| self.row(0, separator).len();
        let is_likely =
            |separator: &u8| *separator != b',' && width(*separator) >= width(b',').max(2);
        SEPARATORS.into_iter().find(is_likely)?;
        let mut sniffer = Sniffer::new();
        sniffer.sample_size(SampleSize::All);
        sniffer.quote(Quote::Some(self.quote));
        let found = sniffer.sniff_bytes((self.lines.join("\n") + "\n").as_bytes());
        Some(found.ok()?.dialect.delimiter).filter(|s| SEPARATORS.contains(s) && is_likely(s))
    }

    /// The one separator that the first line has, if it has just one.
    pub(super) fn only_separator(&self) -> Option<u8> {
        let mut found = SEPARATORS
            .into_iter()
            .filter(|separator| self.row(0, *separator).len() > 1);
        found.next().filter(|_| found.next().is_none())
    }

    /// Whether some line leaves a quote open, so that the file cannot be cut at any line end.
    pub(super) fn has_line_breaks_in_values(&self) -> bool {
        let quotes = |line: &&str| line.bytes().filter(|c| *c == self.quote).count();
        self.lines.iter().any(|line| quotes(line) % 2 == 1)
    }

    /// Fails if the first line is like the second, as in a list of ids.
    pub(super) fn check_has_header(&self, separator: u8) -> Result<()> {
        let [first, second] =
            [0, usize::from(self.lines.len() > 1)].map(|n| self.row(n, separator));
        // Without digits and hexadecimal letters, `SKU-998` is like `SKU-1002`, and one UUID like another.
        let shape = |cell: &str| cell.replace(|c: char| c.is_ascii_hexdigit(), "");
        let is_id = |cell: &str| self.lines.len() > 1 && cell.contains(char::is_numeric);
        let is_value = |cell: &str| {
            looks_typed(cell) || cell.contains('@') || ["true", "false"].contains(&cell)
        };
        let is_year = |cell: &str| cell.parse().is_ok_and(|n: u16| (1900..2100).contains(&n));
        let mut value = None;
        for (above, below) in first.iter().zip(&second).filter(|(a, _)| !a.is_empty()) {
            let is_name =
                !is_value(above) || (is_year(above) && !is_year(below) && !is_value(&first[0]));
            if is_name && is_value(below) {
                return Ok(());
            }
            let are_ids = is_id(above) && is_id(below) && shape(above) == shape(below);
            value = value.or((are_ids || (!is_name && is_value(below))).then_some(above));
        }
        let Some(value) = value else { return Ok(()) };
        exec_err!(
            "The first line has '{value}', which looks like a value and not like a header. Set the \
             table option 'format.has_header' to false, or to true if it is one"
        )
    }

    /// Fails if the first row has no digit, and a word where the next two have numbers.
    pub(super) fn check_no_units(&self, separator: u8) -> Result<()> {
        const MISSING: [&str; 9] = ["", "n/a", "na", "null", "none", "nan", "inf", "-", "\\n"];
        let [first, second, third] = [1, 2, 3].map(|at| self.row(at, separator));
        let has_digit = first.concat().contains(char::is_numeric);
        for (word, (a, b)) in first.iter().zip(second.iter().zip(&third)) {
            let is_word = !has_digit && !MISSING.contains(&&*word.to_lowercase());
            if is_word && looks_typed(a) && looks_typed(b) {
                return exec_err!(
                    "The first row has '{word}' above numbers, and looks like units, or a header \
                     below a title. Remove the extra line, or if it is data, set the table option 'dpp.exact_text'"
                );
            }
        }
        Ok(())
    }

    /// Fails if the file has decimal commas, and beside them a number like `4.000`.
    pub(super) fn check_no_thousands_points(&self, separator: u8) -> Result<()> {
        let cells = || {
            self.lines
                .iter()
                .flat_map(|line| line.split(char::from(separator)))
        };
        let has_point = |cell: &&str| cell.rfind('.').is_some_and(|at| at + 4 == cell.len());
        if let Some(comma) = cells().find(|cell| cell.contains(',') && looks_typed(cell))
            && let Some(point) = cells().filter(has_point).find(|cell| looks_typed(cell))
        {
            return exec_err!(
                "The file has a decimal comma in '{comma}', so the point in '{point}' may separate \
                 thousands. Save numbers like 1234.5, or declare such columns as VARCHAR"
            );
        }
        Ok(())
    }
}
