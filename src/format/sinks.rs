//! The writers inside the sinks that DataFusion plans.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::file_format::json::JsonSink;
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::file_format::write::demux::FileMetadata;
use datafusion::datasource::file_format::write::orchestration::spawn_writer_tasks_and_join;
use datafusion::datasource::physical_plan::FileSink;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::TaskContext;
use object_store::ObjectStore;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use tokio::sync::mpsc;

use super::annotations::Annotations;
use super::arrow_sink::ArrowSink;
use super::csv::CsvWriter;
use super::json::check_finite;
use super::registry::KINDS;
use crate::plan::Plan;

/// A stock plan that writes one of the known formats, with its user's options.
#[derive(Debug, Clone)]
pub(crate) struct FileSinks(DataSinkExec, Arc<Annotations>);

impl FileSinks {
    pub(crate) fn of(plan: &Plan) -> Option<Self> {
        let sinks = Self(plan.downcast_ref::<DataSinkExec>()?.clone(), Arc::default());
        sinks.writer().is_ok().then_some(sinks)
    }

    pub(crate) fn writer(&self) -> Result<&dyn FileSink> {
        let writer = KINDS
            .iter()
            .find_map(|kind| (kind.file_sink)(self.0.sink()));
        let writer = writer.or_else(|| Some(self.0.sink().downcast_ref::<ArrowSink>()?));
        writer.ok_or_else(|| internal_datafusion_err!("The sink writes no known format"))
    }

    /// The columns that the sink is given, partition columns included.
    pub(crate) fn schema(&self) -> &SchemaRef {
        self.0.sink().schema()
    }

    /// Sinks that store `schema` instead, if the format stores types at all.
    pub(crate) fn with_schema(&self, schema: &SchemaRef) -> Option<Self> {
        let sink = (KINDS.iter()).find_map(|kind| (kind.typed_sink)(self.0.sink(), schema))?;
        Some(Self(
            DataSinkExec::new(Arc::clone(self.0.input()), sink, None),
            Arc::clone(&self.1),
        ))
    }

    pub(crate) fn with_annotations(self, annotations: Annotations) -> Self {
        Self(self.0, Arc::new(annotations))
    }

    /// Fails if the format would store other values than those of the `rows`.
    pub(crate) fn check(&self, rows: &RecordBatch) -> Result<()> {
        if self.0.sink().is::<JsonSink>() {
            check_finite(rows)
        } else {
            Ok(())
        }
    }

    /// Writes one file, and returns the number of its rows.
    pub(crate) async fn write(
        &self,
        path: Path,
        batches: mpsc::Receiver<RecordBatch>,
        store: Arc<dyn ObjectStore>,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        if let Some(sink) = self
            .0
            .sink()
            .downcast_ref::<ParquetSink>()
            .filter(|_| self.1.change_types(self.schema()))
        {
            let buffer = context
                .session_config()
                .options()
                .execution
                .objectstore_writer_buffer_size;
            return self
                .1
                .write(
                    sink,
                    BufWriter::with_capacity(store, path, buffer),
                    batches,
                    context,
                )
                .await;
        }
        let (one_file, files) = mpsc::unbounded_channel();
        let _ = one_file.send((
            FileMetadata {
                path: path.clone(),
                size: Default::default(),
            },
            batches,
        ));
        drop(one_file);
        let (sink, no_demuxer) = (self.for_one_file(), SpawnedTask::spawn(async { Ok(()) }));
        let Some(csv) = sink.0.sink().downcast_ref::<CsvSink>() else {
            return sink
                .writer()?
                .spawn_writer_tasks_and_join(context, no_demuxer, files, store)
                .await;
        };
        let (writer, options) = (Arc::new(CsvWriter::new(csv, &path)), csv.writer_options());
        let (compression, level) = (options.compression.into(), options.compression_level);
        spawn_writer_tasks_and_join(
            context,
            writer,
            compression,
            level,
            store,
            no_demuxer,
            files,
        )
        .await
    }

    /// A sink for one file. Parquet's sink keeps the footer of every file that it writes, so one that
    /// served a whole write would grow with the number of files.
    fn for_one_file(&self) -> Self {
        // A copy would lose the order that the footers declare.
        let Some(sink) = self
            .0
            .sink()
            .downcast_ref::<ParquetSink>()
            .filter(|_| self.0.sort_order().is_none())
        else {
            return self.clone();
        };
        let sink = Arc::new(ParquetSink::new(
            sink.config().clone(),
            self.1.options_for(sink),
        ));
        Self(
            DataSinkExec::new(Arc::clone(self.0.input()), sink, None),
            Arc::clone(&self.1),
        )
    }
}
