//! Buffers the partitions of a source, up to a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use tokio::sync::watch;

use crate::memory::{try_grow_spare, value_bytes, without_spare_capacity};

/// What stopped a source from being buffered whole.
#[derive(Debug, Clone, Copy)]
pub(super) enum Limit {
    Size,
    MemoryPool,
}

/// One partition: the rows read so far, and the stream of the rest.
pub(super) struct Buffered {
    /// Each batch with the bytes reserved for it.
    batches: Vec<(RecordBatch, usize)>,
    reservation: MemoryReservation,
    rest: Option<SendableRecordBatchStream>,
}

impl Buffered {
    pub(super) fn batches(&self) -> impl Iterator<Item = &RecordBatch> {
        self.batches.iter().map(|(batch, _)| batch)
    }

    /// All the partition's rows, in order. Memory is released as they go.
    pub(super) fn replay(self) -> impl Stream<Item = Result<RecordBatch>> {
        let reservation = self.reservation;
        let buffered = self.batches.into_iter().map(move |(batch, bytes)| {
            reservation.shrink(bytes);
            Ok(batch)
        });
        stream::iter(buffered).chain(stream::iter(self.rest).flatten())
    }
}

struct Budget {
    pool: Arc<dyn MemoryPool>,
    max_bytes: usize,
    bytes: AtomicUsize,
    hit: watch::Sender<Option<Limit>>,
}

/// Reads all `streams` concurrently, since a join among them may wait for every partition.
pub(super) async fn drain(
    streams: Vec<SendableRecordBatchStream>,
    pool: Arc<dyn MemoryPool>,
    max_bytes: usize,
) -> Result<(Vec<Buffered>, Option<Limit>)> {
    let reservation = MemoryConsumer::new("KeyCollectExec").register(&pool);
    let budget = Arc::new(Budget {
        pool,
        max_bytes,
        bytes: AtomicUsize::new(0),
        hit: watch::Sender::new(None),
    });
    let mut tasks = JoinSet::new();
    for (partition, stream) in streams.into_iter().enumerate() {
        let buffering = buffer(stream, reservation.new_empty(), Arc::clone(&budget));
        tasks.spawn(async move { (partition, buffering.await) });
    }
    let mut partitions = Vec::with_capacity(tasks.len());
    while let Some(joined) = tasks.join_next().await {
        let (partition, buffered) = joined.map_err(|e| DataFusionError::ExecutionJoin(e.into()))?;
        partitions.push((partition, buffered?));
    }
    partitions.sort_by_key(|(partition, _)| *partition);
    let hit = *budget.hit.borrow();
    Ok((partitions.into_iter().map(|(_, rows)| rows).collect(), hit))
}

async fn buffer(
    mut stream: SendableRecordBatchStream,
    reservation: MemoryReservation,
    budget: Arc<Budget>,
) -> Result<Buffered> {
    let mut batches = vec![];
    let mut allocations = RecordBatchMemoryCounter::new();
    let mut hit = budget.hit.subscribe();
    let rest = loop {
        // This stream may be waiting on a partition that has stopped, so stop with it.
        let next = tokio::select! {
            biased;
            _ = hit.wait_for(Option::is_some) => break Some(stream),
            next = stream.try_next() => next?,
        };
        let Some(batch) = next.map(without_spare_capacity) else {
            break None;
        };
        let size: usize = batch.columns().iter().map(value_bytes).sum();
        let allocated = allocations.count_batch(&batch);
        let limit = if budget.bytes.fetch_add(size, Relaxed) + size > budget.max_bytes {
            Some(Limit::Size)
        } else if !try_grow_spare(budget.pool.as_ref(), &reservation, allocated) {
            Some(Limit::MemoryPool)
        } else {
            None
        };
        batches.push((batch, if limit.is_some() { 0 } else { allocated }));
        if limit.is_some() {
            budget.hit.send_replace(limit);
        }
    };
    Ok(Buffered {
        batches,
        reservation,
        rest,
    })
}
