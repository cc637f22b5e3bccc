//! What `history()` and `partitions()` show of an Iceberg table.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::{StreamExt, TryStreamExt, stream};

use super::files::CONCURRENT_MANIFESTS;
use super::metadata::PartitionField;
use super::snapshot::Snapshot;
use super::transform::Transform;
use super::value::Value;
use crate::index::common::Inquiry;

/// Every snapshot that has not expired, oldest first.
pub(super) fn history(current: &Snapshot) -> Vec<Vec<ScalarValue>> {
    let metadata = &current.metadata;
    let mut snapshots = Vec::from_iter(metadata.snapshots.iter().flatten());
    snapshots.sort_by_key(|snapshot| snapshot.timestamp_ms);
    let current = current.described().map(|snapshot| snapshot.snapshot_id);
    let rows = snapshots.into_iter().map(|snapshot| {
        let references = metadata
            .refs
            .iter()
            .flatten()
            .filter(|(_, to)| to.snapshot_id == snapshot.snapshot_id);
        let names = Vec::from_iter(references.map(|(name, _)| name.as_str())).join(", ");
        vec![
            snapshot.snapshot_id.into(),
            time(snapshot.timestamp_ms),
            snapshot.summarized("operation").into(),
            (current == Some(snapshot.snapshot_id)).into(),
            Some(names.as_str())
                .filter(|names| !names.is_empty())
                .into(),
        ]
    });
    rows.collect()
}

fn time(millis: Option<i64>) -> ScalarValue {
    ScalarValue::TimestampMillisecond(millis, Some("UTC".into()))
}

/// The fields of every spec that is current or has files, once each, with the types that they are shown in.
fn keys(snapshot: &Snapshot) -> Vec<(&PartitionField, Field)> {
    let metadata = &snapshot.metadata;
    let specs = snapshot
        .specs()
        .into_iter()
        .chain(metadata.spec(metadata.default_spec_id));
    let mut keys: Vec<(&PartitionField, Field)> = vec![];
    for field in specs.flat_map(|spec| &spec.fields) {
        let source = || {
            let id = field.source_id?;
            metadata.schema_with(&[id])?.find(id)?.1.data_type().ok()
        };
        let data_type = match field.transform {
            Transform::Void => continue,
            _ if keys.iter().any(|(known, _)| is_same(known, field)) => continue,
            Transform::Identity | Transform::Truncate(_) => source().unwrap_or(DataType::Utf8),
            Transform::Bucket(_) | Transform::Year => DataType::Int32,
            Transform::Day => DataType::Date32,
            Transform::Hour => Inquiry::time(),
            Transform::Month | Transform::Unknown => DataType::Utf8,
        };
        let is_taken = keys.iter().any(|(known, _)| known.name == field.name);
        let name = if is_taken {
            format!("{}_{}", field.name, keys.len())
        } else {
            field.name.clone()
        };
        keys.push((field, Field::new(name, data_type, true)));
    }
    keys
}

fn is_same(a: &PartitionField, b: &PartitionField) -> bool {
    (a.source_id, a.transform) == (b.source_id, b.transform)
}

pub(super) fn partition_columns(snapshot: &Snapshot) -> Schema {
    let keys = Schema::new(Vec::from_iter(
        keys(snapshot).into_iter().map(|(_, column)| column),
    ));
    let totals = [
        ("files", DataType::Int64),
        ("bytes", DataType::Int64),
        ("last_modified", Inquiry::time()),
        ("rows", DataType::Int64),
    ];
    let totals = totals.map(|(name, data_type)| Inquiry::total(name, data_type, &keys).into());
    Schema::new([keys.fields().to_vec(), totals.into()].concat())
}

/// A transform of time counts from 1970: the month 650 is shown as `2024-03`.
fn shown(transform: Transform, written: &ScalarValue) -> ScalarValue {
    let count = Value::of(written).and_then(|value| i32::try_from(value.number()?).ok());
    match (transform, count) {
        (Transform::Year, Some(years)) => years.saturating_add(1970).into(),
        (Transform::Month, Some(months)) => format!(
            "{:04}-{:02}",
            1970 + months.div_euclid(12),
            months.rem_euclid(12) + 1
        )
        .into(),
        (Transform::Hour, Some(hours)) => time(Some(i64::from(hours) * 3_600_000)),
        _ => written.clone(),
    }
}

struct Totals {
    files: i64,
    bytes: u64,
    last_modified: Option<i64>,
    rows: Option<u64>,
}

pub(super) async fn partitions(
    snapshot: &Snapshot,
    runtime: &RuntimeEnv,
) -> Result<Vec<Vec<ScalarValue>>> {
    let (metadata, keys) = (&snapshot.metadata, keys(snapshot));
    let times = HashMap::<_, _>::from_iter(
        metadata
            .snapshots
            .iter()
            .flatten()
            .map(|s| (s.snapshot_id, s.timestamp_ms)),
    );
    let fetches = Vec::from_iter(
        snapshot
            .data_manifests()
            .map(|manifest| snapshot.entries(manifest, runtime)),
    );
    let manifests: Vec<_> = stream::iter(fetches)
        .buffer_unordered(CONCURRENT_MANIFESTS)
        .try_collect()
        .await?;
    let mut partitions = HashMap::new();
    for partition in manifests.iter().flat_map(|manifest| manifest.iter()) {
        let spec = metadata.spec(partition.key.0)?;
        let values = keys.iter().map(|(key, column)| {
            let at = spec.fields.iter().position(|field| is_same(field, key));
            at.map_or(ScalarValue::Null, |at| {
                shown(key.transform, &partition.written[at])
            })
            .cast_to(column.data_type())
        });
        let none = Totals {
            files: 0,
            bytes: 0,
            last_modified: None,
            rows: Some(0),
        };
        let totals = partitions
            .entry(values.collect::<Result<Vec<_>>>()?)
            .or_insert(none);
        for entry in &partition.entries {
            totals.files += 1;
            totals.bytes = totals
                .bytes
                .saturating_add(entry.count("file_size_in_bytes")?);
            totals.last_modified = totals
                .last_modified
                .max(entry.snapshot_id.and_then(|id| *times.get(&id)?));
            totals.rows = totals
                .rows
                .zip(entry.rows)
                .map(|(a, b)| a.saturating_add(b));
        }
    }
    let rows = partitions.into_iter().map(|(values, totals)| {
        [
            values,
            vec![
                totals.files.into(),
                totals.bytes.into(),
                time(totals.last_modified),
                totals.rows.into(),
            ],
        ]
        .concat()
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    Ok(rows)
}
