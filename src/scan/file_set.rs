//! What the scan needs to know of a table's files.
//!
//! The scan knows no directory or log, and an index reads no row.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;

use super::estimate::Estimate;
use super::metadata::TableMetadata;
use super::partition::Partition;
use crate::io::PinnedFile;
use crate::keys::Bounds;
use crate::metrics::ScanMetrics;

/// One version of a table's files.
///
/// The hidden methods let this crate's own indexes do less work than the defaults. They may change in any release.
#[async_trait]
#[expect(private_interfaces)]
pub trait FileSet: Any + Debug + Send + Sync {
    /// How these files are read. A query fails if its columns differ from those of the index.
    fn metadata(&self) -> &Arc<TableMetadata>;

    /// The table's size. It only chooses among plans, so it may be wrong.
    fn estimate(&self) -> &Estimate;

    /// Begins one scan, and returns the whole table as a partition with no values.
    ///
    /// It runs while the join keys are collected, so it may fetch what it would need whatever they are.
    async fn root(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn Partition>>;

    /// A named fact for `EXPLAIN`, such as the version.
    fn describe(&self) -> Option<(&'static str, String)> {
        None
    }

    /// Whether the index keeps statistics of its files, as a table format's log does.
    #[doc(hidden)]
    fn has_bounds(&self) -> bool {
        !self.estimate().bounded_files.is_empty()
    }

    /// The range of a stored `column` in each of the `files`. In doubt, a bound must be left unknown.
    #[doc(hidden)]
    fn bounds(&self, column: usize, files: &[PartitionedFile]) -> Option<Bounds> {
        let data_type = self
            .metadata()
            .schema
            .file_schema()
            .field(column)
            .data_type();
        let statistics = Vec::from_iter(files.iter().map(|file| file.statistics.as_deref()));
        self.has_bounds()
            .then(|| Bounds::of_column(column, data_type, &statistics))?
    }

    /// The share of the table, from 0 to 1, that a few keys of a stored `column` are likely to skip.
    #[doc(hidden)]
    fn clustering(&self, column: usize) -> f64 {
        let estimate = self.estimate();
        estimate.clustering(self.bounds(column, &estimate.bounded_files))
    }

    /// Whether the files are partitioned by a function of a stored `column`, such as its day.
    #[doc(hidden)]
    fn is_partitioned_by(&self, _column: usize) -> bool {
        false
    }

    /// Whether writers are known to record wrong sizes. A file that fails to open is then tried with its store's.
    #[doc(hidden)]
    fn may_misstate_sizes(&self) -> bool {
        false
    }

    /// Adds the path of a `file` that could not be read to `error`, with any advice.
    #[doc(hidden)]
    fn explain_failure(&self, file: &PinnedFile, error: DataFusionError) -> DataFusionError {
        self.metadata().explain_failure(file, error)
    }
}

/// What an index is told about one run of a scan.
#[derive(Debug)]
pub struct ScanRequest {
    /// The stores and settings of the running query.
    pub context: Arc<TaskContext>,
    /// Whether the scan waits for join keys, and will then ask the root for all its surviving files.
    pub(crate) waits_for_keys: bool,
    /// Whether a limit may end the scan before it has all the files.
    pub(crate) has_limit: bool,
    pub(crate) metrics: Arc<ScanMetrics>,
}
