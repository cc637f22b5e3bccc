//! The pool as one sort sees it: while its rows arrive, it can be told to spill, but never to fail.
//!
//! DataFusion's sort spills if it is refused room for a new batch. To spill it asks for more, and fails if that is refused
//! too, as it is when the merge of another sort has filled the pool. What it needs then is bounded by the rows that it
//! holds, and is soon free again, so here it is lent.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::workspace::Rows;

#[derive(Debug)]
pub(super) struct SortMemory {
    pool: Arc<dyn MemoryPool>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Whether the sort has been given a batch, and has yet to ask room for it.
    has_new_batch: bool,
    has_all_rows: bool,
    /// The bytes that the pool knows nothing of, for the sort's merges and for its rows.
    lent: [usize; 2],
}

impl SortMemory {
    /// The memory for a sort, and the `rows` that it must be given.
    pub(super) fn of(rows: Rows, pool: Arc<dyn MemoryPool>) -> (Arc<Self>, Rows) {
        let memory = Arc::new(Self {
            pool,
            state: Mutex::default(),
        });
        let [each, last] = [(); 2].map(|()| Arc::clone(&memory));
        let rows = rows.inspect(move |_| each.state.lock().has_new_batch = true);
        let end = stream::poll_fn(move |_| {
            last.state.lock().has_all_rows = true;
            Poll::Ready(None)
        });
        (memory, rows.chain(end).boxed())
    }
}

impl MemoryPool for SortMemory {
    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let (mut state, is_for_rows) = (self.state.lock(), reservation.consumer().can_spill());
        let can_do_without = match is_for_rows {
            true => std::mem::take(&mut state.has_new_batch) && reservation.size() > 0,
            // The last merge takes as many files at once as it finds room for.
            false => state.has_all_rows,
        };
        let answer = self.pool.try_grow(reservation, bytes);
        if answer.is_ok() || can_do_without {
            return answer;
        }
        state.lent[usize::from(is_for_rows)] += bytes;
        Ok(())
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        let lent = &mut self.state.lock().lent[usize::from(reservation.consumer().can_spill())];
        let repaid = bytes.min(*lent);
        *lent -= repaid;
        self.pool.shrink(reservation, bytes - repaid);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.grow(reservation, bytes);
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn name(&self) -> &str {
        self.pool.name()
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}

impl fmt::Display for SortMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.pool, f)
    }
}
