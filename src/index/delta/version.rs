//! One version of a table: its columns, and where in the log its files are to be found.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use delta_kernel::history_manager::{HistoryCommitType, latest_version_as_of};
use delta_kernel::table_features::Operation;
use delta_kernel::{Snapshot, SnapshotRef};
use futures::future::join;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::kernel::{Kernel, root_url};
use super::log_store::Listed;
use super::schema::table_metadata;
use super::statistics::logged_bounds;
use crate::index::common::TableVersion;
use crate::io::{FileVersion, Location};
use crate::keys::Bounds;
use crate::scan::TableMetadata;

#[derive(Debug)]
pub(super) struct Version {
    pub(super) snapshot: SnapshotRef,
    pub(super) metadata: Arc<TableMetadata>,
    /// Shared by the versions that were read by following one log. Only their files build on each other.
    pub(super) listed: Listed,
    /// The file of the log that made this version.
    commit: Option<ObjectMeta>,
}

impl Version {
    /// Reads the log from its last checkpoint, for the version `at` or else the newest.
    pub(super) async fn read(
        session: &dyn Session,
        location: &Location,
        at: Option<TableVersion>,
    ) -> Result<Arc<Self>> {
        let (root, listed) = (root_url(location), Listed::default());
        let kernel = Kernel::try_new(location, &listed, session)?;
        let snapshot = kernel.call(move |engine| {
            let number = match at {
                None => return Snapshot::builder_for(&root).build(engine),
                Some(TableVersion::Number(number)) => number,
                Some(TableVersion::At(time)) => {
                    let newest = Snapshot::builder_for(&root).build(engine)?;
                    latest_version_as_of(
                        &newest,
                        engine,
                        millis(time),
                        HistoryCommitType::Recreatable,
                    )?
                    .version
                }
            };
            Snapshot::builder_for(&root)
                .at_version(number)
                .build(engine)
        });
        let snapshot = snapshot.await.map_err(|error| match at {
            Some(TableVersion::Number(number)) => {
                error.context(format!("Cannot go to version {number}"))
            }
            _ => error,
        });
        Self::try_new(snapshot?, location, listed, &kernel, session)
    }

    /// The newest version, from the part of the log that follows this one.
    ///
    /// A table may have been removed and written anew, and its commits would then be applied to the old
    /// one's files. So if this version's own commit is no longer there, the log is read from the start.
    pub(super) async fn newest(self: &Arc<Self>, session: &dyn Session) -> Result<Arc<Self>> {
        let (location, known) = (&self.metadata.location, Arc::clone(&self.snapshot));
        let kernel = self.kernel(session)?;
        let store = location.store(session.runtime_env())?;
        let is_same_log = async {
            let commit = self.commit.as_ref()?;
            let now = store.head(&commit.location).await.ok()?;
            Some(FileVersion::of(commit, location).is_that_of(&now, location))
        };
        let next = kernel.call(move |engine| Snapshot::builder_from(known).build(engine));
        match join(is_same_log, next).await {
            // After a new checkpoint, the commits before it may be cleaned up at any time.
            (Some(true), Ok(next)) if extent(&next) == extent(&self.snapshot) => {
                Ok(Arc::clone(self))
            }
            (Some(true), Ok(next)) => {
                Self::try_new(next, location, Arc::clone(&self.listed), &kernel, session)
            }
            _ => Self::read(session, location, None).await,
        }
    }

    /// What the log says of a stored `column` in each of `files`.
    pub(super) fn bounds<'a>(
        &self,
        column: usize,
        files: impl Iterator<Item = &'a PartitionedFile>,
    ) -> Option<Bounds> {
        let field = self.metadata.schema.file_schema().field(column);
        let schema = self.snapshot.schema();
        let mode = self.snapshot.table_configuration().column_mapping_mode();
        logged_bounds(
            schema.field(field.name())?.physical_name(mode),
            field.data_type(),
            files,
        )
    }

    pub(super) fn kernel(&self, session: &dyn Session) -> Result<Kernel> {
        Kernel::try_new(&self.metadata.location, &self.listed, session)
    }

    fn try_new(
        snapshot: SnapshotRef,
        location: &Location,
        listed: Listed,
        kernel: &Kernel,
        session: &dyn Session,
    ) -> Result<Arc<Self>> {
        let checked = snapshot
            .table_configuration()
            .ensure_operation_supported(Operation::Scan);
        checked.map_err(|error| kernel.failed(error))?;
        let commit = {
            let (name, mut files) = (format!("{:020}.", snapshot.version()), listed.files.lock());
            // Files before the checkpoint are never read again.
            let first = format!(
                "{:020}",
                snapshot.log_segment().checkpoint_version.unwrap_or(0)
            );
            files.retain(|path, _| path.filename().is_some_and(|name| name >= first.as_str()));
            let is_commit = |file: &&ObjectMeta| {
                file.location
                    .filename()
                    .is_some_and(|n| n.starts_with(&name))
            };
            files.values().rfind(is_commit).cloned()
        };
        Ok(Arc::new(Self {
            metadata: Arc::new(table_metadata(&snapshot, location, session)?),
            snapshot,
            listed,
            commit,
        }))
    }
}

/// The first and the last version whose files in the log make up `snapshot`.
fn extent(snapshot: &Snapshot) -> (Option<u64>, u64) {
    (
        snapshot.log_segment().checkpoint_version,
        snapshot.version(),
    )
}

fn millis(time: SystemTime) -> i64 {
    let since = time.duration_since(UNIX_EPOCH);
    since.map_or(-1, |since| since.as_millis().try_into().unwrap_or(i64::MAX))
}
