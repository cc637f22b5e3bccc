//! Calls `delta_kernel` from async code.
//!
//! Each call gets a thread of its own. On Tokio's blocking pool, calls that wait for a disk could fill the
//! pool, and the disk's own reads need a place in it too.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, internal_err};
use delta_kernel::{Engine, KernelError, KernelResult};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::TaskExecutor;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use tokio::runtime::{EnterGuard, Handle};
use tokio::sync::oneshot;
use url::Url;

use super::log_store::{Listed, LogStore};
use crate::error::ErrorKind;
use crate::io::{FileStore, Location};

/// Schemas are walked by recursion.
const STACK_SIZE: usize = 16 << 20;

#[derive(Debug, Clone)]
pub(super) struct Kernel {
    store: Arc<LogStore>,
    location: Arc<Location>,
}

impl Kernel {
    pub(super) fn try_new(
        location: &Location,
        listed: &Listed,
        session: &dyn Session,
    ) -> Result<Self> {
        let store = LogStore {
            inner: location.store(session.runtime_env())?,
            files: FileStore::try_new(location, session.runtime_env(), session.config())?,
            listed: Arc::clone(listed),
            root: root_url(location),
        };
        Ok(Self {
            store: Arc::new(store),
            location: Arc::new(location.clone()),
        })
    }

    pub(super) async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Engine) -> KernelResult<T> + Send + 'static,
    ) -> Result<T> {
        let engine = DefaultEngineBuilder::new(Arc::clone(&self.store) as _)
            .with_task_executor(Arc::new(OnRuntime(Handle::current())))
            .build();
        let (sender, outcome) = oneshot::channel();
        let thread = std::thread::Builder::new().name("delta-log".to_owned());
        thread
            .stack_size(STACK_SIZE)
            .spawn(move || drop(sender.send(work(&engine))))?;
        match outcome.await {
            Ok(outcome) => outcome.map_err(|error| self.failed(error)),
            Err(_) => internal_err!("delta_kernel panicked on the log of {}", self.location),
        }
    }

    pub(super) fn failed(&self, error: KernelError) -> DataFusionError {
        (self.classified(error)).context(format!("Cannot read the Delta table {}", self.location))
    }

    fn classified(&self, error: KernelError) -> DataFusionError {
        let kind = match error {
            KernelError::Backtraced { source, .. } => return self.classified(*source),
            KernelError::ObjectStore(cause) => {
                return ErrorKind::Store.at(&self.location, cause.into());
            }
            KernelError::FileNotFound(_) => ErrorKind::Store,
            KernelError::Unsupported(_) => ErrorKind::Unsupported,
            KernelError::EmptyLog | KernelError::MissingVersion(_) | KernelError::LogHistory(_) => {
                ErrorKind::TableNotFound
            }
            _ => return DataFusionError::External(Box::new(error)),
        };
        kind.at(&self.location, DataFusionError::External(Box::new(error)))
    }
}

/// The table's folder, without the parts of a URL that can hold credentials.
pub(super) fn root_url(location: &Location) -> Url {
    let mut url = location.url().get_url().clone();
    let _ = url.set_password(None);
    url.set_query(None);
    if let Ok(mut names) = url.path_segments_mut() {
        names.pop_if_empty().push("");
    }
    url
}

/// Runs the kernel's requests on the caller's runtime, which owns the store's connections.
struct OnRuntime(Handle);

impl TaskExecutor for OnRuntime {
    type Guard<'a> = EnterGuard<'a>;

    fn block_on<T: Future + Send + 'static>(&self, task: T) -> T::Output {
        self.0.block_on(task)
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: F) {
        self.0.spawn(task);
    }

    fn spawn_blocking<T, R>(&self, task: T) -> BoxFuture<'_, KernelResult<R>>
    where
        T: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        self.0
            .spawn_blocking(task)
            .map_err(KernelError::join_failure)
            .boxed()
    }

    fn enter(&self) -> EnterGuard<'_> {
        self.0.enter()
    }
}
