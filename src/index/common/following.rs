//! A table whose definition is looked up for each statement: in a catalog, or in an Iceberg table's folder.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;

use super::file_index::{FileIndex, TableVersion, refuse};
use super::per_statement::PerStatement;
use super::transaction::{Intent, KeyOrigins, Transaction};
use crate::scan::{FileSet, TableMetadata};

/// Where a table's definition is kept.
#[async_trait]
pub(crate) trait Definitions: Debug + Send + Sync + 'static {
    type Definition: Debug + PartialEq + Send + Sync;

    /// The end of the sentence that refuses a write.
    const WHY_READ_ONLY: &'static str;

    async fn current(&self, session: &dyn Session) -> Result<Self::Definition>;

    async fn open(
        &self,
        definition: &Self::Definition,
        session: &dyn Session,
    ) -> Result<Arc<dyn FileIndex>>;
}

type Version<D> = (Arc<<D as Definitions>::Definition>, Arc<dyn FileIndex>);

/// What a session knows of one such table.
#[derive(Debug)]
pub(crate) struct Followed<D: Definitions> {
    definitions: D,
    versions: PerStatement<Version<D>>,
}

impl<D: Definitions> Followed<D> {
    pub(crate) fn new(definitions: D) -> Arc<Self> {
        Arc::new(Self {
            definitions,
            versions: PerStatement::new(),
        })
    }

    /// The table as the statement of `session` sees it. Later statements see it as it is then.
    pub(crate) async fn index(
        self: &Arc<Self>,
        session: &dyn Session,
    ) -> Result<Arc<dyn FileIndex>> {
        let (followed, opened) = (Arc::clone(self), self.version(session).await?.1);
        Ok(Arc::new(FollowingIndex { followed, opened }))
    }

    async fn version(&self, session: &dyn Session) -> Result<Version<D>> {
        let look_up = |last: Option<Version<D>>| async move {
            let definition = self.definitions.current(session).await?;
            let index = match last.filter(|(known, _)| **known == definition) {
                Some((_, index)) => index.reopen(session).await?.unwrap_or(index),
                None => self.definitions.open(&definition, session).await?,
            };
            Ok((Arc::new(definition), index))
        };
        self.versions.get(session, look_up).await
    }
}

#[derive(Debug)]
struct FollowingIndex<D: Definitions> {
    followed: Arc<Followed<D>>,
    opened: Arc<dyn FileIndex>,
}

#[async_trait]
impl<D: Definitions> FileIndex for FollowingIndex<D> {
    fn metadata(&self) -> &Arc<TableMetadata> {
        self.opened.metadata()
    }

    async fn file_set(self: Arc<Self>, session: &dyn Session) -> Result<Arc<dyn FileSet>> {
        let (_, index) = self.followed.version(session).await?;
        index.file_set(session).await
    }

    async fn reopen(&self, session: &dyn Session) -> Result<Option<Arc<dyn FileIndex>>> {
        let newest = self.followed.index(session).await?;
        Ok((!newest.metadata().has_columns_of(self.metadata())).then_some(newest))
    }

    async fn at_version(
        &self,
        session: &dyn Session,
        version: TableVersion,
    ) -> Result<Arc<dyn FileIndex>> {
        let (_, index) = self.followed.version(session).await?;
        index.at_version(session, version).await
    }

    fn begin(self: Arc<Self>, _: Intent, _: KeyOrigins) -> Result<Arc<dyn Transaction>> {
        refuse(self.metadata(), D::WHY_READ_ONLY)
    }
}
