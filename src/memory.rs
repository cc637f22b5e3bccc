//! Memory for work that is optional.

use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};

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
