//! Cuts a JSON file into checked pieces of whole records.

use std::io::Read;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::FileRange;
use datafusion_datasource_json::utils::JsonArrayToNdjsonReader;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::de::IgnoredAny;

use super::check::Check;
use super::sieve::Sieve;
use crate::format::text::{Chunks, TextFile, in_whole_lines};
use crate::io::PinnedFile;

const PIECE_BYTES: usize = 1 << 20;

pub(super) struct Pieces {
    /// `None` once they have ended.
    chunks: Option<Chunks>,
    buffer: BytesMut,
    /// The lines before the buffer, where that is known.
    lines: Option<usize>,
    /// Whether DataFusion's reader of JSON Lines could read the file, from any line on.
    pub(super) is_plain: bool,
    pub(super) is_array: bool,
    pub(super) compression: FileCompressionType,
}

impl Pieces {
    /// If it `ignores_malformed`, each line is a record, and a malformed one has no keys.
    pub(super) async fn open(
        file: &Arc<PinnedFile>,
        range: Option<&FileRange>,
        ignores_malformed: bool,
    ) -> Result<Self> {
        let text = TextFile::open(file).await?;
        let is_array = !ignores_malformed && text.head.trim_ascii_start().starts_with(b"[");
        let mut lines = text.head.split(|c| *c == b'\n').map(<[u8]>::trim_ascii_end);
        let can_be_split = !text.compression.is_compressed()
            && !text.has_byte_order_mark
            && (ignores_malformed || lines.all(|line| line.is_empty() || line.starts_with(b"{")));
        let compression = text.compression;
        let starts_file = range.is_none_or(|range| range.start == 0);
        let chunks = match range {
            Some(range) if can_be_split => TextFile::lines_in(file, range, b'\n').await?,
            _ if !starts_file => stream::empty().boxed(),
            _ if is_array => items_of_array(text.into_chunks()),
            _ => text.into_chunks(),
        };
        Ok(Self {
            chunks: Some(match ignores_malformed {
                true => with_malformed_emptied(chunks),
                false => chunks,
            }),
            buffer: BytesMut::new(),
            lines: (starts_file && !is_array).then_some(0),
            is_plain: can_be_split && !ignores_malformed,
            is_array,
            compression,
        })
    }

    /// The lines that pass the `sieve`.
    pub(super) async fn sifted(sieve: Sieve) -> Result<Self> {
        let text = TextFile::open(&sieve.file).await?;
        Ok(Self {
            compression: text.compression,
            chunks: Some(sieve.apply(text.into_chunks())),
            buffer: BytesMut::new(),
            lines: Some(0),
            is_plain: false,
            is_array: false,
        })
    }

    pub(super) async fn next(&mut self, check: &Check) -> Result<Option<Bytes>> {
        let mut wanted = PIECE_BYTES;
        loop {
            while self.buffer.len() < wanted
                && let Some(chunks) = &mut self.chunks
            {
                match chunks.try_next().await? {
                    Some(chunk) => self.buffer.extend_from_slice(&chunk),
                    None => self.chunks = None,
                }
            }
            let has_ended = self.chunks.is_none();
            let starts_record = |pair: &[u8]| matches!(pair, [b'\n' | b'\r', b'{']);
            let end = match self.buffer.windows(2).rposition(starts_record) {
                _ if has_ended => self.buffer.len(),
                found => found.map_or(0, |line_end| line_end + 1),
            };
            match check.records(&self.buffer[..end]) {
                Ok(respelled) if end > 0 => {
                    let piece = self.buffer.split_to(end).freeze();
                    let lines = piece.iter().filter(|c| **c == b'\n').count();
                    self.lines = self.lines.map(|before| before + lines);
                    self.is_plain &= respelled.is_none();
                    return Ok(Some(respelled.map_or(piece, Bytes::from)));
                }
                Ok(_) if has_ended => return Ok(None),
                Err(error) if has_ended || !error.is_eof() => return Err(self.explain(&error)),
                // One record goes on past the buffer. Doubling keeps the retries linear.
                _ => wanted = 2 * self.buffer.len(),
            }
        }
    }

    fn explain(&self, error: &serde_json::Error) -> DataFusionError {
        let text = error.to_string();
        let (cause, _) = text.rsplit_once(" at line ").unwrap_or((&text, ""));
        let line = (self.lines).map_or(String::new(), |n| format!("Line {}: ", n + error.line()));
        if error.is_data() {
            exec_datafusion_err!("{line}{cause}")
        } else {
            exec_datafusion_err!(
                "{line}invalid JSON: {cause}. Each line must hold one object in UTF-8, without \
                 comments, code fences, NaN or a trailing comma"
            )
        }
    }
}

/// Puts `{}` in place of each line that is no object, or is cut short. A line with a lesser fault, such as single
/// quotes, stays an error, since Athena would find values in it.
fn with_malformed_emptied(chunks: Chunks) -> Chunks {
    let is_malformed = |line: &[u8]| match line.trim_ascii() {
        [] => false,
        [b'{', rest @ ..] if !rest.iter().any(|c| b":=".contains(c)) => true,
        record @ [b'{', ..] => {
            serde_json::from_slice::<IgnoredAny>(record).is_err_and(|error| error.is_eof())
        }
        _ => true,
    };
    let mend = move |whole: Result<Bytes>| {
        let whole = whole?;
        let lines = whole
            .split_inclusive(|c| *c == b'\n')
            .map(|line| if is_malformed(line) { b"{}\n" } else { line });
        Ok(Vec::from_iter(lines).concat().into())
    };
    in_whole_lines(chunks).map(mend).boxed()
}

/// The input of DataFusion's converter, which cannot wait for more. It stops when this is empty, and keeps its place.
#[derive(Clone, Default)]
struct Arrived(Arc<Mutex<Bytes>>);

impl Read for Arrived {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        (&mut *self.0.lock()).reader().read(into)
    }
}

/// The items of an array as lines.
fn items_of_array(chunks: Chunks) -> Chunks {
    let arrived = Arrived::default();
    let mut items = JsonArrayToNdjsonReader::new(arrived.clone());
    let convert = move |chunk: Option<Result<Bytes>>| {
        let mut lines = vec![];
        match chunk {
            Some(chunk) => *arrived.0.lock() = chunk?,
            None => items.validate_complete()?,
        }
        items.read_to_end(&mut lines)?;
        Ok(lines.into())
    };
    chunks
        .map(Some)
        .chain(stream::iter([None]))
        .map(convert)
        .boxed()
}
