//! Splits text into cells as Hive's two SerDes for it do.

use bytes::{Buf, BytesMut};
use datafusion::common::{Result, exec_err};
use futures::TryStreamExt;

use crate::format::text::Chunks;

const MAX_LINE_BYTES: usize = 1 << 30;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Dialect {
    /// `LazySimpleSerDe`, which knows no quotes.
    Delimited {
        separator: u8,
        escape: Option<u8>,
        escapes_line_ends: bool,
        last_takes_rest: bool,
        null: Vec<u8>,
    },
    /// `OpenCSVSerde`.
    Quoted {
        separator: u8,
        quote: u8,
        escape: u8,
    },
}

/// The cells of one row, end to end, and where each lies. A short row lacks the last ones.
#[derive(Default)]
pub(super) struct Record {
    text: Vec<u8>,
    cells: Vec<Option<std::ops::Range<usize>>>,
}

impl Record {
    pub(super) fn cell(&self, at: usize) -> Option<&[u8]> {
        Some(&self.text[self.cells.get(at)?.clone()?])
    }
}

impl Dialect {
    /// Puts the first `width` cells of `line` into `record`.
    pub(super) fn split(&self, line: &[u8], width: usize, record: &mut Record) -> Result<()> {
        record.text.clear();
        record.cells.clear();
        match *self {
            Self::Delimited { .. } => split(line, self, width, record),
            Self::Quoted {
                separator,
                quote,
                escape,
            } => return split_quoted(line, [separator, quote, escape], record),
        }
        Ok(())
    }
}

fn split_quoted(
    mut line: &[u8],
    [separator, quote, escape]: [u8; 3],
    record: &mut Record,
) -> Result<()> {
    let blanks = |text: &[u8]| {
        text.iter()
            .take_while(|c| c.is_ascii_whitespace() && **c != separator)
            .count()
    };
    loop {
        let start = record.text.len();
        let opened = line[blanks(line)..].strip_prefix(&[quote]);
        line = opened.unwrap_or(line);
        loop {
            let (byte, rest) = match (line, opened) {
                ([first, next, rest @ ..], _)
                    if *first == escape && [quote, escape].contains(next) =>
                {
                    (next, rest)
                }
                ([first, next, rest @ ..], Some(_)) if [*first, *next] == [quote; 2] => {
                    (next, rest)
                }
                ([first, rest @ ..], Some(_)) if *first == quote => {
                    break line = &rest[blanks(rest)..];
                }
                ([], Some(_)) => {
                    return exec_err!(
                        "A quote is open at the end of a line. OpenCSVSerde allows no line break in a value"
                    );
                }
                ([first, rest @ ..], _) if opened.is_some() || *first != separator => (first, rest),
                _ => break,
            };
            record.text.push(*byte);
            line = rest;
        }
        record.cells.push(Some(start..record.text.len()));
        line = match line {
            [] => return Ok(()),
            [first, rest @ ..] if *first == separator => rest,
            _ => {
                return exec_err!(
                    "Text follows a closing quote. Check the table's 'quoteChar' and 'escapeChar'"
                );
            }
        };
    }
}

fn split(mut line: &[u8], dialect: &Dialect, width: usize, record: &mut Record) {
    let Dialect::Delimited {
        separator,
        escape,
        escapes_line_ends,
        last_takes_rest,
        null,
    } = dialect
    else {
        return;
    };
    for at in 0..width {
        let (start, mut end, takes_rest) =
            (record.text.len(), 0, *last_takes_rest && at + 1 == width);
        loop {
            match line[end..] {
                [first, next, ..] if Some(first) == *escape => {
                    record.text.push(match next {
                        b'n' if *escapes_line_ends => b'\n',
                        b'r' if *escapes_line_ends => b'\r',
                        other => other,
                    });
                    end += 2;
                }
                [byte, ..] if byte != *separator || takes_rest => {
                    record.text.push(byte);
                    end += 1;
                }
                _ => break,
            }
        }
        record
            .cells
            .push((line[..end] != null[..]).then_some(start..record.text.len()));
        match line.get(end + 1..) {
            Some(rest) => line = rest,
            None => return,
        }
    }
}

/// As in Hadoop, a line ends at a line feed, a carriage return, or both.
pub(super) struct Lines {
    /// `None` once they have ended.
    chunks: Option<Chunks>,
    buffer: BytesMut,
}

impl Lines {
    pub(super) fn new(chunks: Chunks) -> Self {
        Self {
            chunks: Some(chunks),
            buffer: BytesMut::new(),
        }
    }

    pub(super) async fn next(&mut self) -> Result<Option<BytesMut>> {
        let mut searched = 0;
        loop {
            let found = self.buffer[searched..]
                .iter()
                .position(|c| b"\r\n".contains(c));
            searched = found.map_or(self.buffer.len(), |at| searched + at);
            match &mut self.chunks {
                // A line feed may follow in the next chunk.
                Some(chunks) if searched + 1 >= self.buffer.len() => match chunks.try_next().await?
                {
                    _ if searched > MAX_LINE_BYTES => {
                        return exec_err!("A line is over 1 GiB long");
                    }
                    Some(chunk) => self.buffer.extend_from_slice(&chunk),
                    None => self.chunks = None,
                },
                _ if self.buffer.is_empty() => return Ok(None),
                _ => {
                    let line = self.buffer.split_to(searched);
                    let ending = if self.buffer.starts_with(b"\r\n") {
                        2
                    } else {
                        1
                    };
                    self.buffer.advance(ending.min(self.buffer.len()));
                    return Ok(Some(line));
                }
            }
        }
    }
}
