//! New files for a table: those of `INSERT INTO`, `INSERT OVERWRITE` and `DELETE`.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::catalog::Session;
use datafusion::common::{
    DFSchema, Result, ScalarValue, SchemaExt, exec_err, not_impl_datafusion_err, not_impl_err,
};
use datafusion::datasource::physical_plan::{FileGroup, FileOutputMode, FileSinkConfig};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::SortExpr;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use object_store::path::Path;
use parking_lot::Mutex;

use super::commit::Replacement;
use super::directories::{Directories, KeyOrigins};
use super::one_stream::as_plan;
use super::replaceable::of_its_format;
use super::rule::share_snapshot;
use super::sink::PartitionedSink;
use super::target::{Placement, Target, Verb};
use crate::async_method::async_method;
use crate::error::ErrorKind;
use crate::format::FileSinks;
use crate::index::{DirectoryIndex, Layout, Position, Snapshot, sample};
use crate::io::{Lister, Location, child_path};

#[derive(Debug, Clone)]
pub(crate) enum Change {
    Append,
    /// The new rows replace the snapshot's files in their partitions.
    Overwrite(Arc<Snapshot>),
    Delete(Replacement),
}

#[derive(Debug, Clone)]
pub(crate) struct Insert {
    pub(crate) table: Arc<DirectoryIndex>,
    pub(crate) order: Vec<SortExpr>,
    pub(crate) key_origins: KeyOrigins,
    pub(crate) change: Change,
}

impl Insert {
    /// Fails for a table that cannot take the change.
    pub(crate) fn checked(self) -> Result<Self> {
        let (verb, location) = (self.verb(), self.location());
        let statement = verb.words().to_uppercase();
        let refuse = |reason: &str| {
            let cause = not_impl_datafusion_err!("{statement} {location} {reason}");
            Err(ErrorKind::Unsupported.at(location, cause))
        };
        if let Some(obstacle) = self.table.metadata.format.obstacle_to_writing() {
            return refuse(&obstacle);
        }
        if location.file().is_some() {
            return refuse("cannot change one file. Name a folder instead");
        }
        // It would leave the partitions' other files, which the glob hides.
        if verb != Verb::Insert && location.glob().is_some() {
            return refuse("needs a folder, not a glob");
        }
        Ok(self)
    }

    pub(crate) async fn plan(
        self,
        session: &dyn Session,
        mut input: Arc<dyn ExecutionPlan>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = self.table.metadata.schema.table_schema();
        schema.logically_equivalent_names_and_types(&input.schema())?;
        if let Some(snapshot) = self.snapshot() {
            input = share_snapshot(input, snapshot)?;
        }
        let order = self.ordering(session)?.map(Into::into);
        let sink = Arc::new(self.into_sink(session).await?);
        Ok(Arc::new(DataSinkExec::new(input, sink, order)))
    }

    /// Writes `rows` now, outside any plan.
    pub(crate) async fn run(
        self,
        mut rows: SendableRecordBatchStream,
        session: &dyn Session,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        if let Some(order) = self.ordering(session)? {
            rows = SortExec::new(order, as_plan(rows)?).execute(0, Arc::clone(context))?;
        }
        self.into_sink(session)
            .await?
            .write_all(rows, context)
            .await
    }

    fn ordering(&self, session: &dyn Session) -> Result<Option<LexOrdering>> {
        let columns = DFSchema::try_from(Arc::clone(self.table.metadata.schema.table_schema()))?;
        let keys = self.order.iter().map(|key| {
            let expr = session.create_physical_expr(unnormalize_col(key.expr.clone()), &columns)?;
            Ok(PhysicalSortExpr::new(
                expr,
                SortOptions::new(!key.asc, key.nulls_first),
            ))
        });
        Ok(LexOrdering::new(keys.collect::<Result<Vec<_>>>()?))
    }

    async fn into_sink(self, session: &dyn Session) -> Result<PartitionedSink> {
        let (location, format) = (self.location(), self.table.metadata.format.stock());
        let schema = &self.table.metadata.schema;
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
        let Some(sinks) = FileSinks::of(&stock.await?) else {
            return not_impl_err!("A write to {location} needs Parquet, CSV or JSON files");
        };
        let schema = Arc::clone(schema.table_schema());
        Ok(PartitionedSink::new(self, sinks, schema))
    }

    fn extension(&self) -> Result<String> {
        let (format, chosen) = (
            self.table.metadata.format.stock(),
            &self.table.layout.choice.extension,
        );
        let extension = match format.compression_type() {
            Some(compression) => format!(".{}", format.get_ext_with_compression(&compression)?),
            None => format!(".{}", format.get_ext()),
        };
        Ok(match extension.ends_with(chosen) {
            true => extension,
            false => chosen.clone(),
        })
    }

    async fn place(&self, context: &Arc<TaskContext>) -> Result<Arc<dyn Placement>> {
        let (layout, location) = (&self.table.layout, self.location());
        let lister = Lister::new(location.store(&context.runtime_env())?, location);
        // The option lets a managed table be read, and not written.
        if layout.choice.ignore_table_format {
            let mut layout = Layout::clone(layout);
            layout.choice.ignore_table_format = false;
            sample(&layout, &lister, true).await?;
        }
        if let Some(snapshot) = self.snapshot() {
            snapshot.files(context).await?;
        }
        Ok(Arc::new(TablePlacement {
            insert: self.clone(),
            context: Arc::clone(context),
            directories: Directories::new(layout, lister, self.key_origins.clone()),
            extension: self.extension()?,
            partitions: Mutex::default(),
        }))
    }
}

impl Target for Insert {
    fn location(&self) -> &Location {
        &self.table.layout.location
    }

    fn verb(&self) -> Verb {
        match self.change {
            Change::Append => Verb::Insert,
            Change::Overwrite(_) => Verb::Overwrite,
            Change::Delete(_) => Verb::Delete,
        }
    }

    fn snapshot(&self) -> Option<&Arc<Snapshot>> {
        match &self.change {
            Change::Overwrite(snapshot) => Some(snapshot),
            _ => None,
        }
    }

    fn has_stored_types(&self) -> bool {
        self.table.options.schema.is_none()
    }

    fn split(&self, rows: &RecordBatch) -> Result<(RecordBatch, Vec<ArrayRef>)> {
        let schema = &self.table.metadata.schema;
        // Text may come as any of Arrow's string types.
        let columns = rows.columns().iter().zip(schema.table_schema().fields());
        let columns = columns.map(|(column, field)| cast(column, field.data_type()));
        let rows = RecordBatch::try_new(
            Arc::clone(schema.table_schema()),
            columns.collect::<Result<_, _>>()?,
        )?;
        self.table.metadata.derived.check(&rows)?;
        let (data, keys) = rows.columns().split_at(self.table.metadata.file_columns());
        let data = RecordBatch::try_new(Arc::clone(schema.file_schema()), data.to_vec())?;
        self.table.metadata.format.check_writable(&data)?;
        Ok((data, keys.to_vec()))
    }

    async_method! {
        fn begin<'c>(context: &'c Arc<TaskContext>) -> Result<Arc<dyn Placement>>,
        for Insert => place
    }

    fn end(&self) {
        self.snapshot().inspect(|snapshot| snapshot.forget());
        self.table.note_change();
    }
}

struct TablePlacement {
    insert: Insert,
    context: Arc<TaskContext>,
    directories: Directories,
    extension: String,
    /// The values of each partition that has been given rows.
    partitions: Mutex<HashSet<Vec<ScalarValue>>>,
}

impl TablePlacement {
    async fn path_of_new_file(&self, values: &[ScalarValue], stem: &str) -> Result<Path> {
        let (directory, values) = self.directories.find(values).await?;
        let file = child_path(directory, &format!("{stem}{}", self.extension))?;
        if !self.insert.table.layout.covers(&file) {
            return exec_err!("A new file would not be part of the table. Name a folder instead");
        }
        self.partitions.lock().insert(values);
        Ok(file)
    }

    async fn replaced_files(&self) -> Result<Replacement> {
        let (table, layout) = (&self.insert.table, &self.insert.table.layout);
        let files = match &self.insert.change {
            Change::Append => return Ok(Replacement::default()),
            Change::Delete(replacement) => return Ok(replacement.clone()),
            Change::Overwrite(snapshot) => snapshot.files(&self.context).await?,
        };
        let (partitions, mut old) = (std::mem::take(&mut *self.partitions.lock()), vec![]);
        for file in files.below(layout.location.root()) {
            if layout.is_data(file)?
                && let Some(values) = layout.values_of(&Position::default(), &file.location)?
                && partitions.contains(&values)
            {
                old.push(file.clone());
            }
        }
        Ok(Replacement {
            spared: old.iter().map(|file| file.location.clone()).collect(),
            replaced: of_its_format(table, old, &self.context).await?,
            extension: layout.choice.extension.clone(),
        })
    }
}

impl Placement for TablePlacement {
    async_method! {
        fn new_file<'v, 's>(values: &'v [ScalarValue], stem: &'s str) -> Result<Path>,
        for TablePlacement => path_of_new_file
    }

    async_method! {
        fn replacement<>() -> Result<Replacement>,
        for TablePlacement => replaced_files
    }
}
