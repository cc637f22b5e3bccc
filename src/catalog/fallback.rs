//! Catalogs in which a name that no table has is looked for elsewhere.
//!
//! DataFusion's `DynamicFileCatalog` does the same, but opens every table for `SHOW TABLES`, and cannot drop a schema.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, CatalogProviderList, SchemaProvider, UrlTableFactory};
use datafusion::common::Result;
use datafusion::logical_expr::TableType;

use crate::plan::Provider;

type Schema = Arc<dyn SchemaProvider>;

#[derive(Debug)]
pub(super) struct WithFallback<T: ?Sized> {
    pub(super) named: Arc<T>,
    pub(super) fallback: Arc<dyn UrlTableFactory>,
}

impl<T: ?Sized> WithFallback<T> {
    fn around<U: ?Sized>(&self, named: Arc<U>) -> Arc<WithFallback<U>> {
        Arc::new(WithFallback {
            named,
            fallback: Arc::clone(&self.fallback),
        })
    }
}

impl CatalogProviderList for WithFallback<dyn CatalogProviderList> {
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
        Some(self.around(self.named.catalog(name)?))
    }
}

impl CatalogProvider for WithFallback<dyn CatalogProvider> {
    fn schema_names(&self) -> Vec<String> {
        self.named.schema_names()
    }

    fn schema(&self, name: &str) -> Option<Schema> {
        Some(self.around(self.named.schema(name)?))
    }

    fn register_schema(&self, name: &str, schema: Schema) -> Result<Option<Schema>> {
        self.named.register_schema(name, schema)
    }

    fn deregister_schema(&self, name: &str, cascade: bool) -> Result<Option<Schema>> {
        self.named.deregister_schema(name, cascade)
    }
}

#[async_trait]
impl SchemaProvider for WithFallback<dyn SchemaProvider> {
    async fn table(&self, name: &str) -> Result<Option<Provider>> {
        match self.named.table(name).await? {
            None => self.fallback.try_new(name).await,
            table => Ok(table),
        }
    }

    fn table_names(&self) -> Vec<String> {
        self.named.table_names()
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        self.named.table_type(name).await
    }

    fn register_table(&self, name: String, table: Provider) -> Result<Option<Provider>> {
        self.named.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Provider>> {
        self.named.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.named.table_exist(name)
    }
}
