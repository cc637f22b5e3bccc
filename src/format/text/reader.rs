//! Puts a text format's decoder under DataFusion's own projection of file and partition columns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::listing::{FileRange, PartitionedFile};
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::TaskContext;
use datafusion_datasource::projection::{ProjectionOpener, SplitProjection};
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;

use crate::format::interface::{Batches, FileReader, Wanted, WorkerFit};
use crate::io::PinnedFile;

/// What one reading of a file is to yield.
#[derive(Clone)]
pub(crate) struct TextScan {
    pub(crate) table: TableSchema,
    /// The file columns to decode, and their schema.
    pub(crate) columns: Vec<usize>,
    pub(crate) schema: SchemaRef,
    pub(crate) batch_size: usize,
    pub(crate) wanted: Wanted,
    is_plain: Arc<AtomicBool>,
}

impl TextScan {
    /// Notes whether what has been read so far is as DataFusion's own reader would read it.
    pub(crate) fn note_plain(&self, is_plain: bool) {
        self.is_plain.fetch_and(is_plain, Relaxed);
    }
}

#[async_trait]
pub(crate) trait TextDecoder: Send + Sync {
    /// The rows that begin within `range`, or all. A file that cannot be cut at line ends is read
    /// whole for the range that starts it, and not at all for the others.
    async fn decode(
        &self,
        file: &Arc<PinnedFile>,
        range: Option<&FileRange>,
        scan: TextScan,
    ) -> Result<Batches>;
}

pub(crate) struct TextReader<D> {
    decoder: D,
    projection: SplitProjection,
    scan: TextScan,
}

impl<D: TextDecoder + 'static> TextReader<D> {
    pub(crate) fn boxed(
        decoder: D,
        config: &FileScanConfig,
        wanted: Wanted,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>> {
        let table = config.file_source.table_schema();
        let projection = match config.file_source.projection() {
            Some(projection) => SplitProjection::new(table.file_schema(), projection),
            None => SplitProjection::unprojected(table),
        };
        let scan = TextScan {
            table: table.clone(),
            schema: Arc::new(table.file_schema().project(&projection.file_indices)?),
            columns: projection.file_indices.clone(),
            batch_size: context.session_config().batch_size(),
            wanted,
            is_plain: Arc::default(),
        };
        Ok(Box::new(Self {
            decoder,
            projection,
            scan,
        }))
    }
}

#[async_trait]
impl<D: TextDecoder> FileReader for TextReader<D> {
    async fn read(&self, file: PartitionedFile, pinned: &Arc<PinnedFile>) -> Result<Batches> {
        let scan = self.scan.clone();
        let batches = self.decoder.decode(pinned, file.range.as_ref(), scan);
        let opened = Arc::new(AlreadyOpen(Mutex::new(Some(batches.await?))));
        let file_schema = self.scan.table.file_schema();
        let projected = ProjectionOpener::try_new(self.projection.clone(), opened, file_schema)?;
        projected.open(file)?.await
    }

    /// Any line may hold what a stock reader would misread, so this reads them all.
    async fn fit_for_workers(
        &self,
        _file: &PartitionedFile,
        pinned: &Arc<PinnedFile>,
    ) -> Result<WorkerFit> {
        let scan = TextScan {
            is_plain: Arc::new(AtomicBool::new(true)),
            ..self.scan.clone()
        };
        let mut batches = self.decoder.decode(pinned, None, scan.clone()).await?;
        let mut has_rows = false;
        while let Some(batch) = batches.try_next().await? {
            has_rows |= batch.num_rows() > 0;
        }
        Ok(match (has_rows, scan.is_plain.load(Relaxed)) {
            (false, _) => WorkerFit::Empty,
            (true, true) => WorkerFit::Right,
            (true, false) => WorkerFit::Wrong("it is not saved as the table's options say"),
        })
    }
}

/// The reader for [`Wanted::NoRows`].
pub(crate) fn unopened_reader(
    config: &FileScanConfig,
    context: &TaskContext,
) -> Result<Box<dyn FileReader>> {
    TextReader::boxed(OneRow, config, Wanted::NoRows, context)
}

struct OneRow;

#[async_trait]
impl TextDecoder for OneRow {
    async fn decode(
        &self,
        _: &Arc<PinnedFile>,
        _: Option<&FileRange>,
        scan: TextScan,
    ) -> Result<Batches> {
        let one = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(scan.schema, vec![], &one)?;
        Ok(Box::pin(futures::stream::iter([Ok(row)])))
    }
}

/// Hands `ProjectionOpener` a stream that has been opened with its file's own store.
struct AlreadyOpen(Mutex<Option<Batches>>);

impl FileOpener for AlreadyOpen {
    fn open(&self, _file: PartitionedFile) -> Result<FileOpenFuture> {
        let batches = self.0.lock().take();
        let batches = batches.unwrap_or_else(|| Box::pin(futures::stream::empty()));
        Ok(std::future::ready(Ok(batches)).boxed())
    }
}
