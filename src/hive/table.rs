//! The table provider.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, Result, internal_err, not_impl_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, SortExpr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::estimate::{Estimates, ScanEstimate};
use super::files::TableFiles;
use super::filters::{self, StaticFilters};
use super::lessons::Lessons;
use super::open::SampledTable;
use super::options::PartitionedListingOptions;
use super::scan::{DeferredScan, FileSet, ScanSpec};
use super::write::{Change, Insert, KeyOrigins};
use crate::format::Wanted;
use crate::layout::Snapshot;
use crate::prunable::{Pruning, stock_file_scan};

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
#[derive(Debug, Clone)]
pub struct PartitionedListingTable {
    pub(crate) files: Arc<TableFiles>,
    pub(super) estimates: Arc<Estimates>,
    pub(crate) declaration: Declaration,
    /// The least that any scan wants, and where it gets its files from.
    wanted: Wanted,
    file_set: FileSet,
    key_origins: KeyOrigins,
}

/// The parts of `CREATE EXTERNAL TABLE` that only the planner uses.
#[derive(Debug, Default, Clone)]
pub(crate) struct Declaration {
    pub(crate) sql: Option<String>,
    pub(crate) constraints: Constraints,
    pub(crate) column_defaults: HashMap<String, Expr>,
    /// The order in which an insert writes rows. Scans do not rely on it.
    pub(crate) order: Vec<SortExpr>,
}

impl PartitionedListingTable {
    /// Opens the table at a path, URL or glob, inferring its format, columns and partition levels.
    pub async fn open(session: &dyn Session, url: impl AsRef<str>) -> Result<Self> {
        Self::open_with_options(session, url, PartitionedListingOptions::default()).await
    }

    /// Opens the table at a path or URL, inferring whatever `options` leave open.
    pub async fn open_with_options(
        session: &dyn Session,
        url: impl AsRef<str>,
        options: PartitionedListingOptions,
    ) -> Result<Self> {
        Self::from_sample(
            session,
            SampledTable::find(session, url.as_ref(), options).await?,
        )
        .await
    }

    pub(crate) async fn from_sample(session: &dyn Session, sampled: SampledTable) -> Result<Self> {
        let (files, estimate) = sampled.settle(session).await?;
        Ok(Self {
            files: Arc::new(files),
            estimates: Arc::new(Estimates::new(estimate)),
            declaration: Declaration::default(),
            wanted: Wanted::Named,
            file_set: FileSet::Listed,
            key_origins: vec![],
        })
    }

    /// The table opened again, if the session has learnt of files that it did not sample.
    pub(crate) async fn with_new_lessons(&self, session: &dyn Session) -> Result<Option<Self>> {
        let (location, options) = (&self.files.layout.location, &self.files.options);
        if Lessons::of(session, location).len() <= self.files.lessons {
            return Ok(None);
        }
        let sampled = SampledTable::take(session, location.clone(), options.clone()).await?;
        let declaration = self.declaration.clone();
        Ok(Some(Self {
            declaration,
            ..Self::from_sample(session, sampled).await?
        }))
    }

    /// The table for a query such as `SELECT * EXCLUDE (x)`, whose scan cannot tell that it wants
    /// any further column.
    pub(crate) fn taking_every_column(&self) -> Self {
        self.reading(Wanted::EveryColumn, FileSet::Listed)
    }

    pub(super) fn reading(&self, wanted: Wanted, file_set: FileSet) -> Self {
        Self {
            wanted,
            file_set,
            ..self.clone()
        }
    }

    pub(super) fn with_key_origins(&self, key_origins: KeyOrigins) -> Self {
        Self {
            key_origins,
            ..self.clone()
        }
    }

    pub(super) fn insert(&self, change: Change) -> Result<Insert> {
        let insert = Insert {
            table: Arc::clone(&self.files),
            estimates: Arc::clone(&self.estimates),
            order: self.declaration.order.clone(),
            key_origins: self.key_origins.clone(),
            change,
        };
        insert.checked()
    }

    /// Whether the columns come from some of the files, so that others may have more.
    pub(crate) fn is_sampled(&self) -> bool {
        let options = &self.files.options;
        options.schema.is_none() && !options.merge_schemas
    }

    /// The table's root directory.
    pub fn table_url(&self) -> &ListingTableUrl {
        self.files.layout.location.url()
    }

    /// The format of the table's files.
    pub fn format(&self) -> &Arc<dyn FileFormat> {
        self.files.format.stock()
    }

    /// The columns that come from files. The table's schema has the partition columns after them.
    pub fn file_schema(&self) -> &SchemaRef {
        self.files.schema.file_schema()
    }

    /// The name and type of each directory level, outermost first.
    pub fn table_partition_cols(&self) -> Vec<(String, DataType)> {
        let columns = self.files.layout.columns().iter();
        columns
            .map(|c| (c.name.clone(), c.data_type.clone()))
            .collect()
    }
}

#[async_trait]
impl TableProvider for PartitionedListingTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.files.schema.table_schema())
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
        Ok(filters
            .iter()
            .map(|f| filters::support(f, &self.files))
            .collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let TableFiles {
            layout,
            format,
            schema,
            ..
        } = self.files.as_ref();
        let filters = StaticFilters::try_new(session, filters, &self.files)?;
        let estimate = self
            .estimates
            .current(session, &self.files)
            .await
            .after(&filters.exact);

        let (store, format) = (layout.location.url().object_store(), format.stock());
        let config = FileScanConfigBuilder::new(store, format.file_source(schema.clone()))
            .with_file_groups(vec![
                FileGroup::default();
                output_partitions(session, &estimate)
            ])
            .with_statistics(estimate.without_bounds())
            .with_constraints(self.declaration.constraints.clone())
            .build();
        let stock = format.create_physical_plan(session, config).await?;
        let Some(unprojected) = stock_file_scan(&stock) else {
            return internal_err!(
                "The file format of {} did not plan a file scan",
                layout.location
            );
        };
        let config = FileScanConfigBuilder::from(unprojected.clone())
            .with_projection_indices(projection.cloned())?
            .with_limit(limit.filter(|_| filters.are_all_exact));
        let takes_all = |columns: &Vec<_>| columns.len() == schema.table_schema().fields().len();
        Ok(DataSourceExec::from_data_source(DeferredScan(ScanSpec {
            config: config.build(),
            unprojected: Arc::new(unprojected.clone()),
            table: Arc::clone(&self.files),
            filters,
            estimate,
            pruning: Pruning::default(),
            has_wanted_order: false,
            wanted: match self.wanted {
                Wanted::Named if projection.is_none_or(takes_all) => Wanted::EveryColumn,
                wanted => wanted,
            },
            files: self.file_set.clone(),
        })))
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        insert_op: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let layout = &self.files.layout;
        let change = match insert_op {
            InsertOp::Append => Change::Append,
            InsertOp::Overwrite => Change::Overwrite(Arc::new(Snapshot::new(layout))),
            InsertOp::Replace => {
                return not_impl_err!(
                    "{} has no key to replace rows by. Use INSERT INTO or INSERT OVERWRITE",
                    layout.location
                );
            }
        };
        self.insert(change)?.plan(session, input).await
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
