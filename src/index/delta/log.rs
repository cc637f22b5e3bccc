//! What a session knows of one table's log, under whichever names its statements use the table.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use tokio::sync::Mutex;

use super::files::DeltaFiles;
use super::version::Version;
use crate::index::common::PerStatement;
use crate::io::Location;

/// The logs that are kept after their last table has gone, as that of a path does after each statement.
const UNUSED_LOGS: usize = 8;

/// A session's logs, the most recently opened last.
#[derive(Debug, Default)]
pub(crate) struct DeltaLogs(parking_lot::Mutex<Vec<Arc<Log>>>);

#[derive(Debug)]
pub(super) struct Log {
    location: Location,
    versions: PerStatement<Arc<Version>>,
    /// The files of the version that was scanned last.
    files: Mutex<Option<Arc<DeltaFiles>>>,
}

impl Log {
    pub(super) fn of(session: &dyn Session, location: Location) -> Arc<Self> {
        let logs = session
            .config()
            .get_extension::<DeltaLogs>()
            .unwrap_or_default();
        let mut logs = logs.0.lock();
        let place = |location: &Location| (location.url().object_store(), location.root().clone());
        let log = match logs
            .iter()
            .position(|log| place(&log.location) == place(&location))
        {
            Some(at) => logs.remove(at),
            None => Arc::new(Self {
                location,
                versions: PerStatement::new(),
                files: Mutex::default(),
            }),
        };
        let is_unused = |log: &Arc<Self>| Arc::strong_count(log) == 1;
        if logs.iter().filter(|log| is_unused(log)).count() >= UNUSED_LOGS
            && let Some(oldest) = logs.iter().position(is_unused)
        {
            logs.remove(oldest);
        }
        logs.push(Arc::clone(&log));
        log
    }

    /// The version that was the newest when the statement of `session` first asked.
    pub(super) async fn version(&self, session: &dyn Session) -> Result<Arc<Version>> {
        let newest = |last: Option<Arc<Version>>| async move {
            match last {
                Some(last) => last.newest(session).await,
                None => Version::read(session, &self.location, None).await,
            }
        };
        self.versions.get(session, newest).await
    }

    pub(super) async fn files(&self, session: &dyn Session) -> Result<Arc<DeltaFiles>> {
        let version = self.version(session).await?;
        let mut last = self.files.lock().await;
        let files = DeltaFiles::read(session, version, last.as_ref()).await?;
        Ok(Arc::clone(last.insert(files)))
    }
}
