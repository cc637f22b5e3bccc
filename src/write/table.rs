//! Plans a write to a table: `INSERT INTO`, `INSERT OVERWRITE` or `DELETE`.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result, SchemaExt, not_impl_datafusion_err};
use datafusion::datasource::physical_plan::{FileGroup, FileOutputMode, FileSinkConfig};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{SortExpr, col, lit};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::removals::{Removals, UNKNOWN_COUNT};
use super::rule::read_through;
use super::shape::Shape;
use super::sink::PartitionedSink;
use crate::format::{FileSinks, Wanted};
use crate::index::{FileIndex, Intent, KeyOrigins};
use crate::plan::Plan;
use crate::scan::ScanSpec;

#[derive(Debug, Clone)]
pub(crate) struct TableWrite {
    pub(crate) index: Arc<dyn FileIndex>,
    pub(crate) intent: Intent,
    /// The order in which rows are written.
    pub(crate) order: Vec<SortExpr>,
    pub(crate) key_origins: KeyOrigins,
}

impl TableWrite {
    /// `input` has the new rows or, for a `DELETE`, the ids of the rows to remove.
    pub(crate) async fn plan(&self, session: &dyn Session, input: Plan) -> Result<Plan> {
        let transaction = Arc::clone(&self.index).begin(self.intent, self.key_origins.clone())?;
        let (table, mut order) = (self.index.metadata(), self.ordering(session)?);
        let width = table.columns.fields().len();
        let mut schema = Arc::clone(table.schema.table_schema());
        let mut removals = None;
        if self.intent == Intent::Delete {
            let files = Arc::clone(&self.index).file_set(session).await?;
            let columns = Vec::from_iter((0..width).chain([width + 1]));
            let scan = ScanSpec::try_new(
                session,
                files,
                &columns,
                &[],
                None,
                Default::default(),
                Wanted::Everything,
            );
            removals = Some(Removals {
                scan: scan.await?,
                order: order.take(),
            });
            schema = input.schema();
        }
        schema.logically_equivalent_names_and_types(&input.schema())?;
        let sink = PartitionedSink {
            intent: self.intent,
            shape: Shape {
                location: table.location.clone(),
                stored: (0..table.file_columns()).collect(),
                keys: (table.file_columns()..width).collect(),
                table: Some(Arc::clone(table)),
            },
            sinks: self.file_sinks(session).await?,
            metrics: Default::default(),
            has_run: false.into(),
            transaction,
            schema,
            removals,
        };
        let input = read_through(&sink, input)?;
        let write = Arc::new(DataSinkExec::new(
            input,
            Arc::new(sink),
            order.map(Into::into),
        ));
        if self.intent != Intent::Delete {
            return Ok(write);
        }
        let count = nullif(col("count"), lit(UNKNOWN_COUNT));
        let count = session.create_physical_expr(count, &write.schema().try_into()?)?;
        Ok(Arc::new(ProjectionExec::try_new(
            [(count, "count".to_owned())],
            write,
        )?))
    }

    fn ordering(&self, session: &dyn Session) -> Result<Option<LexOrdering>> {
        let columns = DFSchema::try_from(Arc::clone(self.index.metadata().schema.table_schema()))?;
        let keys = self.order.iter().map(|key| {
            let expr = session.create_physical_expr(unnormalize_col(key.expr.clone()), &columns)?;
            Ok(PhysicalSortExpr::new(
                expr,
                SortOptions::new(!key.asc, key.nulls_first),
            ))
        });
        Ok(LexOrdering::new(keys.collect::<Result<Vec<_>>>()?))
    }

    async fn file_sinks(&self, session: &dyn Session) -> Result<FileSinks> {
        let location = &self.index.metadata().location;
        let format = self.index.metadata().format.stock();
        let schema = &self.index.metadata().schema;
        let config = FileSinkConfig {
            original_url: String::new(),
            object_store_url: location.url().object_store(),
            file_group: FileGroup::default(),
            table_paths: vec![location.url().clone()],
            output_schema: Arc::clone(schema.file_schema()),
            table_partition_cols: vec![],
            insert_op: InsertOp::Append,
            keep_partition_by_columns: false,
            file_extension: format.get_ext(),
            file_output_mode: FileOutputMode::Automatic,
        };
        let no_rows = Arc::new(EmptyExec::new(Arc::clone(schema.file_schema())));
        let stock = format.create_writer_physical_plan(no_rows, session, config, None);
        FileSinks::of(&stock.await?).ok_or_else(|| {
            not_impl_datafusion_err!("A write to {location} needs Parquet, CSV or JSON files")
        })
    }
}
