//! Saves requests on Parquet files: fetches small ones whole, and remembers their statistics.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, Statistics, TableReference};
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::physical_plan::parquet::{
    CachedParquetFileReaderFactory, apply_file_schema_type_coercions,
};
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileSource, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::execution::cache::cache_manager::{
    CachedFileMetadata, FileMetadataCache, FileStatisticsCache,
};
use datafusion::execution::cache::{SchemaFingerprint, TableScopedPath};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::memory::InMemory;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::sync::OnceCell;

use super::adapter::check_readable;
use super::{DeferredScan, find_field};

/// Up to this size, one request for the file beats one for its footer and more for its pages.
pub(super) const SMALL_FILE: u64 = 1 << 20;
/// Up to this size, that holds on a remote store even when the footer is cached.
const TINY_FILE: u64 = 256 << 10;

/// One scan's access to its Parquet files.
#[derive(Debug, Clone)]
pub(super) struct ParquetFiles(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    store: Arc<dyn ObjectStore>,
    is_local: bool,
    footer_size_hint: Option<usize>,
    footers: Arc<FileMetadataCache>,
    statistics: Option<Arc<FileStatisticsCache>>,
    /// The file columns in the scan's filter. Only their statistics are worth the time and room.
    filtered: Vec<usize>,
    filtered_schema: SchemaRef,
    fingerprint: Arc<SchemaFingerprint>,
    /// Keeps each store and set of columns apart in the statistics cache.
    scope: TableReference,
}

impl ParquetFiles {
    pub(super) fn of(
        scan: &DeferredScan,
        store: &Arc<dyn ObjectStore>,
        runtime: &RuntimeEnv,
    ) -> Option<Self> {
        let format = scan.table.format.downcast_ref::<ParquetFormat>()?;
        let config = &scan.template;
        let columns = config.file_source.filter().map(|f| collect_columns(&f));
        let mut filtered: Vec<_> = columns.iter().flatten().map(|c| c.index()).collect();
        filtered.retain(|index| *index < scan.file_column_count());
        filtered.sort_unstable();
        let filtered_schema = Arc::new(config.file_schema().project(&filtered).ok()?);
        let fingerprint = Arc::new(SchemaFingerprint::from_schema(&filtered_schema));
        let scope = BuildHasherDefault::<DefaultHasher>::default()
            .hash_one((config.object_store_url.as_str(), &fingerprint));
        Some(Self(Arc::new(Inner {
            store: Arc::clone(store),
            is_local: scan.table.layout.location.is_local(),
            footer_size_hint: format.metadata_size_hint(),
            footers: runtime.cache_manager.get_file_metadata_cache(),
            statistics: runtime.cache_manager.get_file_statistic_cache(),
            filtered,
            filtered_schema,
            fingerprint,
            scope: TableReference::bare(format!("dpp-{scope:x}")),
        })))
    }

    /// Makes `source` read through this.
    pub(super) fn install(&self, source: Arc<dyn FileSource>) -> Arc<dyn FileSource> {
        match source.downcast_ref::<ParquetSource>() {
            Some(parquet) => Arc::new(
                parquet
                    .clone()
                    .with_parquet_file_reader_factory(Arc::new(self.clone())),
            ),
            None => source,
        }
    }

    /// Arranges for `file` to be fetched in one request, if it is small.
    pub(super) fn plan_requests(&self, file: PartitionedFile) -> PartitionedFile {
        let object = &file.object_meta;
        let footer = self.0.footers.get(&object.location);
        let has_cached_footer = footer.is_some_and(|footer| footer.is_valid_for(object));
        let fetch_whole = match has_cached_footer {
            false => object.size <= SMALL_FILE,
            true => object.size <= TINY_FILE && !self.0.is_local,
        };
        if !fetch_whole {
            return file;
        }
        file.with_extension(Arc::new(WholeFile {
            copy: Arc::default(),
            fetched: OnceCell::new(),
            has_cached_footer,
        }))
    }

    /// What is known of `file` without a request.
    pub(super) fn statistics(&self, file: &PartitionedFile, file_schema: &Schema) -> Statistics {
        let mut statistics = Statistics::new_unknown(file_schema);
        if let Some(cached) = self.cached(&file.object_meta) {
            statistics.num_rows = cached.num_rows;
            for (index, column) in self.0.filtered.iter().zip(&cached.column_statistics) {
                statistics.column_statistics[*index] = column.clone();
            }
        }
        statistics
    }

    pub(super) async fn row_count(&self, file: &PartitionedFile) -> Result<usize> {
        if let Some(Precision::Exact(rows)) = self.cached(&file.object_meta).map(|s| s.num_rows) {
            return Ok(rows);
        }
        let footer = self.footer(&file.object_meta).await?;
        self.remember(&file.object_meta, &footer);
        Ok(row_count(&footer))
    }

    /// Whether matching columns by their exact names finds all that `config` reads of `file`.
    pub(super) async fn is_plain(
        &self,
        file: &PartitionedFile,
        config: &FileScanConfig,
        schema_inferred: bool,
    ) -> Result<bool> {
        let mut read = config
            .file_source
            .projection()
            .map_or(vec![], |p| p.column_indices());
        read.extend(&self.0.filtered);
        let read: Vec<_> = read
            .iter()
            .filter_map(|at| config.file_schema().fields().get(*at))
            .collect();
        if read.is_empty() {
            return Ok(true);
        }
        let physical = arrow_schema(
            self.footer(&file.object_meta).await?.as_ref(),
            config.file_schema(),
        )?;
        for field in read {
            match find_field(&physical, field.name(), config.file_schema()) {
                Some((_, found)) if found.name() != field.name() => return Ok(false),
                Some((_, found)) => check_readable(field, found, schema_inferred)?,
                None => {}
            }
        }
        Ok(true)
    }

    async fn footer(&self, object: &ObjectMeta) -> Result<Arc<ParquetMetaData>> {
        DFParquetMetadata::new(&self.0.store, object)
            .with_metadata_size_hint(self.0.footer_size_hint)
            .with_file_metadata_cache(Some(Arc::clone(&self.0.footers)))
            .with_page_index_policy(Some(PageIndexPolicy::Skip))
            .fetch_metadata()
            .await
    }

    fn key(&self, object: &ObjectMeta) -> TableScopedPath {
        TableScopedPath {
            table: Some(self.0.scope.clone()),
            path: object.location.clone(),
        }
    }

    fn cached(&self, object: &ObjectMeta) -> Option<Arc<Statistics>> {
        let cached = self.0.statistics.as_ref()?.get(&self.key(object))?;
        let is_current =
            cached.is_valid_for(object, &self.0.fingerprint) && cached.meta.e_tag == object.e_tag;
        is_current.then_some(cached.statistics)
    }

    fn remember(&self, object: &ObjectMeta, footer: &ParquetMetaData) {
        if let Some(cache) = &self.0.statistics
            && self.cached(object).is_none()
            && let Ok(statistics) = summarize(footer, &self.0.filtered_schema)
        {
            let fingerprint = Arc::clone(&self.0.fingerprint);
            let entry =
                CachedFileMetadata::new(object.clone(), fingerprint, Arc::new(statistics), None);
            cache.put(&self.key(object), entry);
        }
    }
}

fn row_count(footer: &ParquetMetaData) -> usize {
    let groups = footer.row_groups().iter();
    groups
        .map(|group| usize::try_from(group.num_rows()).unwrap_or(0))
        .sum()
}

/// The file's own columns, with the string and binary types that `wanted` has for them.
fn arrow_schema(footer: &ParquetMetaData, wanted: &Schema) -> Result<Schema> {
    let file = footer.file_metadata();
    let schema = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
    Ok(apply_file_schema_type_coercions(wanted, &schema).unwrap_or(schema))
}

fn summarize(footer: &ParquetMetaData, columns: &SchemaRef) -> Result<Statistics> {
    if columns.fields().is_empty() {
        return Ok(
            Statistics::new_unknown(columns).with_num_rows(Precision::Exact(row_count(footer)))
        );
    }
    let physical = arrow_schema(footer, columns)?;
    let mut statistics = DFParquetMetadata::statistics_from_parquet_metadata(footer, columns)?;
    // DataFusion calls a column all NULL when only the case of its name differs.
    for (field, column) in columns
        .fields()
        .iter()
        .zip(&mut statistics.column_statistics)
    {
        let stored = physical.field_with_name(field.name());
        if !stored.is_ok_and(|stored| stored.data_type() == field.data_type()) {
            *column = ColumnStatistics::new_unknown();
        }
    }
    Ok(statistics)
}

/// A small file, fetched on first need. DataFusion opens several readers on one file.
struct WholeFile {
    copy: Arc<InMemory>,
    fetched: OnceCell<()>,
    has_cached_footer: bool,
}

impl ParquetFileReaderFactory for ParquetFiles {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let whole = file.extension::<Arc<WholeFile>>().cloned();
        let store = match &whole {
            Some(whole) => Arc::clone(&whole.copy) as _,
            None => Arc::clone(&self.0.store),
        };
        let stock = CachedParquetFileReaderFactory::new(store, Arc::clone(&self.0.footers));
        Ok(Box::new(Reader {
            object: file.object_meta.clone(),
            stock: stock.create_reader(partition, file, footer_size_hint, metrics)?,
            files: self.clone(),
            whole,
        }))
    }
}

struct Reader {
    /// Reads from the copy in `whole`, if there is one.
    stock: Box<dyn AsyncFileReader + Send>,
    files: ParquetFiles,
    object: ObjectMeta,
    whole: Option<Arc<WholeFile>>,
}

impl Reader {
    async fn fill_copy(&mut self) -> object_store::Result<()> {
        let (Some(whole), store, object) = (&self.whole, &self.files.0.store, &self.object) else {
            return Ok(());
        };
        let fetch = async || {
            let bytes = store.get_range(&object.location, 0..object.size).await?;
            whole
                .copy
                .put(&object.location, bytes.into())
                .await
                .map(drop)
        };
        whole.fetched.get_or_try_init(fetch).await.copied()
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        async move {
            self.fill_copy().await?;
            self.stock.get_bytes(range).await
        }
        .boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move {
            self.fill_copy().await?;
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
            if self
                .whole
                .as_ref()
                .is_some_and(|whole| whole.has_cached_footer)
            {
                footer = self.stock.get_metadata(options).await.ok();
            }
            let footer = match footer {
                Some(footer) => footer,
                None => {
                    self.fill_copy().await?;
                    self.stock.get_metadata(options).await?
                }
            };
            if !self.files.0.filtered.is_empty() {
                self.files.remember(&self.object, &footer);
            }
            Ok(footer)
        }
        .boxed()
    }
}
