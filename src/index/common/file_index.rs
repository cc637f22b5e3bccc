//! The trait that makes a kind of table.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::{Result, ScalarValue, not_impl_datafusion_err};

use super::transaction::{Intent, KeyOrigins, Transaction};
use crate::error::ErrorKind;
use crate::scan::{FileSet, TableMetadata};

/// An earlier state of a table that keeps its history, as Delta and Iceberg tables do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableVersion {
    /// The version with this number, as in `t VERSION AS OF 3`. In Iceberg it is a snapshot's id.
    Number(u64),
    /// The last version that was committed at or before this time, as in `t TIMESTAMP AS OF '…'`.
    At(SystemTime),
}

/// What a table format's own records can tell of its table.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Inquiry {
    History,
    Partitions,
}

impl Inquiry {
    /// The columns of every history.
    #[cfg(any(feature = "delta", feature = "iceberg"))]
    pub(crate) fn history() -> Schema {
        Schema::new(vec![
            Field::new("version", DataType::Int64, true),
            Field::new("committed_at", Self::time(), true),
            Field::new("operation", DataType::Utf8, true),
            Field::new("is_current", DataType::Boolean, true),
            Field::new("names", DataType::Utf8, true),
        ])
    }

    pub(crate) fn time() -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
    }

    /// The column for a total beside the partition `keys`, one of which may have its name.
    pub(crate) fn total(name: &str, data_type: DataType, keys: &Schema) -> Field {
        let prefix = if keys.fields().find(name).is_some() {
            "partition_"
        } else {
            ""
        };
        Field::new(format!("{prefix}{name}"), data_type, true)
    }
}

/// A kind of table: whatever says which files a table has.
///
/// [`PartitionedListingTable::from_index`](crate::PartitionedListingTable::from_index) makes a table of it. The
/// hidden methods are for this crate's own indexes, and may change in any release.
#[async_trait]
#[expect(private_interfaces)]
pub trait FileIndex: Debug + Send + Sync {
    /// The table as it was opened. This never changes.
    fn metadata(&self) -> &Arc<TableMetadata>;

    /// The files for the statement that `session` is planning.
    ///
    /// It is called for each scan. An index with versions should give all scans of one statement the same one.
    /// Work that join keys could save belongs in [`Partition::files`](crate::Partition::files).
    async fn file_set(self: Arc<Self>, session: &dyn Session) -> Result<Arc<dyn FileSet>>;

    /// The table opened again, if it is now known to have other columns. It is asked before each statement.
    async fn reopen(&self, _session: &dyn Session) -> Result<Option<Arc<dyn FileIndex>>> {
        Ok(None)
    }

    /// The table as it was at `version`, with the columns that it had then.
    async fn at_version(
        &self,
        _session: &dyn Session,
        _version: TableVersion,
    ) -> Result<Arc<dyn FileIndex>> {
        let reason = "keeps no history, which VERSION AS OF and TIMESTAMP AS OF need";
        refuse(self.metadata(), reason)
    }

    /// The table at the tag or branch `name`, or else at the version that it spells.
    #[doc(hidden)]
    async fn at_reference(&self, session: &dyn Session, name: &str) -> Result<Arc<dyn FileIndex>> {
        match name.parse() {
            Ok(number) => self.at_version(session, TableVersion::Number(number)).await,
            Err(_) => refuse(
                self.metadata(),
                &format!(
                    "has no tags or branches. VERSION AS OF takes the number of a version, not '{name}'"
                ),
            ),
        }
    }

    /// The columns of the answer to an `inquiry`, if the index has one.
    #[doc(hidden)]
    fn columns_for(&self, _inquiry: Inquiry) -> Option<Schema> {
        None
    }

    /// The rows of that answer, whose values are then cast to those columns.
    #[doc(hidden)]
    async fn answer(
        &self,
        _session: &dyn Session,
        _inquiry: Inquiry,
    ) -> Result<Vec<Vec<ScalarValue>>> {
        Ok(vec![])
    }

    /// Whether the table is all the data files below its root, and no others.
    #[doc(hidden)]
    fn is_plain_files(&self) -> bool {
        false
    }

    /// Begins a write. It asks nothing of the store, since the statement may only be explained.
    #[doc(hidden)]
    fn begin(
        self: Arc<Self>,
        _intent: Intent,
        _origins: KeyOrigins,
    ) -> Result<Arc<dyn Transaction>> {
        refuse(self.metadata(), "is read-only")
    }
}

/// Refuses a statement, for a `reason` that follows the table's location.
pub(crate) fn refuse<T>(table: &TableMetadata, reason: &str) -> Result<T> {
    let cause = not_impl_datafusion_err!("{} {reason}", table.location);
    Err(ErrorKind::Unsupported.at(&table.location, cause))
}
