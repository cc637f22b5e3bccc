//! Counts the tables that `CREATE TABLE` makes in memory against the session's limit.

use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use parking_lot::Mutex;

use crate::memory::KeptRows;
use crate::plan::Provider;

#[derive(Default)]
pub(crate) struct MemoryTables {
    tables: Mutex<Vec<Weak<dyn TableProvider>>>,
    rows: Mutex<Option<KeptRows>>,
}

impl MemoryTables {
    pub(super) fn of(state: &SessionState) -> Arc<Self> {
        state.config().get_extension().unwrap_or_default()
    }

    pub(super) fn add(&self, table: &Provider) {
        self.tables.lock().push(Arc::downgrade(table));
    }

    /// Brings the pool up to date with what earlier statements have inserted, deleted and dropped.
    pub(super) fn recount(&self, state: &SessionState) {
        let (mut tables, mut rows) = (self.tables.lock(), self.rows.lock());
        tables.retain(|table| table.strong_count() > 0);
        let rows = rows.insert(KeptRows::new(&state.runtime_env().memory_pool));
        for table in tables.iter().filter_map(Weak::upgrade) {
            let partitions = table.downcast_ref().map(|table: &MemTable| &table.batches);
            // A partition that is being changed counts again at the next statement.
            for batches in partitions
                .into_iter()
                .flatten()
                .flat_map(|partition| partition.try_read())
            {
                batches.iter().for_each(|batch| rows.add_existing(batch));
            }
        }
    }
}

/// Runs `query`, and returns a scan of its rows. It fails as soon as they pass the memory limit.
pub(super) async fn gathered(query: &LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let query = state.optimize(query)?;
    // A column that has no NULL today may be given one.
    let fields = query
        .schema()
        .fields()
        .iter()
        .map(|field| field.as_ref().clone().with_nullable(true));
    let schema = Arc::new(Schema::new_with_metadata(
        Vec::from_iter(fields),
        query.schema().metadata().clone(),
    ));
    let mut rows = DataFrame::new(state.clone(), query)
        .execute_stream()
        .await?;
    let (mut batches, mut kept) = (vec![], KeptRows::new(&state.runtime_env().memory_pool));
    while let Some(batch) = rows.try_next().await? {
        kept.add(&batch)?;
        batches.push(batch.with_schema(Arc::clone(&schema))?);
    }
    let table = Arc::new(MemTable::try_new(schema, vec![batches])?);
    LogicalPlanBuilder::scan("rows", provider_as_source(table), None)?.build()
}
