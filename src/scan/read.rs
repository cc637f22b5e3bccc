//! One output partition of a deferred scan: reads several files at once to hide latency.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{BoxStream, FuturesUnordered, StreamFuture};
use futures::{Stream, StreamExt, TryFutureExt};

use super::early_stop::{is_large, may_tighten};
use super::open::FileOpener;
use super::queue::FileQueue;
use super::read_ahead::{Permit, ReadAhead};
use super::row_filters::RowFilters;
use super::spec::ScanSpec;
use crate::format::SMALL_FILE;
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
        row_filters: RowFilters::new(scan, queue.sieves()),
        queue: Some(queue),
        partition,
        opener: Arc::new(FileOpener::try_new(scan, partition, context)?),
        current: None,
        waiting: FuturesUnordered::new(),
        ready: VecDeque::new(),
        is_local: scan.table().location.is_local(),
        needed_share: scan.needed_share(),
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
    let (schema, context) = (scan.config.projected_schema()?, Arc::clone(context));
    let rows = async move {
        reader
            .row_filters
            .wait_for_keys(&context)
            .await
            .map(|()| reader)
    };
    let rows = RecordBatchStreamAdapter::new(schema, rows.try_flatten_stream());
    Ok(make_cooperative(Box::pin(rows)))
}

struct Reader {
    /// `None` once no more files will come.
    queue: Option<Arc<FileQueue>>,
    partition: usize,
    opener: Arc<FileOpener>,
    /// The file that gave the last batch. It is read for as long as it has rows at hand, so that its pages stay in the
    /// processor's caches, and rows that were stored together come out together.
    current: Option<OpenFile>,
    /// The other open files, until they have a batch or have ended.
    waiting: FuturesUnordered<StreamFuture<OpenFile>>,
    ready: VecDeque<(Option<Result<RecordBatch>>, OpenFile)>,
    is_local: bool,
    /// The share of a large file's bytes that the scan reads.
    needed_share: f64,
    row_filters: RowFilters,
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
    fn open_count(&self) -> usize {
        usize::from(self.current.is_some()) + self.waiting.len() + self.ready.len()
    }

    fn open_files(&mut self, cx: &mut Context<'_>) -> Result<()> {
        while let open = self.open_count()
            && open < self.window
            && let Some(queue) = &self.queue
        {
            let mut permit = None;
            let has_room = |file: &PartitionedFile| {
                if open >= self.large_window && is_large(file) && may_tighten(&self.config) {
                    return false;
                }
                let needed = (file.effective_size() as f64 * self.needed_share) as u64;
                let at_least = file.effective_size().min(SMALL_FILE);
                permit = self.read_ahead.try_admit(needed.max(at_least));
                permit.is_some()
            };
            match queue.poll_next(cx, self.partition, open, has_room)? {
                Poll::Ready(Some(file)) => {
                    let file = OpenFile {
                        batches: self.opener.open(file),
                        _permit: permit,
                        has_rows: false,
                    };
                    self.waiting.push(file.into_future());
                }
                Poll::Ready(None) => self.queue = None,
                Poll::Pending => break,
            }
        }
        Ok(())
    }

    /// The next batch of an open file, or its end.
    fn poll_files(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Option<(Option<Result<RecordBatch>>, OpenFile)> {
        // A remote file's requests go on only while it is polled.
        while !self.is_local
            && let Poll::Ready(Some(next)) = self.waiting.poll_next_unpin(cx)
        {
            self.ready.push_back(next);
        }
        if let Some(mut file) = self.current.take() {
            match file.poll_next_unpin(cx) {
                Poll::Ready(next) => return Some((next, file)),
                Poll::Pending => self.waiting.push(file.into_future()),
            }
        }
        self.ready
            .pop_front()
            .or_else(|| match self.waiting.poll_next_unpin(cx) {
                Poll::Ready(next) => next,
                Poll::Pending => None,
            })
    }

    fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<RecordBatch>>> {
        while self.rows_left > 0 {
            self.open_files(cx)?;
            match self.poll_files(cx) {
                Some((Some(batch), mut file)) => {
                    file.has_rows = true;
                    self.current = Some(file);
                    let batch = self.row_filters.apply(batch?)?;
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
                None if self.queue.is_some() || !self.waiting.is_empty() => return Poll::Pending,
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
            self.current = None;
            self.waiting.clear();
            self.ready.clear();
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
