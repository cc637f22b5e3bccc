//! The bytes of a text file, whatever its compression.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::FileRange;
use datafusion_datasource::boundary_stream::AlignedBoundaryStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use regex::RegexSet;

use super::codec::{Chunks, Codec};
use crate::io::PinnedFile;

/// How much of a file's start is at hand for telling how it is written.
const HEAD_BYTES: usize = 64 << 10;
/// `object_store` would read a disk 8 KiB at a time, each on another thread.
const DISK_CHUNK: u64 = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub(crate) struct TextFile {
    /// The start of the text, without any byte-order mark.
    pub(crate) head: Bytes,
    rest: Chunks,
    pub(crate) compression: FileCompressionType,
    pub(crate) has_byte_order_mark: bool,
}

impl TextFile {
    pub(crate) async fn open(file: &Arc<PinnedFile>) -> Result<Self> {
        let mut rest = match file.is_local() {
            true => disk_chunks(Arc::clone(file)),
            false => file
                .get(&file.object().location)
                .await?
                .into_stream()
                .err_into()
                .fuse()
                .boxed(),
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
            compression: Codec::for_writing(codec),
            has_byte_order_mark,
        })
    }

    /// The lines that begin within `range` of an uncompressed file.
    pub(crate) async fn lines_in(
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

    /// What stands before the `head`.
    pub(crate) fn byte_order_mark(&self) -> &'static [u8] {
        if self.has_byte_order_mark {
            BYTE_ORDER_MARK
        } else {
            &[]
        }
    }

    pub(crate) fn into_chunks(self) -> Chunks {
        stream::iter([Ok(self.head)]).chain(self.rest).boxed()
    }
}

/// Who wrote a file, as far as its name tells.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Author {
    Anyone,
    /// An engine gives such names, but so might a person. No row of NULLs is dropped as blank.
    PerhapsEngine,
    /// Every record is a row, and `1,5` is a text that was meant so.
    Engine,
    /// Moreover, a header may name a column `2024`.
    ThisCrate,
}

impl Author {
    /// What follows our own name for a copy of this author's file, so that the copy counts as the same author's.
    pub(crate) fn mark(self) -> &'static str {
        match self {
            Self::Anyone => "-saved",
            Self::PerhapsEngine => "-plain",
            Self::Engine => "-engine",
            Self::ThisCrate => "",
        }
    }

    pub(crate) fn of(file: &ObjectMeta) -> Self {
        Self::of_path(&file.location)
    }

    pub(crate) fn of_path(path: &Path) -> Self {
        use Author::{Anyone, Engine, PerhapsEngine, ThisCrate};
        const UUID: &str = "[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}";
        // The first pattern that matches a path, less its endings, decides.
        const NAMES: [(&str, Author); 7] = [
            ("/part-UUID-saved", Anyone),
            ("/part-UUID-plain", PerhapsEngine),
            ("/part-UUID|=[^/]*/[0-9a-f]{16}", ThisCrate),
            // These are Spark's, Hive's, and DataFusion's inside a partition.
            ("UUID[^/]*|/00[0-9]{4}_[0-9]+(_copy_[0-9]+)?", Engine),
            ("=[^/]*/[0-9A-Za-z]{16}", Engine),
            // These are DuckDB's and pyarrow's.
            ("=[^/]*/data_[0-9]{1,3}|/part-[0-9]+", PerhapsEngine),
            // Elsewhere DataFusion adds a number to its random characters.
            ("/[0-9A-Za-z]{16}_[0-9]+", Engine),
        ];
        const WORDS: &str = "/([A-Z]?[a-z]{2,}|[A-Z]?[0-9]+|[A-Z]{2,}){1,5}_[0-9]+";
        static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
            let whole = |name: &str| format!(r"({})(\.[^/]*)?$", name.replace("UUID", UUID));
            let names = NAMES.iter().map(|(name, _)| *name).chain([WORDS]);
            RegexSet::new(names.map(whole)).expect("the patterns are valid")
        });
        match Vec::from_iter(PATTERNS.matches(&format!("/{path}")))[..] {
            [] | [7] => Anyone,
            // The random characters read as words, as in `MonthlySalesData_1`.
            [6, 7] => PerhapsEngine,
            [first, ..] => NAMES[first].1,
        }
    }
}

/// Each chunk opens the file anew, so that a scan of many files holds no descriptors.
fn disk_chunks(file: Arc<PinnedFile>) -> Chunks {
    let size = file.object().size;
    let read = move |start: u64| {
        let file = Arc::clone(&file);
        async move {
            Ok(file
                .get_range(&file.object().location, start..size.min(start + DISK_CHUNK))
                .await?)
        }
    };
    stream::iter((0..size).step_by(DISK_CHUNK as usize))
        .then(read)
        .fuse()
        .boxed()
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
