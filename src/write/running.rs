//! The writes of this process, which it should see to their end before it exits.

use std::collections::HashMap;
use std::sync::LazyLock;

use tokio::sync::watch;

use crate::index::WriteId;

#[derive(Default)]
struct Writes {
    /// For each write that has not ended, whether its statement still waits for it.
    is_awaited: HashMap<WriteId, bool>,
    are_stopped: bool,
}

static WRITES: LazyLock<watch::Sender<Writes>> = LazyLock::new(Default::default);

/// Waits until each cancelled write of this process has been undone or, if it was committing, finished.
///
/// Dropping a statement's stream cancels its write, and a task then ends it. A process that exits
/// first does no harm to our readers, but leaves that work to the table's next write.
///
/// ```
/// # #[tokio::main]
/// # async fn main() {
/// datafusion_dpp::wait_for_cancelled_writes().await;
/// # }
/// ```
pub async fn wait_for_cancelled_writes() {
    wait_until(|writes| writes.is_awaited.values().all(|is_awaited| *is_awaited)).await;
}

/// Cancels every write of this process, refuses further ones, and waits until all have been undone or
/// finished. Call it on a signal to exit.
///
/// ```
/// # #[tokio::main]
/// # async fn main() {
/// datafusion_dpp::stop_writes().await;
/// # }
/// ```
pub async fn stop_writes() {
    WRITES.send_modify(|writes| writes.are_stopped = true);
    wait_until(|writes| writes.is_awaited.is_empty()).await;
}

async fn wait_until(holds: impl FnMut(&Writes) -> bool) {
    let _ = WRITES.subscribe().wait_for(holds).await;
}

/// Completes once [`stop_writes`] has been called.
pub(super) async fn stopped() {
    wait_until(|writes| writes.are_stopped).await;
}

pub(super) fn is_awaited_here(id: &WriteId) -> bool {
    WRITES.borrow().is_awaited.get(id) == Some(&true)
}

/// Held by a statement for as long as it waits for its write.
pub(super) struct Awaited(WriteId);
/// Held by the task that commits or undoes a write, until it has done so.
pub(super) struct Running(WriteId);

pub(super) fn register(id: &WriteId) -> (Awaited, Running) {
    WRITES.send_modify(|writes| {
        writes.is_awaited.insert(id.clone(), true);
    });
    (Awaited(id.clone()), Running(id.clone()))
}

impl Drop for Awaited {
    fn drop(&mut self) {
        WRITES.send_modify(|writes| {
            let entry = writes.is_awaited.entry(self.0.clone());
            entry.and_modify(|is_awaited| *is_awaited = false);
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        WRITES.send_modify(|writes| {
            writes.is_awaited.remove(&self.0);
        });
    }
}
