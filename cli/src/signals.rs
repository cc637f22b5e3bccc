//! Ends the process on SIGTERM or Ctrl-C, once its writes have been undone or finished.

use std::io;
use std::sync::{Once, OnceLock};

use datafusion_dpp::{WriteCounts, stop_writes};
use futures::FutureExt;

use crate::report::{say, write_counts};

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
    let ending = async move {
        let status = signals.next().await;
        if SIGNAL.get_or_init(|| (status, write_counts())).1.running() > 0 {
            say(
                "Stopping. The write is being undone, or finished if it is committing. A second signal does not wait.",
            );
        }
        futures::future::select(stop_writes().boxed(), signals.next().boxed()).await;
        exit(status)
    };
    std::thread::Builder::new()
        .spawn(move || runtime.block_on(ending))
        .map(drop)
}

/// Once a signal has come, the status to exit with, and what had become of the writes by then.
static SIGNAL: OnceLock<(i32, WriteCounts)> = OnceLock::new();

/// Ends the process with `status` or, after a signal, with that signal's and a word on the writes.
pub(crate) fn exit(status: i32) -> ! {
    static SAID: Once = Once::new();
    let Some((status, before)) = SIGNAL.get() else {
        std::process::exit(status)
    };
    SAID.call_once(|| {
        write_counts().fate_since(before).into_iter().for_each(say);
        if before.committed > 0 {
            say(format_args!(
                "Before the signal, {} writes had taken effect.",
                before.committed
            ));
        }
    });
    std::process::exit(*status)
}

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
