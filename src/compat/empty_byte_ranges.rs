//! In a row group of no rows, a column can be stored in no bytes. The Parquet reader asks for them
//! all the same, and `object_store` refuses an empty range.

use std::ops::Range;

use bytes::Bytes;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::Result;

pub(crate) async fn get_ranges_that_may_be_empty(
    reader: &mut (dyn AsyncFileReader + Send),
    ranges: Vec<Range<u64>>,
) -> Result<Vec<Bytes>> {
    let filled = ranges.iter().filter(|range| !range.is_empty()).cloned();
    let mut fetched = reader.get_byte_ranges(filled.collect()).await?.into_iter();
    let bytes_of = |range: &Range<u64>| match range.is_empty() {
        true => Bytes::new(),
        false => fetched.next().unwrap_or_default(),
    };
    Ok(ranges.iter().map(bytes_of).collect())
}
