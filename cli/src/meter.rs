//! A store that counts the requests that an object store would have been sent.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;

/// The entries that S3 returns for one listing request.
const PAGE_SIZE: usize = 1000;

#[derive(Debug, Default)]
pub(crate) struct Counts {
    pub(crate) listings: usize,
    pub(crate) reads: usize,
    pub(crate) bytes: u64,
    pub(crate) files: HashSet<Path>,
}

impl Counts {
    pub(crate) fn partitions(&self) -> usize {
        let folders = self
            .files
            .iter()
            .filter_map(|file| file.as_ref().rsplit_once('/'));
        let partitions = folders
            .map(|(folder, _)| folder)
            .filter(|folder| folder.contains('='));
        partitions.collect::<HashSet<_>>().len()
    }
}

/// The local disk, where each request is counted and takes `latency` longer.
#[derive(Debug, Clone)]
pub(crate) struct MeteredDisk {
    disk: Arc<LocalFileSystem>,
    latency: Duration,
    counts: Arc<Mutex<Counts>>,
}

impl MeteredDisk {
    pub(crate) fn new(latency: Duration) -> Self {
        Self {
            disk: Arc::default(),
            latency,
            counts: Arc::default(),
        }
    }

    /// The counts since the last call.
    pub(crate) fn take(&self) -> Counts {
        std::mem::take(&mut self.counts.lock())
    }

    async fn delay(&self) {
        if !self.latency.is_zero() {
            tokio::time::sleep(self.latency).await;
        }
    }

    async fn list_page(&self) {
        self.counts.lock().listings += 1;
        self.delay().await;
    }
}

impl fmt::Display for MeteredDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MeteredDisk")
    }
}

#[async_trait]
impl ObjectStore for MeteredDisk {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.delay().await;
        let is_head = options.head;
        let result = self.disk.get_opts(path, options).await?;
        let mut counts = self.counts.lock();
        counts.reads += 1;
        if !is_head {
            counts.bytes += result.range.end - result.range.start;
            counts.files.insert(path.clone());
        }
        Ok(result)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let this = self.clone();
        let pages = self
            .disk
            .list(prefix)
            .chunks(PAGE_SIZE)
            .flat_map(move |page| {
                let this = this.clone();
                async move { this.list_page().map(|()| stream::iter(page)).await }.flatten_stream()
            });
        pages.boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let listing = self.disk.list_with_delimiter(prefix).await?;
        let entries = listing.objects.len() + listing.common_prefixes.len();
        for _ in 0..entries.div_ceil(PAGE_SIZE).max(1) {
            self.list_page().await;
        }
        Ok(listing)
    }

    async fn put_opts(
        &self,
        path: &Path,
        bytes: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.disk.put_opts(path, bytes, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.disk.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.disk.delete_stream(paths)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.disk.copy_opts(from, to, options).await
    }
}
