//! Opens whatever kind of table lies at a location.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, UrlTableFactory};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::SessionState;
use parking_lot::RwLock;

use crate::hive::{PartitionedListingOptions, PartitionedListingTable};

tokio::task_local! {
    /// The tables that the running statement makes or drops. Their names are not paths.
    pub(super) static OWN_NAMES: Vec<String>;
}

pub(super) async fn open_table(
    session: &dyn Session,
    url: &str,
    options: PartitionedListingOptions,
) -> Result<Arc<dyn TableProvider>> {
    match PartitionedListingTable::open_with_options(session, url, options).await {
        #[cfg(feature = "delta")]
        Err(error) if crate::layout::ManagedTable::is_delta(&error) => Ok(Arc::new(
            crate::provider::DeltaProvider::open(session, url).await?,
        )),
        table => Ok(Arc::new(table?)),
    }
}

/// The session that owns the holder of this.
#[derive(Debug)]
pub(super) struct Owner(pub(super) Weak<RwLock<SessionState>>);

impl Owner {
    pub(super) async fn open(&self, url: &str) -> Result<Arc<dyn TableProvider>> {
        let state = self.0.upgrade().map(|state| state.read().clone());
        let state = state.ok_or_else(|| internal_datafusion_err!("The session has ended"))?;
        open_table(&state, url, PartitionedListingOptions::default()).await
    }
}

pub(super) fn looks_like_a_path(name: &str) -> bool {
    name.contains(['/', '\\', '.', '*'])
}

/// Opens a name that no table has as a path, afresh for each statement.
#[async_trait]
impl UrlTableFactory for Owner {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let is_own = OWN_NAMES.try_with(|names| names.iter().any(|own| own == name));
        if !looks_like_a_path(name) || is_own.unwrap_or(false) {
            return Ok(None);
        }
        let is_missing = |error: &DataFusionError| matches!(error.find_root(), DataFusionError::ObjectStore(cause) if matches!(**cause, object_store::Error::NotFound { .. }));
        match self.open(name).await {
            // `CREATE TABLE "a.b"` asks for its own name too.
            Err(error) if is_missing(&error) && !name.contains(['/', '*']) => Ok(None),
            table => table.map(Some),
        }
    }
}
