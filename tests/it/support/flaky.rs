//! A store that numbers its requests, and has a fault at one of them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
    UploadPart,
};
use tokio::sync::watch;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// One request fails.
    Refusal,
    /// One request takes effect, and then fails.
    LostAnswer,
    /// As `LostAnswer`, and all later requests fail.
    Outage,
    /// The request and all later ones wait until the store is healed.
    Stall,
}

#[derive(Debug, Default)]
struct Script {
    fault: Option<Fault>,
    steps_left: usize,
    has_struck: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Flaky {
    inner: Arc<dyn ObjectStore>,
    script: watch::Sender<Script>,
    uploads_begun: Arc<AtomicUsize>,
    uploads_ended: Arc<AtomicUsize>,
}

impl Flaky {
    pub(crate) fn new(inner: Arc<dyn ObjectStore>) -> Self {
        Self {
            inner,
            script: Default::default(),
            uploads_begun: Arc::default(),
            uploads_ended: Arc::default(),
        }
    }

    pub(crate) fn store(&self) -> Arc<dyn ObjectStore> {
        Arc::new(self.clone())
    }

    /// Lets `step` requests pass.
    pub(crate) fn arm(&self, step: usize, fault: Fault) {
        self.script.send_replace(Script {
            fault: Some(fault),
            steps_left: step,
            has_struck: false,
        });
    }

    pub(crate) async fn struck(&self) {
        self.script
            .subscribe()
            .wait_for(|script| script.has_struck)
            .await
            .unwrap();
    }

    /// Ends the fault, and says whether it had struck.
    pub(crate) fn heal(&self) -> bool {
        self.script.send_modify(|script| script.fault = None);
        self.script.borrow().has_struck
    }

    pub(crate) fn uploads_begun(&self) -> usize {
        self.uploads_begun.load(SeqCst)
    }

    /// Those that were neither completed nor aborted.
    pub(crate) fn open_uploads(&self) -> usize {
        self.uploads_begun() - self.uploads_ended.load(SeqCst)
    }

    async fn step<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let mut strike = None;
        self.script
            .send_modify(|script| match script.steps_left.checked_sub(1) {
                Some(left) => script.steps_left = left,
                None => {
                    strike = script.fault.map(|fault| (fault, !script.has_struck));
                    script.has_struck |= strike.is_some();
                }
            });
        match strike {
            None | Some((Fault::Refusal | Fault::LostAnswer, false)) => return request.await,
            Some((Fault::Stall, _)) => {
                self.script
                    .subscribe()
                    .wait_for(|script| script.fault.is_none())
                    .await
                    .unwrap();
                return request.await;
            }
            Some((Fault::LostAnswer | Fault::Outage, true)) => drop(request.await),
            Some((Fault::Refusal | Fault::Outage, _)) => {}
        }
        Err(Error::Generic {
            store: "Flaky",
            source: "injected fault".into(),
        })
    }
}

impl fmt::Display for Flaky {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Flaky({})", self.inner)
    }
}

#[async_trait]
impl ObjectStore for Flaky {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.step(self.inner.get_opts(path, options)).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, prefix) = (self.clone(), prefix.cloned());
        async move {
            this.step(async { Ok(this.inner.list(prefix.as_ref())) })
                .await
        }
        .try_flatten_stream()
        .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.step(self.inner.list_with_delimiter(prefix)).await
    }

    async fn put_opts(
        &self,
        path: &Path,
        bytes: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.step(self.inner.put_opts(path, bytes, options)).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        // Nobody could abort an upload whose number was lost, so the fault comes first.
        self.step(async { Ok(()) }).await?;
        let inner = self.inner.put_multipart_opts(path, options).await?;
        self.uploads_begun.fetch_add(1, SeqCst);
        Ok(Box::new(Upload {
            store: self.clone(),
            inner,
            has_ended: false,
        }))
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |path: Result<Path>| {
            let this = this.clone();
            async move {
                let path = path?;
                this.step(this.inner.delete(&path)).await.map(|()| path)
            }
        };
        paths.then(delete).boxed()
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.step(self.inner.copy_opts(from, to, options)).await
    }
}

#[derive(Debug)]
struct Upload {
    store: Flaky,
    inner: Box<dyn MultipartUpload>,
    has_ended: bool,
}

impl Upload {
    fn end(&mut self) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.store.uploads_ended.fetch_add(1, SeqCst);
        }
    }
}

/// A disk removes an upload that is dropped, and S3 keeps it.
impl Drop for Upload {
    fn drop(&mut self) {
        if self.store.inner.to_string().starts_with("LocalFileSystem") {
            self.end();
        }
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let (store, part) = (self.store.clone(), self.inner.put_part(data));
        async move { store.step(part).await }.boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let store = self.store.clone();
        store
            .step(async { self.inner.complete().await.inspect(|_| self.end()) })
            .await
    }

    async fn abort(&mut self) -> Result<()> {
        let store = self.store.clone();
        store
            .step(async { self.inner.abort().await.inspect(|()| self.end()) })
            .await
    }
}
