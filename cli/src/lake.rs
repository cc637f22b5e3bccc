//! `--lake`: each subfolder is a table, opened on first use.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, TableProvider};
use datafusion::common::{Result, internal_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use datafusion::prelude::SessionContext;
use datafusion_dpp::PartitionedListingTable;
use parking_lot::{Mutex, RwLock};
use url::Url;

#[derive(Debug)]
pub(crate) struct Lake {
    /// Weak, because the session owns this.
    session: std::sync::Weak<RwLock<SessionState>>,
    stock: bool,
    unopened: Mutex<BTreeMap<String, Url>>,
    /// Folders that have been opened, and tables made with SQL.
    tables: MemorySchemaProvider,
}

impl Lake {
    pub(crate) async fn open(ctx: &SessionContext, location: &str, stock: bool) -> Result<Self> {
        let root = root_url(location)?;
        let listing_url = ListingTableUrl::parse(&root)?;
        let name = format!(
            "{}://{}{}",
            root.scheme(),
            root.host_str().unwrap_or_default(),
            root.path()
        );
        let store = ctx.runtime_env().object_store(&listing_url)?;
        let listing = store.list_with_delimiter(Some(listing_url.prefix())).await;
        let listing = listing
            .map_err(|error| plan_datafusion_err!("Cannot list the lake {name}: {error}"))?;
        if root.scheme() != "file"
            && listing.common_prefixes.is_empty()
            && listing.objects.is_empty()
        {
            return plan_err!("The lake {name} does not exist, or is empty");
        }

        let folders = listing
            .common_prefixes
            .iter()
            .filter_map(|path| path.filename());
        let mut unopened = BTreeMap::new();
        for folder in folders.filter(|folder| !folder.starts_with(['.', '_'])) {
            let mut url = root.clone();
            if let Ok(mut segments) = url.path_segments_mut() {
                segments.pop_if_empty().extend([folder, ""]);
            }
            unopened.insert(folder.to_owned(), url);
        }
        Ok(Self {
            session: ctx.state_weak_ref(),
            stock,
            unopened: Mutex::new(unopened),
            tables: MemorySchemaProvider::new(),
        })
    }

    /// SQL folds names to lower case, so `sales` finds the folder `Sales` if no other is like it.
    fn spelling(&self, name: &str) -> String {
        let mut alike = self.table_names();
        alike.retain(|known| known.to_lowercase() == name);
        match alike.pop() {
            Some(only) if alike.is_empty() => only,
            _ => name.to_owned(),
        }
    }

    async fn open_table(&self, url: &Url) -> Result<Arc<dyn TableProvider>> {
        let state = self.session.upgrade().map(|state| state.read().clone());
        let state = state.ok_or_else(|| internal_datafusion_err!("The session has ended"))?;
        let table = PartitionedListingTable::open(&state, url).await?;
        if !self.stock {
            return Ok(Arc::new(table));
        }
        let options = ListingOptions::new(Arc::clone(table.format()))
            .with_file_extension(table.format().get_ext())
            .with_table_partition_cols(table.table_partition_cols());
        let config =
            ListingTableConfig::new(table.table_url().clone()).with_listing_options(options);
        let statistics = state.runtime_env().cache_manager.get_file_statistic_cache();
        Ok(Arc::new(
            ListingTable::try_new(config.infer_schema(&state).await?)?.with_cache(statistics),
        ))
    }
}

fn root_url(location: &str) -> Result<Url> {
    let path = match Url::parse(location) {
        Ok(url) if url.scheme() == "file" => {
            url.to_file_path().unwrap_or_else(|()| location.into())
        }
        Ok(url) if url.has_host() => return Ok(url),
        _ if location.contains("://") => return plan_err!("--lake is not a valid URL"),
        _ => location.into(),
    };
    let folder = path.canonicalize().ok().filter(|path| path.is_dir());
    folder
        .and_then(|path| Url::from_directory_path(path).ok())
        .ok_or_else(|| {
            plan_datafusion_err!("The lake {location} does not exist, or is not a folder")
        })
}

#[async_trait]
impl SchemaProvider for Lake {
    fn table_names(&self) -> Vec<String> {
        let mut names = self.tables.table_names();
        names.extend(self.unopened.lock().keys().cloned());
        names.sort();
        names
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let name = self.spelling(name);
        let url = self.unopened.lock().get(&name).cloned();
        if let Some(url) = url {
            let table = self.open_table(&url).await?;
            if self.unopened.lock().remove(&name).is_some() {
                self.tables.register_table(name.clone(), table)?;
            }
        }
        self.tables.table(&name).await
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        if self.unopened.lock().contains_key(name) {
            return Ok(Some(TableType::Base));
        }
        self.tables.table_type(name).await
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        self.unopened.lock().remove(&name);
        self.tables.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let name = self.spelling(name);
        self.unopened.lock().remove(&name);
        self.tables.deregister_table(&name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.table_names().contains(&self.spelling(name))
    }
}
