//! A table's size and value ranges, scaled up from its samples. They decide the join sides.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{Array, ArrayRef, new_empty_array};
use datafusion::arrow::compute::filter;
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::instant::Instant;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use futures::future::join_all;
use parking_lot::Mutex;

use super::files::TableFiles;
use crate::format::{FileStore, is_named_for};
use crate::keys::Columns;
use crate::layout::{Lister, Sample, sample};

/// The age at which a table is sampled again.
const MAX_AGE: Duration = Duration::from_secs(600);

/// The latest estimate, and until when it serves.
#[derive(Debug)]
pub(super) struct Estimates(Mutex<(Arc<Estimate>, Instant)>);

impl Estimates {
    pub(super) fn new(estimate: Estimate) -> Self {
        Self(Mutex::new(Self::dated(estimate)))
    }

    fn dated(estimate: Estimate) -> (Arc<Estimate>, Instant) {
        let is_empty = estimate.files_per_partition == 0.0;
        let lifetime = if is_empty { Duration::ZERO } else { MAX_AGE };
        (Arc::new(estimate), Instant::now() + lifetime)
    }

    pub(super) fn expire(&self) {
        self.0.lock().1 = Instant::now();
    }

    pub(super) async fn current(&self, session: &dyn Session, table: &TableFiles) -> Arc<Estimate> {
        let (estimate, expiry) = self.0.lock().clone();
        if Instant::now() < expiry {
            return estimate;
        }
        let location = &table.layout.location;
        let fresh = async {
            let lister = Lister::new(location.store(session.runtime_env())?, location);
            let sample = sample(&table.layout, &lister, true).await?;
            Estimate::from_sample(session, table, &sample).await
        };
        match fresh.await {
            Ok(fresh) => *self.0.lock() = Self::dated(fresh),
            // The scan will report the fault if it lies in a partition that the query needs.
            Err(error) => log::warn!("Keeping the old estimates of {location}: {error}"),
        }
        Arc::clone(&self.0.lock().0)
    }
}

#[derive(Debug)]
pub(super) struct Estimate {
    /// For each level, the directories in one parent.
    fanouts: Vec<f64>,
    /// For each partition column, the values that the sample saw. On the first level that is all.
    values: Vec<ArrayRef>,
    files_per_partition: f64,
    bytes_per_partition: f64,
    /// The statistics of the sampled files together, and the size of those files.
    sampled: Statistics,
    sampled_bytes: f64,
}

/// The size of a scan after its static filters. It may be stale.
#[derive(Debug, Clone)]
pub(crate) struct ScanEstimate {
    /// Over the table's columns, with estimated minima and maxima.
    pub(super) statistics: Arc<Statistics>,
    pub(super) files: usize,
    pub(super) bytes: usize,
    /// For each level, the directories in one parent, and the files below one of them.
    pub(super) sizes: Vec<(usize, usize)>,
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
    pub(super) async fn from_sample(
        session: &dyn Session,
        table: &TableFiles,
        sample: &Sample,
    ) -> Result<Self> {
        let (layout, file_schema) = (&table.layout, table.schema.file_schema());
        let values = sample.values(layout).into_iter().zip(layout.columns());
        let values = values.map(|(values, column)| {
            ScalarValue::iter_to_array(values)
                .unwrap_or_else(|_| new_empty_array(&column.data_type))
        });

        let store = FileStore::try_new(&layout.location, session.runtime_env(), session.config())?;
        let mut files = sample.files(|name| is_named_for(table.format.stock(), name));
        if !session.config().collect_statistics() {
            files.clear();
        }
        let of_file = async |file| {
            let file = store.pin(file);
            table.format.statistics(session, &file, file_schema).await
        };
        let statistics = join_all(files.iter().map(of_file)).await;
        let (sizes, statistics): (Vec<_>, Vec<_>) = (files.iter().zip(statistics))
            .filter_map(|(file, statistics)| Some((file.size as f64, statistics.ok()?)))
            .unzip();
        let sampled = Statistics::try_merge_iter(&statistics, file_schema);
        Ok(Self {
            fanouts: (0..layout.grammar.depth())
                .map(|level| sample.fanout(level))
                .collect(),
            values: values.collect(),
            files_per_partition: sample.files_per_partition(),
            bytes_per_partition: sample.bytes_per_partition(),
            sampled: sampled.unwrap_or_else(|_| Statistics::new_unknown(file_schema)),
            sampled_bytes: sizes.iter().sum(),
        })
    }

    /// The estimates for a scan with `filters` on its partition columns. None is `Exact`.
    pub(super) fn after(&self, filters: &[PhysicalExprRef]) -> ScanEstimate {
        let mut partitions: f64 = self.fanouts.iter().product();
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
        let sizes = |at: usize| {
            let partitions: f64 = self.fanouts[at + 1..].iter().product();
            (
                self.fanouts[at].ceil() as usize,
                (partitions * self.files_per_partition).ceil() as usize,
            )
        };
        ScanEstimate {
            statistics: Arc::new(statistics),
            files: (partitions * self.files_per_partition).round() as usize,
            bytes: bytes as usize,
            sizes: (0..self.fanouts.len()).map(sizes).collect(),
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
