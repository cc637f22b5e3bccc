//! What a statement decides about its write.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::TaskContext;
use object_store::path::Path;

use super::commit::Replacement;
use crate::index::Snapshot;
use crate::io::Location;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Verb {
    Insert,
    Overwrite,
    Delete,
    Copy,
}

impl Verb {
    /// The words for the statement in "Cannot … /lake/sales".
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Insert => "insert into",
            Self::Overwrite => "insert overwrite",
            Self::Delete => "delete from",
            Self::Copy => "copy to",
        }
    }
}

#[async_trait]
pub(super) trait Target: Debug + Send + Sync {
    /// A folder, a glob, or the one file to write.
    fn location(&self) -> &Location;

    fn verb(&self) -> Verb;

    /// The listing that scans of the same table must use.
    fn snapshot(&self) -> Option<&Arc<Snapshot>> {
        None
    }

    /// Whether the columns' types are those of the table's files, which new ones should keep.
    fn has_stored_types(&self) -> bool {
        false
    }

    /// The columns to store, and the partition columns. Fails for a row that may not be written.
    fn split(&self, rows: &RecordBatch) -> Result<(RecordBatch, Vec<ArrayRef>)>;

    /// The number of rows after which a partition gets another file.
    fn max_rows_per_file(&self, context: &TaskContext) -> usize {
        let options = &context.session_config().options().execution;
        options.soft_max_rows_per_output_file.into()
    }

    /// Starts one run of the statement.
    async fn begin(&self, context: &Arc<TaskContext>) -> Result<Arc<dyn Placement>>;

    /// Called after each run, however it went.
    fn end(&self) {}
}

/// Where the files of one run go.
#[async_trait]
pub(super) trait Placement: Send + Sync {
    /// The path of a further file, named by `stem`, for the partition of these `values`.
    async fn new_file(&self, values: &[ScalarValue], stem: &str) -> Result<Path>;

    /// The files that the new ones replace.
    async fn replacement(&self) -> Result<Replacement> {
        Ok(Replacement::default())
    }
}
