//! A store that records what is asked of it, and fails on request.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;

#[derive(Debug, Default)]
pub(crate) struct Log {
    /// The prefix of each listing.
    pub(crate) listings: Vec<String>,
    /// The listings of the records of writes, which are not among the others.
    pub(crate) looks_at_records: usize,
    /// Each file that a listing showed.
    pub(crate) listed_files: Vec<String>,
    pub(crate) reads: Vec<String>,
    pub(crate) most_reads_at_once: usize,
    reading: usize,
}

impl Log {
    /// The partitions whose files were listed or read.
    pub(crate) fn partitions(&self) -> BTreeSet<&str> {
        let files = self.listed_files.iter().chain(&self.reads);
        let folders = files.filter_map(|file| Some(file.rsplit_once('/')?.0));
        folders.filter(|folder| folder.contains('=')).collect()
    }
}

/// Operations fail on paths that contain the given text.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Faults {
    pub(crate) listing: Option<&'static str>,
    pub(crate) reading: Option<&'static str>,
    pub(crate) writing: Option<&'static str>,
    pub(crate) renaming: Option<&'static str>,
    /// Reads never finish, rather than fail.
    pub(crate) stalling: Option<&'static str>,
}

#[derive(Debug)]
pub(crate) struct Spy {
    inner: Arc<dyn ObjectStore>,
    log: Arc<Mutex<Log>>,
    pub(crate) faults: Mutex<Faults>,
}

impl Spy {
    pub(crate) fn new(inner: Arc<dyn ObjectStore>) -> Self {
        Self {
            inner,
            log: Arc::default(),
            faults: Mutex::default(),
        }
    }

    /// What happened since the last call.
    pub(crate) fn take(&self) -> Log {
        std::mem::take(&mut self.log.lock())
    }

    pub(crate) fn is_reading(&self) -> bool {
        self.log.lock().reading > 0
    }
}

fn check(fault: Option<&str>, path: &Path) -> Result<()> {
    match fault {
        Some(text) if format!("{path}/").contains(text) => Err(Error::Generic {
            store: "Spy",
            source: "injected fault".into(),
        }),
        _ => Ok(()),
    }
}

impl fmt::Display for Spy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Spy({})", self.inner)
    }
}

#[async_trait]
impl ObjectStore for Spy {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let faults = *self.faults.lock();
        check(faults.reading, path)?;
        if !options.head {
            {
                let log = &mut *self.log.lock();
                log.reads.push(path.to_string());
                log.reading += 1;
                log.most_reads_at_once = log.most_reads_at_once.max(log.reading);
            }
            if check(faults.stalling, path).is_err() {
                std::future::pending::<()>().await;
            }
            // Lets reads overlap, as they do on a network.
            tokio::task::yield_now().await;
            let log = &mut *self.log.lock();
            log.reading = log.reading.saturating_sub(1);
        }
        self.inner.get_opts(path, options).await
    }

    /// Fails on reaching a faulty file, which may be on any page.
    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        match prefix.cloned().unwrap_or_default() {
            folder if folder.filename() == Some(".dpp") => self.log.lock().looks_at_records += 1,
            folder => self.log.lock().listings.push(folder.to_string()),
        }
        let (log, fault) = (Arc::clone(&self.log), self.faults.lock().listing);
        let record = move |object: Result<ObjectMeta>| {
            let object = object?;
            check(fault, &object.location)?;
            log.lock().listed_files.push(object.location.to_string());
            Ok(object)
        };
        self.inner.list(prefix).map(record).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let folder = prefix.cloned().unwrap_or_default();
        check(self.faults.lock().listing, &folder)?;
        let listing = self.inner.list_with_delimiter(prefix).await?;
        let log = &mut *self.log.lock();
        log.listings.push(folder.to_string());
        log.listed_files
            .extend(listing.objects.iter().map(|o| o.location.to_string()));
        Ok(listing)
    }

    async fn put_opts(
        &self,
        path: &Path,
        bytes: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        check(self.faults.lock().writing, path)?;
        self.inner.put_opts(path, bytes, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        check(self.faults.lock().writing, path)?;
        self.inner.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        check(self.faults.lock().renaming, to)?;
        self.inner.copy_opts(from, to, options).await
    }
}
