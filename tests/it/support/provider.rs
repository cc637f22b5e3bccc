//! A provider of a user's own, over rows in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType, cast};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::batch_filter;
use datafusion_dpp::PrunableTable;
use parking_lot::Mutex;

use super::Lake;
use super::files::partitions;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Filters {
    Applied,
    /// Called inexact, and not applied at all.
    Ignored,
}

#[derive(Debug)]
pub(crate) struct Recorder {
    rows: RecordBatch,
    levels: usize,
    filters: Filters,
    /// The filters of each call of `scan`, and how many partitions they left.
    pub(crate) calls: Mutex<Vec<(String, usize)>>,
    /// The number of calls that succeed.
    pub(crate) calls_left: AtomicUsize,
}

impl Lake {
    /// Adds a table that is pruned by its last `levels` columns.
    pub(crate) fn add_wrapped(
        &self,
        name: &str,
        rows: RecordBatch,
        levels: usize,
        filters: Filters,
    ) -> Arc<Recorder> {
        self.reference.register_batch(name, rows.clone()).unwrap();
        let schema = rows.schema();
        let keys = schema.fields().iter().rev().take(levels).map(|f| f.name());
        let recorder = Arc::new(Recorder {
            rows,
            levels,
            filters,
            calls: Mutex::default(),
            calls_left: AtomicUsize::new(usize::MAX),
        });
        let table = PrunableTable::try_new(Arc::clone(&recorder) as _, keys).unwrap();
        self.ctx
            .register_table(name, Arc::new(table.with_name(name).with_max_list_size(20)))
            .unwrap();
        recorder
    }
}

#[async_trait]
impl TableProvider for Recorder {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = match self.filters {
            Filters::Applied => TableProviderFilterPushDown::Exact,
            Filters::Ignored => TableProviderFilterPushDown::Inexact,
        };
        Ok(vec![support; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if self.calls_left.fetch_sub(1, SeqCst) == 0 {
            return exec_err!("the service is down");
        }
        let (mut rows, schema) = (self.rows.clone(), DFSchema::try_from(self.schema())?);
        for filter in filters.iter().filter(|_| self.filters == Filters::Applied) {
            // A prepared statement pushes down a `NULL` of no type.
            let filter = cast(filter.clone(), DataType::Boolean);
            rows = batch_filter(&rows, &session.create_physical_expr(filter, &schema)?)?;
        }
        let left = partitions(&rows, self.levels, |_, value| value.to_owned()).len();
        let text =
            Vec::from_iter(filters.iter().map(|f| f.human_display().to_string())).join(" AND ");
        self.calls.lock().push((text, left));
        // The number of partitions differs from call to call.
        let size = rows.num_rows().div_ceil(1 + left % 3).max(1);
        let starts = (0..rows.num_rows().max(1)).step_by(size);
        let parts: Vec<_> = starts
            .map(|at| vec![rows.slice(at, size.min(rows.num_rows() - at))])
            .collect();
        Ok(MemorySourceConfig::try_new_exec(
            &parts,
            self.schema(),
            projection.map(Vec::from),
        )?)
    }
}
