//! What the scan needs to know of a kind of table.
//!
//! ```text
//! FileIndex ── snapshot() ──▶ FileSet ── root() ──▶ Partition ── files(filter) ──▶ the files to read
//!  a table                   one version            all of it, or a part of it
//! ```
//!
//! The scan knows no directory or log, and an index reads no row.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, ScalarValue, not_impl_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use futures::stream::BoxStream;

use super::estimate::Estimate;
use super::metadata::TableMetadata;
use super::partition_filter::PartitionFilter;
use crate::error::ErrorKind;
use crate::io::PinnedFile;
use crate::keys::Bounds;
use crate::metrics::ScanMetrics;

/// Files, a page at a time, as an index finds them.
pub(crate) type FilePages = BoxStream<'static, Result<Vec<PartitionedFile>>>;

/// An earlier state of a table that keeps its history, as Delta and Iceberg tables do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableVersion {
    /// The version with this number, as in `t VERSION AS OF 3`. In Iceberg it is a snapshot's id.
    Number(u64),
    /// The last version that was committed at or before this time, as in `t TIMESTAMP AS OF '…'`.
    At(SystemTime),
}

/// A kind of table: whatever says which files a table has.
#[async_trait]
pub(crate) trait FileIndex: Any + Debug + Send + Sync {
    /// The table as it was opened. This never changes.
    fn metadata(&self) -> &Arc<TableMetadata>;

    /// The files for the statement that `session` is planning.
    ///
    /// An index with versions must give one statement the same version each time that it asks. Work
    /// that join keys could save must wait for [`Partition::files`].
    async fn snapshot(self: Arc<Self>, session: &dyn Session) -> Result<Arc<dyn FileSet>>;

    /// The table opened again, if it is now known to have other columns.
    async fn reopen(&self, session: &dyn Session) -> Result<Option<Arc<dyn FileIndex>>>;

    /// The table as it was at `version`, with the columns that it had then.
    async fn at_version(
        &self,
        _session: &dyn Session,
        _version: TableVersion,
    ) -> Result<Arc<dyn FileIndex>> {
        let location = &self.metadata().location;
        let cause = not_impl_datafusion_err!(
            "{location} keeps no history, which VERSION AS OF and TIMESTAMP AS OF need"
        );
        Err(ErrorKind::Unsupported.at(location, cause))
    }

    /// What follows the table's location in the error that refuses a write.
    fn why_read_only(&self) -> &'static str {
        "is read-only"
    }
}

/// A table's files, as one statement sees them.
#[async_trait]
pub(crate) trait FileSet: Any + Debug + Send + Sync {
    /// How these files are read. It may differ from the index's, if the table has changed.
    fn metadata(&self) -> &Arc<TableMetadata>;

    /// The table's size. It only chooses among plans, so it may be wrong.
    fn estimate(&self) -> &Estimate;

    /// Whether the index keeps statistics of its files, as a table format's log does.
    fn has_bounds(&self) -> bool {
        false
    }

    /// What the index itself knows of a stored `column` in each of some of its `files`. In doubt,
    /// a bound must be left unknown.
    fn bounds(&self, _column: usize, _files: &[PartitionedFile]) -> Option<Bounds> {
        None
    }

    /// The share of the table, from 0 to 1, that a few keys of a stored `column` are likely to skip.
    fn clustering(&self, column: usize) -> f64;

    /// Whether the files are partitioned by a function of a stored `column`, such as its day.
    fn is_partitioned_by(&self, _column: usize) -> bool {
        false
    }

    /// Begins one scan, and returns the whole table as a partition with no values.
    ///
    /// It runs while the join keys are collected, so it may fetch what it would need whatever they are.
    async fn root(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn Partition>>;

    /// A named fact for `EXPLAIN`, such as the version.
    fn describe(&self) -> Option<(&'static str, String)>;

    /// Adds the path of a `file` that could not be read to `error`, with any advice.
    fn explain_failure(&self, file: &PinnedFile, error: DataFusionError) -> DataFusionError;
}

/// What an index is told about one run of a scan.
pub(crate) struct ScanRequest {
    /// Whether the scan waits for join keys, and will then ask the root for all its surviving files.
    pub(crate) waits_for_keys: bool,
    /// Whether a limit may end the scan before it has all the files.
    pub(crate) has_limit: bool,
    pub(crate) metrics: Arc<ScanMetrics>,
    pub(crate) context: Arc<TaskContext>,
}

/// The files that share the values of the first few partition columns: all of `year=2024`, say.
#[async_trait]
pub(crate) trait Partition: Send + Sync {
    /// The values of the first partition columns. The whole table has none.
    fn values(&self) -> &[ScalarValue] {
        &[]
    }

    /// The parts one level down that `filter` keeps. A top-n uses them to visit only the first few.
    ///
    /// All parts at one depth have equally many values. It is never called once all values are known.
    async fn children(&self, filter: &Arc<PartitionFilter>) -> Result<Vec<Arc<dyn Partition>>>;

    /// Each file whose values `filter` keeps, once, in any order, and no other file.
    ///
    /// It may leave out a file with no row in the filter's [`domain`](PartitionFilter::domain) of a stored column.
    /// The scan does not test the values again. Dropping the stream must stop the work.
    fn files(&self, filter: &Arc<PartitionFilter>) -> FilePages;
}
