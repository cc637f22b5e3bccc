//! A table's size and value ranges, and what is left of them after a scan's filters. They decide which
//! side of a join is built, and whether a source of keys is worth waiting for.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::filter;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, Statistics};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;

use crate::keys::Columns;

/// What an index knows of its table's size. Any of it may be scaled up from a sample.
#[derive(Debug)]
pub(crate) struct Estimate {
    pub(crate) partitions: f64,
    /// For each partition column, its distinct values.
    pub(crate) values: Vec<ArrayRef>,
    pub(crate) files_per_partition: f64,
    pub(crate) bytes_per_partition: f64,
    /// The statistics of some files together, and the size of those files.
    pub(crate) sampled: Statistics,
    pub(crate) sampled_bytes: f64,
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
    /// How well a column is clustered, from 0 to 1, given an index's `bounds` of it in some files.
    #[cfg(any(feature = "delta", feature = "iceberg"))]
    pub(crate) fn clustering(&self, bounds: Option<crate::keys::Bounds>) -> f64 {
        /// A file of this many bytes is likely to have parts that can be skipped.
        const SEVERAL_ROW_GROUPS: f64 = (8 << 20) as f64;
        /// The files may be sorted within, or have Bloom filters. Only their footers could tell.
        const UNKNOWN: f64 = 0.25;
        let by_files = bounds
            .and_then(|bounds| crate::keys::Bounds::clustering(&[bounds]))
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
        let partition_columns = survivors.iter().map(|values| {
            summarize(values, num_rows).unwrap_or_else(|_| ColumnStatistics::new_unknown())
        });
        let statistics = Statistics {
            num_rows,
            total_byte_size: scale(self.sampled.total_byte_size),
            column_statistics: file_columns.chain(partition_columns).collect(),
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
