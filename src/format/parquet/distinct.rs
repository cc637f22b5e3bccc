//! Estimates how many distinct values a column has, where its row groups show that they are few.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::parquet::basic::Type;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

/// A row group in which each value occurs this often has probably seen them all.
const REPEATS: usize = 20;
/// Writers stop adding to a dictionary at about a megabyte, so a larger one than this may lack values.
const WHOLE_DICTIONARY: i64 = 128 << 10;

/// DataFusion takes one row group's count for the file's, which is far too low for a column of many values. And few
/// writers store a count at all, though a text column's dictionary shows it.
pub(super) fn correct_distinct_counts(
    statistics: &mut Statistics,
    footer: &ParquetMetaData,
    schema: &Schema,
) {
    let Some(group) = footer
        .row_groups()
        .iter()
        .max_by_key(|group| group.num_rows())
    else {
        return;
    };
    for (column, field) in statistics.column_statistics.iter_mut().zip(schema.fields()) {
        let mut chunks = group.columns().iter();
        let chunk = chunks
            .find(|chunk| matches!(chunk.column_path().parts(), [name] if name == field.name()));
        let count = column
            .distinct_count
            .get_value()
            .copied()
            .or_else(|| dictionary_texts(chunk?));
        let count = count.filter(|count| {
            count.saturating_mul(REPEATS) as u64 <= group.num_rows().unsigned_abs()
        });
        column.distinct_count = count.map_or(Precision::Absent, Precision::Inexact);
    }
}

/// The size of the chunk's dictionary over that of a typical entry, which has four bytes for its length.
fn dictionary_texts(chunk: &ColumnChunkMetaData) -> Option<usize> {
    let bytes = chunk
        .data_page_offset()
        .checked_sub(chunk.dictionary_page_offset()?)?;
    let bounds = chunk
        .statistics()
        .filter(|_| chunk.column_type() == Type::BYTE_ARRAY)?;
    let entry = 4 + (bounds.min_bytes_opt()?.len() + bounds.max_bytes_opt()?.len()) / 2;
    (1..WHOLE_DICTIONARY)
        .contains(&bytes)
        .then(|| (bytes as usize / entry).max(1))
}
