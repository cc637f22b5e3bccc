//! Reads column chunks as Parquet stores them, with no conversion to Arrow's types.

use std::ops::Range;
use std::sync::Arc;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::parquet::column::reader::{ColumnReader, get_column_reader};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use object_store::ObjectStore;

use crate::io::PinnedFile;

/// A reader for each of the `group`'s chunks that `is_wanted`.
pub(super) async fn read_chunks(
    file: &PinnedFile,
    group: &RowGroupMetaData,
    is_wanted: fn(&ColumnChunkMetaData) -> bool,
) -> Result<Vec<ColumnReader>> {
    let chunks = Vec::from_iter(group.columns().iter().filter(|chunk| is_wanted(chunk)));
    let ranges: Option<Vec<_>> = chunks.iter().map(|chunk| range_of(chunk)).collect();
    let ranges = ranges.ok_or_else(|| exec_datafusion_err!("The footer has a negative offset"))?;
    let fetched = file.get_ranges(&file.object().location, &ranges).await?;
    let mut readers = vec![];
    for ((chunk, range), bytes) in chunks.into_iter().zip(ranges).zip(fetched) {
        let part = Arc::new(Part {
            start: range.start,
            bytes,
        });
        let pages = SerializedPageReader::new(part, chunk, rows_in(group), None)?;
        readers.push(get_column_reader(chunk.column_descr_ptr(), Box::new(pages)));
    }
    Ok(readers)
}

pub(super) fn rows_in(group: &RowGroupMetaData) -> usize {
    usize::try_from(group.num_rows()).unwrap_or(0)
}

fn range_of(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(
        chunk
            .dictionary_page_offset()
            .unwrap_or(chunk.data_page_offset()),
    )
    .ok()?;
    Some(start..start + u64::try_from(chunk.compressed_size()).ok()?)
}

/// The bytes of a file from `start` on.
struct Part {
    start: u64,
    bytes: Bytes,
}

impl Length for Part {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Part {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self
            .get_bytes(start, self.len().saturating_sub(start) as usize)?
            .reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.bytes
            .get_bytes(start.saturating_sub(self.start), length)
    }
}
