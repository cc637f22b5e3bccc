//! What a write needs of a kind of table: the files that it has read, new files, and one commit.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::Count;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};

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
    /// The same, and it adds the changed rows.
    Update,
    /// The same, and it may add rows because the table lacks them.
    Merge,
    /// It fails if a folder has any, and replaces a single file.
    Copy,
    /// It is a `COPY` that removes them all.
    Replace,
}

impl Intent {
    /// Whether the write's input names the rows that go, by their ids.
    pub(crate) fn changes_rows(self) -> bool {
        matches!(self, Self::Delete | Self::Update | Self::Merge)
    }

    /// Whether it removes files that it has not read.
    pub(crate) fn overwrites(self) -> bool {
        matches!(self, Self::Overwrite | Self::Replace)
    }

    /// The words for the statement in "Cannot … /lake/sales".
    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::Insert => "insert into",
            Self::Overwrite => "insert overwrite",
            Self::Delete => "delete from",
            Self::Update => "update",
            Self::Merge => "merge into",
            Self::Copy | Self::Replace => "copy to",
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

    /// Whether the `scanned` files may be the table's own, under whatever name.
    fn owns(&self, scanned: &dyn FileSet) -> bool;

    /// What a scan of the statement must read in place of the `scanned` files, if anything. That lets the commit tell
    /// whether another write has changed them since. Fails if no write should rely on them.
    fn files_to_read(&self, scanned: &dyn FileSet) -> Result<Option<Arc<dyn FileSet>>>;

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

    /// Has an overwrite remove the files of the partition of these `values`, even if it gets no new one.
    async fn clear_partition(&self, values: &[ScalarValue]) -> Result<()>;

    /// Has the commit remove the files at these `paths`, which a scan has read. Returns those that hold the
    /// table's rows. Any others stay.
    async fn remove(&self, paths: &[&str]) -> Result<Vec<PartitionedFile>>;

    /// The path of a file for the spared rows of the `original`. The format needs the `mark` in its name.
    fn copy_of(&self, original: &Path, mark: &str) -> Result<Path>;

    /// If the write would leave the table no file, one of those that it removes. A copy of that without rows keeps the columns.
    async fn last_file(&self) -> Result<Option<ObjectMeta>>;

    /// Commits if every file was `written`, and otherwise takes the new files back.
    async fn end(&self, written: Result<()>) -> Result<()>;
}
