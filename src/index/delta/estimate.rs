//! A version's size and value ranges, from the statistics in its log.

use std::collections::HashSet;

use datafusion::arrow::array::{AsArray, new_empty_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};
use serde_json::Value;

use super::replay::Replay;
use super::version::Version;
use crate::scan::Estimate;

/// The files whose bounds stand for the table's. Each has them as JSON, which is slow to parse.
const SAMPLES: usize = 8;

pub(super) fn estimate_from_log(version: &Version, replay: &Replay) -> Result<Estimate> {
    let (schema, partitions) = (&version.metadata.schema, &replay.partitions);
    let values = schema
        .table_partition_cols()
        .iter()
        .enumerate()
        .map(|(at, key)| {
            let distinct: HashSet<_> = partitions
                .iter()
                .map(|partition| &partition.values[at])
                .collect();
            match distinct.is_empty() {
                true => Ok(new_empty_array(key.data_type())),
                false => ScalarValue::iter_to_array(distinct.into_iter().cloned()),
            }
        });
    let files = || partitions.iter().flat_map(|partition| &partition.files);
    let count = files().count();
    let bytes = files()
        .map(|file| file.object_meta.size as f64)
        .sum::<f64>();

    let texts = replay
        .rows
        .iter()
        .filter_map(|rows| rows.column_by_name("stats")?.as_string_opt::<i32>());
    let texts = texts
        .flatten()
        .flatten()
        .step_by(count.div_ceil(SAMPLES).max(1));
    let samples = Vec::from_iter(texts.filter_map(|text| serde_json::from_str::<Value>(text).ok()));
    let (rows, counted_bytes) = replay.counted;
    let rows = match counted_bytes {
        0 => Precision::Absent,
        _ => Precision::Inexact(rows as usize),
    };
    let delta = version.snapshot.schema();
    let mode = version.snapshot.table_configuration().column_mapping_mode();
    let columns = schema.file_schema().fields().iter().map(|field| {
        let name = delta
            .field(field.name())
            .map_or("", |field| field.physical_name(mode));
        let bounds = |end: &'static str| {
            samples
                .iter()
                .filter_map(move |s| bound(&s[end][name], field.data_type()))
        };
        let least = bounds("minValues").reduce(|a, b| if b < a { b } else { a });
        let greatest = bounds("maxValues").reduce(|a, b| if b > a { b } else { a });
        ColumnStatistics {
            min_value: least.map_or(Precision::Absent, Precision::Inexact),
            max_value: greatest.map_or(Precision::Absent, Precision::Inexact),
            ..ColumnStatistics::new_unknown()
        }
    });
    let mut sampled = Statistics {
        num_rows: rows,
        total_byte_size: Precision::Absent,
        column_statistics: columns.collect(),
    };
    sampled.calculate_total_byte_size(schema.file_schema());
    let partitions = partitions.len().max(1) as f64;
    Ok(Estimate {
        values: values.collect::<Result<_>>()?,
        files_per_partition: count as f64 / partitions,
        bytes_per_partition: bytes / partitions,
        bounded_files: vec![],
        sampled_bytes: counted_bytes as f64,
        partitions,
        sampled,
    })
}

fn bound(value: &Value, data_type: &DataType) -> Option<ScalarValue> {
    let text = match value {
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        _ => return None,
    };
    ScalarValue::try_from_string(text, data_type).ok()
}
