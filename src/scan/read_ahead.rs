//! The budget for files that are opened before they are needed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};

use crate::memory::try_grow_spare;
use crate::settings::DppOptions;

/// A session's scans together read ahead as much as this many scans may. Each file takes a
/// socket, and a process often has only 1,024 descriptors.
const SCANS_PER_SESSION: usize = 3;

/// How many files a session has open ahead of need. A semaphore would not do, since its limit is a
/// setting that each query may have changed, and nothing ever waits for it.
#[derive(Debug, Default)]
pub(crate) struct OpenFiles(AtomicUsize);

/// One output partition's share of the budget.
pub(super) struct ReadAhead {
    pool: Arc<dyn MemoryPool>,
    reservation: Arc<MemoryReservation>,
    max_bytes: usize,
    session: Arc<OpenFiles>,
    max_in_session: usize,
}

/// Holds one file's part of the budget.
pub(super) struct Permit {
    reservation: Arc<MemoryReservation>,
    bytes: usize,
    session: Arc<OpenFiles>,
}

impl ReadAhead {
    pub(super) fn new(
        partition: usize,
        partitions: usize,
        options: &DppOptions,
        context: &TaskContext,
    ) -> Self {
        let pool = Arc::clone(context.memory_pool());
        let consumer = MemoryConsumer::new(format!("ReadAhead[{partition}]"));
        Self {
            reservation: Arc::new(consumer.register(&pool)),
            pool,
            max_bytes: options.read_ahead_size / partitions,
            session: context.session_config().get_extension().unwrap_or_default(),
            max_in_session: options.read_concurrency.saturating_mul(SCANS_PER_SESSION),
        }
    }

    pub(super) fn try_admit(&self, bytes: u64) -> Option<Permit> {
        let bytes = usize::try_from(bytes).ok()?;
        let fits = self.reservation.size().saturating_add(bytes) <= self.max_bytes
            && self.session.0.load(Relaxed) < self.max_in_session
            && try_grow_spare(self.pool.as_ref(), &self.reservation, bytes);
        fits.then(|| {
            self.session.0.fetch_add(1, Relaxed);
            Permit {
                reservation: Arc::clone(&self.reservation),
                bytes,
                session: Arc::clone(&self.session),
            }
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.reservation.shrink(self.bytes);
        self.session.0.fetch_sub(1, Relaxed);
    }
}
