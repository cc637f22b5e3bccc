//! Ways to take less memory, and only part of the pool.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// Reserves `bytes` if that leaves half of the pool free.
///
/// Buffers that only save time must not starve operators that cannot do without memory.
pub(crate) fn try_grow_spare(
    pool: &dyn MemoryPool,
    reservation: &MemoryReservation,
    bytes: usize,
) -> bool {
    let is_spare = match pool.memory_limit() {
        MemoryLimit::Finite(limit) => pool.reserved().saturating_add(bytes) <= limit / 2,
        MemoryLimit::Infinite | MemoryLimit::Unknown => true,
    };
    is_spare && reservation.try_grow(bytes).is_ok()
}

/// The size of the values alone, without spare capacity or the rest of a sliced buffer.
pub(crate) fn value_bytes(array: &ArrayRef) -> usize {
    const VIEW: usize = size_of::<u128>();
    if let Some(views) = array.as_string_view_opt() {
        return VIEW * array.len() + views.total_buffer_bytes_used();
    }
    if let Some(views) = array.as_binary_view_opt() {
        return VIEW * array.len() + views.total_buffer_bytes_used();
    }
    let sliced = array.to_data().get_slice_memory_size();
    sliced.unwrap_or_else(|_| array.get_buffer_memory_size())
}

/// Views share their bytes with the array that they were cut from, and are charged for all of it.
pub(crate) fn without_unused_bytes(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(
        match (array.as_string_view_opt(), array.as_binary_view_opt()) {
            (Some(views), _) => Arc::new(views.gc()),
            (_, Some(views)) => Arc::new(views.gc()),
            _ if array.data_type().is_nested() => {
                let data = array.to_data();
                let children = data
                    .child_data()
                    .iter()
                    .map(|child| Ok(without_unused_bytes(&make_array(child.clone()))?.to_data()));
                let children = children.collect::<Result<_>>()?;
                make_array(data.into_builder().child_data(children).build()?)
            }
            _ => Arc::clone(array),
        },
    )
}

/// A filter or a shuffle copies each batch's texts into a block of up to a megabyte, however few they are.
pub(crate) fn without_spare_capacity(batch: RecordBatch) -> RecordBatch {
    const NEGLIGIBLE: usize = 32 << 10;
    let trimmed = |column: &ArrayRef| {
        let texts = column.as_string_view_opt()?;
        let blocks = texts.data_buffers().iter();
        let (used, held) = blocks.fold((0, 0), |(used, held), block| {
            (used + block.len(), held + block.capacity())
        });
        (held > used + used / 2 + NEGLIGIBLE).then(|| Arc::new(texts.gc()) as ArrayRef)
    };
    let columns = batch.columns().iter();
    let columns = columns.map(|column| trimmed(column).unwrap_or_else(|| Arc::clone(column)));
    RecordBatch::try_new(batch.schema(), columns.collect()).unwrap_or(batch)
}

/// The memory of the rows of a table in memory, which cannot spill.
pub(crate) struct KeptRows {
    reservation: MemoryReservation,
    buffers: RecordBatchMemoryCounter,
}

impl KeptRows {
    pub(crate) fn new(pool: &Arc<dyn MemoryPool>) -> Self {
        Self {
            reservation: MemoryConsumer::new("A table in memory").register(pool),
            buffers: RecordBatchMemoryCounter::new(),
        }
    }

    pub(crate) fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.reservation.try_grow(self.buffers.count_batch(batch))
    }

    /// For rows that exist already, whether or not the pool has room.
    pub(crate) fn add_existing(&mut self, batch: &RecordBatch) {
        self.reservation.grow(self.buffers.count_batch(batch));
    }
}

/// A pool that draws on another, up to a limit of its own.
#[derive(Debug)]
pub(crate) struct PoolShare {
    whole: Arc<dyn MemoryPool>,
    limit: usize,
    used: AtomicUsize,
}

impl PoolShare {
    pub(crate) fn new(whole: Arc<dyn MemoryPool>, limit: usize) -> Self {
        Self {
            whole,
            limit,
            used: AtomicUsize::new(0),
        }
    }
}

impl MemoryPool for PoolShare {
    fn name(&self) -> &str {
        "share"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.whole.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.whole.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.whole.grow(reservation, bytes);
        self.used.fetch_add(bytes, Relaxed);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.whole.shrink(reservation, bytes);
        self.used.fetch_sub(bytes, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if self.reserved().saturating_add(bytes) > self.limit {
            return resources_err!("{} needs more than {self}", reservation.consumer().name());
        }
        self.whole.try_grow(reservation, bytes)?;
        self.used.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

impl fmt::Display for PoolShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its share of the memory pool, {} bytes", self.limit)
    }
}
