//! Finds the separator of one file.

use std::sync::LazyLock;

use csv_nose::{Quote, SampleSize, Sniffer};
use datafusion::common::config::CsvOptions;
use datafusion::common::{Result, exec_err};
use regex::Regex;

pub(super) const SEPARATORS: [u8; 3] = [b';', b'\t', b'|'];
const SNIFFED_BYTES: usize = 16 << 10;

/// The separator that a first line such as `sep=;` names, and that line's length.
pub(super) fn announced(head: &[u8]) -> Option<(u8, usize)> {
    match head {
        [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] => Some((*separator, 5)),
        _ => None,
    }
}

/// Another separator than the comma, if the file clearly has one.
///
/// `suits_table` tells whether a first line, split at commas, is what the table expects.
pub(super) fn sniffed(
    head: &[u8],
    options: &CsvOptions,
    suits_table: impl Fn(&[&str]) -> bool,
) -> Option<u8> {
    // Only the default may be a mere assumption.
    if options.delimiter != b',' || options.terminator.is_some() {
        return None;
    }
    let is_comment =
        |line: &str| options.comment.is_some() && line.bytes().next() == options.comment;
    let mut lines = whole_lines(head).filter(|line| !line.trim().is_empty() && !is_comment(line));
    let first = lines.next()?;
    let at_commas = cells(first, b',', options.quote);
    let splits_further = |separator: &u8| {
        let width = cells(first, *separator, options.quote).len();
        width > 1 && width >= at_commas.len()
    };
    let candidates: Vec<_> = SEPARATORS.into_iter().filter(splits_further).collect();
    if candidates.is_empty() || suits_table(&Vec::from_iter(at_commas.iter().map(String::as_str))) {
        return None;
    }
    let text: Vec<_> = [first].into_iter().chain(lines).collect();
    let mut sniffer = Sniffer::new();
    sniffer.sample_size(SampleSize::All);
    let found = sniffer.quote(Quote::Some(options.quote));
    let found = found
        .sniff_bytes((text.join("\n") + "\n").as_bytes())
        .ok()?;
    Some(found.dialect.delimiter).filter(|separator| candidates.contains(separator))
}

/// Fails if a file has decimal commas, and beside them numbers like `4.000`, which would be
/// read as 4.
pub(super) fn check_thousands_points(head: &[u8], separator: u8) -> Result<()> {
    static NUMBERS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r"^-?[0-9][0-9.]*,[0-9]+$", r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$"]
            .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    let find = |pattern: &Regex| {
        let mut cells = whole_lines(head).flat_map(|line| line.split(char::from(separator)));
        cells.find(|cell| pattern.is_match(cell.trim()))
    };
    if separator != b','
        && let Some(comma) = find(&NUMBERS[0])
        && let Some(point) = find(&NUMBERS[1])
    {
        return exec_err!(
            "The file has a decimal comma in '{comma}', so the point in '{point}' may separate \
             thousands. Save numbers like 1234.5, or declare such columns as VARCHAR"
        );
    }
    Ok(())
}

/// Whether some line leaves a quote open, so that the file cannot be cut at any line end.
pub(super) fn has_line_breaks_in_values(head: &[u8], quote: u8) -> bool {
    whole_lines(head).any(|line| line.bytes().filter(|c| *c == quote).count() % 2 == 1)
}

pub(super) fn whole_lines(head: &[u8]) -> impl Iterator<Item = &str> {
    let blank = head.iter().take_while(|c| b"\r\n".contains(c)).count();
    let head = &head[blank..];
    let start = &head[..head.len().min(SNIFFED_BYTES)];
    let mut text = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    if text.len() < head.len() {
        text = text
            .rsplit_once(['\r', '\n'])
            .map_or(text, |(lines, _)| lines);
    }
    text.split(['\r', '\n'])
}

pub(super) fn cells(line: &str, separator: u8, quote: u8) -> Vec<String> {
    let mut builder = csv::ReaderBuilder::new();
    let builder = builder.has_headers(false).delimiter(separator).quote(quote);
    let record = builder.from_reader(line.as_bytes()).into_records().next();
    let record = record.and_then(Result::ok).unwrap_or_default();
    record.iter().map(|cell| cell.trim().to_owned()).collect()
}
