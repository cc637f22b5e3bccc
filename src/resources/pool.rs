//! A memory pool that keeps room for the operators that cannot spill.
//!
//! DataFusion's greedy pool lets one sort take everything, so that the next operator fails. Its fair pool gives
//! each of a large plan's operators so little that they spill while most of the memory is free.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::{Result, human_readable_size, resources_datafusion_err};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};

#[derive(Debug)]
pub(super) struct Pool {
    size: usize,
    used: AtomicUsize,
    /// What the user set, of which the caches have the rest.
    limit: usize,
    /// A reservation of up to this size is what an operator needs to go on at all.
    small: usize,
}

impl Pool {
    pub(super) fn new(size: usize, limit: usize, partitions: usize) -> Self {
        Self {
            size,
            used: AtomicUsize::new(0),
            limit,
            small: size / 4 / partitions,
        }
    }

    /// How full the pool may get for the sake of `reservation`.
    fn room_for(&self, reservation: &MemoryReservation) -> usize {
        let quarters = match (
            reservation.size() <= self.small,
            reservation.consumer().can_spill(),
        ) {
            // Others may have filled the pool, and free it only once this one has gone on.
            (true, _) => 5,
            // To spill, a sort first merges what it holds, and counts those rows a second time.
            (false, true) => 2,
            (false, false) => 4,
        };
        (self.size / 4).saturating_mul(quarters)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "limited"
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let room = self.room_for(reservation);
        let grown = self.used.fetch_update(Relaxed, Relaxed, |used| {
            used.checked_add(bytes).filter(|used| *used <= room)
        });
        grown.map(drop).map_err(|_| {
            resources_datafusion_err!(
                "{} needs more memory than {self} leaves it. Raise --memory-limit, or memory_limit in Python",
                reservation.consumer().name()
            )
        })
    }

    fn grow(&self, _reservation: &MemoryReservation, bytes: usize) {
        self.used.fetch_add(bytes, Relaxed);
    }

    fn shrink(&self, _reservation: &MemoryReservation, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    fn reserved(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.size)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the limit of {}", human_readable_size(self.limit))
    }
}
