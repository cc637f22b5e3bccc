//! A snapshot's size and value ranges, from its manifest list and whichever manifests have been fetched.

use std::collections::{BTreeSet, HashSet};

use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};

use super::manifest::{Entry, PartitionEntries};
use super::snapshot::Snapshot;
use super::value::{Value, to_array};
use crate::scan::Estimate;

/// The files whose bounds stand for the table's.
const SAMPLES: usize = 32;
/// The most values that are made up for a partition column whose manifests have not been fetched.
const MOST_VALUES: i128 = 4096;
/// What a value is taken to weigh, where neither the snapshot nor a manifest tells the size of a file.
const BYTES_PER_VALUE: f64 = 4.0;

fn known_partitions(snapshot: &Snapshot) -> impl Iterator<Item = &PartitionEntries> + Clone {
    snapshot
        .data_manifests()
        .filter_map(|m| m.partitions.get())
        .flat_map(|partitions| partitions.iter())
}

/// A few files, evenly spread over the manifests that have been fetched.
pub(super) fn samples(snapshot: &Snapshot) -> Vec<Entry> {
    let entries = known_partitions(snapshot).flat_map(|partition| &partition.entries);
    let step = entries.clone().count().div_ceil(SAMPLES).max(1);
    entries.step_by(step).cloned().collect()
}

pub(super) fn estimate(snapshot: &Snapshot, samples: &[Entry]) -> Result<Estimate> {
    let (schema, manifests) = (&snapshot.table.schema, snapshot.data_manifests());
    let files: f64 = manifests.clone().map(|m| m.files.unwrap_or(1) as f64).sum();
    let rows: Option<f64> = manifests.map(|m| Some(m.rows? as f64)).sum();
    let summarized = || {
        snapshot
            .described()?
            .summarized("total-files-size")?
            .parse()
            .ok()
    };
    let bytes = summarized().unwrap_or_else(|| match samples.len() {
        0 => rows.unwrap_or(files) * BYTES_PER_VALUE * schema.file_schema().fields().len() as f64,
        count => {
            let sizes = samples
                .iter()
                .flat_map(|entry| entry.count("file_size_in_bytes"));
            sizes.map(|size| size as f64).sum::<f64>() * files / count as f64
        }
    });

    let keys = snapshot.key_ids.iter().zip(schema.table_partition_cols());
    let values = Vec::from_iter(keys.map(|(id, key)| {
        values_of(snapshot, *id, key.data_type())
            .unwrap_or_else(|| new_empty_array(key.data_type()))
    }));
    let partitions = values
        .iter()
        .map(|values| values.len() as f64)
        .product::<f64>()
        .min(files)
        .max(1.0);

    let columns = schema
        .file_schema()
        .fields()
        .iter()
        .enumerate()
        .map(|(at, column)| {
            let id = snapshot.stored_field(at).map_or(-1, |field| field.id);
            let ends = |end| {
                samples
                    .iter()
                    .filter_map(move |entry| entry.bound(end, id, column.data_type()))
            };
            let inexact = |value: Option<Value>| {
                let array = to_array(&[Some(value?)], column.data_type())?;
                ScalarValue::try_from_array(&array, 0)
                    .ok()
                    .filter(|value| !value.is_null())
                    .map(Precision::Inexact)
            };
            ColumnStatistics {
                min_value: inexact(ends("lower_bounds").min()).unwrap_or_default(),
                max_value: inexact(ends("upper_bounds").max()).unwrap_or_default(),
                ..ColumnStatistics::new_unknown()
            }
        });
    let mut sampled = Statistics {
        num_rows: rows.map_or(Precision::Absent, |rows| Precision::Inexact(rows as usize)),
        total_byte_size: Precision::Absent,
        column_statistics: columns.collect(),
    };
    sampled.calculate_total_byte_size(schema.file_schema());
    Ok(Estimate {
        values,
        files_per_partition: files / partitions,
        bytes_per_partition: bytes / partitions,
        bounded_files: vec![],
        sampled_bytes: bytes,
        partitions,
        sampled,
    })
}

/// The distinct values of the partition column `id`. If only their ranges are known, they are spread over those.
fn values_of(snapshot: &Snapshot, id: i32, data_type: &DataType) -> Option<ArrayRef> {
    let place = |spec_id| snapshot.metadata.spec(spec_id).ok()?.identity_of(id);
    if snapshot
        .data_manifests()
        .all(|manifest| manifest.partitions.initialized())
    {
        let values = known_partitions(snapshot)
            .filter_map(|p| p.written[place(p.key.0)?].cast_to(data_type).ok());
        return ScalarValue::iter_to_array(HashSet::<_>::from_iter(values)).ok();
    }
    let summaries = snapshot
        .data_manifests()
        .filter_map(|m| Some(m.summary(place(m.spec_id)?, data_type)));
    let mut values = BTreeSet::from_iter(
        summaries
            .flat_map(|summary| [summary.low, summary.high])
            .flatten(),
    );
    if let (Some(Value::Number(low)), Some(Value::Number(high))) =
        (values.first().cloned(), values.last().cloned())
    {
        let step = usize::try_from(high.checked_sub(low)? / MOST_VALUES + 1).ok()?;
        values.extend((low..high).step_by(step).map(Value::Number));
    }
    to_array(&Vec::from_iter(values.into_iter().map(Some)), data_type)
}
