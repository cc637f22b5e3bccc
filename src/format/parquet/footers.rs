//! What is known of Parquet files without reading their pages: footers, and cached statistics.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, Statistics, TableReference};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::physical_plan::parquet::apply_file_schema_type_coercions;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::execution::cache::cache_manager::{
    CachedFileMetadata, FileMetadataCache, FileStatisticsCache,
};
use datafusion::execution::cache::{SchemaFingerprint, TableScopedPath};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use datafusion::physical_expr::utils::collect_columns;
use object_store::ObjectMeta;

use crate::compat::footers_of_version;
use crate::format::pinned::PinnedFile;

/// One scan's access to the session's caches.
#[derive(Debug)]
pub(super) struct Footers {
    size_hint: Option<usize>,
    footers: Arc<FileMetadataCache>,
    statistics: Option<Arc<FileStatisticsCache>>,
    /// The file columns in the scan's filter. Only their statistics are worth the time and room.
    pub(super) filtered: Vec<usize>,
    filtered_schema: SchemaRef,
    fingerprint: Arc<SchemaFingerprint>,
    /// Keeps each store and set of columns apart in the statistics cache.
    scope: TableReference,
}

impl Footers {
    pub(super) fn try_new(
        config: &FileScanConfig,
        size_hint: Option<usize>,
        runtime: &RuntimeEnv,
    ) -> Result<Self> {
        let columns = config.file_source.filter().map(|f| collect_columns(&f));
        let mut filtered: Vec<_> = columns.iter().flatten().map(|c| c.index()).collect();
        filtered.retain(|index| *index < config.file_schema().fields().len());
        filtered.sort_unstable();
        let filtered_schema = Arc::new(config.file_schema().project(&filtered)?);
        let fingerprint = Arc::new(SchemaFingerprint::from_schema(&filtered_schema));
        let scope = BuildHasherDefault::<DefaultHasher>::default()
            .hash_one((config.object_store_url.as_str(), &fingerprint));
        Ok(Self {
            size_hint,
            footers: runtime.cache_manager.get_file_metadata_cache(),
            statistics: runtime.cache_manager.get_file_statistic_cache(),
            filtered,
            filtered_schema,
            fingerprint,
            scope: TableReference::bare(format!("dpp-{scope:x}")),
        })
    }

    /// The footer cache, as readers of this version of a file may see it.
    pub(super) fn cache_for(&self, object: &ObjectMeta) -> Arc<FileMetadataCache> {
        footers_of_version(&self.footers, object)
    }

    /// Whether the file's footer or statistics are cached.
    pub(super) fn knows(&self, object: &ObjectMeta) -> bool {
        self.cached(object).is_some() || self.cache_for(object).get(&object.location).is_some()
    }

    /// What is known of a file without a request.
    pub(super) fn statistics(&self, object: &ObjectMeta, file_schema: &Schema) -> Statistics {
        let mut statistics = Statistics::new_unknown(file_schema);
        if let Some(cached) = self.cached(object) {
            statistics.num_rows = cached.num_rows;
            for (index, column) in self.filtered.iter().zip(&cached.column_statistics) {
                statistics.column_statistics[*index] = column.clone();
            }
        }
        statistics
    }

    pub(super) async fn row_count(&self, file: &PinnedFile) -> Result<usize> {
        if let Some(Precision::Exact(rows)) = self.cached(file.object()).map(|s| s.num_rows) {
            return Ok(rows);
        }
        let footer = self.fetch(file).await?;
        self.remember(file.object(), &footer);
        Ok(row_count(&footer))
    }

    pub(super) async fn fetch(&self, file: &PinnedFile) -> Result<Arc<ParquetMetaData>> {
        DFParquetMetadata::new(file, file.object())
            .with_metadata_size_hint(self.size_hint)
            .with_file_metadata_cache(Some(self.cache_for(file.object())))
            .with_page_index_policy(Some(PageIndexPolicy::Skip))
            .fetch_metadata()
            .await
    }

    fn key(&self, object: &ObjectMeta) -> TableScopedPath {
        TableScopedPath {
            table: Some(self.scope.clone()),
            path: object.location.clone(),
        }
    }

    fn cached(&self, object: &ObjectMeta) -> Option<Arc<Statistics>> {
        let cached = self.statistics.as_ref()?.get(&self.key(object))?;
        let is_current =
            cached.is_valid_for(object, &self.fingerprint) && cached.meta.e_tag == object.e_tag;
        is_current.then_some(cached.statistics)
    }

    pub(super) fn remember(&self, object: &ObjectMeta, footer: &ParquetMetaData) {
        if let Some(cache) = &self.statistics
            && self.cached(object).is_none()
            && let Ok(statistics) = summarize(footer, &self.filtered_schema)
        {
            let fingerprint = Arc::clone(&self.fingerprint);
            let entry =
                CachedFileMetadata::new(object.clone(), fingerprint, Arc::new(statistics), None);
            cache.put(&self.key(object), entry);
        }
    }
}

pub(super) fn row_count(footer: &ParquetMetaData) -> usize {
    let groups = footer.row_groups().iter();
    groups
        .map(|group| usize::try_from(group.num_rows()).unwrap_or(0))
        .sum()
}

/// The file's own columns, with the string and binary types that `wanted` has for them.
pub(super) fn arrow_schema(footer: &ParquetMetaData, wanted: &Schema) -> Result<Schema> {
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
        // Bounds leave out NaN, so equal ones do not make a column constant.
        let may_hide_nan = field.data_type().is_floating() && column.min_value == column.max_value;
        if may_hide_nan || !bounds_every_row_group(footer, field.name()) {
            (column.min_value, column.max_value) = (Precision::Absent, Precision::Absent);
        }
    }
    Ok(statistics)
}

/// DataFusion takes the bounds of some row groups for those of the file.
fn bounds_every_row_group(footer: &ParquetMetaData, column: &str) -> bool {
    let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    chunks
        .filter(|chunk| chunk.column_path().parts() == [column])
        .all(|chunk| {
            chunk.statistics().is_some_and(|known| {
                let is_all_null = known.null_count_opt() == u64::try_from(chunk.num_values()).ok();
                is_all_null || (known.min_bytes_opt().is_some() && known.max_bytes_opt().is_some())
            })
        })
}
