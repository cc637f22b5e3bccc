//! One row for each partition of a table, from the files that its index names.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_empty_array};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::TryStreamExt;

use super::provider::PartitionedListingTable;
use crate::async_method::async_method;
use crate::collect::PruningFilter;
use crate::index::Inquiry;
use crate::metrics::register_scan;
use crate::plan::Plan;
use crate::scan::{PartitionFilter, ScanRequest, StaticFilters, filter_support};

#[derive(Debug)]
pub(super) struct Partitions {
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
    pub(super) fn of(table: &PartitionedListingTable) -> Self {
        let keys = Schema::new(table.metadata().schema.table_partition_cols().clone());
        let totals = [
            ("files", DataType::Int64),
            ("bytes", DataType::Int64),
            ("last_modified", Inquiry::time()),
        ];
        let totals = totals.map(|(name, data_type)| {
            Arc::new(Inquiry::total(name, data_type, &keys).with_nullable(false))
        });
        Self {
            schema: Arc::new(Schema::new(
                [keys.fields().to_vec(), totals.into()].concat(),
            )),
            table: table.clone(),
        }
    }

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

        let rows = partitions.into_iter().map(|(values, totals)| {
            [
                values,
                vec![
                    totals.files.into(),
                    totals.bytes.into(),
                    totals.last_modified.into(),
                ],
            ]
            .concat()
        });
        plan_of_rows(&Vec::from_iter(rows), self.schema(), projection)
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

/// The rows are found while planning, so that the plan can go to any worker.
pub(super) fn plan_of_rows(
    rows: &[Vec<ScalarValue>],
    schema: SchemaRef,
    projection: Option<&[usize]>,
) -> Result<Plan> {
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        let values = rows.iter().map(|row| row[at].cast_to(field.data_type()));
        match rows.is_empty() {
            true => Ok(new_empty_array(field.data_type())),
            false => ScalarValue::iter_to_array(values.collect::<Result<Vec<_>>>()?),
        }
    });
    let batch = RecordBatch::try_new(Arc::clone(&schema), columns.collect::<Result<_>>()?)?;
    Ok(MemorySourceConfig::try_new_exec(
        &[vec![batch]],
        schema,
        projection.map(Vec::from),
    )?)
}
