//! The writes of this process, which it should see to their end before it exits.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error::ErrorKind;

#[derive(Default)]
struct Writes {
    /// Each write that has not ended, by its id.
    running: HashMap<String, Write>,
    are_stopped: bool,
}

struct Write {
    session: String,
    /// Whether its statement still waits for it.
    is_awaited: bool,
    is_cancelled: bool,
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
    wait_until(|writes| writes.running.values().all(|write| write.is_awaited)).await;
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
    wait_until(|writes| writes.running.is_empty()).await;
}

async fn wait_until(holds: impl FnMut(&Writes) -> bool) {
    let _ = WRITES.subscribe().wait_for(holds).await;
}

pub(crate) async fn cancel_writes_of(session: &str) {
    WRITES.send_modify(|writes| {
        let own = writes
            .running
            .values_mut()
            .filter(|write| write.session == session);
        own.for_each(|write| write.is_cancelled = true);
    });
    wait_for_cancelled_writes_of(session).await;
}

pub(crate) async fn wait_for_cancelled_writes_of(session: &str) {
    let is_ending =
        |write: &Write| write.session == session && (write.is_cancelled || !write.is_awaited);
    wait_until(|writes| !writes.running.values().any(is_ending)).await;
}

pub(crate) fn is_awaited_here(id: &str) -> bool {
    WRITES
        .borrow()
        .running
        .get(id)
        .is_some_and(|write| write.is_awaited)
}

/// Held by a statement for as long as it waits for its write.
pub(crate) struct Awaited(String);
/// Held by the task that commits or undoes a write, until it has done so.
pub(crate) struct Running(String, Arc<WriteTally>);

/// What has become of a session's writes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteCounts {
    /// Those that have begun, whether or not they have ended.
    pub begun: u64,
    /// Those that have taken effect.
    pub committed: u64,
    /// Those that have failed with [`ErrorKind::WriteInDoubt`].
    pub in_doubt: u64,
    /// Those that have failed, and changed no row.
    pub undone: u64,
}

impl WriteCounts {
    /// Those that have begun, and not ended.
    pub fn running(&self) -> u64 {
        self.begun - self.committed - self.in_doubt - self.undone
    }

    /// For someone who has interrupted the session, a sentence on the write that was running at the `earlier` count.
    pub fn fate_since(&self, earlier: &Self) -> Option<&'static str> {
        if self.running() > 0 || self.in_doubt > earlier.in_doubt {
            Some("The write may have taken effect. Look at the table before you run it again.")
        } else if self.committed > earlier.committed {
            Some("The write has taken effect, so do not run it again.")
        } else {
            (self.undone > earlier.undone)
                .then_some("The write was undone, and has changed nothing.")
        }
    }
}

/// A session's extension.
#[derive(Debug, Default)]
pub(crate) struct WriteTally(pub(crate) Mutex<WriteCounts>);

pub(crate) fn register(id: String, context: &TaskContext) -> (Awaited, Running) {
    let tally: Arc<WriteTally> = context.session_config().get_extension().unwrap_or_default();
    tally.0.lock().begun += 1;
    let write = Write {
        session: context.session_id(),
        is_awaited: true,
        is_cancelled: false,
    };
    WRITES.send_modify(|writes| drop(writes.running.insert(id.clone(), write)));
    (Awaited(id.clone()), Running(id, tally))
}

impl Running {
    pub(crate) fn note(&self, ended: &Result<()>) {
        let mut counts = self.1.0.lock();
        match ended {
            Ok(()) => counts.committed += 1,
            Err(error) if ErrorKind::of(error) == Some(ErrorKind::WriteInDoubt) => {
                counts.in_doubt += 1
            }
            Err(_) => counts.undone += 1,
        }
    }

    /// Completes once the write's session or its process has cancelled it.
    pub(crate) async fn cancelled(&self) {
        let is_cancelled =
            |writes: &Writes| writes.running.get(&self.0).is_some_and(|w| w.is_cancelled);
        wait_until(|writes| writes.are_stopped || is_cancelled(writes)).await;
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        WRITES.send_modify(|writes| {
            let entry = writes.running.entry(self.0.clone());
            entry.and_modify(|write| write.is_awaited = false);
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        WRITES.send_modify(|writes| drop(writes.running.remove(&self.0)));
    }
}
