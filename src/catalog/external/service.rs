//! What every kind of catalog does.

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use parking_lot::Mutex;

use super::terms::TableName;
use super::view::CatalogView;
use crate::error::{ErrorKind, TableError, with_path};
use crate::index::{Definitions, FileIndex, Followed};
use crate::plan::Provider;
use crate::table::PartitionedListingTable;

/// The longest that one call of a catalog may take, with all its retries.
pub(super) const DEADLINE: Duration = Duration::from_secs(25);

#[async_trait]
pub(super) trait Service: Debug + Send + Sync + 'static {
    type Definition: Debug + PartialEq + Send + Sync;

    async fn databases(&self) -> Result<Vec<String>>;

    async fn tables(&self, database: &str) -> Result<Vec<String>>;

    /// `None` if there is no such table or database.
    async fn definition(&self, name: &TableName) -> Result<Option<Self::Definition>>;

    /// The view that a definition stands for, unless it is a table's.
    fn view(_name: &TableName, _definition: &Self::Definition) -> Result<Option<CatalogView>> {
        Ok(None)
    }

    async fn open(
        self: Arc<Self>,
        name: &TableName,
        definition: &Self::Definition,
        session: &dyn Session,
    ) -> Result<Arc<dyn FileIndex>>;
}

/// The error for the catalog at `address`. The `kind` tells whether it is worth another try.
pub(super) fn catalog_error(
    address: &str,
    kind: io::ErrorKind,
    what: impl fmt::Display,
) -> DataFusionError {
    ErrorKind::Store.at(
        address,
        io::Error::new(kind, format!("The catalog at {address} {what}")).into(),
    )
}

pub(super) async fn within_deadline<T>(
    address: &str,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let silent = |_| {
        catalog_error(
            address,
            io::ErrorKind::TimedOut,
            format_args!("did not answer in {DEADLINE:?}"),
        )
    };
    tokio::time::timeout(DEADLINE, call).await.map_err(silent)?
}

/// A [`Service`] of any kind.
#[async_trait]
pub(super) trait Tables: Debug + Send + Sync {
    async fn databases(&self) -> Result<Vec<String>>;

    async fn names(&self, database: &str) -> Result<Vec<String>>;

    async fn open(&self, name: TableName, session: &dyn Session) -> Result<Option<Provider>>;
}

#[derive(Debug)]
pub(super) struct Connected<S: Service> {
    service: Arc<S>,
    followed: Mutex<HashMap<TableName, Arc<Followed<Entry<S>>>>>,
}

impl<S: Service> Connected<S> {
    pub(super) fn shared(service: S) -> Arc<dyn Tables> {
        Arc::new(Self {
            service: Arc::new(service),
            followed: Mutex::default(),
        })
    }
}

#[async_trait]
impl<S: Service> Tables for Connected<S> {
    async fn databases(&self) -> Result<Vec<String>> {
        self.service.databases().await
    }

    async fn names(&self, database: &str) -> Result<Vec<String>> {
        self.service.tables(database).await
    }

    async fn open(&self, name: TableName, session: &dyn Session) -> Result<Option<Provider>> {
        let follow = |name: &TableName| {
            Followed::new(Entry {
                service: Arc::clone(&self.service),
                name: name.clone(),
            })
        };
        let followed = Arc::clone(
            self.followed
                .lock()
                .entry(name.clone())
                .or_insert_with_key(follow),
        );
        let is_missing = |error: &TableError| {
            error.kind() == ErrorKind::TableNotFound && error.path() == name.to_string()
        };
        let definition = match followed.definition(session).await {
            Err(error) if TableError::of(&error).is_some_and(is_missing) => {
                self.followed.lock().remove(&name);
                return Ok(None);
            }
            definition => definition?,
        };
        Ok(Some(
            match S::view(&name, &definition).map_err(|error| cannot_open(&name, error))? {
                Some(view) => Arc::new(view),
                None => Arc::new(PartitionedListingTable::from_index(
                    followed.index(session).await?,
                )),
            },
        ))
    }
}

fn cannot_open(name: &TableName, error: DataFusionError) -> DataFusionError {
    with_path(error, name).context(format!("Cannot open {name}"))
}

#[derive(Debug)]
struct Entry<S> {
    service: Arc<S>,
    name: TableName,
}

#[async_trait]
impl<S: Service> Definitions for Entry<S> {
    type Definition = S::Definition;

    const WHY_READ_ONLY: &'static str = "is a table of a catalog, which is read-only here";

    async fn current(&self, _session: &dyn Session) -> Result<S::Definition> {
        let name = &self.name;
        let missing =
            || ErrorKind::TableNotFound.at(name, plan_datafusion_err!("table '{name}' not found"));
        self.service.definition(name).await?.ok_or_else(missing)
    }

    async fn open(
        &self,
        definition: &S::Definition,
        session: &dyn Session,
    ) -> Result<Arc<dyn FileIndex>> {
        if S::view(&self.name, definition)?.is_some() {
            return plan_err!("{} has become a view. Run the statement again", self.name);
        }
        let opened = Arc::clone(&self.service)
            .open(&self.name, definition, session)
            .await;
        opened.map_err(|error| cannot_open(&self.name, error))
    }
}
