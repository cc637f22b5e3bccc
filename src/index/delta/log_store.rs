//! The store through which the kernel reads a log.
//!
//! The kernel reads each commit twice, once for the schema and once for the files. Here a file that has been
//! listed is read as that version, through the session's file cache, so the second read takes no request.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use url::Url;

use super::spellings::Spellings;
use crate::io::FileStore;

pub(super) type Listed = Arc<Seen>;

/// What the kernel's requests have shown of a log.
#[derive(Debug, Default)]
pub(super) struct Seen {
    pub(super) files: Mutex<BTreeMap<Path, ObjectMeta>>,
    pub(super) spellings: Mutex<Spellings>,
    /// The commits whose spellings are known.
    noted: Mutex<HashSet<u64>>,
}

/// The version that a file of the log begins with.
pub(super) fn version_in(file: &Path) -> Option<u64> {
    file.filename()?.split_once('.')?.0.parse().ok()
}

/// The version of a commit, and `None` for any other file.
pub(super) fn commit_number(file: &Path) -> Option<u64> {
    version_in(file).filter(|version| file.filename() == Some(&format!("{version:020}.json")))
}

#[derive(Debug)]
pub(super) struct LogStore {
    pub(super) inner: Arc<dyn ObjectStore>,
    pub(super) files: FileStore,
    pub(super) listed: Listed,
    pub(super) root: Url,
}

impl LogStore {
    fn noting(
        &self,
        files: BoxStream<'static, Result<ObjectMeta>>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let listed = Arc::clone(&self.listed);
        let note = move |file: Result<ObjectMeta>| {
            let mut file = file?;
            listed
                .files
                .lock()
                .insert(file.location.clone(), file.clone());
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
            .files
            .lock()
            .get(path)
            .map(|file| self.files.pin(file));
        let is_whole = options.range.is_none() && !options.head;
        let result = match listed {
            Some(file) => file.get_opts(path, options).await?,
            None => self.inner.get_opts(path, options).await?,
        };
        let Some(version) = commit_number(path)
            .filter(|version| is_whole && !self.listed.noted.lock().contains(version))
        else {
            return Ok(result);
        };
        let (meta, range, attributes) = (
            result.meta.clone(),
            result.range.clone(),
            result.attributes.clone(),
        );
        let text = result.bytes().await?;
        self.listed
            .spellings
            .lock()
            .note(&self.root, version, &text);
        self.listed.noted.lock().insert(version);
        let payload = GetResultPayload::Stream(stream::iter([Ok(text)]).boxed());
        Ok(GetResult {
            payload,
            meta,
            range,
            attributes,
            extensions: Default::default(),
        })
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
