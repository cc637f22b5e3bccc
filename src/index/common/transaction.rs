//! What a write needs of a kind of table: the files that it has read, new files, and one commit.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::Count;
use object_store::ObjectStore;
use object_store::path::Path;

use crate::scan::FileSet;

/// What a write does to the files that a table has already.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    /// It leaves them alone.
    Insert,
    /// It removes those of each partition that gets a new file.
    Overwrite,
    /// It names the ones to remove, among those that it has read.
    Delete,
    /// It fails if a folder has any, and replaces a single file.
    Copy,
}

impl Intent {
    /// The words for the statement in "Cannot … /lake/sales".
    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::Insert => "insert into",
            Self::Overwrite => "insert overwrite",
            Self::Delete => "delete from",
            Self::Copy => "copy to",
        }
    }
}

/// For each partition column of text, the type that a statement's values had before they became text.
pub(crate) type KeyOrigins = Vec<Option<DataType>>;

/// One write, which takes effect whole or not at all. Its methods are called in the order in which they stand.
#[async_trait]
pub(crate) trait Transaction: Debug + Send + Sync {
    /// A name that no other write has.
    fn id(&self) -> String;

    /// What a scan of the statement must read in place of the `scanned` files, if those are the table's.
    /// That lets the commit tell whether another write has changed them since.
    fn files_to_read(&self, scanned: &dyn FileSet) -> Option<Arc<dyn FileSet>>;

    /// Checks that the write is allowed, and returns the store for its new files. It changes nothing, so it can
    /// be dropped at any point.
    async fn prepare(
        &self,
        context: &Arc<TaskContext>,
        bytes_written: Count,
    ) -> Result<Arc<dyn ObjectStore>>;

    /// Announces the write to others. It is never dropped halfway, and if it succeeds, [`Self::end`] is called.
    async fn start(&self) -> Result<()>;

    /// The path of a further file, for the partition of these `values`.
    async fn new_file(&self, values: &[ScalarValue]) -> Result<Path>;

    /// Has the commit remove the files at these `paths`, which a scan has read. Returns those that hold the
    /// table's rows. Any others stay.
    async fn remove(&self, paths: &[&str]) -> Result<Vec<PartitionedFile>>;

    /// Commits if every file was `written`, and otherwise takes the new files back.
    async fn end(&self, written: Result<()>) -> Result<()>;
}
