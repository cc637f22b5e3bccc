//! What people put at the top of a file in place of a header: a title, units, or nothing.

use datafusion::common::config::CsvOptions;
use datafusion::common::{Result, exec_err};

use super::dialect::{SEPARATORS, cells, whole_lines};
use crate::format::text::looks_typed;

/// The most lines that a title and the first rows are looked for in.
const TOP_LINES: usize = 24;

/// The bytes above the header, if each line there is narrower than the header and the rows.
///
/// A list such as `name` / `Smith, John` / `Doe, Jane` has that shape too. So the header must
/// also have only words, and stand above some number or date.
pub(super) fn title_length(head: &[u8], csv: &CsvOptions) -> Option<usize> {
    let lines = top_lines(head, csv);
    [csv.delimiter]
        .into_iter()
        .chain(SEPARATORS)
        .find_map(|separator| {
            let rows = Vec::from_iter(lines.iter().map(|line| cells(line, separator, csv.quote)));
            let width = rows.iter().map(Vec::len).max()?;
            let header = rows.iter().position(|row| row.len() == width)?;
            let has_value = |row: &Vec<String>| row.iter().any(|cell| looks_typed(cell));
            let is_header = header > 0
                && !has_value(&rows[header])
                && rows[header].iter().skip(1).all(|name| !name.is_empty())
                && rows[header + 1..].iter().all(|row| row.len() == width)
                && rows[header + 1..].iter().any(has_value);
            is_header.then(|| lines[header].as_ptr().addr() - head.as_ptr().addr())
        })
}

/// Fails if the first line is like the second, as in a list of ids.
pub(super) fn check_has_header(head: &[u8], csv: &CsvOptions) -> Result<()> {
    let [first, second] = first_rows(head, csv);
    let shape = |cell: &str| cell.replace(|c: char| c.is_ascii_alphanumeric(), "x");
    let is_id = |cell: &str| cell.bytes().filter(u8::is_ascii_digit).count() > 2;
    let pairs = || {
        first
            .iter()
            .zip(second.iter().chain(std::iter::repeat(&first[0])))
    };
    let names_a_number = pairs().any(|(a, b)| !a.is_empty() && !looks_typed(a) && looks_typed(b));
    let is_value = |(a, b): &(&String, &String)| {
        (looks_typed(a) && (looks_typed(b) || b.is_empty()))
            || (!second.is_empty() && is_id(a) && is_id(b) && shape(a) == shape(b))
    };
    match (!first.is_empty() && !names_a_number)
        .then(|| pairs().find(is_value))
        .flatten()
    {
        Some((value, _)) => exec_err!(
            "The first line has '{value}', which looks like a value and not like a header. Set the \
             table option 'format.has_header' to false, or to true if it is one"
        ),
        None => Ok(()),
    }
}

/// Fails if the first row has no digit, and a word where the next two have numbers.
pub(super) fn check_no_units(head: &[u8], csv: &CsvOptions) -> Result<()> {
    const MISSING: [&str; 9] = ["", "n/a", "na", "null", "none", "nan", "inf", "-", "\\n"];
    let [_, first, second, third] = first_rows(head, csv);
    let mut columns = first.iter().zip(second.iter().zip(&third));
    let word = columns.find(|(word, (a, b))| {
        !MISSING.contains(&&*word.to_lowercase()) && looks_typed(a) && looks_typed(b)
    });
    match word.filter(|_| !first.concat().contains(|c: char| c.is_ascii_digit())) {
        Some((word, _)) => exec_err!(
            "The first row has '{word}' above numbers, and looks like units or a second header. \
             Remove it, or if it is data, set the table option 'dpp.exact_text'"
        ),
        None => Ok(()),
    }
}

pub(super) fn first_rows<const N: usize>(head: &[u8], csv: &CsvOptions) -> [Vec<String>; N] {
    let lines = top_lines(head, csv);
    std::array::from_fn(|at| cells(lines.get(at).unwrap_or(&""), csv.delimiter, csv.quote))
}

fn top_lines<'a>(head: &'a [u8], csv: &CsvOptions) -> Vec<&'a str> {
    let is_filled =
        |line: &&str| line.contains(char::is_alphanumeric) && line.bytes().next() != csv.comment;
    whole_lines(head)
        .filter(is_filled)
        .take(TOP_LINES)
        .collect()
}
