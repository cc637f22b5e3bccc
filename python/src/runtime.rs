//! The engine's threads, and how Python waits for them.

use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use datafusion::common::Result;
use datafusion::prelude::SessionContext;
use datafusion_dpp::SessionContextExt;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::errors::{Error, exception};

/// How often a waiting thread looks for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);
/// DataFusion plans by recursion. Only the pages that are used take memory.
const STACK_SIZE: usize = 128 << 20;

/// With the process that started it.
static RUNTIME: OnceLock<(u32, std::io::Result<Runtime>)> = OnceLock::new();

/// A forked child has none of its parent's threads, but all the locks that they held.
pub(crate) fn runtime() -> PyResult<&'static Runtime> {
    let (process, runtime) = RUNTIME.get_or_init(|| {
        // Local reads run on blocking threads. By default there can be 512, each with its own heap.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut builder = Builder::new_multi_thread();
        builder
            .max_blocking_threads(4 * cores)
            .thread_stack_size(STACK_SIZE);
        (std::process::id(), builder.enable_all().build())
    });
    if *process != std::process::id() {
        return Err(Error::new_err(
            "datafusion_dpp cannot be used after a fork of a process that has used it. \
             Start workers with multiprocessing's 'spawn' method",
        ));
    }
    runtime
        .as_ref()
        .map_err(|error| Error::new_err(format!("Cannot start threads: {error}")))
}

/// Runs `work` without the GIL. A signal whose handler raises, as that of Ctrl-C does, cancels it.
pub(crate) fn wait_for<T: Send + 'static>(
    py: Python<'_>,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    wait_or_cancel(py, work, drop)
}

/// As [`wait_for`], but the signal is raised only once the write has been undone or finished, or
/// another signal has come.
pub(crate) fn wait_for_write<T: Send + 'static>(
    py: Python<'_>,
    work: impl Future<Output = Result<T>> + Send + 'static,
    session: SessionContext,
) -> PyResult<T> {
    let before = session.write_counts();
    wait_or_cancel(py, work, |cancelled| {
        let say = |line: &str| {
            let _ = py.import("sys").and_then(|sys| {
                sys.getattr("stderr")?
                    .call_method1("write", (format!("{line}\n"),))
            });
        };
        if session.write_counts().running() > 0 {
            say("Stopping. The write is being undone, or finished if it is committing.");
        }
        let waiting = session.clone();
        let _ = wait_for(py, async move {
            let _ = cancelled.await;
            waiting.wait_for_cancelled_writes().await;
            Ok(())
        });
        session
            .write_counts()
            .fate_since(&before)
            .into_iter()
            .for_each(say);
    })
}

fn wait_or_cancel<T: Send + 'static>(
    py: Python<'_>,
    work: impl Future<Output = Result<T>> + Send + 'static,
    on_cancel: impl FnOnce(JoinHandle<()>),
) -> PyResult<T> {
    // Tokio's own timers stand still while all its threads compute.
    let (sender, mut receiver) = mpsc::channel();
    let task = runtime()?.spawn(async move { drop(sender.send(work.await)) });
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SIGNAL_INTERVAL)) {
            Ok(outcome) => return outcome.map_err(|error| exception(py, &error)),
            Err(RecvTimeoutError::Timeout) => {
                if let Err(signal) = py.check_signals() {
                    task.abort();
                    on_cancel(task);
                    return Err(signal);
                }
            }
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new_err(
                    "Internal error: the engine panicked, and wrote why to stderr",
                ));
            }
        }
    }
}

/// A part of the engine that a Python object owns. It is dropped on the engine's threads, and in a
/// forked child it is neither used nor dropped, since either could wait for a lock forever.
pub(crate) struct Owned<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Owned<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        runtime()?;
        Ok(self.0.as_ref().expect("only dropping takes the value"))
    }
}

impl<T: Send + 'static> Drop for Owned<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        match runtime() {
            Ok(runtime) => drop(runtime.spawn(async move { drop(value) })),
            Err(_) => std::mem::forget(value),
        }
    }
}
