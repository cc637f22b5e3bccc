//! `COPY` in Arrow's file format. DataFusion's own sink for it is private, so no rule could take it over.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::MetadataVersion;
use datafusion::arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use datafusion::catalog::Session;
use datafusion::common::config::ArrowOptions;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{GetExt, Result, Statistics, internal_err};
use datafusion::datasource::file_format::arrow::{ArrowFormat, ArrowFormatFactory};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::write::demux::DemuxedStreamReceiver;
use datafusion::datasource::file_format::write::get_writer_schema;
use datafusion::datasource::file_format::{
    FileFormat, FileFormatFactory, file_type_to_format, format_as_file_type,
};
use datafusion::datasource::physical_plan::{FileScanConfig, FileSink, FileSinkConfig, FileSource};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::CopyTo;
use datafusion::physical_expr::LexRequirement;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use object_store::buffered::BufWriter;
use object_store::{ObjectMeta, ObjectStore};
use tokio::io::AsyncWriteExt;

type Plan = Arc<dyn ExecutionPlan>;

/// Makes `copy` plan an [`ArrowSink`] if it is in Arrow's format, and returns whether it is.
pub(crate) fn use_own_arrow_sink(copy: &mut CopyTo) -> bool {
    let is_arrow = file_type_to_format(&copy.file_type).is_ok_and(|f| f.is::<ArrowFormatFactory>());
    if is_arrow {
        copy.file_type = format_as_file_type(Arc::new(ArrowOutput(ArrowOptions::default())));
    }
    is_arrow
}

/// A format that is only written, and its own factory.
#[derive(Debug)]
struct ArrowOutput(ArrowOptions);

impl GetExt for ArrowOutput {
    fn get_ext(&self) -> String {
        ArrowFormat::default().get_ext()
    }
}

impl FileFormatFactory for ArrowOutput {
    fn create(
        &self,
        session: &dyn Session,
        options: &HashMap<String, String>,
    ) -> Result<Arc<dyn FileFormat>> {
        let stock = ArrowFormatFactory::new().create(session, options)?;
        let options = stock.downcast_ref().map(ArrowFormat::options);
        Ok(Arc::new(Self(options.cloned().unwrap_or_default())))
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(Self(self.0.clone()))
    }
}

#[async_trait]
impl FileFormat for ArrowOutput {
    fn get_ext(&self) -> String {
        ArrowFormat::default().get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        ArrowFormat::default().get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        None
    }

    async fn infer_schema(
        &self,
        _: &dyn Session,
        _: &Arc<dyn ObjectStore>,
        _: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        never_read()
    }

    async fn infer_stats(
        &self,
        _: &dyn Session,
        _: &Arc<dyn ObjectStore>,
        _: SchemaRef,
        _: &ObjectMeta,
    ) -> Result<Statistics> {
        never_read()
    }

    async fn create_physical_plan(&self, _: &dyn Session, _: FileScanConfig) -> Result<Plan> {
        never_read()
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        ArrowFormat::default().file_source(schema)
    }

    async fn create_writer_physical_plan(
        &self,
        input: Plan,
        _: &dyn Session,
        config: FileSinkConfig,
        order: Option<LexRequirement>,
    ) -> Result<Plan> {
        Ok(Arc::new(DataSinkExec::new(
            input,
            Arc::new(ArrowSink(config, self.0.clone())),
            order,
        )))
    }
}

fn never_read<T>() -> Result<T> {
    internal_err!("The format of a COPY is being read")
}

#[derive(Debug)]
pub(super) struct ArrowSink(FileSinkConfig, ArrowOptions);

impl DisplayAs for ArrowSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("ArrowSink")
    }
}

#[async_trait]
impl DataSink for ArrowSink {
    fn schema(&self) -> &SchemaRef {
        self.0.output_schema()
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        FileSink::write_all(self, rows, context).await
    }
}

#[async_trait]
impl FileSink for ArrowSink {
    fn config(&self) -> &FileSinkConfig {
        &self.0
    }

    /// Our writers give a sink one file, and have no task that splits rows.
    async fn spawn_writer_tasks_and_join(
        &self,
        context: &Arc<TaskContext>,
        _: SpawnedTask<Result<()>>,
        mut files: DemuxedStreamReceiver,
        store: Arc<dyn ObjectStore>,
    ) -> Result<u64> {
        let buffer = context
            .session_config()
            .options()
            .execution
            .objectstore_writer_buffer_size;
        let mut count = 0;
        while let Some((file, mut batches)) = files.recv().await {
            let options = IpcWriteOptions::try_new(self.1.alignment, false, MetadataVersion::V5)?
                .try_with_compression(self.1.compression.into())?
                .try_with_compression_level(self.1.compression_level)?;
            let mut encoder =
                FileWriter::try_new_with_options(vec![], &get_writer_schema(&self.0), options)?;
            let mut file = BufWriter::with_capacity(Arc::clone(&store), file.path, buffer);
            while let Some(batch) = batches.recv().await {
                count += batch.num_rows() as u64;
                encoder.write(&batch)?;
                file.write_all(&std::mem::take(encoder.get_mut())).await?;
            }
            file.write_all(&encoder.into_inner()?).await?;
            file.shutdown().await?;
        }
        Ok(count)
    }
}
