//! Serves the byte ranges that the Parquet reader asks for. A small file takes one request.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use tokio::sync::OnceCell;

use super::footers::Footers;
use crate::io::PinnedFile;

/// Up to this size, one request for a remote file beats one for its footer and more for its pages.
pub(crate) const SMALL_FILE: u64 = 1 << 20;
/// Up to this size, that holds even when the footer is cached.
const TINY_FILE: u64 = 256 << 10;

/// How one file is fetched. DataFusion opens several readers on a file, which share this.
pub(super) struct Fetch {
    file: Arc<PinnedFile>,
    /// Where the file is put on first need, if it is to be fetched whole.
    copy: Option<Arc<InMemory>>,
    copied: OnceCell<()>,
    has_cached_footer: bool,
}

impl Fetch {
    pub(super) fn plan(file: &Arc<PinnedFile>, footers: &Footers) -> Arc<Self> {
        let object = file.object();
        let has_cached_footer = footers.cache_for(object).get(&object.location).is_some();
        let is_cheap =
            object.size <= TINY_FILE || (!has_cached_footer && object.size <= SMALL_FILE);
        let fetch_whole = !file.is_local() && is_cheap;
        Arc::new(Self {
            file: Arc::clone(file),
            copy: fetch_whole.then(Arc::default),
            copied: OnceCell::new(),
            has_cached_footer,
        })
    }

    async fn fill_copy(&self) -> object_store::Result<()> {
        let (Some(copy), object) = (&self.copy, self.file.object()) else {
            return Ok(());
        };
        let fetch = async || {
            let bytes = self
                .file
                .get_range(&object.location, 0..object.size)
                .await?;
            copy.put(&object.location, bytes.into()).await.map(drop)
        };
        self.copied.get_or_try_init(fetch).await.copied()
    }
}

/// Makes readers for files that carry a [`Fetch`].
#[derive(Debug)]
pub(super) struct ReaderFactory(pub(super) Arc<Footers>);

impl ParquetFileReaderFactory for ReaderFactory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let fetch = file.extension::<Arc<Fetch>>().cloned();
        let fetch =
            fetch.ok_or_else(|| internal_datafusion_err!("A file has no way to be read"))?;
        let store = match &fetch.copy {
            Some(copy) => Arc::clone(copy) as _,
            None => fetch.file.store(),
        };
        let stock = CachedParquetFileReaderFactory::new(store, self.0.cache_for(&file.object_meta));
        Ok(Box::new(Reader {
            stock: stock.create_reader(partition, file, footer_size_hint, metrics)?,
            footers: Arc::clone(&self.0),
            fetch,
        }))
    }
}

struct Reader {
    /// Reads from the copy, if there is one.
    stock: Box<dyn AsyncFileReader + Send>,
    footers: Arc<Footers>,
    fetch: Arc<Fetch>,
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        async move {
            self.fetch.fill_copy().await?;
            self.stock.get_bytes(range).await
        }
        .boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move {
            self.fetch.fill_copy().await?;
            self.stock.get_byte_ranges(ranges).await
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        async move {
            // A cached footer may rule the file out, so try it before fetching anything.
            let mut footer = None;
            if self.fetch.copy.is_some() && self.fetch.has_cached_footer {
                footer = self.stock.get_metadata(options).await.ok();
            }
            let footer = match footer {
                Some(footer) => footer,
                None => {
                    self.fetch.fill_copy().await?;
                    self.stock.get_metadata(options).await?
                }
            };
            if !self.footers.filtered.is_empty() {
                self.footers.remember(self.fetch.file.object(), &footer);
            }
            self.footers.corrected(footer)
        }
        .boxed()
    }
}
