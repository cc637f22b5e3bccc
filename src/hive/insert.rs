//! `INSERT INTO`: sorts rows into partitions, and lets the format's own sink write the files.
//!
//! Files get hidden names until all are complete. So a failed insert shows nothing, and an
//! insert that reads its own table does not meet its own rows.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{
    Result, ScalarValue, SchemaExt, exec_datafusion_err, exec_err, not_impl_datafusion_err,
    not_impl_err,
};
use datafusion::datasource::physical_plan::{FileGroup, FileOutputMode, FileSink, FileSinkConfig};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use uuid::Uuid;

use super::estimate::Estimates;
use super::files::TableFiles;
use crate::layout::child_path;
use crate::settings::DppOptions;

pub(super) async fn plan(
    table: &Arc<TableFiles>,
    estimates: &Arc<Estimates>,
    session: &dyn Session,
    input: Arc<dyn ExecutionPlan>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let TableFiles {
        layout,
        format,
        schema,
        ..
    } = table.as_ref();
    (schema.table_schema()).logically_equivalent_names_and_types(&input.schema())?;
    if let Some(obstacle) = format.obstacle_to_writing() {
        return not_impl_err!("INSERT INTO {} {obstacle}", layout.location);
    }
    let format = format.stock();
    let mut extension = match format.compression_type() {
        Some(compression) => format!(".{}", format.get_ext_with_compression(&compression)?),
        None => format!(".{}", format.get_ext()),
    };
    if !extension.ends_with(&layout.choice.extension) {
        extension.clone_from(&layout.choice.extension);
    }
    let config = FileSinkConfig {
        original_url: String::new(),
        object_store_url: layout.location.url().object_store(),
        file_group: FileGroup::default(),
        table_paths: vec![layout.location.url().clone()],
        output_schema: Arc::clone(schema.file_schema()),
        table_partition_cols: vec![],
        insert_op: InsertOp::Append,
        keep_partition_by_columns: false,
        file_extension: format.get_ext(),
        file_output_mode: FileOutputMode::Automatic,
    };
    let no_rows = Arc::new(EmptyExec::new(Arc::clone(schema.file_schema())));
    let sink = PartitionedSink {
        writer: format
            .create_writer_physical_plan(no_rows, session, config, None)
            .await?,
        schema: Arc::clone(schema.table_schema()),
        table: Arc::clone(table),
        estimates: Arc::clone(estimates),
        extension,
    };
    sink.file_sink()?;
    Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), None)))
}

#[derive(Debug)]
struct PartitionedSink {
    /// The format's own write plan, kept for the sink inside it.
    writer: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    table: Arc<TableFiles>,
    estimates: Arc<Estimates>,
    extension: String,
}

/// A file's hidden name, and the name that it gets once the insert has succeeded.
#[derive(Debug, Clone)]
struct StagedFile {
    hidden: Path,
    visible: Path,
}

impl PartitionedSink {
    fn file_sink(&self) -> Result<&dyn FileSink> {
        let sink = self
            .writer
            .downcast_ref::<DataSinkExec>()
            .map(DataSinkExec::sink);
        sink.and_then(|sink| self.table.format.file_sink(sink))
            .ok_or_else(|| {
                let location = &self.table.layout.location;
                not_impl_datafusion_err!("INSERT INTO {location} needs Parquet, CSV or JSON files")
            })
    }
}

impl DisplayAs for PartitionedSink {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PartitionedSink({})", self.table.layout.location)
    }
}

#[async_trait]
impl DataSink for PartitionedSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let location = &self.table.layout.location;
        let store = location.store(&context.runtime_env())?;
        let config = context.session_config().options();
        let sink = self.file_sink()?;
        let (new_files, files_to_write) = mpsc::unbounded_channel();
        let staged = Arc::new(Mutex::new(vec![]));
        let router = Router {
            table: Arc::clone(&self.table),
            file_schema: Arc::clone(sink.config().output_schema()),
            extension: self.extension.clone(),
            max_rows: config.execution.soft_max_rows_per_output_file.into(),
            open: HashMap::new(),
            new_files,
            staged: Arc::clone(&staged),
        };
        let routing = SpawnedTask::spawn(router.route(rows));
        let mut outcome = sink
            .spawn_writer_tasks_and_join(context, routing, files_to_write, Arc::clone(&store))
            .await;

        let staged = std::mem::take(&mut *staged.lock());
        let concurrency = DppOptions::of(config).list_concurrency.max(1);
        if outcome.is_ok() {
            outcome = reveal(&store, &staged, concurrency).await.and(outcome);
        }
        if outcome.is_err() {
            discard(&store, staged).await;
        }
        self.table.listings.clear();
        self.estimates.expire();
        outcome.map_err(|error| error.context(format!("Cannot insert into {location}")))
    }
}

/// Waits for every rename, even after a failure, so that none lands after the clean-up.
async fn reveal(
    store: &Arc<dyn ObjectStore>,
    files: &[StagedFile],
    concurrency: usize,
) -> Result<()> {
    let renames: Vec<_> = files
        .iter()
        .map(|file| store.rename(&file.hidden, &file.visible))
        .collect();
    let outcomes: Vec<_> = stream::iter(renames)
        .buffer_unordered(concurrency)
        .collect()
        .await;
    Ok(outcomes.into_iter().collect::<object_store::Result<()>>()?)
}

async fn discard(store: &Arc<dyn ObjectStore>, files: Vec<StagedFile>) {
    let paths = files
        .into_iter()
        .flat_map(|file| [Ok(file.visible), Ok(file.hidden)]);
    let mut deletions = store.delete_stream(stream::iter(paths).boxed());
    while let Some(deletion) = deletions.next().await {
        match deletion {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => log::warn!("Cannot remove a file of a failed insert: {error}"),
        }
    }
}

/// Sends each row to the open file of its partition.
struct Router {
    table: Arc<TableFiles>,
    file_schema: SchemaRef,
    extension: String,
    max_rows: usize,
    /// Each directory's writer, and the rows sent to it.
    open: HashMap<Path, (mpsc::Sender<RecordBatch>, usize)>,
    new_files: mpsc::UnboundedSender<(Path, mpsc::Receiver<RecordBatch>)>,
    staged: Arc<Mutex<Vec<StagedFile>>>,
}

impl Router {
    async fn route(mut self, mut rows: SendableRecordBatchStream) -> Result<()> {
        while let Some(batch) = rows.try_next().await? {
            self.table.derived.check(&batch)?;
            let (columns, keys) = batch.columns().split_at(self.file_schema.fields().len());
            let data = RecordBatch::try_new(Arc::clone(&self.file_schema), columns.to_vec())?;
            let fields = keys
                .iter()
                .map(|key| SortField::new(key.data_type().clone()));
            let encoded = RowConverter::new(fields.collect())?.convert_columns(keys)?;
            let mut groups: HashMap<_, Vec<u64>> = HashMap::new();
            for row in 0..batch.num_rows() {
                let key = (!keys.is_empty()).then(|| encoded.row(row));
                groups.entry(key).or_default().push(row as u64);
            }
            for members in groups.into_values() {
                let values = keys
                    .iter()
                    .map(|key| ScalarValue::try_from_array(key, members[0] as usize));
                let layout = &self.table.layout;
                let names = layout.grammar.spell(&values.collect::<Result<Vec<_>>>()?)?;
                let root = layout.location.root().clone();
                let directory = names
                    .iter()
                    .try_fold(root, |path, name| child_path(path, name))?;
                self.send(
                    directory,
                    take_record_batch(&data, &UInt64Array::from(members))?,
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn send(&mut self, directory: Path, batch: RecordBatch) -> Result<()> {
        let (writer, rows) = match self.open.remove(&directory) {
            Some((writer, rows)) if rows < self.max_rows => (writer, rows),
            _ => (self.begin_file(&directory)?, 0),
        };
        let rows = rows + batch.num_rows();
        writer.send(batch).await.map_err(|_| writer_stopped())?;
        self.open.insert(directory, (writer, rows));
        Ok(())
    }

    fn begin_file(&self, directory: &Path) -> Result<mpsc::Sender<RecordBatch>> {
        let name = format!("part-{}{}", Uuid::new_v4(), self.extension);
        let file = StagedFile {
            // The suffix keeps it from readers that match `*.parquet` and hide nothing.
            hidden: child_path(directory.clone(), &format!(".{name}.inprogress"))?,
            visible: child_path(directory.clone(), &name)?,
        };
        if !self.table.layout.covers(&file.visible) {
            return exec_err!("A new file would not be part of the table. Name a folder instead");
        }
        let (writer, batches) = mpsc::channel(2);
        self.staged.lock().push(file.clone());
        self.new_files
            .send((file.hidden, batches))
            .map_err(|_| writer_stopped())?;
        Ok(writer)
    }
}

fn writer_stopped() -> datafusion::common::DataFusionError {
    exec_datafusion_err!("A file writer stopped early")
}
