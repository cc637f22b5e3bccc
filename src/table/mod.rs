//! The table provider: opening, schemas, estimates and inserts.

mod declared;
mod estimate;
mod filters;
mod insert;
mod open;
mod options;
mod schema;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, Result, internal_err, not_impl_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

pub(crate) use open::Survey;
pub use options::PartitionedListingOptions;

use crate::exec::{ByNameAdapterFactory, DeferredScan, Pruning, ScanEstimate, TableFiles};
use estimate::Estimates;
use filters::PartitionFilters;

/// A table of files in Hive-style `key=value` directories, on any object store.
///
/// Unlike DataFusion's `ListingTable`, it lists nothing but a few samples until a query runs, and
/// then only the directories that the query's filters and joins leave.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion_dpp::datafusion::{self, prelude::*};
/// # use datafusion_dpp::{PartitionedListingTable, SessionContextExt};
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// let ctx = SessionContext::new().with_dynamic_partition_pruning();
/// let sales = PartitionedListingTable::open(&ctx.state(), "data/lake/sales").await?;
/// assert_eq!(sales.table_partition_cols()[0].0, "day");
///
/// let one_day = ctx.read_table(Arc::new(sales))?.filter(col("day").eq(lit("2024-03-02")))?;
/// assert_eq!(one_day.count().await?, 3);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct PartitionedListingTable {
    pub(crate) files: Arc<TableFiles>,
    schema: TableSchema,
    estimates: Arc<Estimates>,
    pub(crate) declaration: Declaration,
}

/// The parts of `CREATE EXTERNAL TABLE` that only the planner uses.
#[derive(Debug, Default)]
pub(crate) struct Declaration {
    pub(crate) sql: Option<String>,
    pub(crate) constraints: Constraints,
    pub(crate) column_defaults: HashMap<String, Expr>,
}

impl PartitionedListingTable {
    /// Opens the table at a path or URL, inferring its format, columns and partition levels.
    pub async fn open(session: &dyn Session, url: impl AsRef<str>) -> Result<Self> {
        Self::open_with_options(session, url, PartitionedListingOptions::default()).await
    }

    /// Opens the table at a path or URL, inferring whatever `options` leave open.
    pub async fn open_with_options(
        session: &dyn Session,
        url: impl AsRef<str>,
        options: PartitionedListingOptions,
    ) -> Result<Self> {
        Survey::take(session, url.as_ref(), options)
            .await?
            .into_table(session)
            .await
    }

    /// The table's root directory.
    pub fn table_url(&self) -> &ListingTableUrl {
        self.files.layout.location.url()
    }

    /// The format of the table's files.
    pub fn format(&self) -> &Arc<dyn datafusion::datasource::file_format::FileFormat> {
        &self.files.format
    }

    /// The columns that come from files. The table's schema has the partition columns after them.
    pub fn file_schema(&self) -> &SchemaRef {
        self.schema.file_schema()
    }

    /// The name and type of each directory level, outermost first.
    pub fn table_partition_cols(&self) -> Vec<(String, datafusion::arrow::datatypes::DataType)> {
        let columns = self.files.layout.columns.iter();
        columns
            .map(|c| (c.name.clone(), c.data_type.clone()))
            .collect()
    }
}

#[async_trait]
impl TableProvider for PartitionedListingTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.schema.table_schema())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn constraints(&self) -> Option<&Constraints> {
        Some(&self.declaration.constraints)
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.declaration.sql.as_deref()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.declaration.column_defaults.get(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match filters::is_exact(filter, &self.schema) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let TableFiles { layout, format, .. } = self.files.as_ref();
        let limit = limit.filter(|_| filters.iter().all(|f| filters::is_exact(f, &self.schema)));
        let PartitionFilters { exact, implied } =
            PartitionFilters::try_new(session, filters, &self.schema)?;
        let estimate = self
            .estimates
            .current(session, &self.files, self.file_schema())
            .await;
        let estimate = estimate.after(&exact);

        let adapter = ByNameAdapterFactory {
            schema_inferred: self.files.schema_inferred,
        };
        let store = layout.location.url().object_store();
        let config = FileScanConfigBuilder::new(store, format.file_source(self.schema.clone()))
            .with_file_groups(vec![
                FileGroup::default();
                output_partitions(session, &estimate)
            ])
            .with_statistics(estimate.without_bounds())
            .with_constraints(self.declaration.constraints.clone())
            .with_projection_indices(projection.cloned())?
            .with_limit(limit)
            .with_expr_adapter(Some(Arc::new(adapter)))
            .build();
        let stock = format.create_physical_plan(session, config).await?;
        let source = stock
            .downcast_ref::<DataSourceExec>()
            .map(DataSourceExec::data_source);
        let Some(template) = source.and_then(|source| source.downcast_ref::<FileScanConfig>())
        else {
            return internal_err!(
                "The file format of {} did not plan a file scan",
                layout.location
            );
        };
        Ok(DataSourceExec::from_data_source(DeferredScan {
            template: template.clone(),
            table: Arc::clone(&self.files),
            exact_filters: exact,
            implied_filters: implied,
            estimate,
            pruning: Pruning::default(),
        }))
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        insert_op: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if insert_op != InsertOp::Append {
            let location = &self.files.layout.location;
            return not_impl_err!("{insert_op} on {location}: only INSERT INTO is supported");
        }
        insert::plan(self, session, input).await
    }
}

/// One small file gets one partition, so that DataFusion spreads its rows as it would for a
/// stock scan.
fn output_partitions(session: &dyn Session, estimate: &ScanEstimate) -> usize {
    let target = session.config().target_partitions().max(1);
    let optimizer = &session.config_options().optimizer;
    if optimizer.repartition_file_scans && estimate.bytes >= optimizer.repartition_file_min_size {
        target
    } else {
        estimate.files.clamp(1, target)
    }
}
