//! Writes Arrow's file format. DataFusion's own sink for it is private, so no transaction could use it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::MetadataVersion;
use datafusion::arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use datafusion::common::config::ArrowOptions;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::file_format::write::demux::DemuxedStreamReceiver;
use datafusion::datasource::file_format::write::get_writer_schema;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

#[derive(Debug)]
pub(super) struct ArrowSink(pub(super) FileSinkConfig, pub(super) ArrowOptions);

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

    async fn spawn_writer_tasks_and_join(
        &self,
        context: &Arc<TaskContext>,
        demuxer: SpawnedTask<Result<()>>,
        mut files: DemuxedStreamReceiver,
        store: Arc<dyn ObjectStore>,
    ) -> Result<u64> {
        let buffer = context
            .session_config()
            .options()
            .execution
            .objectstore_writer_buffer_size;
        let options = &IpcWriteOptions::try_new(self.1.alignment, false, MetadataVersion::V5)?
            .try_with_compression(self.1.compression.into())?
            .try_with_compression_level(self.1.compression_level)?;
        let counts = stream::poll_fn(move |cx| files.poll_recv(cx)).map(|(file, mut batches)| {
            let mut file = BufWriter::with_capacity(Arc::clone(&store), file.path, buffer);
            async move {
                let schema = get_writer_schema(&self.0);
                let mut encoder =
                    FileWriter::try_new_with_options(vec![], &schema, options.clone())?;
                let mut count = 0;
                while let Some(batch) = batches.recv().await {
                    count += batch.num_rows() as u64;
                    encoder.write(&batch)?;
                    file.write_all(&std::mem::take(encoder.get_mut())).await?;
                }
                file.write_all(&encoder.into_inner()?).await?;
                file.shutdown().await?;
                Ok::<_, DataFusionError>(count)
            }
        });
        // The demuxer feeds its files in turn, so all must be written at once.
        let counts: Vec<_> = counts.buffer_unordered(usize::MAX).try_collect().await?;
        let demuxed = demuxer.join_unwind().await;
        demuxed.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
        Ok(counts.iter().sum())
    }
}
