//! Decompression, chosen for each file.

use std::io;

use async_compression::tokio::bufread::{BzDecoder, GzipDecoder, XzDecoder, ZstdDecoder};
use bytes::{Bytes, BytesMut};
use datafusion::common::Result;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio_util::io::{ReaderStream, StreamReader};

pub(crate) type Chunks = BoxStream<'static, Result<Bytes>>;

const CHUNK_BYTES: usize = 64 << 10;

/// The same bytes and one more newline, in chunks that each end with a newline or are empty.
pub(crate) fn in_whole_lines(chunks: Chunks) -> Chunks {
    let mut rest = BytesMut::new();
    let cut = move |chunk: Bytes| {
        let last_newline = chunk.iter().rposition(|byte| *byte == b'\n');
        let end = last_newline.map_or(0, |at| rest.len() + at + 1);
        rest.extend_from_slice(&chunk);
        rest.split_to(end).freeze()
    };
    let newline = futures::stream::iter([Ok(Bytes::from("\n"))]);
    chunks.chain(newline).map_ok(cut).boxed()
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Codec {
    Bzip2,
    Gzip,
    Xz,
    Zstd,
}

impl Codec {
    /// The signature decides, because Hive's names have no endings and one table may mix codecs.
    pub(super) fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1F, 0x8B, ..] => Some(Self::Gzip),
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(Self::Zstd),
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..]
            | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, ..] => Some(Self::Bzip2),
            _ => None,
        }
    }

    pub(super) fn for_writing(codec: Option<Self>) -> FileCompressionType {
        match codec {
            Some(Self::Bzip2) => FileCompressionType::BZIP2,
            Some(Self::Gzip) => FileCompressionType::GZIP,
            Some(Self::Xz) => FileCompressionType::XZ,
            Some(Self::Zstd) => FileCompressionType::ZSTD,
            None => FileCompressionType::UNCOMPRESSED,
        }
    }

    /// Parallel compressors and appending loggers write several frames. DataFusion's own
    /// `convert_stream` stops after the first, except for gzip.
    pub(super) fn decode(self, chunks: Chunks) -> Chunks {
        let bytes = StreamReader::new(chunks.map_err(io::Error::from));
        macro_rules! all_frames {
            ($decoder:ident) => {{
                let mut decoder = $decoder::new(bytes);
                decoder.multiple_members(true);
                ReaderStream::with_capacity(decoder, CHUNK_BYTES)
                    .err_into()
                    .fuse()
                    .boxed()
            }};
        }
        match self {
            Self::Bzip2 => all_frames!(BzDecoder),
            Self::Gzip => all_frames!(GzipDecoder),
            Self::Xz => all_frames!(XzDecoder),
            Self::Zstd => all_frames!(ZstdDecoder),
        }
    }
}
