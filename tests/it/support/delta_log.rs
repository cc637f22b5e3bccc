//! Writes Delta logs by hand, with features that the `deltalake` package cannot write.

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::{max, min};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::parquet::file::properties::WriterProperties;
use object_store::ObjectStore;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

use super::files::{parquet_with, partitions, put};

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'=');

pub(crate) struct DeltaLog<'a> {
    pub(crate) store: &'a dyn ObjectStore,
    pub(crate) root: &'a str,
}

impl DeltaLog<'_> {
    pub(crate) async fn commit(&self, version: u64, actions: impl IntoIterator<Item = Value>) {
        let lines = actions.into_iter().map(|action| format!("{action}\n"));
        let path = format!("{}/_delta_log/{version:020}.json", self.root);
        put(self.store, &path, String::from_iter(lines)).await;
    }

    /// Writes `rows` in groups of 100, and returns the action that adds them.
    pub(crate) async fn add(&self, path: &str, keys: Value, rows: &RecordBatch) -> Value {
        let groups = WriterProperties::builder().set_max_row_group_row_count(Some(100));
        let bytes = parquet_with(rows, groups);
        let action = json!({"add": {
            "path": utf8_percent_encode(path, IN_PATH).to_string(),
            "partitionValues": keys,
            "size": bytes.len(),
            "modificationTime": 1,
            "dataChange": true,
            "stats": json!({"numRecords": rows.num_rows()}).to_string(),
        }});
        put(self.store, &format!("{}/{path}", self.root), bytes).await;
        action
    }

    /// A table of one commit, partitioned by the last `levels` columns of `rows`.
    pub(crate) async fn write_table(&self, rows: &RecordBatch, levels: usize) {
        let schema = rows.schema();
        let columns = schema.fields().iter().map(|field| {
            let kind = match field.data_type() {
                DataType::Int64 => "long",
                DataType::Date32 => "date",
                text if text.is_string() => "string",
                other => panic!("no Delta type for {other}"),
            };
            column(field.name(), json!(kind), None)
        });
        let keys = schema.fields().iter().skip(rows.num_columns() - levels);
        let keys = Vec::from_iter(keys.map(|field| field.name().as_str()));
        let mut actions = Vec::from(header(columns.collect(), &keys, &[], json!({})));
        for (folder, rows) in partitions(rows, levels, |key, value| format!("{key}={value}")) {
            let values = folder
                .split('/')
                .filter_map(|name| name.split_once('='))
                .map(|(key, value)| {
                    let value = percent_decode_str(value).decode_utf8_lossy();
                    (
                        key,
                        json!((value != "__HIVE_DEFAULT_PARTITION__").then_some(value)),
                    )
                });
            let path = format!("{folder}/data.parquet");
            actions.push(self.add(&path[1..], Value::from_iter(values), &rows).await);
        }
        self.commit(0, actions).await;
    }
}

/// A column of a schema, with its stored name and field id if it is `mapped`.
pub(crate) fn column(name: &str, kind: Value, mapped: Option<(&str, u32)>) -> Value {
    let metadata = mapped.map_or(json!({}), |(stored, id)| {
        json!({"delta.columnMapping.physicalName": stored, "delta.columnMapping.id": id})
    });
    json!({"name": name, "type": kind, "nullable": true, "metadata": metadata})
}

/// The actions that set a table's protocol and its columns.
pub(crate) fn header(
    columns: Vec<Value>,
    keys: &[&str],
    features: &[&str],
    settings: Value,
) -> [Value; 2] {
    let protocol = json!({
        "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features,
    });
    let table = json!({
        "id": "00000000-0000-0000-0000-000000000001",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json!({"type": "struct", "fields": columns}).to_string(),
        "partitionColumns": keys,
        "configuration": settings,
    });
    [json!({"protocol": protocol}), json!({"metaData": table})]
}

/// `added` with the statistics of its `rows`, whose columns are all integers.
pub(crate) fn with_bounds(rows: &RecordBatch, mut added: Value) -> Value {
    let mut statistics = json!({"numRecords": rows.num_rows()});
    for (field, values) in rows.schema().fields().iter().zip(rows.columns()) {
        let (name, integers) = (field.name(), values.as_primitive::<Int64Type>());
        statistics["minValues"][name] = json!(min(integers));
        statistics["maxValues"][name] = json!(max(integers));
        statistics["nullCount"][name] = json!(values.null_count());
    }
    added["add"]["stats"] = json!(statistics.to_string());
    added
}

/// The action that removes the file which `added` adds.
pub(crate) fn remove(added: &Value) -> Value {
    let file = &added["add"];
    json!({"remove": {"path": file["path"], "deletionVector": file["deletionVector"], "dataChange": true}})
}

/// `added` with an inline deletion vector of up to 4,096 ascending `rows`.
pub(crate) fn deleting(rows: &[u16], mut added: Value) -> Value {
    const Z85: &[u8] =
        b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";
    // Delta's magic number, one 32-bit bitmap with the key 0, and that bitmap's one array.
    let head = [
        1_681_511_377,
        1,
        0,
        0,
        12_346,
        1,
        (rows.len() as u32 - 1) << 16,
        16,
    ];
    let mut bytes = Vec::from_iter(head.into_iter().flat_map(u32::to_le_bytes));
    bytes.extend(rows.iter().flat_map(|row| row.to_le_bytes()));
    let size = bytes.len();
    bytes.resize(size.next_multiple_of(4), 0);
    let words = bytes
        .chunks(4)
        .map(|word| u32::from_be_bytes(word.try_into().unwrap()));
    let digits = words.flat_map(|word| (0..5).rev().map(move |place| word / 85u32.pow(place) % 85));
    let text = String::from_iter(digits.map(|digit| char::from(Z85[digit as usize])));
    added["add"]["deletionVector"] = json!({"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": size, "cardinality": rows.len()});
    added
}
