//! Copies a JSON file's records as they are stored, but for some.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use futures::{StreamExt, stream};
use serde::de::IgnoredAny;

use super::check::Check;
use super::pieces::Pieces;
use crate::format::copy::{FileCopy, Removed};
use crate::format::text::Author;
use crate::io::PinnedFile;

pub(super) async fn copy(file: &Arc<PinnedFile>, removed: Removed) -> Result<FileCopy> {
    let pieces = Pieces::open(file, None, false).await?;
    let (compression, mark) = (pieces.compression, Author::of(file.object()).mark());
    if removed.is_all() {
        // A file of no bytes would not be one of the table's.
        let bytes =
            stream::iter([Ok(Bytes::from(if pieces.is_array { "[]\n" } else { "\n" }))]).boxed();
        return Ok(FileCopy {
            bytes,
            compression,
            mark,
        });
    }
    let copier = Copier {
        pieces,
        removed,
        read: 0,
        kept: 0,
        has_ended: false,
    };
    let bytes = stream::try_unfold(copier, |mut copier| async {
        Ok(copier.next().await?.map(|chunk| (chunk, copier)))
    });
    Ok(FileCopy {
        bytes: bytes.boxed(),
        compression,
        mark,
    })
}

struct Copier {
    pieces: Pieces,
    removed: Removed,
    read: usize,
    kept: usize,
    has_ended: bool,
}

impl Copier {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let mut chunk = vec![];
        while chunk.is_empty() && !self.has_ended {
            match self.pieces.next(&Check::default()).await? {
                Some(piece) => self.keep(&piece, &mut chunk)?,
                None => {
                    self.has_ended = true;
                    chunk.extend(
                        b"\n]\n"
                            .iter()
                            .filter(|_| self.pieces.is_array && self.kept > 0),
                    );
                }
            }
        }
        Ok((!chunk.is_empty()).then(|| chunk.into()))
    }

    fn keep(&mut self, piece: &[u8], chunk: &mut Vec<u8>) -> Result<()> {
        let (mut records, mut start) = (
            serde_json::Deserializer::from_slice(piece).into_iter::<IgnoredAny>(),
            0,
        );
        while let Some(record) = records.next() {
            record.map_err(|error| DataFusionError::External(error.into()))?;
            // A record takes its line end with it.
            let end = piece.len() - piece[records.byte_offset()..].trim_ascii_start().len();
            if !self.removed.has(self.read) {
                match self.pieces.is_array {
                    true => chunk.extend(
                        [
                            if self.kept == 0 { b"[\n" } else { b",\n" },
                            piece[start..end].trim_ascii(),
                        ]
                        .concat(),
                    ),
                    false => chunk.extend_from_slice(&piece[start..end]),
                }
                self.kept += 1;
            }
            (start, self.read) = (end, self.read + 1);
        }
        Ok(())
    }
}
