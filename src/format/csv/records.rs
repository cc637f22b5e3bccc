//! Splits a stream of bytes into records of cells.

use bytes::{Buf, Bytes};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder, Terminator};
use datafusion::common::config::CsvOptions;
use datafusion::common::{Result, exec_err};
use futures::TryStreamExt;

use crate::format::text::Chunks;

/// The longest record. Without a limit, one stray quote would take in the rest of a file.
const MAX_RECORD_BYTES: usize = 1 << 30;

pub(super) struct Records {
    /// `None` once they have ended.
    chunks: Option<Chunks>,
    chunk: Bytes,
    parser: Reader,
    separator: u8,
    terminator: u8,
    /// The current record's cells, end to end, and where each of the first `width` ends.
    text: Vec<u8>,
    ends: Vec<usize>,
    width: usize,
    line: u64,
    /// The quote, unless the table names an escape, and the current record as it is stored.
    doubled_quote: Option<u8>,
    stored: Vec<u8>,
    quote: u8,
    escape: Option<u8>,
    /// If set, the bytes before the current record are added to it.
    pub(super) passed: Option<Vec<u8>>,
}

impl Records {
    pub(super) fn new(chunks: Chunks, options: &CsvOptions) -> Self {
        let terminator = options.terminator.map_or(Terminator::CRLF, Terminator::Any);
        let parser = ReaderBuilder::new()
            .delimiter(options.delimiter)
            .quote(options.quote)
            .escape(options.escape)
            .comment(options.comment)
            .terminator(terminator)
            .build();
        Self {
            chunks: Some(chunks),
            chunk: Bytes::new(),
            parser,
            separator: options.delimiter,
            terminator: options.terminator.unwrap_or(b'\n'),
            text: vec![0; 1024],
            ends: vec![0; 64],
            width: 0,
            line: 0,
            doubled_quote: options.escape.is_none().then_some(options.quote),
            stored: vec![],
            quote: options.quote,
            escape: options.escape,
            passed: None,
        }
    }

    /// Moves to the next record, if there is one.
    pub(super) async fn advance(&mut self) -> Result<bool> {
        let (mut length, mut width) = (0, 0);
        self.passed
            .iter_mut()
            .for_each(|passed| passed.append(&mut self.stored));
        self.stored.clear();
        loop {
            if self.chunk.is_empty() {
                let Some(chunks) = &mut self.chunks else {
                    if length > 0 {
                        return exec_err!(
                            "A quote is still open at the end of the file, or of the part that one \
                             thread reads. Close it, or set the table option \
                             'format.newlines_in_values' or 'format.escape'"
                        );
                    }
                    // The last terminator was our own.
                    self.stored.pop();
                    self.passed
                        .iter_mut()
                        .for_each(|passed| passed.append(&mut self.stored));
                    return Ok(false);
                };
                // A last terminator ends a last record, unless that is inside quotes.
                self.chunk = chunks.try_next().await?.unwrap_or_else(|| {
                    self.chunks = None;
                    Bytes::copy_from_slice(&[self.terminator])
                });
                continue;
            }
            let (text, ends) = (&mut self.text[length..], &mut self.ends[width..]);
            let (result, read, written, ended) = self.parser.read_record(&self.chunk, text, ends);
            let ends_a_line = read > 0 && self.chunk[read - 1] == b'\n';
            self.stored.extend_from_slice(&self.chunk[..read]);
            self.chunk.advance(read);
            (length, width) = (length + written, width + ended);
            match result {
                ReadRecordResult::Record => {
                    self.width = width;
                    self.line = self.parser.line() - u64::from(ends_a_line);
                    return self.check_escapes().map(|()| true);
                }
                _ if length + width * size_of::<usize>() >= MAX_RECORD_BYTES => {
                    return exec_err!("A record is over 1 GiB long. Is a quote left open?");
                }
                ReadRecordResult::OutputFull => self.text.resize(self.text.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
            }
        }
    }

    /// Fails for `"say \"hi\""`, as Spark writes it, where text follows what seems a closing quote.
    fn check_escapes(&self) -> Result<()> {
        let Some(quote) = self.doubled_quote.filter(|_| self.stored.contains(&b'\\')) else {
            return Ok(());
        };
        let mut after_quotes = self.stored.split(|c| *c == quote).step_by(2).skip(1);
        let is_text = |after: &[u8]| {
            after
                .first()
                .is_some_and(|c| ![self.separator, self.terminator, b'\r'].contains(c))
        };
        if self.stored.windows(2).any(|pair| pair == [b'\\', quote]) && after_quotes.any(is_text) {
            return exec_err!(
                "Quotes are escaped with a backslash. Set the table option 'format.escape' to '\\'"
            );
        }
        Ok(())
    }

    /// Keeps the current record out of what has `passed`.
    pub(super) fn leave_out(&mut self) {
        self.stored.clear();
    }

    pub(super) fn stored(&self) -> &[u8] {
        &self.stored
    }

    pub(super) fn has_quotes(&self) -> bool {
        self.stored.contains(&self.quote)
    }

    /// The places of the cells that are stored as two quotes.
    pub(super) fn empty_texts(&self) -> Vec<usize> {
        let (mut found, mut at, mut is_inside) = (vec![], 0, false);
        let mut bytes = self.stored.iter();
        while let Some(byte) = bytes.next() {
            if *byte == self.quote {
                is_inside = !is_inside;
                found.extend((is_inside && self.cell(at).is_empty()).then_some(at));
            } else if is_inside && Some(*byte) == self.escape {
                bytes.next();
            } else if !is_inside && *byte == self.separator {
                at += 1;
            }
        }
        found
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    /// The line on which the record ends.
    pub(super) fn line(&self) -> u64 {
        self.line
    }

    /// Empty past the record's end.
    pub(super) fn cell(&self, at: usize) -> &[u8] {
        if at >= self.width {
            return &[];
        }
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start..self.ends[at]]
    }

    /// All the cells, end to end.
    pub(super) fn text(&self) -> &[u8] {
        &self.text[..self.ends[..self.width].last().copied().unwrap_or(0)]
    }
}
