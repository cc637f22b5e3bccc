//! `INSERT INTO` and `INSERT OVERWRITE`.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result, ScalarValue, SchemaExt, exec_err, not_impl_err};
use datafusion::datasource::physical_plan::{FileGroup, FileOutputMode, FileSinkConfig};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::SortExpr;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_expr::{LexRequirement, PhysicalSortRequirement};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;
use uuid::Uuid;

use super::directories::Directories;
use super::rule::share_snapshot;
use super::sink::PartitionedSink;
use super::target::{Placement, Target};
use crate::format::FileSinks;
use crate::hive::estimate::Estimates;
use crate::hive::files::TableFiles;
use crate::layout::{Layout, Lister, Location, Position, Snapshot, child_path};

pub(in crate::hive) async fn plan_insert(
    table: &Arc<TableFiles>,
    estimates: &Arc<Estimates>,
    order: &[SortExpr],
    session: &dyn Session,
    mut input: Arc<dyn ExecutionPlan>,
    operation: InsertOp,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (location, schema) = (&table.layout.location, &table.schema);
    schema
        .table_schema()
        .logically_equivalent_names_and_types(&input.schema())?;
    if let Some(obstacle) = table.format.obstacle_to_writing() {
        return not_impl_err!("INSERT INTO {location} {obstacle}");
    }
    let snapshot = match operation {
        InsertOp::Append => None,
        // It would leave the partitions' other files, which the glob hides.
        InsertOp::Overwrite if location.glob().is_some() => {
            return not_impl_err!("INSERT OVERWRITE {location} needs a folder, not a glob");
        }
        InsertOp::Overwrite => Some(Arc::new(Snapshot::new(location))),
        InsertOp::Replace => {
            return not_impl_err!(
                "{location} has no key to replace rows by. Use INSERT INTO or INSERT OVERWRITE"
            );
        }
    };
    if let Some(snapshot) = &snapshot {
        input = share_snapshot(input, snapshot)?;
    }

    let format = table.format.stock();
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
    let stock = format
        .create_writer_physical_plan(no_rows, session, config, None)
        .await?;
    let Some(sinks) = FileSinks::of(&stock) else {
        return not_impl_err!("INSERT INTO {location} needs Parquet, CSV or JSON files");
    };
    let mut extension = match format.compression_type() {
        Some(compression) => format!(".{}", format.get_ext_with_compression(&compression)?),
        None => format!(".{}", format.get_ext()),
    };
    if !extension.ends_with(&table.layout.choice.extension) {
        extension.clone_from(&table.layout.choice.extension);
    }
    let insert = Insert {
        table: Arc::clone(table),
        estimates: Arc::clone(estimates),
        extension,
        snapshot,
    };
    let sink = PartitionedSink::new(insert, sinks, Arc::clone(schema.table_schema()));
    let columns = DFSchema::try_from(Arc::clone(schema.table_schema()))?;
    let keys = order.iter().map(|key| {
        let expr = session.create_physical_expr(unnormalize_col(key.expr.clone()), &columns)?;
        Ok(PhysicalSortRequirement::new(
            expr,
            Some(SortOptions::new(!key.asc, key.nulls_first)),
        ))
    });
    let order = LexRequirement::new(keys.collect::<Result<Vec<_>>>()?);
    Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), order)))
}

#[derive(Debug)]
struct Insert {
    table: Arc<TableFiles>,
    estimates: Arc<Estimates>,
    extension: String,
    /// Only an overwrite has one.
    snapshot: Option<Arc<Snapshot>>,
}

#[async_trait]
impl Target for Insert {
    fn location(&self) -> &Location {
        &self.table.layout.location
    }

    fn verb(&self) -> &'static str {
        self.snapshot
            .as_ref()
            .map_or("insert into", |_| "overwrite")
    }

    fn snapshot(&self) -> Option<&Arc<Snapshot>> {
        self.snapshot.as_ref()
    }

    fn split(&self, rows: &RecordBatch) -> Result<(RecordBatch, Vec<ArrayRef>)> {
        let schema = &self.table.schema;
        // Text may come as any of Arrow's string types.
        let columns = rows.columns().iter().zip(schema.table_schema().fields());
        let columns = columns.map(|(column, field)| cast(column, field.data_type()));
        let rows = RecordBatch::try_new(
            Arc::clone(schema.table_schema()),
            columns.collect::<Result<_, _>>()?,
        )?;
        self.table.derived.check(&rows)?;
        let (data, keys) = rows.columns().split_at(self.table.file_columns());
        Ok((
            RecordBatch::try_new(Arc::clone(schema.file_schema()), data.to_vec())?,
            keys.to_vec(),
        ))
    }

    fn max_rows_per_file(&self, context: &TaskContext) -> usize {
        context
            .session_config()
            .options()
            .execution
            .soft_max_rows_per_output_file
            .into()
    }

    async fn begin(&self, context: &TaskContext) -> Result<Arc<dyn Placement>> {
        let layout = &self.table.layout;
        let lister = Lister::new(
            layout.location.store(&context.runtime_env())?,
            &layout.location,
        );
        let mut old_files: HashMap<_, Vec<_>> = HashMap::new();
        if let Some(snapshot) = &self.snapshot {
            for file in lister.files_in(snapshot, layout.location.root()).await? {
                if layout.is_data(&file)?
                    && let Some(values) = layout.values_of(&Position::default(), &file.location)?
                {
                    old_files.entry(values).or_default().push(file);
                }
            }
        }
        Ok(Arc::new(TablePlacement {
            layout: Arc::clone(layout),
            directories: Directories::new(layout, lister),
            extension: self.extension.clone(),
            old_files: Mutex::new(old_files),
            replaced: Mutex::default(),
        }))
    }

    fn end(&self) {
        self.snapshot.iter().for_each(|snapshot| snapshot.forget());
        self.table.listings.clear();
        self.estimates.expire();
    }
}

struct TablePlacement {
    layout: Arc<Layout>,
    directories: Directories,
    extension: String,
    /// For an overwrite, the files of each partition that has got no rows yet.
    old_files: Mutex<HashMap<Vec<ScalarValue>, Vec<ObjectMeta>>>,
    replaced: Mutex<Vec<ObjectMeta>>,
}

#[async_trait]
impl Placement for TablePlacement {
    async fn new_file(&self, values: &[ScalarValue]) -> Result<Path> {
        let (directory, values) = self.directories.find(values).await?;
        let file = child_path(
            directory,
            &format!("part-{}{}", Uuid::new_v4(), self.extension),
        )?;
        if !self.layout.covers(&file) {
            return exec_err!("A new file would not be part of the table. Name a folder instead");
        }
        let old_files = self.old_files.lock().remove(&values);
        self.replaced.lock().extend(old_files.into_iter().flatten());
        Ok(file)
    }

    fn replaced(&self) -> Vec<ObjectMeta> {
        std::mem::take(&mut self.replaced.lock())
    }
}
