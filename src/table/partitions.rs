//! The table function `partitions('t')`: one row for each partition, from the index alone.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray, new_empty_array,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, ScalarValue, TableReference, plan_datafusion_err, plan_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{FutureExt, TryStreamExt};

use super::provider::PartitionedListingTable;
use crate::async_method::async_method;
use crate::collect::PruningFilter;
use crate::metrics::register_scan;
use crate::plan::{Plan, Provider};
use crate::scan::{PartitionFilter, ScanRequest, StaticFilters, filter_support};

#[derive(Debug)]
pub(crate) struct PartitionsFunction;

impl PartitionsFunction {
    pub(crate) const NAME: &'static str = "partitions";

    /// The table that an argument names.
    pub(crate) fn reference(name: &str, session: &dyn Session) -> TableReference {
        let normalize = session
            .config_options()
            .sql_parser
            .enable_ident_normalization;
        TableReference::parse_str_normalized(name, !normalize)
    }
}

impl TableFunctionImpl for PartitionsFunction {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Provider> {
        let name = match args.exprs() {
            [Expr::Literal(name, _)] => name.try_as_str().flatten(),
            _ => None,
        };
        let name = name.ok_or_else(|| {
            plan_datafusion_err!("partitions() takes one table's name, in quotes")
        })?;
        let (session, defaults) = (args.session(), &args.session().config_options().catalog);
        let reference = Self::reference(name, session)
            .resolve(&defaults.default_catalog, &defaults.default_schema);
        let catalog = session.catalog_list().catalog(&reference.catalog);
        let schema = catalog.and_then(|catalog| catalog.schema(&reference.schema));
        // Table functions cannot wait, so only a table that is open already will do.
        let table = match schema
            .as_ref()
            .map(|schema| schema.table(&reference.table).now_or_never())
        {
            Some(Some(table)) => table?,
            Some(None) => {
                return plan_err!(
                    "partitions('{name}') needs its table to be open. Run the statement with SessionContextExt::execute_statement"
                );
            }
            None => None,
        };
        let table = table.ok_or_else(|| {
            plan_datafusion_err!("partitions('{name}'): table '{reference}' not found")
        })?;
        let Some(table) = table.downcast_ref::<PartitionedListingTable>() else {
            return plan_err!("partitions('{name}') needs a PartitionedListingTable");
        };
        let keys = table.metadata().schema.table_partition_cols();
        let time = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        let totals = [
            ("files", DataType::Int64),
            ("bytes", DataType::Int64),
            ("last_modified", time),
        ];
        let totals = totals.map(|(name, data_type)| {
            let prefix = if keys.find(name).is_some() {
                "partition_"
            } else {
                ""
            };
            Arc::new(Field::new(format!("{prefix}{name}"), data_type, false))
        });
        Ok(Arc::new(Partitions {
            schema: Arc::new(Schema::new(Vec::from_iter(
                keys.iter().cloned().chain(totals),
            ))),
            table: table.clone(),
        }))
    }
}

#[derive(Debug)]
struct Partitions {
    schema: SchemaRef,
    table: PartitionedListingTable,
}

#[derive(Default)]
struct Totals {
    files: i64,
    bytes: i64,
    last_modified: Option<i64>,
}

impl Partitions {
    /// Lists while planning, so that the plan is only rows in memory and can go to any worker.
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Plan> {
        let (table, context) = (self.table.metadata(), session.task_ctx());
        let StaticFilters { exact, implied, .. } =
            StaticFilters::try_new(session, filters, table, false)?;
        let metrics = register_scan(&ExecutionPlanMetricsSet::new(), "", &context);
        let implied = PruningFilter::resolve(&implied, &context).await?;
        let filters = Arc::new(PartitionFilter::new(table, &exact, implied, &metrics));
        let request = ScanRequest {
            waits_for_keys: false,
            has_limit: false,
            metrics,
            context,
        };
        let root = self.table.files(session).await?.root(&request).await?;
        let mut pages = root.files(&filters);

        let mut partitions: HashMap<Vec<ScalarValue>, Totals> = HashMap::new();
        while let Some(page) = pages.try_next().await? {
            for file in page {
                let totals = partitions.entry(file.partition_values).or_default();
                totals.files += 1;
                totals.bytes = totals.bytes.saturating_add_unsigned(file.object_meta.size);
                totals.last_modified = totals
                    .last_modified
                    .max(Some(file.object_meta.last_modified.timestamp_micros()));
            }
        }
        let mut partitions: Vec<_> = partitions.into_iter().collect();
        partitions.sort_by(|a, b| a.0.partial_cmp(&b.0).unwrap_or(std::cmp::Ordering::Equal));

        let mut columns = vec![];
        for (at, key) in table.schema.table_partition_cols().iter().enumerate() {
            columns.push(match partitions.is_empty() {
                true => new_empty_array(key.data_type()),
                false => ScalarValue::iter_to_array(
                    partitions.iter().map(|(values, _)| values[at].clone()),
                )?,
            });
        }
        let totals = || partitions.iter().map(|(_, totals)| totals);
        let times = TimestampMicrosecondArray::from_iter(totals().map(|t| t.last_modified));
        columns.extend([
            Arc::new(Int64Array::from_iter_values(totals().map(|t| t.files))) as ArrayRef,
            Arc::new(Int64Array::from_iter_values(totals().map(|t| t.bytes))),
            Arc::new(times.with_timezone("UTC")),
        ]);
        let rows = RecordBatch::try_new(self.schema(), columns)?;
        Ok(MemorySourceConfig::try_new_exec(
            &[vec![rows]],
            self.schema(),
            projection.map(Vec::from),
        )?)
    }
}

impl TableProvider for Partitions {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match filter_support(filter, self.table.metadata()) {
            TableProviderFilterPushDown::Exact => TableProviderFilterPushDown::Inexact,
            _ => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async_method!(scan for Partitions => plan_scan);
}
