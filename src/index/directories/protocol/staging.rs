//! The store that a format's sink writes to. It keeps each file from readers until the commit.
//!
//! A file gets a hidden name, and is renamed later. But on S3 a rename is a copy, which fails over
//! 5 GB. So a remote file that comes in parts goes to its real name, where it is invisible for as
//! long as its upload is not completed.

use std::fmt;
use std::io::{self, ErrorKind::ConnectionAborted};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::DataFusionError;
use datafusion::physical_plan::metrics::Count;
use futures::FutureExt;
use futures::future::OptionFuture;
use futures::stream::BoxStream;
use object_store::path::{Path, PathPart};
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
    UploadPart,
};
use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::write_id::WriteId;
use crate::error::ErrorKind;
use crate::io::Location;

pub(crate) struct StagedFile {
    pub(super) visible: Path,
    /// `None` if the file waits as an upload, or in memory.
    hidden: Option<Path>,
    upload: Option<Box<dyn MultipartUpload>>,
    bytes: Option<PutPayload>,
    size: u64,
    /// Whether the hidden file is still there after its copy.
    pub(super) is_left_over: bool,
}

impl StagedFile {
    pub(super) fn hidden(&self) -> Option<&Path> {
        self.hidden.as_ref()
    }

    pub(super) fn is_upload(&self) -> bool {
        self.hidden.is_none()
    }

    /// Gives the file its name.
    pub(super) async fn reveal(
        &mut self,
        store: &dyn ObjectStore,
        is_local: bool,
    ) -> Result<(), DataFusionError> {
        match (&self.hidden, &mut self.upload, self.bytes.take()) {
            (Some(hidden), ..) if is_local => {
                return Ok(store.rename(hidden, &self.visible).await?);
            }
            (Some(hidden), ..) => store.copy(hidden, &self.visible).await?,
            (_, Some(upload), _) => drop(upload.complete().await?),
            (.., bytes) => {
                return Ok(store
                    .put(&self.visible, bytes.unwrap_or_default())
                    .await
                    .map(drop)?);
            }
        }
        // S3 answers with 200 before it knows whether a copy or an upload has succeeded.
        match store.head(&self.visible).await {
            Ok(file) if file.size == self.size => self.upload = None,
            // A login that may only write cannot look.
            Err(Error::PermissionDenied { .. }) if self.hidden.is_none() => self.upload = None,
            Ok(_) | Err(Error::NotFound { .. }) => {
                let text = format!(
                    "The store took {}, and does not have it whole",
                    self.visible
                );
                return Err(ErrorKind::Store.at(
                    &self.visible,
                    io::Error::new(ConnectionAborted, text).into(),
                ));
            }
            Err(error) => return Err(error.into()),
        }
        // A repeat of the copy that arrives late then finds nothing. If this fails, the clean-up tries again.
        if let Some(hidden) = &self.hidden {
            self.is_left_over = store.delete(hidden).await.is_err();
        }
        Ok(())
    }

    /// Ends an upload that has not been completed.
    pub(super) async fn abort(&mut self) -> Result<(), DataFusionError> {
        match OptionFuture::from(self.upload.as_mut().map(|upload| upload.abort())).await {
            None | Some(Ok(()) | Err(Error::NotFound { .. })) => Ok(()),
            Some(Err(error)) => Err(error.into()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Staging(Arc<State>);

struct State {
    store: Arc<dyn ObjectStore>,
    is_local: bool,
    /// The id of the write, if it is a `COPY` to a single file.
    of_one_file: Option<WriteId>,
    bytes_written: Count,
    /// Each request holds a read lock, so that none can land after the clean-up.
    is_closed: Arc<RwLock<bool>>,
    files: Mutex<Vec<StagedFile>>,
    /// The store's first error, which DataFusion's writers turn into text.
    failure: Mutex<Option<Error>>,
}

impl Staging {
    pub(crate) fn new(
        store: Arc<dyn ObjectStore>,
        location: &Location,
        id: &WriteId,
        bytes_written: Count,
    ) -> Self {
        Self(Arc::new(State {
            store,
            is_local: location.is_local(),
            of_one_file: location.file().map(|_| id.clone()),
            bytes_written,
            is_closed: Arc::default(),
            files: Mutex::default(),
            failure: Mutex::default(),
        }))
    }

    /// Waits for the requests in flight, refuses further ones, and returns every file that was begun.
    pub(crate) async fn close(&self) -> Vec<StagedFile> {
        *self.0.is_closed.write().await = true;
        std::mem::take(&mut self.0.files.lock())
    }

    /// The store's own error, if that is what lies behind `error`.
    pub(crate) fn cause_of(&self, error: DataFusionError) -> DataFusionError {
        self.0.failure.lock().take().map_or(error, Into::into)
    }

    /// Runs `request` to its end, even if the writer that made it is dropped.
    async fn run<T: Send + 'static>(
        self,
        request: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let is_closed = Arc::clone(&self.0.is_closed).read_owned().await;
        let running = tokio::spawn(async move {
            if *is_closed {
                return Err(refusal(ENDED));
            }
            let outcome = request.await;
            drop(is_closed);
            outcome
        });
        running.await?.map_err(|error| {
            let text = refusal(&error.to_string());
            self.0.failure.lock().get_or_insert(error);
            text
        })
    }

    /// Two `COPY` statements to one file get different hidden names, from their ids.
    fn hidden_name(&self, visible: &Path) -> Result<Path> {
        match &self.0.of_one_file {
            Some(id) => hidden_name(&visible.parent().unwrap_or_default().join(id.file_stem(0))),
            None => hidden_name(visible),
        }
    }

    /// Notes a file, and returns its number.
    fn begin(&self, visible: Path, hidden: Option<Path>) -> usize {
        let mut files = self.0.files.lock();
        files.push(StagedFile {
            visible,
            hidden,
            upload: None,
            bytes: None,
            size: 0,
            is_left_over: false,
        });
        files.len() - 1
    }
}

const ENDED: &str = "the write has ended";

fn untagged() -> PutResult {
    PutResult {
        e_tag: None,
        version: None,
        extensions: Default::default(),
    }
}

fn refusal(text: &str) -> Error {
    Error::Generic {
        store: "staging",
        source: text.into(),
    }
}

pub(super) fn is_hidden_name_of(path: &Path, id: &WriteId) -> bool {
    let name = path.filename().and_then(|name| name.strip_prefix(".part-"));
    name.is_some_and(|name| {
        name.ends_with(".inprogress") && WriteId::parse(name).as_ref() == Some(id)
    })
}

pub(super) fn hidden_name(visible: &Path) -> Result<Path> {
    // The suffix keeps it from readers that match `*.parquet` and hide nothing.
    let name = format!(".{}.inprogress", visible.filename().unwrap_or_default());
    let name = PathPart::parse(&name).map_err(|error| refusal(&error.to_string()))?;
    Ok(visible.parent().unwrap_or_default().join(name))
}

#[async_trait]
impl ObjectStore for Staging {
    async fn put_opts(
        &self,
        path: &Path,
        data: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let (this, visible, hidden) = (self.clone(), path.clone(), self.hidden_name(path)?);
        let request = async move {
            this.0.bytes_written.add(data.content_length());
            // One request puts a remote file in place at once, and needs no right to read or delete.
            if this.0.of_one_file.is_some() && !this.0.is_local {
                let file = this.begin(visible, None);
                this.0.files.lock()[file].bytes = Some(data);
                return Ok(untagged());
            }
            let file = this.begin(visible, Some(hidden.clone()));
            this.0.files.lock()[file].size = data.content_length() as u64;
            this.0.store.put_opts(&hidden, data, options).await
        };
        self.clone().run(request).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let (staging, visible) = (self.clone(), path.clone());
        // An open upload would hold one of a disk's file handles.
        let hidden = self
            .0
            .is_local
            .then(|| self.hidden_name(path))
            .transpose()?;
        let request = async move {
            let path = hidden.as_ref().unwrap_or(&visible).clone();
            let file = staging.begin(visible, hidden);
            let upload = staging.0.store.put_multipart_opts(&path, options).await?;
            staging.0.files.lock()[file].upload = Some(upload);
            Ok(Box::new(StagedUpload { staging, file }) as _)
        };
        self.clone().run(request).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.store.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.0.store.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.store.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Staging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Staging({})", self.0.store)
    }
}

impl fmt::Debug for Staging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A writer's handle on an upload. The upload itself stays behind, so that it can be aborted.
#[derive(Debug)]
struct StagedUpload {
    staging: Staging,
    file: usize,
}

#[async_trait]
impl MultipartUpload for StagedUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.staging.0.bytes_written.add(data.content_length());
        let mut files = self.staging.0.files.lock();
        let upload = files.get_mut(self.file).and_then(|file| {
            file.size += data.content_length() as u64;
            file.upload.as_mut()
        });
        let part = upload.map(|upload| upload.put_part(data));
        self.staging
            .clone()
            .run(async { part.ok_or_else(|| refusal(ENDED))?.await })
            .boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let (staging, file) = (self.staging.clone(), self.file);
        let request = async move {
            let upload = staging.0.files.lock()[file]
                .upload
                .take_if(|_| staging.0.is_local);
            match upload {
                Some(mut upload) => upload.complete().await,
                None => Ok(untagged()),
            }
        };
        self.staging.clone().run(request).await
    }

    /// A failed file fails the whole write, whose clean-up aborts every upload.
    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}
