//! What a statement decides about its write.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::TaskContext;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::layout::{Location, Snapshot};

#[async_trait]
pub(super) trait Target: Debug + Send + Sync {
    fn location(&self) -> &Location;

    /// The words for the statement in "Cannot … /lake/sales".
    fn verb(&self) -> &'static str;

    /// The listing that scans of the same table must use.
    fn snapshot(&self) -> Option<&Arc<Snapshot>> {
        None
    }

    /// The columns to store, and the partition columns. Fails for a row that may not be written.
    fn split(&self, rows: &RecordBatch) -> Result<(RecordBatch, Vec<ArrayRef>)>;

    /// The number of rows after which a partition gets another file.
    fn max_rows_per_file(&self, context: &TaskContext) -> usize;

    /// Starts one run of the statement.
    async fn begin(&self, context: &TaskContext) -> Result<Arc<dyn Placement>>;

    /// Called after each run, however it went.
    fn end(&self) {}
}

/// Where the files of one run go.
#[async_trait]
pub(super) trait Placement: Send + Sync {
    /// The path of a further file for the partition of these `values`.
    async fn new_file(&self, values: &[ScalarValue]) -> Result<Path>;

    /// The files that the new ones replace.
    fn replaced(&self) -> Vec<ObjectMeta> {
        vec![]
    }
}
