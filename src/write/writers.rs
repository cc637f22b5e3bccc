//! The files that are being written, of which there are few at a time.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::JoinSet;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet};
use object_store::ObjectStore;
use tokio::sync::mpsc;

use crate::format::FileSinks;
use crate::index::Transaction;
use crate::metrics::counter;

/// Enough files in flight to hide a store's latency.
const MAX_FILES: usize = 16;
/// The part of a limited pool that allows one more file in flight.
const POOL_PER_FILE: usize = 32 << 20;

pub(super) struct Writers {
    sinks: FileSinks,
    transaction: Arc<dyn Transaction>,
    store: Arc<dyn ObjectStore>,
    context: Arc<TaskContext>,
    running: JoinSet<Result<u64>>,
    max_running: usize,
    max_open: usize,
    rows_stored: u64,
    rows_written: Count,
    files_written: Count,
}

/// A file that is being written. Dropping it tells its writer that no more rows will come.
pub(super) struct OpenFile {
    batches: mpsc::Sender<RecordBatch>,
    pub(super) rows: usize,
    rows_written: Count,
}

impl Writers {
    pub(super) fn new(
        sinks: &FileSinks,
        transaction: &Arc<dyn Transaction>,
        store: Arc<dyn ObjectStore>,
        metrics: &ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Self {
        // An open file holds a whole row group, and cannot spill it.
        let (max_running, max_open) = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => ((limit / POOL_PER_FILE).clamp(2, MAX_FILES), 1),
            MemoryLimit::Infinite | MemoryLimit::Unknown => (MAX_FILES, MAX_FILES / 2),
        };
        Self {
            sinks: sinks.clone(),
            transaction: Arc::clone(transaction),
            store,
            context: Arc::clone(context),
            running: JoinSet::new(),
            max_running,
            max_open,
            rows_stored: 0,
            rows_written: counter(metrics, "rows_written"),
            files_written: counter(metrics, "files_written"),
        }
    }

    /// The columns to store, with their types in the files.
    pub(super) fn schema(&self) -> &SchemaRef {
        self.sinks.schema()
    }

    /// Fails if the format would store other values than those of the `rows`.
    pub(super) fn check(&self, rows: &RecordBatch) -> Result<()> {
        self.sinks.check(rows)
    }

    /// How many files a caller may keep open. With more, [`Self::open`] could wait for ever for one to close.
    pub(super) fn max_open(&self) -> usize {
        self.max_open
    }

    /// Begins a file in the partition of `values`.
    pub(super) async fn open(&mut self, values: Vec<ScalarValue>) -> Result<OpenFile> {
        self.wait_until(self.max_running - 1).await?;
        let (batches, receiver) = mpsc::channel(2);
        let (sinks, transaction) = (self.sinks.clone(), Arc::clone(&self.transaction));
        let (store, context) = (Arc::clone(&self.store), Arc::clone(&self.context));
        let files_written = self.files_written.clone();
        // Each file gets its own sink, since a sink reports no error until all its files have ended.
        self.running.spawn(async move {
            let path = transaction.new_file(&values).await?;
            let rows = sinks.write(path, receiver, store, &context).await?;
            files_written.add(1);
            Ok(rows)
        });
        Ok(OpenFile {
            batches,
            rows: 0,
            rows_written: self.rows_written.clone(),
        })
    }

    /// Waits for all files, which must have been dropped, and returns the rows in them.
    pub(super) async fn finish(&mut self) -> Result<u64> {
        self.wait_until(0).await?;
        Ok(self.rows_stored)
    }

    async fn wait_until(&mut self, running: usize) -> Result<()> {
        while self.running.len() > running
            && let Some(ended) = self.running.join_next().await
        {
            self.rows_stored +=
                ended.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
        }
        Ok(())
    }
}

/// The writer has failed, and [`Writers::finish`] will tell why.
pub(super) struct WriterStopped;

impl From<WriterStopped> for DataFusionError {
    fn from(_: WriterStopped) -> Self {
        exec_datafusion_err!("A file's writer stopped early")
    }
}

impl OpenFile {
    pub(super) async fn write(&mut self, batch: RecordBatch) -> Result<(), WriterStopped> {
        self.rows += batch.num_rows();
        self.rows_written.add(batch.num_rows());
        self.batches.send(batch).await.map_err(|_| WriterStopped)
    }
}
