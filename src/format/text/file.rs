//! The bytes of a text file, whatever its compression.

use std::io::Read;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::FileRange;
use datafusion_datasource::boundary_stream::AlignedBoundaryStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::{GetResultPayload, ObjectMeta, ObjectStoreExt};
use regex::RegexSet;

use super::codec::Codec;
use crate::format::pinned::PinnedFile;

/// How much of a file's start is at hand for telling how it is written.
const HEAD_BYTES: usize = 64 << 10;
/// `object_store` would read a disk 8 KiB at a time, each on another thread.
const DISK_CHUNK: u64 = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub(in crate::format) type Chunks = BoxStream<'static, Result<Bytes>>;

pub(in crate::format) struct TextFile {
    /// The start of the text, without any byte-order mark.
    pub(in crate::format) head: Bytes,
    rest: Chunks,
    pub(in crate::format) is_compressed: bool,
    pub(in crate::format) has_byte_order_mark: bool,
}

impl TextFile {
    pub(in crate::format) async fn open(file: &Arc<PinnedFile>) -> Result<Self> {
        let result = file.get(&file.object().location).await?;
        let mut rest = match result.payload {
            GetResultPayload::File(file, _) => disk_chunks(file),
            GetResultPayload::Stream(chunks) => chunks.err_into().fuse().boxed(),
        };
        let mut head = take_head(&mut rest).await?;
        let codec = Codec::of(&head);
        if let Some(codec) = codec {
            rest = codec.decode(stream::iter([Ok(head)]).chain(rest).boxed());
            head = take_head(&mut rest).await?;
        }
        let has_byte_order_mark = head.starts_with(BYTE_ORDER_MARK);
        Ok(Self {
            head: head.slice(usize::from(has_byte_order_mark) * BYTE_ORDER_MARK.len()..),
            rest,
            is_compressed: codec.is_some(),
            has_byte_order_mark,
        })
    }

    /// The lines that begin within `range` of an uncompressed file.
    pub(in crate::format) async fn lines_in(
        file: &Arc<PinnedFile>,
        range: &FileRange,
        terminator: u8,
    ) -> Result<Chunks> {
        let ObjectMeta { location, size, .. } = file.object().clone();
        let [start, end] = [range.start, range.end].map(|at| u64::try_from(at).unwrap_or(0));
        let lines =
            AlignedBoundaryStream::new(file.store(), location, start, end, size, terminator);
        Ok(lines.await?.err_into().fuse().boxed())
    }

    pub(in crate::format) fn into_chunks(self) -> Chunks {
        stream::iter([Ok(self.head)]).chain(self.rest).boxed()
    }
}

/// Who wrote a file, as far as its name tells.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(in crate::format) enum Author {
    Anyone,
    /// An engine gives such names, but so might a person. No row of NULLs is dropped as blank.
    PerhapsEngine,
    /// Every record is a row, and `1,5` is a text that was meant so.
    Engine,
    /// Moreover, a header may name a column `2024`.
    ThisCrate,
}

impl Author {
    /// Ours and Spark's names hold a UUID, and Hive's are `000000_0`. DataFusion's are sixteen random
    /// characters, and DuckDB's `data_0`, which mean something only in a partition.
    pub(in crate::format) fn of(file: &ObjectMeta) -> Self {
        static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
            let uuid = "[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}";
            RegexSet::new([
                &format!(r"(^|/)part-{uuid}\.[^/]*$|=[^/]*/[0-9a-f]{{16}}\.[^/]*$"),
                &format!(r"{uuid}[^/]*$|(^|/)00[0-9]{{4}}_[0-9]+(_copy_[0-9]+)?(\.[^/]*)?$"),
                r"=[^/]*/[0-9A-Za-z]{16}\.[^/]*$",
                r"(^|/)[0-9A-Za-z]{16}_[0-9]+\.[^/]*$",
                r"(^|/)([A-Z]?[a-z]{2,}|[A-Z]?[0-9]+|[A-Z]{2,}){1,5}_[0-9]+\.[^/]*$",
                r"=[^/]*/data_[0-9]{1,3}(\.[^/]*)?$",
            ])
            .expect("the patterns are valid")
        });
        let found = PATTERNS.matches(file.location.as_ref());
        let [ours, engine, random, numbered, words, data] =
            std::array::from_fn(|n| found.matched(n));
        if ours {
            Self::ThisCrate
        } else if engine || random || (numbered && !words) {
            Self::Engine
        } else if numbered || data {
            Self::PerhapsEngine
        } else {
            Self::Anyone
        }
    }
}

fn disk_chunks(file: std::fs::File) -> Chunks {
    let read = move || {
        let mut chunk = vec![];
        match (&file).take(DISK_CHUNK).read_to_end(&mut chunk) {
            Ok(0) => None,
            Ok(_) => Some(Ok(Bytes::from(chunk))),
            Err(error) => Some(Err(DataFusionError::from(error))),
        }
    };
    stream::iter(std::iter::from_fn(read)).boxed()
}

async fn take_head(chunks: &mut Chunks) -> Result<Bytes> {
    let mut head = vec![];
    while head.len() < HEAD_BYTES
        && let Some(chunk) = chunks.try_next().await?
    {
        if head.is_empty() && chunk.len() >= HEAD_BYTES {
            return Ok(chunk);
        }
        head.extend_from_slice(&chunk);
    }
    Ok(head.into())
}
