//! A Delta table as a [`FileIndex`].

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use tokio::sync::OnceCell;

use super::files::DeltaFiles;
use super::log::Log;
use super::version::Version;
use crate::index::common::{FileIndex, TableVersion};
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
        let follows = Follows::OneVersion(version, OnceCell::new());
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
    OneVersion(Arc<Version>, OnceCell<Arc<DeltaFiles>>),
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
                let read = || DeltaFiles::read(session, Arc::clone(version), None);
                Arc::clone(files.get_or_try_init(read).await?) as _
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

    fn begin(self: Arc<Self>, _: Intent, _: KeyOrigins) -> Result<Arc<dyn Transaction>> {
        refuse(
            &self.metadata,
            "is a Delta Lake table. Only a writer of that format may change it",
        )
    }
}
