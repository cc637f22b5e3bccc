//! A table whose definition is looked up for each statement: in a catalog, or in an Iceberg table's folder.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::{Result, ScalarValue, plan_err};

use super::file_index::{FileIndex, Inquiry, TableVersion, refuse};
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
    current: PerStatement<Arc<D::Definition>>,
    versions: PerStatement<Version<D>>,
}

impl<D: Definitions> Followed<D> {
    pub(crate) fn new(definitions: D) -> Arc<Self> {
        Arc::new(Self {
            definitions,
            current: PerStatement::new(),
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

    /// The definition, which is looked up once for each statement.
    pub(crate) async fn definition(&self, session: &dyn Session) -> Result<Arc<D::Definition>> {
        let look_up = |_| async { self.definitions.current(session).await.map(Arc::new) };
        self.current.get(session, look_up).await
    }

    async fn version(&self, session: &dyn Session) -> Result<Version<D>> {
        let look_up = |last: Option<Version<D>>| async move {
            let definition = self.definition(session).await?;
            let index = match last.filter(|(known, _)| *known == definition) {
                Some((_, index)) => index.reopen(session).await?.unwrap_or(index),
                None => self.definitions.open(&definition, session).await?,
            };
            Ok((definition, index))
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
        let is_alike = newest.metadata().has_columns_of(self.metadata())
            && newest.columns_for(Inquiry::Partitions) == self.columns_for(Inquiry::Partitions);
        Ok((!is_alike).then_some(newest))
    }

    async fn at_version(
        &self,
        session: &dyn Session,
        version: TableVersion,
    ) -> Result<Arc<dyn FileIndex>> {
        let (_, index) = self.followed.version(session).await?;
        index.at_version(session, version).await
    }

    async fn at_reference(&self, session: &dyn Session, name: &str) -> Result<Arc<dyn FileIndex>> {
        let (_, index) = self.followed.version(session).await?;
        index.at_reference(session, name).await
    }

    fn columns_for(&self, inquiry: Inquiry) -> Option<Schema> {
        self.opened.columns_for(inquiry)
    }

    async fn answer(
        &self,
        session: &dyn Session,
        inquiry: Inquiry,
    ) -> Result<Vec<Vec<ScalarValue>>> {
        let (_, index) = self.followed.version(session).await?;
        if index.columns_for(inquiry) != self.columns_for(inquiry) {
            return plan_err!(
                "The partitioning of {} has changed. Open it again",
                self.metadata().location
            );
        }
        index.answer(session, inquiry).await
    }

    fn begin(self: Arc<Self>, _: Intent, _: KeyOrigins) -> Result<Arc<dyn Transaction>> {
        refuse(self.metadata(), D::WHY_READ_ONLY)
    }
}
