//! One output partition of a deferred scan: reads several files at once to hide latency.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{BoxStream, FuturesUnordered, StreamFuture};
use futures::{Stream, StreamExt};

use super::early_stop::{is_large, may_tighten};
use super::open::FileOpener;
use super::queue::FileQueue;
use super::read_ahead::{Permit, ReadAhead};
use super::spec::ScanSpec;
use crate::settings::DppOptions;

/// On a disk, enough files for one to be decoded while the next is fetched.
const LOCAL_FILES: usize = 4;

pub(super) fn stream(
    scan: &ScanSpec,
    queue: Arc<FileQueue>,
    partition: usize,
    context: &Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let options = DppOptions::of(context.session_config().options());
    let partitions = scan.config.file_groups.len();
    let mut max_open = (options.read_concurrency / partitions).max(1);
    if scan.table().location.is_local() {
        max_open = max_open.min(LOCAL_FILES);
    }

    let reader = Reader {
        queue: Some(queue),
        partition,
        opener: Arc::new(FileOpener::try_new(scan, partition, context)?),
        open: FuturesUnordered::new(),
        window: if scan.config.limit.is_some() {
            1
        } else {
            max_open
        },
        max_open,
        config: scan.config.clone(),
        large_window: 1,
        read_ahead: ReadAhead::new(partition, partitions, &options, context),
        rows_left: scan.config.limit.unwrap_or(usize::MAX),
        metrics: BaselineMetrics::new(scan.config.file_source.metrics(), partition),
    };
    let schema = scan.config.projected_schema()?;
    Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
        schema, reader,
    ))))
}

struct Reader {
    /// `None` once no more files will come.
    queue: Option<Arc<FileQueue>>,
    partition: usize,
    opener: Arc<FileOpener>,
    open: FuturesUnordered<StreamFuture<OpenFile>>,
    /// How many files may be open now. Under a limit it starts at one, which is often enough.
    window: usize,
    max_open: usize,
    config: FileScanConfig,
    /// How many large files may be open while a top-n can still tighten the filter. It doubles with
    /// each file that had rows.
    large_window: usize,
    read_ahead: ReadAhead,
    rows_left: usize,
    metrics: BaselineMetrics,
}

struct OpenFile {
    batches: BoxStream<'static, Result<RecordBatch>>,
    /// The file's part of the read-ahead budget. A file that is needed at once takes none.
    _permit: Option<Permit>,
    has_rows: bool,
}

impl Reader {
    fn open_files(&mut self, cx: &mut Context<'_>) -> Result<()> {
        while self.open.len() < self.window
            && let Some(queue) = &self.queue
        {
            let mut permit = None;
            let has_room = |file: &PartitionedFile| {
                if self.open.len() >= self.large_window
                    && is_large(file)
                    && may_tighten(&self.config)
                {
                    return false;
                }
                permit = self.read_ahead.try_admit(file.effective_size());
                permit.is_some()
            };
            match queue.poll_next(cx, self.partition, self.open.len(), has_room)? {
                Poll::Ready(Some(file)) => {
                    let file = OpenFile {
                        batches: self.opener.open(file),
                        _permit: permit,
                        has_rows: false,
                    };
                    self.open.push(file.into_future());
                }
                Poll::Ready(None) => self.queue = None,
                Poll::Pending => break,
            }
        }
        Ok(())
    }

    fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<RecordBatch>>> {
        while self.rows_left > 0 {
            self.open_files(cx)?;
            match ready!(self.open.poll_next_unpin(cx)) {
                Some((Some(batch), mut file)) => {
                    let batch = batch?;
                    file.has_rows = true;
                    self.open.push(file.into_future());
                    let rows = batch.num_rows().min(self.rows_left);
                    self.rows_left -= rows;
                    return Poll::Ready(Some(Ok(batch.slice(0, rows))));
                }
                Some((None, file)) => {
                    if file.has_rows {
                        self.large_window = self.large_window.saturating_mul(2);
                    }
                    self.window = self.max_open.min(self.window.saturating_mul(2));
                }
                None if self.queue.is_some() => return Poll::Pending,
                None => break,
            }
        }
        Poll::Ready(None)
    }
}

impl Stream for Reader {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let poll = self.poll_batch(cx);
        if matches!(poll, Poll::Ready(None | Some(Err(_)))) {
            self.rows_left = 0;
            self.queue = None;
            self.open.clear();
        }
        self.metrics.record_poll(poll)
    }
}

impl Stream for OpenFile {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(cx)
    }
}
