//! Writes tables without the code under test, and compares answers.

use futures::TryStreamExt;
use std::sync::Arc;

use std::collections::BTreeMap;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::ScalarValue;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use datafusion::prelude::SessionContext;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

pub(crate) async fn batch_of(sql: &str) -> RecordBatch {
    let frame = SessionContext::new().sql(sql).await.unwrap();
    let planned = Arc::clone(frame.schema().inner());
    let batches = frame.collect().await.unwrap();
    concat_batches(
        &batches.first().map_or(planned, RecordBatch::schema),
        &batches,
    )
    .unwrap()
}

pub(crate) fn parquet(batch: &RecordBatch) -> Vec<u8> {
    parquet_with(batch, WriterProperties::builder())
}

pub(crate) fn parquet_with(batch: &RecordBatch, layout: WriterPropertiesBuilder) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(vec![], batch.schema(), Some(layout.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

pub(crate) async fn put(store: &dyn ObjectStore, path: &str, bytes: impl Into<Vec<u8>>) {
    store
        .put(&Path::parse(path).unwrap(), bytes.into().into())
        .await
        .unwrap();
}

/// One file for each partition. The last `levels` columns become directories.
pub(crate) async fn write_table(
    store: &dyn ObjectStore,
    root: &str,
    batch: &RecordBatch,
    levels: usize,
) {
    write_partitions(store, root, batch, levels).await;
}

pub(crate) struct StoredPartition {
    /// The path of its one file, below the table's root.
    pub(crate) path: String,
    pub(crate) size: usize,
    pub(crate) rows: usize,
    pub(crate) values: Vec<ScalarValue>,
}

/// The same, with what a log or a catalog would record of each partition.
pub(crate) async fn write_partitions(
    store: &dyn ObjectStore,
    root: &str,
    batch: &RecordBatch,
    levels: usize,
) -> Vec<StoredPartition> {
    let (name, width) = (
        |key: &str, value: &str| format!("{key}={value}"),
        batch.num_columns() - levels,
    );
    let with_keys = batch.project(&Vec::from_iter(
        (0..width + levels).chain(width..width + levels),
    ));
    let mut stored = vec![];
    for (folder, rows) in partitions(&with_keys.unwrap(), levels, name) {
        let file = parquet(&rows.project(&Vec::from_iter(0..width)).unwrap());
        let values = rows.columns()[width..]
            .iter()
            .map(|key| ScalarValue::try_from_array(key, 0).unwrap());
        stored.push(StoredPartition {
            path: format!("{folder}/data.parquet")[1..].to_owned(),
            size: file.len(),
            rows: rows.num_rows(),
            values: values.collect(),
        });
        put(store, &format!("{root}{folder}/data.parquet"), file).await;
    }
    stored
}

/// Each partition's path, with a directory `name` for each key and value, and its other columns.
pub(crate) fn partitions(
    batch: &RecordBatch,
    levels: usize,
    name: impl Fn(&str, &str) -> String,
) -> Vec<(String, RecordBatch)> {
    let width = batch.num_columns() - levels;
    let mut partitions = BTreeMap::<String, Vec<u32>>::new();
    for (row, cells) in cells(batch, "__HIVE_DEFAULT_PARTITION__")
        .iter()
        .enumerate()
    {
        let mut path = String::new();
        for (field, value) in batch.schema().fields().iter().zip(cells).skip(width) {
            let value = value
                .replace('/', "%2F")
                .replace('=', "%3D")
                .replace('ã', "%C3%A3");
            path += &format!("/{}", name(field.name(), &value));
        }
        partitions.entry(path).or_default().push(row as u32);
    }
    let data = batch.project(&Vec::from_iter(0..width)).unwrap();
    let rows = |rows| take_record_batch(&data, &UInt32Array::from(rows)).unwrap();
    partitions
        .into_iter()
        .map(|(path, at): (_, Vec<_>)| (path, rows(at)))
        .collect()
}

pub(crate) fn cells(batch: &RecordBatch, null: &str) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null(null);
    let columns: Vec<_> = (batch.columns().iter())
        .map(|column| ArrayFormatter::try_new(column, &options).unwrap())
        .collect();
    let row = |row| {
        columns
            .iter()
            .map(|column| column.value(row).to_string())
            .collect()
    };
    (0..batch.num_rows()).map(row).collect()
}

/// Each row as text, sorted.
pub(crate) fn sorted_rows(batches: &[RecordBatch]) -> Vec<String> {
    let rows = batches.iter().flat_map(|batch| cells(batch, "∅"));
    let mut rows: Vec<_> = rows.map(|cells| cells.join("|")).collect();
    rows.sort();
    rows
}

/// Without the traces that commits leave.
pub(crate) async fn paths(store: &dyn ObjectStore) -> Vec<String> {
    let paths = store
        .list(None)
        .map_ok(|object| object.location.to_string());
    let mut paths: Vec<_> = paths.try_collect().await.unwrap();
    paths.retain(|path| !path.contains(".trace-"));
    paths.sort();
    paths
}
