//! The store through which the kernel reads a log.
//!
//! The kernel reads each commit twice, once for the schema and once for the files. Here a file that has been
//! listed is read as that version, through the session's file cache, so the second read takes no request.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;

use crate::io::FileStore;

/// The files of a log that listings have shown.
pub(super) type Listed = Arc<Mutex<BTreeMap<Path, ObjectMeta>>>;

#[derive(Debug)]
pub(super) struct LogStore {
    pub(super) inner: Arc<dyn ObjectStore>,
    pub(super) files: FileStore,
    pub(super) listed: Listed,
}

impl LogStore {
    fn noting(
        &self,
        files: BoxStream<'static, Result<ObjectMeta>>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let listed = Arc::clone(&self.listed);
        let note = move |file: Result<ObjectMeta>| {
            let mut file = file?;
            listed.lock().insert(file.location.clone(), file.clone());
            // The kernel takes a listed path for part of a URL, and decodes it before it asks for the file.
            file.location = Path::parse(file.location.as_ref().replace('%', "%25"))?;
            Ok(file)
        };
        files.map(note).boxed()
    }
}

fn read_only<T>() -> Result<T> {
    let source = "A Delta log is only read".into();
    Err(Error::NotSupported { source })
}

impl fmt::Display for LogStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LogStore({})", self.inner)
    }
}

#[async_trait]
impl ObjectStore for LogStore {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let listed = self
            .listed
            .lock()
            .get(path)
            .map(|file| self.files.pin(file));
        match listed {
            Some(file) => file.get_opts(path, options).await,
            None => self.inner.get_opts(path, options).await,
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.noting(self.inner.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.noting(self.inner.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        read_only()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        read_only()
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        stream::iter([read_only()]).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        read_only()
    }
}
