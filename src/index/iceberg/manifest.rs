//! A manifest as its snapshot's list describes it, and the files in it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err, exec_err};
use serde_json::Value as Json;
use tokio::sync::OnceCell;

use super::avro::{Record, decode};
use super::metadata::Spec;
use super::value::{Value, to_array};
use crate::keys::Bounds;

/// The status of an entry for a file that its snapshot removed.
const DELETED: i64 = 2;

#[derive(Debug, Default)]
pub(super) struct Manifest {
    pub(super) address: String,
    pub(super) spec_id: i32,
    pub(super) holds_deletes: bool,
    pub(super) sequence_number: i64,
    pub(super) files: Option<i64>,
    pub(super) rows: Option<i64>,
    /// The files that it must have, unless it has all its `bytes`.
    least_files: Option<i64>,
    bytes: Option<i64>,
    /// The snapshot that added it.
    snapshot_id: Option<i64>,
    /// One for each field of the spec, or none.
    summaries: Vec<Record>,
    /// Set once it has been fetched. A manifest never changes.
    pub(super) partitions: OnceCell<Arc<[PartitionEntries]>>,
}

/// What a manifest's list says of one partition field.
pub(super) struct Summary {
    pub(super) low: Option<Value>,
    pub(super) high: Option<Value>,
    pub(super) has_null: bool,
}

/// The live files of one partition in one manifest.
#[derive(Debug)]
pub(super) struct PartitionEntries {
    /// The value of each field of the spec, as it was written.
    pub(super) written: Vec<ScalarValue>,
    pub(super) key: PartitionKey,
    pub(super) entries: Vec<Entry>,
}

/// A spec's id and a value of each of its fields.
pub(super) type PartitionKey = (i32, Vec<Option<Value>>);

/// A data file or a delete file. It is also the extension by which a scan's file finds its bounds.
#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub(super) file: Record,
    pub(super) sequence_number: i64,
    pub(super) spec_id: i32,
    /// The snapshot that added it.
    pub(super) snapshot_id: Option<i64>,
    /// Its rows, deleted ones included, if their count can be believed.
    pub(super) rows: Option<u64>,
}

fn lacks(field: &str) -> DataFusionError {
    exec_datafusion_err!("An entry has no valid '{field}'")
}

impl Manifest {
    /// A manifest of which only the address is known.
    pub(super) fn unlisted(address: &str, spec_id: i32) -> Self {
        Self {
            address: address.to_owned(),
            spec_id,
            ..Self::default()
        }
    }

    /// The manifests in the manifest list `file` that have live files.
    pub(super) fn all_in(file: &[u8]) -> Result<Vec<Self>> {
        let manifest = |record: &Record| {
            let count = |of: &str| {
                let each = ["added", "existing"].map(|status| {
                    // Older writers call it `added_data_files_count`.
                    let named = |prefix| record.integer(&format!("{status}_{prefix}{of}_count"));
                    named("").or_else(|| named("data_"))
                });
                each[0]?.checked_add(each[1]?)
            };
            let spec_id = record
                .integer("partition_spec_id")
                .and_then(|id| id.try_into().ok());
            Ok(Self {
                address: record
                    .text("manifest_path")
                    .ok_or_else(|| lacks("manifest_path"))?
                    .to_owned(),
                spec_id: spec_id.ok_or_else(|| lacks("partition_spec_id"))?,
                holds_deletes: record.integer("content").unwrap_or(0) != 0,
                sequence_number: record.integer("sequence_number").unwrap_or(0),
                files: count("files"),
                rows: count("rows"),
                // ClickHouse counts all the table's files as existing ones, and gives them no rows.
                least_files: match record.integer("existing_rows_count") {
                    Some(0) => record
                        .integer("added_files_count")
                        .or(record.integer("added_data_files_count")),
                    _ => count("files"),
                },
                bytes: record.integer("manifest_length"),
                snapshot_id: record.integer("added_snapshot_id"),
                summaries: record.records("partitions").unwrap_or_default(),
                partitions: OnceCell::new(),
            })
        };
        let mut manifests: Vec<_> = decode(file)?
            .0
            .iter()
            .map(manifest)
            .collect::<Result<_>>()?;
        manifests.retain(|manifest| manifest.files != Some(0));
        Ok(manifests)
    }

    /// Whether its partitions may say zero for NULL. Those releases of ClickHouse do that also miscount its files.
    pub(super) fn may_hide_nulls(&self) -> bool {
        self.least_files != self.files
    }

    /// The range of the spec's `field`, whose values are of `data_type`.
    pub(super) fn summary(&self, field: usize, data_type: &DataType) -> Summary {
        let summary = self.summaries.get(field);
        let bound = |name| Value::of_bound(summary?.bytes(name)?, data_type);
        let (low, high) = (bound("lower_bound"), bound("upper_bound"));
        let is_in_order = low
            .as_ref()
            .zip(high.as_ref())
            .is_none_or(|(low, high)| low <= high);
        Summary {
            low: low.filter(|_| is_in_order),
            high: high.filter(|_| is_in_order),
            has_null: summary.and_then(|summary| summary.flag("contains_null")) != Some(false),
        }
    }

    /// The live files in this manifest's `file`, by partition.
    pub(super) fn read(
        &self,
        file: &[u8],
        spec: &Spec,
        counts_add_up: bool,
    ) -> Result<Vec<PartitionEntries>> {
        let (records, schema) = decode(file)?;
        let order = order_of_fields(&schema, spec);
        let (mut partitions, mut places) = (Vec::<PartitionEntries>::new(), HashMap::new());
        for record in records {
            if record.integer("status").ok_or_else(|| lacks("status"))? == DELETED {
                continue;
            }
            let file = record
                .record("data_file")
                .ok_or_else(|| lacks("data_file"))?;
            if self.holds_deletes == (file.integer("content").unwrap_or(0) == 0) {
                return exec_err!("It has both data files and delete files");
            }
            let partition = file.record("partition");
            let (columns, row) = partition.as_ref().map_or((&[][..], 0), Record::cells);
            let value = |at: &usize| {
                ScalarValue::try_from_array(
                    columns.get(*at).ok_or_else(|| lacks("partition"))?,
                    row,
                )
            };
            let written = order.iter().map(value).collect::<Result<Vec<_>>>()?;
            let place = *places
                .entry(written)
                .or_insert_with_key(|written: &Vec<_>| {
                    partitions.push(PartitionEntries {
                        key: (spec.spec_id, written.iter().map(Value::of).collect()),
                        written: written.clone(),
                        entries: vec![],
                    });
                    partitions.len() - 1
                });
            // A new file has the number of the commit that added its manifest.
            let sequence_number = record
                .integer("sequence_number")
                .unwrap_or(self.sequence_number);
            partitions[place].entries.push(Entry {
                rows: file
                    .integer("record_count")
                    .and_then(|rows| rows.try_into().ok()),
                snapshot_id: record.integer("snapshot_id").or(self.snapshot_id),
                spec_id: spec.spec_id,
                file,
                sequence_number,
            });
        }
        let entries = || partitions.iter().flat_map(|partition| &partition.entries);
        // A file that ends between two blocks looks whole. But some writers count too many files.
        let (found, is_short) = (
            entries().count(),
            self.bytes.is_none_or(|bytes| bytes > file.len() as i64),
        );
        if let Some(listed) = self
            .least_files
            .filter(|listed| is_short && *listed > found as i64)
        {
            return exec_err!("It has {found} of the {listed} files that its list counts");
        }
        let rows: Option<i128> = entries().map(|entry| entry.rows.map(i128::from)).sum();
        if !counts_add_up || self.rows.is_some_and(|listed| rows != Some(listed.into())) {
            let entries = partitions
                .iter_mut()
                .flat_map(|partition| &mut partition.entries);
            entries.for_each(|entry| entry.rows = None);
        }
        Ok(partitions)
    }
}

/// About the memory that the `partitions` of one manifest take.
pub(super) fn bytes_of(partitions: &[PartitionEntries]) -> usize {
    let mut entries = partitions.iter().flat_map(|partition| &partition.entries);
    let lists = size_of_val(partitions) + entries.clone().count() * size_of::<Entry>();
    lists + entries.next().map_or(0, |entry| entry.file.shared_bytes())
}

/// Where each field of `spec` is in the partitions of a manifest with this Avro `schema`.
fn order_of_fields(schema: &Json, spec: &Spec) -> Vec<usize> {
    fn fields_of<'a>(record: &'a Json, name: &str) -> Option<&'a Json> {
        Some(
            &record["fields"]
                .as_array()?
                .iter()
                .find(|field| field["name"] == name)?["type"],
        )
    }
    let partition = fields_of(schema, "data_file").and_then(|file| fields_of(file, "partition"));
    let stored = partition.and_then(|partition| partition["fields"].as_array());
    let by_id = |id: Option<i64>| {
        stored?
            .iter()
            .position(|field| id.is_some() && field["field-id"].as_i64() == id)
    };
    let all: Option<_> = spec
        .fields
        .iter()
        .map(|field| by_id(field.field_id))
        .collect();
    all.unwrap_or_else(|| (0..spec.fields.len()).collect())
}

impl Entry {
    pub(super) fn address(&self) -> Result<&str> {
        self.file
            .text("file_path")
            .ok_or_else(|| lacks("file_path"))
    }

    pub(super) fn count(&self, name: &str) -> Result<u64> {
        (self
            .file
            .integer(name)
            .and_then(|count| count.try_into().ok()))
        .ok_or_else(|| lacks(name))
    }

    /// The bytes of the column `id` in `lower_bounds` or `upper_bounds`.
    pub(super) fn bound(&self, end: &str, id: i32, data_type: &DataType) -> Option<Value> {
        Value::of_bound(self.file.entry(end, id)?.bytes("value")?, data_type)
    }

    /// What the manifests say of the column `id` in each of `entries`.
    pub(super) fn bounds(
        entries: &[Option<&Self>],
        id: i32,
        data_type: &DataType,
    ) -> Option<Bounds> {
        // Some writers cut times to milliseconds, and some of those towards 1970.
        let millisecond = match data_type {
            DataType::Timestamp(TimeUnit::Nanosecond, _) => 1_000_000,
            DataType::Timestamp(..) => 1000,
            _ => 1,
        };
        let ends = |end| {
            let bounds = entries.iter().map(|entry| {
                Some(match (*entry)?.bound(end, id, data_type)? {
                    Value::Number(time) if time % millisecond == 0 => Value::Number(match end {
                        "upper_bounds" => time + millisecond - 1,
                        _ if time < 0 => time - millisecond + 1,
                        _ => time,
                    }),
                    exact => exact,
                })
            });
            to_array(&Vec::from_iter(bounds), data_type)
        };
        let nulls = |entry: &Option<&Self>| {
            (*entry)?
                .file
                .entry("null_value_counts", id)?
                .integer("value")?
                .try_into()
                .ok()
        };
        Bounds {
            mins: ends("lower_bounds")?,
            maxes: ends("upper_bounds")?,
            null_counts: entries.iter().map(nulls).collect(),
            row_counts: entries.iter().map(|entry| (*entry)?.rows).collect(),
        }
        .without_reversed()
    }
}
