//! Plans a write to a table.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::common::{DFSchema, Result, SchemaExt, not_impl_datafusion_err};
use datafusion::datasource::physical_plan::{FileGroup, FileOutputMode, FileSinkConfig};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, SortExpr, col, lit};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, collect};

use super::removals::{Removals, UNKNOWN_COUNT};
use super::rule::read_through;
use super::shape::Shape;
use super::sink::PartitionedSink;
use crate::format::{FileSinks, Wanted};
use crate::index::{FileIndex, Intent, KeyOrigins};
use crate::plan::Plan;
use crate::scan::{ScanSpec, text_columns};

#[derive(Debug, Clone)]
pub(crate) struct TableWrite {
    pub(crate) index: Arc<dyn FileIndex>,
    pub(crate) intent: Intent,
    /// The order in which rows are written.
    pub(crate) order: Vec<SortExpr>,
    pub(crate) key_origins: KeyOrigins,
    /// The values of the one partition that an overwrite names.
    pub(crate) named_partition: Option<Vec<Expr>>,
    /// The partition columns of text that the statement tests for equality with a number.
    pub(crate) numbered_keys: Vec<usize>,
}

impl TableWrite {
    /// `input` has the new rows or, if the write changes rows, the [changes](super::removals).
    pub(crate) async fn plan(&self, session: &dyn Session, input: Plan) -> Result<Plan> {
        let transaction = Arc::clone(&self.index).begin(self.intent, self.key_origins.clone())?;
        let (table, schema) = (self.index.metadata(), input.schema());
        let width = table.columns.fields().len();
        let mut removals = None;
        if self.intent != Intent::Insert {
            let files = Arc::clone(&self.index).file_set(session).await?;
            let scan = ScanSpec::try_new(
                session,
                files,
                &[],
                &[],
                None,
                Default::default(),
                Wanted::Named,
            );
            removals = Some(Removals {
                scan: scan.await?,
                numbered_keys: self.numbered_keys.clone(),
            });
        }
        let has_texts = text_columns(table)
            .first()
            .is_some_and(|name| schema.index_of(name).is_ok());
        if !self.intent.changes_rows() && !has_texts {
            table
                .schema
                .table_schema()
                .logically_equivalent_names_and_types(&schema)?;
        }
        let order = self.ordering(session, &schema)?;
        let sink = PartitionedSink {
            intent: self.intent,
            shape: Shape {
                location: table.location.clone(),
                stored: (0..table.file_columns()).collect(),
                keys: (table.file_columns()..width).collect(),
                table: Some(Arc::clone(table)),
            },
            sinks: self.file_sinks(session, has_texts).await?,
            cleared: self.cleared(session).await?,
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

    /// A table without partitions is one partition, which any overwrite names.
    async fn cleared(&self, session: &dyn Session) -> Result<Option<Vec<ScalarValue>>> {
        let has_partitions = !self
            .index
            .metadata()
            .schema
            .table_partition_cols()
            .is_empty();
        let Some(values) = self.named_partition.clone().filter(|_| has_partitions) else {
            return Ok((self.intent == Intent::Overwrite && !has_partitions).then(Vec::new));
        };
        let row = LogicalPlanBuilder::empty(true).project(values)?.build()?;
        let batches = collect(
            session.create_physical_plan(&row).await?,
            session.task_ctx(),
        )
        .await?;
        let columns = batches
            .iter()
            .filter(|row| row.num_rows() > 0)
            .flat_map(|row| row.columns());
        columns
            .map(|value| ScalarValue::try_from_array(value, 0))
            .collect::<Result<_>>()
            .map(Some)
    }

    fn ordering(&self, session: &dyn Session, input: &SchemaRef) -> Result<Option<LexOrdering>> {
        let columns = DFSchema::try_from(Arc::clone(input))?;
        let keys = self.order.iter().map(|key| {
            let expr = session.create_physical_expr(unnormalize_col(key.expr.clone()), &columns)?;
            Ok(PhysicalSortExpr::new(
                expr,
                SortOptions::new(!key.asc, key.nulls_first),
            ))
        });
        Ok(LexOrdering::new(keys.collect::<Result<Vec<_>>>()?))
    }

    async fn file_sinks(&self, session: &dyn Session, stores_texts: bool) -> Result<FileSinks> {
        let location = &self.index.metadata().location;
        let format = self.index.metadata().format.for_writing();
        let mut stored = Arc::clone(self.index.metadata().schema.file_schema());
        if stores_texts {
            let texts = stored
                .fields()
                .iter()
                .map(|field| Field::new(field.name(), DataType::Utf8, true));
            stored = Arc::new(Schema::new(Vec::from_iter(texts)));
        }
        let config = FileSinkConfig {
            original_url: String::new(),
            object_store_url: location.url().object_store(),
            file_group: FileGroup::default(),
            table_paths: vec![location.url().clone()],
            output_schema: Arc::clone(&stored),
            table_partition_cols: vec![],
            insert_op: InsertOp::Append,
            keep_partition_by_columns: false,
            file_extension: format.get_ext(),
            file_output_mode: FileOutputMode::Automatic,
        };
        let no_rows = Arc::new(EmptyExec::new(stored));
        let stock = format.create_writer_physical_plan(no_rows, session, config, None);
        let annotations = self.index.metadata().format.annotations();
        FileSinks::of(&stock.await?)
            .map(|sinks| sinks.with_annotations(annotations))
            .ok_or_else(|| {
                not_impl_datafusion_err!("A write to {location} needs Parquet, CSV or JSON files")
            })
    }
}
