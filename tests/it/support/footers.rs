//! Parquet files as Spark and older writers leave them.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::data_type::{Int96, Int96Type};
use datafusion::parquet::file::metadata::{KeyValue, ParquetMetaDataReader, ParquetMetaDataWriter};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;

/// A column `seen` of these microseconds since 1970, as INT96. `is_listed` makes each a list, as Hive does.
pub(crate) fn int96_file(micros: &[i64], is_listed: bool) -> Vec<u8> {
    const DAY: i64 = 86_400_000_000;
    let schema = match is_listed {
        true => "message m { required group seen (LIST) { repeated int96 array; } }",
        false => "message m { optional int96 seen; }",
    };
    let values = micros.iter().map(|time| {
        let (day, nanos) = (
            time.div_euclid(DAY) + 2_440_588,
            time.rem_euclid(DAY) * 1000,
        );
        Int96::from(vec![nanos as u32, (nanos >> 32) as u32, day as u32])
    });
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut file = SerializedFileWriter::new(vec![], schema, Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let (defined, first) = (vec![1; micros.len()], vec![0; micros.len()]);
    let repeated = is_listed.then_some(&first[..]);
    (column
        .typed::<Int96Type>()
        .write_batch(&Vec::from_iter(values), Some(&defined), repeated))
    .unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

/// `rows` with this key and value in the footer, and without a page index.
pub(crate) fn marked_file(rows: &RecordBatch, key: &str, value: &str) -> Vec<u8> {
    let properties = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_key_value_metadata(Some(vec![KeyValue::new(key.to_owned(), value.to_owned())]));
    let mut writer = ArrowWriter::try_new(vec![], rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

/// `rows` with these statistics of their first column.
pub(crate) fn file_with_statistics(rows: &RecordBatch, statistics: Statistics) -> Vec<u8> {
    let mut file = marked_file(rows, "writer", "old");
    let footer = ParquetMetaDataReader::new().parse_and_finish(&Bytes::from(file.clone()));
    let mut footer = footer.unwrap().into_builder();
    let mut groups = footer.take_row_groups();
    let chunk = &mut groups[0].columns_mut()[0];
    *chunk = chunk
        .clone()
        .into_builder()
        .set_statistics(statistics)
        .build()
        .unwrap();
    // The old footer stays behind, where nothing points to it.
    let footer = footer.set_row_groups(groups).build();
    ParquetMetaDataWriter::new(&mut file, &footer)
        .finish()
        .unwrap();
    file
}

/// `rows`, of which there are fewer than 64, with a total of zero in the footer.
pub(crate) fn file_without_total(rows: &RecordBatch) -> Vec<u8> {
    let mut file = marked_file(rows, "writer", "old");
    // In Thrift, the total is a 64-bit field before the list of one row group.
    let total = [0x16, 2 * rows.num_rows() as u8, 0x19, 0x1C];
    let at = file.windows(4).position(|bytes| bytes == total).unwrap();
    file[at + 1] = 0;
    file
}
