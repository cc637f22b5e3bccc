//! A table's size and value ranges, and what is left of them after a scan's filters. They decide which
//! side of a join is built, and whether a source of keys is worth waiting for.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, UInt64Array};
use datafusion::arrow::compute::{filter, partition, sort, take};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;

use super::metadata::TableMetadata;
use super::partition_filter::partition_columns;
use crate::keys::{Bounds, Columns};

/// What an index knows of its table's size. Any of it may be scaled up from a sample.
#[derive(Debug)]
pub struct Estimate {
    pub(crate) partitions: f64,
    /// For each partition column, its distinct values.
    pub(crate) values: Vec<ArrayRef>,
    pub(crate) files_per_partition: f64,
    pub(crate) bytes_per_partition: f64,
    /// The statistics of some files together, and the size of those files.
    pub(crate) sampled: Statistics,
    pub(crate) sampled_bytes: f64,
    /// A few files with their own statistics, if the index gives its bounds that way.
    pub(crate) bounded_files: Vec<PartitionedFile>,
}

/// The size of a scan after its static filters. It may be stale.
#[derive(Debug, Clone)]
pub(crate) struct ScanEstimate {
    /// Over the table's columns, with estimated minima and maxima.
    pub(super) statistics: Arc<Statistics>,
    pub(super) files: usize,
    pub(super) bytes: usize,
}

impl ScanEstimate {
    /// The statistics that every rule may see: a `FilterExec` would take bounds for facts.
    pub(super) fn without_bounds(&self) -> Statistics {
        let mut statistics = self.statistics.as_ref().clone();
        for column in &mut statistics.column_statistics {
            (column.min_value, column.max_value) = (Precision::Absent, Precision::Absent);
        }
        statistics
    }
}

impl Estimate {
    /// The size of a `table` of `file_count` files, of which the `sample` has some or all.
    ///
    /// The scan skips files by their statistics only if some in the sample have them.
    pub fn of_sample(
        table: &TableMetadata,
        sample: &[PartitionedFile],
        file_count: usize,
    ) -> Result<Self> {
        const BOUNDED_FILES: usize = 24;
        let mut seen = HashSet::new();
        let partitions = sample
            .iter()
            .filter(|file| seen.insert(&file.partition_values));
        let partitions = Vec::from_iter(partitions);
        let keys = table.schema.table_partition_cols();
        let file_schema = table.schema.file_schema();
        let values = partition_columns(keys, &partitions)?
            .into_iter()
            .map(|all| {
                let all = sort(&all, None)?;
                let firsts = partition(std::slice::from_ref(&all))?.ranges().into_iter();
                take(
                    &all,
                    &UInt64Array::from_iter_values(firsts.map(|run| run.start as u64)),
                    None,
                )
            });
        let bounded = Vec::from_iter(sample.iter().filter(|file| file.statistics.is_some()));
        let stride = bounded.len().div_ceil(BOUNDED_FILES).max(1);
        let bounded_files = Vec::from_iter(bounded.into_iter().step_by(stride).cloned());
        let statistics = bounded_files
            .iter()
            .filter_map(|file| file.statistics.as_deref());
        let mut sampled = Statistics::try_merge_iter(statistics, file_schema)?;
        (sampled.column_statistics)
            .resize(file_schema.fields().len(), ColumnStatistics::new_unknown());
        let bytes = |files: &[PartitionedFile]| {
            files.iter().map(|f| f.object_meta.size as f64).sum::<f64>()
        };
        let count = partitions.len().max(1) as f64;
        Ok(Self {
            partitions: count * file_count as f64 / sample.len().max(1) as f64,
            values: values.collect::<Result<_, _>>()?,
            files_per_partition: sample.len() as f64 / count,
            bytes_per_partition: bytes(sample) / count,
            sampled_bytes: bytes(&bounded_files),
            sampled,
            bounded_files,
        })
    }

    /// How well a column is clustered, from 0 to 1, given an index's `bounds` of it in some files.
    pub(crate) fn clustering(&self, bounds: Option<Bounds>) -> f64 {
        /// A file of this many bytes is likely to have parts that can be skipped.
        const SEVERAL_ROW_GROUPS: f64 = (8 << 20) as f64;
        /// The files may be sorted within, or have Bloom filters. Only their footers could tell.
        const UNKNOWN: f64 = 0.25;
        let by_files = bounds
            .and_then(|bounds| Bounds::clustering(&[bounds]))
            .unwrap_or(0.0);
        match self.bytes_per_partition >= self.files_per_partition * SEVERAL_ROW_GROUPS {
            true => by_files.max(UNKNOWN),
            false => by_files,
        }
    }

    /// The estimates for a scan with `filters` on its partition columns. None is `Exact`.
    pub(super) fn after(&self, filters: &[PhysicalExprRef]) -> ScanEstimate {
        let mut partitions = self.partitions;
        let mut survivors = vec![];
        for (at, values) in self.values.iter().enumerate() {
            // A filter that fails is the scan's to report.
            let kept = self
                .surviving_values(at, filters)
                .unwrap_or_else(|_| Arc::clone(values));
            partitions *= kept.len().max(1) as f64 / values.len().max(1) as f64;
            survivors.push(kept);
        }
        let bytes = partitions * self.bytes_per_partition;
        let scale = |count: Precision<usize>| match count.get_value() {
            Some(count) => {
                Precision::Inexact((*count as f64 * bytes / self.sampled_bytes).round() as usize)
            }
            None => Precision::Absent,
        };

        let num_rows = scale(self.sampled.num_rows);
        let file_columns = self
            .sampled
            .column_statistics
            .iter()
            .map(|column| ColumnStatistics {
                null_count: scale(column.null_count),
                byte_size: scale(column.byte_size),
                sum_value: Precision::Absent,
                ..column.clone().to_inexact()
            });
        let keys = survivors.iter().map(|values| {
            summarize(values, num_rows).unwrap_or_else(|_| ColumnStatistics::new_unknown())
        });
        let statistics = Statistics {
            num_rows,
            total_byte_size: scale(self.sampled.total_byte_size),
            column_statistics: file_columns.chain(keys).collect(),
        };
        ScanEstimate {
            statistics: Arc::new(statistics),
            files: (partitions * self.files_per_partition).round() as usize,
            bytes: bytes as usize,
        }
    }

    /// The values of partition column `at` that pass the filters on it alone.
    fn surviving_values(&self, at: usize, filters: &[PhysicalExprRef]) -> Result<ArrayRef> {
        let mut values = Arc::clone(&self.values[at]);
        for predicate in filters {
            if collect_columns(predicate)
                .iter()
                .all(|column| column.index() == at)
            {
                let len = values.len();
                let mut arrays = vec![None; at];
                arrays.push(Some(Arc::clone(&values)));
                let passed = predicate.evaluate(&Columns { arrays, len }.into_batch()?)?;
                values = filter(&values, as_boolean_array(&passed.into_array(len)?)?)?;
            }
        }
        Ok(values)
    }
}

fn summarize(values: &ArrayRef, rows: Precision<usize>) -> Result<ColumnStatistics> {
    let bound = |accumulator: &mut dyn Accumulator| -> Result<_> {
        accumulator.update_batch(std::slice::from_ref(values))?;
        let value = accumulator.evaluate()?.cast_to(values.data_type())?;
        Ok(if value.is_null() {
            Precision::Absent
        } else {
            Precision::Inexact(value)
        })
    };
    let null_share = values.logical_null_count() as f64 / values.len().max(1) as f64;
    let width = values.data_type().primitive_width();
    Ok(ColumnStatistics {
        min_value: bound(&mut MinAccumulator::try_new(values.data_type())?)?,
        max_value: bound(&mut MaxAccumulator::try_new(values.data_type())?)?,
        null_count: rows.map(|rows| (rows as f64 * null_share) as usize),
        byte_size: width.map_or(Precision::Absent, |width| {
            rows.map(|rows| rows.saturating_mul(width))
        }),
        ..ColumnStatistics::new_unknown()
    })
}
