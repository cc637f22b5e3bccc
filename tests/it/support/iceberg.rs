//! Writes an Iceberg table of one snapshot, partitioned by the identity of its last columns.

use std::sync::Arc;

use arrow_avro::writer::AvroWriter;
use datafusion::arrow::array::{
    ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, StructArray,
};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use object_store::ObjectStore;
use serde_json::json;

use super::ORIGIN;
use super::files::{StoredPartition, put, write_partitions};

pub(crate) async fn write_table(
    store: &dyn ObjectStore,
    root: &str,
    rows: &RecordBatch,
    levels: usize,
) {
    let (schema, url) = (rows.schema(), format!("{ORIGIN}/{root}"));
    let files = write_partitions(store, root, rows, levels).await;
    let first_key = rows.num_columns() - levels;
    let ids = || (1..).zip(schema.fields());

    let texts = |text: &dyn Fn(&StoredPartition) -> String| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(files.iter().map(text)))
    };
    let numbers = |number: fn(&StoredPartition) -> usize| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(
            files.iter().map(|file| number(file) as i64),
        ))
    };
    let mut data_file = vec![
        ("file_path", texts(&|file| format!("{url}/{}", file.path))),
        ("file_format", texts(&|_| "PARQUET".to_owned())),
        ("record_count", numbers(|file| file.rows)),
        ("file_size_in_bytes", numbers(|file| file.size)),
    ];
    let keys = schema.fields()[first_key..]
        .iter()
        .enumerate()
        .map(|(at, key)| {
            let values = files.iter().map(|file| file.values[at].clone());
            (
                key.name().as_str(),
                ScalarValue::iter_to_array(values).unwrap(),
            )
        });
    data_file.extend((levels > 0).then(|| ("partition", record(keys.collect()))));
    let added = Arc::new(Int32Array::from(vec![1; files.len()]));
    let manifest = avro(vec![("status", added), ("data_file", record(data_file))]);
    put(store, &format!("{root}/metadata/manifest.avro"), manifest).await;

    let list = avro(vec![
        (
            "manifest_path",
            Arc::new(StringArray::from(vec![format!(
                "{url}/metadata/manifest.avro"
            )])),
        ),
        ("partition_spec_id", Arc::new(Int32Array::from(vec![0]))),
        (
            "added_files_count",
            Arc::new(Int32Array::from(vec![files.len() as i32])),
        ),
        ("existing_files_count", Arc::new(Int32Array::from(vec![0]))),
        (
            "added_rows_count",
            Arc::new(Int64Array::from(vec![rows.num_rows() as i64])),
        ),
        ("existing_rows_count", Arc::new(Int64Array::from(vec![0]))),
    ]);
    put(store, &format!("{root}/metadata/list.avro"), list).await;

    let columns = ids().map(|(id, field)| {
        let kind = match field.data_type() {
            DataType::Int64 => "long",
            DataType::Date32 => "date",
            _ => "string",
        };
        json!({"id": id, "name": field.name(), "type": kind, "required": false})
    });
    let names = ids().map(|(id, field)| json!({"field-id": id, "names": [field.name()]}));
    let spec = ids()
        .skip(first_key)
        .map(|(id, field)| json!({"source-id": id, "name": field.name(), "transform": "identity"}));
    let metadata = json!({
        "format-version": 2,
        "location": url,
        "current-schema-id": 0,
        "schemas": [{"schema-id": 0, "type": "struct", "fields": Vec::from_iter(columns)}],
        "partition-specs": [{"spec-id": 0, "fields": Vec::from_iter(spec)}],
        "properties": {"schema.name-mapping.default": json!(Vec::from_iter(names)).to_string()},
        "current-snapshot-id": 1,
        "snapshots": [{"snapshot-id": 1, "manifest-list": format!("{url}/metadata/list.avro")}],
    });
    put(
        store,
        &format!("{root}/metadata/v1.metadata.json"),
        metadata.to_string(),
    )
    .await;
}

fn record(fields: Vec<(&str, ArrayRef)>) -> ArrayRef {
    Arc::new(StructArray::try_from(fields).unwrap())
}

fn avro(fields: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let records = RecordBatch::try_from_iter(fields).unwrap();
    let mut writer = AvroWriter::new(vec![], records.schema().as_ref().clone()).unwrap();
    writer.write(&records).unwrap();
    writer.finish().unwrap();
    writer.into_inner()
}
