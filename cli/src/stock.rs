//! `--stock`: a lake's tables as stock `ListingTable`s with the same column types.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig};
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use datafusion::prelude::SessionContext;
use datafusion_dpp::PartitionedListingTable;
use parking_lot::{Mutex, RwLock};

type Table = Arc<dyn TableProvider>;

#[derive(Debug)]
pub(crate) struct StockTables {
    lake: Arc<dyn SchemaProvider>,
    /// Weak, because the session owns this.
    session: Weak<RwLock<SessionState>>,
    by_url: Mutex<HashMap<String, Table>>,
}

impl StockTables {
    /// Wraps the default schema of `ctx`.
    pub(crate) fn install(ctx: &SessionContext) -> Result<()> {
        let names = ctx.copied_config().options().catalog.clone();
        if let Some(catalog) = ctx.catalog(&names.default_catalog)
            && let Some(lake) = catalog.schema(&names.default_schema)
        {
            let tables = Self {
                lake,
                session: ctx.state_weak_ref(),
                by_url: Mutex::default(),
            };
            catalog.register_schema(&names.default_schema, Arc::new(tables))?;
        }
        Ok(())
    }

    async fn stock_twin(&self, table: &PartitionedListingTable) -> Result<Table> {
        let url = table.table_url();
        if let Some(known) = self.by_url.lock().get(url.as_str()) {
            return Ok(Arc::clone(known));
        }
        let state = self.session.upgrade().map(|state| state.read().clone());
        let state = state.ok_or_else(|| internal_datafusion_err!("The session has ended"))?;
        let extension = if url.is_collection() {
            table.format().get_ext()
        } else {
            String::new()
        };
        let options = ListingOptions::new(Arc::clone(table.format()))
            .with_file_extension(extension)
            .with_table_partition_cols(table.table_partition_cols());
        let config = ListingTableConfig::new(url.clone()).with_listing_options(options);
        let statistics = state.runtime_env().cache_manager.get_file_statistic_cache();
        let twin: Table = Arc::new(
            ListingTable::try_new(config.infer_schema(&state).await?)?.with_cache(statistics),
        );
        self.by_url
            .lock()
            .insert(url.to_string(), Arc::clone(&twin));
        Ok(twin)
    }
}

#[async_trait]
impl SchemaProvider for StockTables {
    async fn table(&self, name: &str) -> Result<Option<Table>> {
        let table = self.lake.table(name).await?;
        match table
            .as_ref()
            .and_then(|table| table.downcast_ref::<PartitionedListingTable>())
        {
            Some(ours) if ours.is_plain_files() => self.stock_twin(ours).await.map(Some),
            _ => Ok(table),
        }
    }

    fn table_names(&self) -> Vec<String> {
        self.lake.table_names()
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        self.lake.table_type(name).await
    }

    fn register_table(&self, name: String, table: Table) -> Result<Option<Table>> {
        self.lake.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Table>> {
        self.lake.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.lake.table_exist(name)
    }
}
