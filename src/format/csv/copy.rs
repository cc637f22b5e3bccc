//! Copies a CSV file's bytes, but for those of some rows.

use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, exec_err};
use futures::{StreamExt, stream};

use super::decoder::CsvDecoder;
use super::rows::Rows;
use crate::format::copy::{FileCopy, Removed};
use crate::format::text::Author;
use crate::io::PinnedFile;

const CHUNK_BYTES: usize = 1 << 20;

pub(super) async fn copy(
    decoder: &CsvDecoder,
    file: &Arc<PinnedFile>,
    columns: &Schema,
    removed: Removed,
) -> Result<FileCopy> {
    let mut rows = decoder.open(file, None, columns).await?;
    rows.width.get_or_insert(columns.fields().len());
    rows.records.passed = Some(vec![]);
    let compression = rows.compression;
    let copier = Copier {
        rows,
        removed,
        read: 0,
        kept: 0,
        ends_in_totals: false,
        has_ended: false,
    };
    let bytes = stream::try_unfold(copier, |mut copier| async {
        Ok(copier.next().await?.map(|chunk| (chunk, copier)))
    });
    Ok(FileCopy {
        bytes: bytes.boxed(),
        compression,
        mark: Author::of(file.object()).mark(),
    })
}

struct Copier {
    rows: Rows,
    removed: Removed,
    read: usize,
    kept: usize,
    ends_in_totals: bool,
    has_ended: bool,
}

impl Copier {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.has_ended {
            return Ok(None);
        }
        while !self.has_ended && (self.kept == 0 || self.passed().len() < CHUNK_BYTES) {
            self.has_ended = !self.rows.advance().await? || self.removed.is_all();
            if self.has_ended || self.removed.has(self.read) {
                self.rows.records.leave_out();
            } else {
                (self.kept, self.ends_in_totals) =
                    (self.kept + 1, self.rows.is_totals_row && self.kept > 0);
            }
            self.read += 1;
        }
        if self.has_ended && self.ends_in_totals {
            return exec_err!(
                "Its last row would then look like a row of totals. Set the table option 'dpp.exact_text'"
            );
        }
        let (preamble, title_lines) = take(&mut self.rows.preamble);
        let passed = take(self.passed());
        let start = passed
            .iter()
            .take(title_lines)
            .take_while(|byte| **byte == b'\n')
            .count();
        // A title is known only by the rows below it.
        let chunk = match self.removed.is_all() {
            true => [&passed[start..], b"\n"].concat(),
            false => [&preamble, &passed[start..]].concat(),
        };
        Ok((self.kept > 0 || self.removed.is_all()).then(|| chunk.into()))
    }

    fn passed(&mut self) -> &mut Vec<u8> {
        self.rows.records.passed.get_or_insert_default()
    }
}
