//! The table provider.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{
    Constraints, Result, not_impl_datafusion_err, not_impl_err, plan_datafusion_err,
};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::provider_as_source;
use datafusion::datasource::source::DataSourceExec;
use datafusion::functions::string::expr_fn::rtrim;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, TableProviderFilterPushDown, TableType, ident,
};

use crate::async_method::async_method;
use crate::error::ErrorKind;
use crate::format::Wanted;
use crate::index::{
    FileIndex, Intent, KeyOrigins, PartitionedListingOptions, TableVersion, open_index,
};
use crate::plan::Plan;
use crate::scan::{DeferredScan, FileSet, ScanSpec, TableMetadata, filter_support, with_row_ids};
use crate::write::TableWrite;

/// A table of files on any object store: Hive-style `key=value` directories or, with the `delta` and
/// `iceberg` features, a table of those formats. Other kinds come [from an index](Self::from_index).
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
    pub(super) index: Arc<dyn FileIndex>,
    pub(crate) declaration: Declaration,
    /// The least that any scan wants of its files.
    wanted: Wanted,
    /// Whether the columns end with the two that tell each row's file and position.
    has_row_ids: bool,
    /// Whether they end with the first of those alone, for a query.
    has_file: bool,
    /// Whether a `char(n)` column gives its trailing spaces.
    keeps_padding: bool,
    key_origins: KeyOrigins,
    /// Set if an overwrite names its partition. It has the values of that, once they are known.
    pub(crate) named_partition: Option<Vec<Expr>>,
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
        open_index(session, url.as_ref(), options)
            .await
            .map(Self::from_index)
    }

    /// A table whose files a catalog or table format of your own names. See [`FileIndex`].
    pub fn from_index(index: Arc<dyn FileIndex>) -> Self {
        Self {
            index,
            declaration: Declaration::default(),
            wanted: Wanted::Named,
            has_row_ids: false,
            has_file: false,
            keeps_padding: false,
            key_origins: vec![],
            named_partition: None,
        }
    }

    pub(crate) fn metadata(&self) -> &Arc<TableMetadata> {
        self.index.metadata()
    }

    /// The files for the statement that `session` is planning.
    pub(super) async fn files(&self, session: &dyn Session) -> Result<Arc<dyn FileSet>> {
        let files = Arc::clone(&self.index).file_set(session).await?;
        if !files.metadata().has_columns_of(self.metadata()) {
            let location = &self.metadata().location;
            let cause =
                plan_datafusion_err!("The columns of {location} have changed. Open it again");
            return Err(ErrorKind::SchemaConflict.at(location, cause));
        }
        Ok(files)
    }

    /// The table opened again, if it is now known to have other columns.
    pub(crate) async fn reopen(&self, session: &dyn Session) -> Result<Option<Self>> {
        let index = self.index.reopen(session).await?;
        Ok(index.map(|index| Self {
            index,
            ..self.clone()
        }))
    }

    pub(crate) async fn at_version(
        &self,
        session: &dyn Session,
        version: TableVersion,
    ) -> Result<Self> {
        self.index
            .at_version(session, version)
            .await
            .map(Self::from_index)
    }

    pub(crate) async fn at_reference(&self, session: &dyn Session, name: &str) -> Result<Self> {
        self.index
            .at_reference(session, name)
            .await
            .map(Self::from_index)
    }

    /// The table for a query such as `SELECT * EXCLUDE (x)`, whose scan cannot tell that it wants
    /// any further column.
    pub(crate) fn taking_every_column(&self) -> Self {
        Self {
            wanted: Wanted::EveryColumn,
            ..self.clone()
        }
    }

    /// The table with the ids of its rows as further columns, for a statement that changes rows.
    pub(crate) fn with_row_ids(&self, wanted: Wanted) -> Self {
        Self {
            wanted,
            has_row_ids: true,
            ..self.clone()
        }
    }

    /// The table with each row's file as a further column.
    pub(crate) fn with_file(&self) -> Self {
        Self {
            has_file: true,
            ..self.clone()
        }
    }

    pub(crate) fn has_row_ids(&self) -> bool {
        self.has_row_ids
    }

    pub(crate) fn with_key_origins(&self, key_origins: KeyOrigins) -> Self {
        Self {
            key_origins,
            ..self.clone()
        }
    }

    /// A write to the table. Fails if the table cannot take it.
    pub(crate) fn write(&self, intent: Intent) -> Result<TableWrite> {
        Arc::clone(&self.index).begin(intent, vec![])?;
        Ok(TableWrite {
            index: Arc::clone(&self.index),
            order: self.declaration.order.clone(),
            key_origins: self.key_origins.clone(),
            named_partition: self.named_partition.clone(),
            numbered_keys: vec![],
            intent,
        })
    }

    /// Whether the table is just the data files below its root. A Delta or Iceberg table is not: it says which of
    /// them count, so a `ListingTable` of the same location would give other rows.
    pub fn is_plain_files(&self) -> bool {
        self.index.is_plain_files()
    }

    /// The table's root directory.
    pub fn table_url(&self) -> &ListingTableUrl {
        self.metadata().location.url()
    }

    /// The format of the table's files.
    pub fn format(&self) -> &Arc<dyn FileFormat> {
        self.metadata().format.stock()
    }

    /// The columns that come from files. A table of directories has its partition columns after them.
    pub fn file_schema(&self) -> &SchemaRef {
        self.metadata().schema.file_schema()
    }

    /// The name and type of each partition column, outermost first.
    pub fn table_partition_cols(&self) -> Vec<(String, DataType)> {
        let columns = self.metadata().schema.table_partition_cols().iter();
        columns
            .map(|c| (c.name().clone(), c.data_type().clone()))
            .collect()
    }

    /// The table as a view of its stored rows. No statistic of a padded value is then taken for one of the column.
    fn without_padding(&self) -> Result<LogicalPlan> {
        let stored = Self {
            keeps_padding: true,
            ..self.clone()
        };
        let (schema, padded) = (self.schema(), &self.metadata().padded);
        let columns = schema.fields().iter().map(|field| match field.name() {
            name if padded.contains(name) => rtrim(vec![ident(name)]).alias(name),
            name => ident(name),
        });
        LogicalPlanBuilder::scan("stored", provider_as_source(Arc::new(stored)), None)?
            .project(columns)?
            .build()
    }

    fn check_readable(&self, projection: &[usize]) -> Result<()> {
        let (table, schema) = (self.metadata(), self.schema());
        let is_read = |name: &String| projection.iter().any(|at| schema.field(*at).name() == name);
        let Some((name, obstacle)) = table.unreadable.iter().find(|(name, _)| is_read(name)) else {
            return Ok(());
        };
        let location = &table.location;
        let cause = not_impl_datafusion_err!(
            "Column '{name}' of {location} has {obstacle}. Leave it out, as with * EXCLUDE (\"{name}\")"
        );
        Err(ErrorKind::Unsupported.at(location, cause))
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let all = Vec::from_iter(0..self.schema().fields().len());
        let projection = projection.unwrap_or(&all);
        self.check_readable(projection)?;
        let wanted = match self.wanted {
            Wanted::Named if projection.len() == all.len() => Wanted::EveryColumn,
            wanted => wanted,
        };
        let files = self.files(session).await?;
        let constraints = self.declaration.constraints.clone();
        let scan = ScanSpec::try_new(
            session,
            files,
            projection,
            filters,
            limit,
            constraints,
            wanted,
        );
        let mut scan = scan.await?;
        scan.finds_changed_rows = scan.has_row_ids && self.has_row_ids;
        Ok(DataSourceExec::from_data_source(DeferredScan(scan)))
    }

    async fn plan_insert(
        &self,
        session: &dyn Session,
        input: Plan,
        insert_op: InsertOp,
    ) -> Result<Plan> {
        let intent = match insert_op {
            InsertOp::Append => Intent::Insert,
            InsertOp::Overwrite => Intent::Overwrite,
            InsertOp::Replace => {
                return not_impl_err!(
                    "{} has no key to replace rows by. Use INSERT INTO or INSERT OVERWRITE",
                    self.metadata().location
                );
            }
        };
        self.write(intent)?.plan(session, input).await
    }
}

impl TableProvider for PartitionedListingTable {
    fn schema(&self) -> SchemaRef {
        match self.has_row_ids {
            true => Arc::new(with_row_ids(self.metadata())),
            false if self.has_file => {
                let all = with_row_ids(self.metadata());
                Arc::new(Schema::new(
                    all.fields()[..=self.metadata().columns.fields().len()].to_vec(),
                ))
            }
            false => Arc::clone(&self.metadata().columns),
        }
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

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        let is_padded = !self.keeps_padding && !self.metadata().padded.is_empty();
        is_padded.then(|| self.without_padding().ok().map(Cow::Owned))?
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
            .map(|f| filter_support(f, self.metadata()))
            .collect())
    }

    async_method!(scan for PartitionedListingTable => plan_scan);

    async_method! {
        fn insert_into<'s>(session: &'s dyn Session, input: Plan, insert_op: InsertOp) -> Result<Plan>,
        for PartitionedListingTable => plan_insert
    }
}
