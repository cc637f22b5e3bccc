//! One actor's view of a store, in which each request waits for its turn.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    RenameOptions, Result, UploadPart,
};
use tokio::sync::{mpsc, oneshot};

/// What becomes of a request.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Answered,
    /// It takes effect, and its answer is lost.
    Unanswered,
    Dropped,
}

pub(super) struct Request {
    pub(super) actor: usize,
    pub(super) writes: bool,
    pub(super) text: String,
    /// The same request, for it to arrive again later.
    pub(super) again: Option<BoxFuture<'static, ()>>,
    /// Takes the fate, and a sender that is dropped once the request has ended.
    pub(super) turn: oneshot::Sender<(Fate, oneshot::Sender<()>)>,
}

#[derive(Debug, Clone)]
pub(super) struct Gate {
    pub(super) inner: Arc<dyn ObjectStore>,
    pub(super) actor: usize,
    pub(super) requests: mpsc::UnboundedSender<Request>,
    /// Each page of a listing is a request of its own.
    pub(super) page_size: usize,
    pub(super) is_disk: bool,
}

impl Gate {
    async fn step<T>(&self, text: String, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.step_or_later(text, request, None).await
    }

    /// A step whose request a network can delay or repeat.
    async fn repeatable<T, F>(
        &self,
        text: String,
        request: impl Fn(Arc<dyn ObjectStore>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
        T: 'static,
    {
        let again = (!self.is_disk).then(|| request(Arc::clone(&self.inner)).map(drop).boxed());
        self.step_or_later(text, request(Arc::clone(&self.inner)), again)
            .await
    }

    async fn step_or_later<T>(
        &self,
        text: String,
        request: impl Future<Output = Result<T>>,
        again: Option<BoxFuture<'static, ()>>,
    ) -> Result<T> {
        let (actor, (turn, waiting)) = (self.actor, oneshot::channel());
        let writes = !text.starts_with("get") && !text.starts_with("list");
        let _ = self.requests.send(Request {
            actor,
            writes,
            text,
            again,
            turn,
        });
        match waiting.await {
            Ok((Fate::Answered, _running)) => return request.await,
            Ok((Fate::Unanswered, _running)) => drop(request.await),
            Ok((Fate::Dropped, _)) | Err(_) => {}
        }
        Err(Error::Generic {
            store: "Gate",
            source: "injected fault".into(),
        })
    }

    /// A disk has no order. This one puts a manifest last, and S3 puts it first.
    async fn page(&self, prefix: Option<&Path>, after: Option<Path>) -> Result<Vec<ObjectMeta>> {
        let mut files: Vec<_> = self.inner.list(prefix).try_collect().await?;
        let order = |a: &Path, b: &Path| if self.is_disk { b.cmp(a) } else { a.cmp(b) };
        files.retain(|file| {
            after
                .as_ref()
                .is_none_or(|after| order(after, &file.location).is_lt())
        });
        files.sort_by(|a, b| order(&a.location, &b.location));
        Ok(files)
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gate({})", self.inner)
    }
}

#[async_trait]
impl ObjectStore for Gate {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.step(format!("get {path}"), self.inner.get_opts(path, options))
            .await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, prefix) = (self.clone(), prefix.cloned());
        let pages = stream::try_unfold(Some(None), move |after: Option<Option<Path>>| {
            let (this, prefix) = (this.clone(), prefix.clone());
            async move {
                let Some(after) = after else {
                    return Ok::<_, Error>(None);
                };
                let text = format!("list {prefix:?} after {after:?}");
                let mut page = this.step(text, this.page(prefix.as_ref(), after)).await?;
                let last = page.get(this.page_size).map(|_| &page[this.page_size - 1]);
                let next = last.map(|last| Some(last.location.clone()));
                page.truncate(this.page_size);
                Ok(Some((stream::iter(page).map(Ok), next)))
            }
        });
        pages.try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.step(
            format!("list {prefix:?}"),
            self.inner.list_with_delimiter(prefix),
        )
        .await
    }

    async fn put_opts(
        &self,
        path: &Path,
        bytes: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let text = format!("put {path} {:.20?}", bytes.iter().next());
        self.repeatable(text, |store| {
            let (path, bytes, options) = (path.clone(), bytes.clone(), options.clone());
            async move { store.put_opts(&path, bytes, options).await }
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let upload = self.inner.put_multipart_opts(path, options);
        let upload = self.step(format!("begin {path}"), upload).await?;
        Ok(Box::new(Upload(self.clone(), upload)))
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |path: Path| {
            let this = this.clone();
            async move {
                this.repeatable(format!("delete {path}"), |store| {
                    let path = path.clone();
                    async move { store.delete(&path).await }
                })
                .await?;
                Ok(path)
            }
        };
        paths.and_then(delete).boxed()
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.repeatable(format!("copy to {to}"), |store| {
            let (from, to, options) = (from.clone(), to.clone(), options.clone());
            async move { store.copy_opts(&from, &to, options).await }
        })
        .await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        if self.is_disk {
            return self
                .step(
                    format!("rename to {to}"),
                    self.inner.rename_opts(from, to, options),
                )
                .await;
        }
        self.copy(from, to).await?;
        self.delete(from).await
    }
}

#[derive(Debug)]
struct Upload(Gate, Box<dyn MultipartUpload>);

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.1.put_part(data)
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.0.step("complete".to_owned(), self.1.complete()).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.0.step("abort".to_owned(), self.1.abort()).await
    }
}
