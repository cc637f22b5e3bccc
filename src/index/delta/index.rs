//! A Delta table as a [`FileIndex`].

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::{Result, ScalarValue};
use tokio::sync::Mutex;

use super::files::DeltaFiles;
use super::history::history;
use super::log::Log;
use super::version::Version;
use crate::index::common::{FileIndex, Inquiry, TableVersion};
use crate::index::common::{Intent, KeyOrigins, Transaction, refuse};
use crate::io::Location;
use crate::scan::{FileSet, TableMetadata};

pub(crate) async fn open(
    session: &dyn Session,
    location: Location,
    at: Option<TableVersion>,
) -> Result<Arc<dyn FileIndex>> {
    if at.is_some() {
        let version = Version::read(session, &location, at).await?;
        let metadata = Arc::clone(&version.metadata);
        let follows = Follows::OneVersion(version, Mutex::default());
        return Ok(Arc::new(DeltaIndex { metadata, follows }));
    }
    let log = Log::of(session, location);
    let metadata = Arc::clone(&log.version(session).await?.metadata);
    let follows = Follows::Newest(log);
    Ok(Arc::new(DeltaIndex { metadata, follows }))
}

#[derive(Debug)]
struct DeltaIndex {
    metadata: Arc<TableMetadata>,
    follows: Follows,
}

#[derive(Debug)]
enum Follows {
    Newest(Arc<Log>),
    OneVersion(Arc<Version>, Mutex<Option<Arc<DeltaFiles>>>),
}

#[async_trait]
impl FileIndex for DeltaIndex {
    fn metadata(&self) -> &Arc<TableMetadata> {
        &self.metadata
    }

    async fn file_set(self: Arc<Self>, session: &dyn Session) -> Result<Arc<dyn FileSet>> {
        Ok(match &self.follows {
            Follows::Newest(log) => log.files(session).await?,
            Follows::OneVersion(version, files) => {
                let mut last = files.lock().await;
                let files = DeltaFiles::read(session, Arc::clone(version), last.as_ref()).await?;
                Arc::clone(last.insert(files)) as _
            }
        })
    }

    async fn reopen(&self, session: &dyn Session) -> Result<Option<Arc<dyn FileIndex>>> {
        let Follows::Newest(log) = &self.follows else {
            return Ok(None);
        };
        let metadata = Arc::clone(&log.version(session).await?.metadata);
        let has_changed = !metadata.has_columns_of(&self.metadata);
        let follows = Follows::Newest(Arc::clone(log));
        Ok(has_changed.then(|| Arc::new(Self { metadata, follows }) as _))
    }

    async fn at_version(
        &self,
        session: &dyn Session,
        version: TableVersion,
    ) -> Result<Arc<dyn FileIndex>> {
        open(session, self.metadata.location.clone(), Some(version)).await
    }

    fn columns_for(&self, inquiry: Inquiry) -> Option<Schema> {
        (inquiry == Inquiry::History).then(Inquiry::history)
    }

    async fn answer(
        &self,
        session: &dyn Session,
        _history: Inquiry,
    ) -> Result<Vec<Vec<ScalarValue>>> {
        let version = match &self.follows {
            Follows::Newest(log) => log.version(session).await?,
            Follows::OneVersion(version, _) => Arc::clone(version),
        };
        history(&self.metadata.location, version.snapshot.version(), session).await
    }

    fn begin(self: Arc<Self>, _: Intent, _: KeyOrigins) -> Result<Arc<dyn Transaction>> {
        refuse(
            &self.metadata,
            "is a Delta Lake table. Only a writer of that format may change it",
        )
    }
}
