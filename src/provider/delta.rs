//! A Delta Lake table, read through `deltalake-core` at its newest version.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Column, DataFusionError, Result, not_impl_err, plan_err};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use deltalake_core::DeltaTable;
use deltalake_core::logstore::{StorageConfig, default_logstore};
use object_store::prefix::PrefixStore;
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::table::PrunableTable;
use crate::layout::Location;

type Plan = Arc<dyn ExecutionPlan>;

/// The queries that can run at once, each sure to read one version throughout.
const REMEMBERED_QUERIES: usize = 256;

/// `deltalake-core`'s own provider stays at the version at which it was made.
pub(crate) struct DeltaProvider {
    location: Location,
    first: Arc<dyn TableProvider>,
    log: Mutex<DeltaTable>,
    /// The version that each recent query reads, by the time at which the query began.
    versions: Cache<DateTime<Utc>, Arc<dyn TableProvider>>,
}

impl DeltaProvider {
    /// Opens the table through the session's own store, to be pruned by its partition columns.
    pub(crate) async fn open(session: &dyn Session, url: &str) -> Result<PrunableTable> {
        let location = Location::parse(url)?;
        let store = location.store(session.runtime_env())?;
        let inside = Arc::new(PrefixStore::new(
            Arc::clone(&store),
            location.root().clone(),
        ));
        let url = location.url().get_url();
        let mut log = DeltaTable::new(default_logstore(
            inside,
            store,
            url,
            &StorageConfig::default(),
        ));
        let first = newest(&mut log, &location).await?;
        let snapshot = log
            .snapshot()
            .map_err(|error| failed(&location, error.into()))?;
        let columns = snapshot.metadata().partition_columns().to_vec();
        let name = location.to_string();
        let provider = Self {
            location,
            first,
            log: Mutex::new(log),
            versions: Cache::new(REMEMBERED_QUERIES),
        };
        Ok(PrunableTable::try_new(Arc::new(provider), columns)?.with_name(name))
    }

    fn refuse_write(&self) -> Result<Plan> {
        not_impl_err!(
            "{} is a Delta Lake table. Only a writer of that format may change it",
            self.location
        )
    }

    async fn version_for(&self, session: &dyn Session) -> Result<Arc<dyn TableProvider>> {
        let began = session.execution_props().query_execution_start_time;
        if let Some(known) = began.and_then(|began| self.versions.get(&began)) {
            return Ok(known);
        }
        let mut log = self.log.lock().clone();
        let version = newest(&mut log, &self.location).await?;
        *self.log.lock() = log;
        if version.schema() != self.first.schema() {
            return plan_err!(
                "The columns of the Delta table {} have changed. Open it again",
                self.location
            );
        }
        // Another scan of the same query may have got there first.
        match began {
            Some(began) => self.versions.get_or_insert_with(&began, || Ok(version)),
            None => Ok(version),
        }
    }
}

async fn newest(log: &mut DeltaTable, location: &Location) -> Result<Arc<dyn TableProvider>> {
    log.update_state()
        .await
        .map_err(|error| failed(location, error.into()))?;
    let provider = log.table_provider().build().await;
    Ok(Arc::new(provider.map_err(|error| failed(location, error))?))
}

fn failed(location: &Location, error: DataFusionError) -> DataFusionError {
    error.context(format!("Cannot read the Delta table {location}"))
}

impl fmt::Debug for DeltaProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeltaProvider({})", self.location)
    }
}

#[async_trait]
impl TableProvider for DeltaProvider {
    fn schema(&self) -> SchemaRef {
        self.first.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// DataFusion can simplify an exact filter into one that Delta's reader would no longer apply.
    /// And the log's bounds of a floating-point column leave out NaN, so no file may be skipped by them.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let schema = self.schema();
        let has_floats = |column: &&Column| {
            let field = schema.field_with_name(&column.name).cloned();
            let column = Schema::new(Vec::from_iter(field));
            column
                .flattened_fields()
                .iter()
                .any(|f| f.data_type().is_floating())
        };
        let supports = self.first.supports_filters_pushdown(filters)?;
        let weakened = filters
            .iter()
            .zip(supports)
            .map(|(filter, support)| match support {
                _ if filter.column_refs().iter().any(has_floats) => {
                    TableProviderFilterPushDown::Unsupported
                }
                TableProviderFilterPushDown::Exact => TableProviderFilterPushDown::Inexact,
                other => other,
            });
        Ok(weakened.collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let version = self.version_for(session).await?;
        let plan = version.scan(session, projection, filters, limit).await;
        plan.map_err(|error| failed(&self.location, error))
    }

    async fn insert_into(&self, _: &dyn Session, _: Plan, _: InsertOp) -> Result<Plan> {
        self.refuse_write()
    }

    async fn delete_from(&self, _: &dyn Session, _: Vec<Expr>) -> Result<Plan> {
        self.refuse_write()
    }

    async fn update(&self, _: &dyn Session, _: Vec<(String, Expr)>, _: Vec<Expr>) -> Result<Plan> {
        self.refuse_write()
    }

    async fn truncate(&self, _: &dyn Session) -> Result<Plan> {
        self.refuse_write()
    }
}
