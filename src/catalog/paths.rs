//! Paths in place of table names: `SELECT * FROM 'data/sales/*/*.parquet'`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, DynamicFileCatalog, Session, TableProvider,
    UrlTableFactory,
};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;

use super::weak_session::WeakSession;
use crate::error::ErrorKind;
use crate::table::PartitionedListingTable;

/// A session's catalogs, in which a name that no table has is opened as a path.
#[derive(Debug)]
struct WithPaths {
    named: Arc<dyn CatalogProviderList>,
    all: DynamicFileCatalog,
}

pub(crate) fn enable_paths(ctx: &SessionContext) {
    let (shared, opener) = (ctx.state_ref(), Arc::new(WeakSession(ctx.state_weak_ref())));
    let mut state = shared.write();
    let named = named_tables(&state);
    let all = DynamicFileCatalog::new(Arc::clone(&named), opener);
    state.register_catalog_list(Arc::new(WithPaths { named, all }));
}

pub(super) fn are_paths_enabled(state: &SessionState) -> bool {
    state.catalog_list().is::<WithPaths>()
}

/// The catalogs of `state`, with only the tables that have names.
pub(super) fn named_tables(state: &SessionState) -> Arc<dyn CatalogProviderList> {
    let catalogs = state.catalog_list();
    Arc::clone(
        catalogs
            .downcast_ref::<WithPaths>()
            .map_or(catalogs, |with| &with.named),
    )
}

pub(super) fn looks_like_a_path(name: &str) -> bool {
    name.contains(['/', '\\', '.', '*'])
}

/// The table at the path `name`. `None` if there is none, and `name` may as well be a table's, as `a.b` may.
pub(super) async fn open_path(
    session: &dyn Session,
    name: &str,
) -> Result<Option<Arc<dyn TableProvider>>> {
    if !looks_like_a_path(name) {
        return Ok(None);
    }
    match PartitionedListingTable::open(session, name).await {
        Err(error)
            if ErrorKind::of(&error) == Some(ErrorKind::TableNotFound)
                && !name.contains(['/', '*']) =>
        {
            Ok(None)
        }
        table => Ok(Some(Arc::new(table?))),
    }
}

#[async_trait]
impl UrlTableFactory for WeakSession {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match looks_like_a_path(name) {
            true => open_path(&self.state()?, name).await,
            false => Ok(None),
        }
    }
}

impl CatalogProviderList for WithPaths {
    fn register_catalog(
        &self,
        name: String,
        catalog: Arc<dyn CatalogProvider>,
    ) -> Option<Arc<dyn CatalogProvider>> {
        self.named.register_catalog(name, catalog)
    }

    fn catalog_names(&self) -> Vec<String> {
        self.named.catalog_names()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        self.all.catalog(name)
    }
}
