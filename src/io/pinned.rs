//! Reads one version of one file: the version that a listing showed.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::metrics::Count;
use datafusion::prelude::SessionConfig;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result, coalesce_ranges,
};
use parking_lot::Mutex;

use super::byte_cache::StoreCache;
use super::local_file::LocalFile;
use super::location::Location;
use super::version::precondition;
use crate::error::{ErrorKind, Retold, table_changed};

/// The most bytes that are read from a disk at once without handing the read to another thread.
const DIRECT_READ: u64 = 4 << 20;
/// Remote ranges that lie this close are fetched in one request, with the bytes between them.
const BRIDGED_GAP: u64 = 256 << 10;
const LEAST_PIECE: u64 = 2 << 20;
const MOST_PIECES: u64 = 4;

/// A table's store, as one query reads files from it.
#[derive(Debug, Clone)]
pub(crate) struct FileStore {
    inner: Arc<dyn ObjectStore>,
    location: Arc<Location>,
    cache: Option<StoreCache>,
    /// The bytes asked of the store.
    pub(crate) bytes_read: Count,
}

impl FileStore {
    pub(crate) fn try_new(
        location: &Location,
        runtime: &RuntimeEnv,
        config: &SessionConfig,
    ) -> Result<Self, DataFusionError> {
        Ok(Self {
            inner: location.store(runtime)?,
            location: Arc::new(location.clone()),
            cache: StoreCache::of(location, config),
            bytes_read: Count::new(),
        })
    }

    pub(crate) fn pin(&self, object: &ObjectMeta) -> Arc<PinnedFile> {
        Arc::new(PinnedFile {
            inner: Arc::clone(&self.inner),
            object: object.clone(),
            location: Arc::clone(&self.location),
            cache: self.cache.clone(),
            bytes_read: self.bytes_read.clone(),
            failure: Mutex::new(None),
            local: OnceLock::new(),
        })
    }
}

/// A store whose reads fail once the file has been replaced, so that no reader can combine one
/// version's footer with another's pages.
///
/// It also keeps the store's own error, which DataFusion's Parquet reader turns into text.
#[derive(Debug)]
pub(crate) struct PinnedFile {
    inner: Arc<dyn ObjectStore>,
    object: ObjectMeta,
    location: Arc<Location>,
    cache: Option<StoreCache>,
    bytes_read: Count,
    failure: Mutex<Option<Error>>,
    /// Set once the store has shown where the listed version lies on a disk.
    local: OnceLock<LocalFile>,
}

impl PinnedFile {
    pub(crate) fn store(self: &Arc<Self>) -> Arc<dyn ObjectStore> {
        Arc::clone(self) as _
    }

    pub(crate) fn object(&self) -> &ObjectMeta {
        &self.object
    }

    /// The file's path, as its user would write it.
    pub(crate) fn describe(&self) -> String {
        self.location.describe(&self.object.location)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.location.is_local()
    }

    /// Whether any part can be read without a request.
    pub(crate) fn is_at_hand(&self) -> bool {
        let is_cached = |cache: &StoreCache| cache.has_whole(&self.object);
        self.is_local() || self.cache.as_ref().is_some_and(is_cached)
    }

    /// Fetches the whole file if the cache would keep it, so that later reads take no request.
    pub(crate) async fn fill_cache(&self) -> Result<()> {
        let (object, whole) = (&self.object, 0..self.object.size);
        let is_kept = |cache: &StoreCache| cache.would_keep(object, &whole);
        if !whole.is_empty() && self.cache.as_ref().is_some_and(is_kept) {
            self.get_range(&object.location, whole).await?;
        }
        Ok(())
    }

    /// The same file with the size that its store gives it, if that is not the one that it was pinned with.
    pub(crate) async fn with_stored_size(&self) -> Option<Arc<Self>> {
        let size = self.inner.head(&self.object.location).await.ok()?.size;
        let store = FileStore {
            inner: Arc::clone(&self.inner),
            location: Arc::clone(&self.location),
            cache: self.cache.clone(),
            bytes_read: self.bytes_read.clone(),
        };
        (size != self.object.size).then(|| {
            store.pin(&ObjectMeta {
                size,
                ..self.object.clone()
            })
        })
    }

    /// The store's own error, if that is what lies behind `error`.
    pub(crate) fn cause_of(&self, error: DataFusionError) -> DataFusionError {
        let path = || self.describe();
        match self.failure.lock().take() {
            Some(cause @ Error::Precondition { .. }) => table_changed(
                path(),
                DataFusionError::from(cause).context("The file was replaced after it was listed"),
            ),
            Some(cause @ Error::NotFound { .. }) => table_changed(path(), cause.into()),
            Some(cause) => ErrorKind::Store.at(path(), cause.into()),
            None => error,
        }
    }

    /// Keeps `error`, and gives the reader its text.
    fn record(&self, error: Error) -> Error {
        let source = Box::new(Retold::of(&error, error.to_string()));
        *self.failure.lock() = Some(error);
        Error::Generic {
            store: "pinned file",
            source,
        }
    }

    fn count(&self, range: &Range<u64>) {
        self.bytes_read
            .add(range.end.saturating_sub(range.start) as usize);
    }

    /// `None` if the store must do it. That includes any failure, since the store words those.
    async fn read_directly(&self, path: &Path, ranges: &[Range<u64>]) -> Option<Vec<Bytes>> {
        let total: u64 = ranges
            .iter()
            .map(|range| range.end.saturating_sub(range.start))
            .sum();
        if !self.is_local() || *path != self.object.location || total > DIRECT_READ {
            return None;
        }
        if self.local.get().is_none() {
            let listed = GetOptions::new().with_if_match(precondition(&self.object));
            let opened = self.inner.get_opts(path, listed).await.ok()?;
            let GetResultPayload::File(file, path) = opened.payload else {
                return None;
            };
            (opened.meta.size == self.object.size).then_some(())?;
            let _ = self.local.set(LocalFile::new(&file, path).ok()?);
        }
        let pieces = self.local.get()?.read(ranges).ok()?;
        ranges.iter().for_each(|range| self.count(range));
        Some(pieces)
    }

    async fn get_through_cache(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let object = &self.object;
        let range = options
            .range
            .as_ref()
            .map_or(Some(0..object.size), |range| {
                range.as_range(object.size).ok()
            });
        let result = |range, bytes| GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
            meta: object.clone(),
            range,
            attributes: Default::default(),
            extensions: Default::default(),
        };
        if let Some(range) = range
            .as_ref()
            .filter(|_| !options.head && options.range.is_some())
            && let Some(mut pieces) = self.read_directly(path, std::slice::from_ref(range)).await
        {
            return Ok(result(range.clone(), pieces.remove(0)));
        }
        let cached = self.cache.as_ref().zip(range).filter(|(cache, range)| {
            !options.head && *path == object.location && cache.would_keep(object, range)
        });
        let Some((cache, range)) = cached else {
            return self.get_version(path, options).await;
        };
        let bytes = match cache.get(object, &range) {
            Some(bytes) => bytes,
            None => {
                let read = self.get_version(path, options).and_then(GetResult::bytes);
                cache.fetch(object, &range, read.boxed()).await?
            }
        };
        Ok(result(range, bytes))
    }

    fn get_version(
        &self,
        path: &Path,
        mut options: GetOptions,
    ) -> impl Future<Output = Result<GetResult>> + use<> {
        options.if_match = precondition(&self.object).map(str::to_owned);
        let store = Arc::clone(&self.inner);
        let path = path.clone();
        let size = self.object.size;
        let bytes_read = self.bytes_read.clone();
        async move {
            let has_body = !options.head;
            let result = store.get_opts(&path, options).await?;
            // This is all that can be checked where listings have no tags.
            if result.meta.size != size {
                return Err(Error::Precondition {
                    path: path.to_string(),
                    source: format!("its size is no longer {size}").into(),
                });
            }
            if has_body {
                bytes_read.add(result.range.end.saturating_sub(result.range.start) as usize);
            }
            Ok(result)
        }
    }

    /// A long range is fetched in pieces, since several connections are quicker than one.
    async fn get_in_pieces(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        let length = range.end.saturating_sub(range.start);
        let count = (length / LEAST_PIECE).min(MOST_PIECES);
        if count < 2 {
            return self.get_range(path, range).await;
        }
        let start = |piece: u64| range.start + length * piece / count;
        let pieces = (0..count).map(|piece| self.get_range(path, start(piece)..start(piece + 1)));
        Ok(try_join_all(pieces).await?.concat().into())
    }
}

impl fmt::Display for PinnedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PinnedFile({})", self.object.location)
    }
}

#[async_trait]
impl ObjectStore for PinnedFile {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let result = self.get_through_cache(path, options).await;
        result.map_err(|error| self.record(error))
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if !self.is_local() {
            let fetch = |range| self.get_in_pieces(path, range);
            return coalesce_ranges(ranges, fetch, BRIDGED_GAP).await;
        }
        if let Some(pieces) = self.read_directly(path, ranges).await {
            return Ok(pieces);
        }
        // A disk reads just these ranges, but takes no version. If the file is still the listed
        // one afterwards, it was during the read.
        let bytes = self.inner.get_ranges(path, ranges).await;
        self.head(path).await?;
        ranges.iter().for_each(|range| self.count(range));
        bytes.map_err(|error| self.record(error))
    }

    async fn put_opts(&self, path: &Path, data: PutPayload, opts: PutOptions) -> Result<PutResult> {
        self.inner.put_opts(path, data, opts).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}
