//! Ends the process on SIGTERM or Ctrl-C, once its writes have been undone or finished.

use std::io;

use datafusion_dpp::stop_writes;
use futures::FutureExt;

/// At a prompt, Ctrl-C only cancels a statement. A second signal does not wait for the writes.
///
/// It has a thread of its own, since a query can keep all others busy.
pub(crate) fn exit_on_signal(is_at_prompt: bool) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let mut signals = {
        let _inside = runtime.enter();
        Signals::listen(is_at_prompt)?
    };
    let exit = async move {
        let status = signals.next().await;
        let _ = STATUS.set(status);
        futures::future::select(stop_writes().boxed(), signals.next().boxed()).await;
        crate::process::exit(status)
    };
    std::thread::Builder::new()
        .spawn(move || runtime.block_on(exit))
        .map(drop)
}

/// The status to exit with, once a signal has come.
pub(crate) static STATUS: std::sync::OnceLock<i32> = std::sync::OnceLock::new();

/// Ctrl-C at a prompt.
pub(crate) static INTERRUPT: tokio::sync::Notify = tokio::sync::Notify::const_new();

pub(crate) const INTERRUPTED: i32 = 130;

#[cfg(unix)]
use unix::Signals;

#[cfg(unix)]
mod unix {
    use tokio::signal::unix::{Signal, SignalKind, signal};

    pub(super) struct Signals {
        interrupt: Signal,
        terminate: Signal,
        is_at_prompt: bool,
    }

    impl Signals {
        pub(super) fn listen(is_at_prompt: bool) -> std::io::Result<Self> {
            Ok(Self {
                interrupt: signal(SignalKind::interrupt())?,
                terminate: signal(SignalKind::terminate())?,
                is_at_prompt,
            })
        }

        /// The status that a shell gives a process which the next signal has killed.
        pub(super) async fn next(&mut self) -> i32 {
            loop {
                tokio::select! {
                    _ = self.interrupt.recv() => match self.is_at_prompt {
                        true => super::INTERRUPT.notify_waiters(),
                        false => return super::INTERRUPTED,
                    },
                    _ = self.terminate.recv() => return 143,
                }
            }
        }
    }
}

#[cfg(not(unix))]
struct Signals(bool);

#[cfg(not(unix))]
impl Signals {
    fn listen(is_at_prompt: bool) -> io::Result<Self> {
        Ok(Self(is_at_prompt))
    }

    async fn next(&mut self) -> i32 {
        while tokio::signal::ctrl_c().await.is_ok() && self.0 {
            INTERRUPT.notify_waiters();
        }
        INTERRUPTED
    }
}
