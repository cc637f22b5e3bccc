//! What is known of Parquet files without reading their pages: footers, and cached statistics.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef, TimeUnit};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics, TableReference};
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::physical_plan::parquet::{
    Int96Coercer, apply_file_schema_type_coercions,
};
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::execution::cache::cache_manager::{
    CachedFileMetadata, FileMetadataCache, FileStatisticsCache,
};
use datafusion::execution::cache::{SchemaFingerprint, TableScopedPath};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use object_store::ObjectMeta;

use super::calendar::LegacyCalendar;
use super::int96::{arrow_unit, with_listed_int96_in_micros};
use super::intervals::with_intervals_as_bytes;
use super::stored_names::StoredNames;
use crate::compat::{Reliance, footers_of_version, without_false_evidence};
use crate::io::PinnedFile;
use crate::keys::{Columns, is_repeatable};
use crate::names::same_name;

/// One scan's access to the session's caches.
#[derive(Debug)]
pub(super) struct Footers {
    pub(super) size_hint: Option<usize>,
    stored_names: Option<Arc<StoredNames>>,
    footers: Arc<FileMetadataCache>,
    statistics: Option<Arc<FileStatisticsCache>>,
    /// The file columns in the scan's filter. Only their statistics are worth the time and room.
    pub(super) filtered: Vec<usize>,
    filtered_schema: SchemaRef,
    /// Those of them in which the filter lets no NaN pass, so that bounds without NaN will do.
    reject_nan: Vec<usize>,
    int96_unit: Option<TimeUnit>,
    fingerprint: Arc<SchemaFingerprint>,
    /// Keeps each store and set of columns apart in the statistics cache.
    scope: TableReference,
}

impl Footers {
    pub(super) fn try_new(
        config: &FileScanConfig,
        size_hint: Option<usize>,
        stored_names: Option<Arc<StoredNames>>,
        runtime: &RuntimeEnv,
    ) -> Result<Self> {
        let columns = config.file_source.filter().map(|f| collect_columns(&f));
        let mut filtered: Vec<_> = columns.iter().flatten().map(|c| c.index()).collect();
        filtered.retain(|index| *index < config.file_schema().fields().len());
        filtered.sort_unstable();
        let filtered_schema = Arc::new(config.file_schema().project(&filtered)?);
        let fingerprint = Arc::new(SchemaFingerprint::from_schema(&filtered_schema));
        let scope = BuildHasherDefault::<DefaultHasher>::default().hash_one((
            config.object_store_url.as_str(),
            &fingerprint,
            &stored_names,
        ));
        let parquet = config.file_source.downcast_ref::<ParquetSource>();
        let int96_unit = parquet.and_then(|p| p.table_parquet_options().global.coerce_int96);
        Ok(Self {
            reject_nan: filtered
                .iter()
                .copied()
                .filter(|at| rejects_nan(config, *at))
                .collect(),
            int96_unit: int96_unit.map(arrow_unit),
            size_hint,
            stored_names,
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

    /// `footer` as the scan's reader may believe it.
    pub(super) fn corrected(
        &self,
        footer: Arc<ParquetMetaData>,
    ) -> ParquetResult<Arc<ParquetMetaData>> {
        let footer = without_false_evidence(self.renamed(footer)?, &|name| {
            let columns = self.filtered.iter().zip(self.filtered_schema.fields());
            let alike = columns.filter(|(_, field)| same_name(field.name(), name));
            let reliance = alike.map(|(at, _)| match self.reject_nan.contains(at) {
                true => Reliance::ForNumbers,
                false => Reliance::Full,
            });
            reliance.max().unwrap_or(Reliance::None)
        })?;
        let footer = with_intervals_as_bytes(footer)?;
        match self.int96_unit {
            Some(TimeUnit::Microsecond) => with_listed_int96_in_micros(footer),
            _ => Ok(footer),
        }
    }

    pub(super) fn renamed(
        &self,
        footer: Arc<ParquetMetaData>,
    ) -> ParquetResult<Arc<ParquetMetaData>> {
        match &self.stored_names {
            Some(names) => names.apply(footer),
            None => Ok(footer),
        }
    }

    /// The file's own columns as its reader gives them, which depends on the `wanted` ones.
    pub(super) fn arrow_schema(&self, footer: &ParquetMetaData, wanted: &Schema) -> Result<Schema> {
        let file = footer.file_metadata();
        let schema = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
        let schema = apply_file_schema_type_coercions(wanted, &schema).unwrap_or(schema);
        let coerced = |unit| Int96Coercer::new(file.schema_descr(), &schema, &unit).coerce();
        Ok(self.int96_unit.and_then(coerced).unwrap_or(schema))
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
                let may_hide_nan = file_schema.field(*index).data_type().is_floating();
                if !may_hide_nan || self.reject_nan.contains(index) {
                    statistics.column_statistics[*index] = column.clone();
                }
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
        let is_current = cached.meta == *object && cached.is_valid_for(object, &self.fingerprint);
        is_current.then_some(cached.statistics)
    }

    pub(super) fn remember(&self, object: &ObjectMeta, footer: &Arc<ParquetMetaData>) {
        if let Some(cache) = &self.statistics
            && self.cached(object).is_none()
            && let Ok(statistics) = self.summarize(footer)
        {
            let fingerprint = Arc::clone(&self.fingerprint);
            let entry =
                CachedFileMetadata::new(object.clone(), fingerprint, Arc::new(statistics), None);
            cache.put(&self.key(object), entry);
        }
    }

    /// The bounds of floating-point columns leave out NaN. [`Self::statistics`] allows for that.
    fn summarize(&self, footer: &Arc<ParquetMetaData>) -> Result<Statistics> {
        let columns = &self.filtered_schema;
        if columns.fields().is_empty() {
            return Ok(
                Statistics::new_unknown(columns).with_num_rows(Precision::Exact(row_count(footer)))
            );
        }
        let footer =
            without_false_evidence(self.renamed(Arc::clone(footer))?, &|name| match columns
                .fields()
                .find(name)
            {
                Some(_) => Reliance::ForNumbers,
                None => Reliance::None,
            })?;
        let physical = self.arrow_schema(&footer, columns)?;
        let calendar = LegacyCalendar::of(physical.metadata());
        let mut statistics = DFParquetMetadata::statistics_from_parquet_metadata(&footer, columns)?;
        for (field, column) in columns
            .fields()
            .iter()
            .zip(&mut statistics.column_statistics)
        {
            // DataFusion calls a column all NULL when only the case of its name differs.
            let stored = physical.field_with_name(field.name()).map(Field::data_type);
            if !stored.is_ok_and(|stored| stored == field.data_type() && !calendar.affects(stored))
            {
                *column = ColumnStatistics::new_unknown();
            }
            // The reader would take a column of equal bounds for a constant.
            if field.data_type().is_floating() && column.min_value == column.max_value {
                (column.min_value, column.max_value) = (Precision::Absent, Precision::Absent);
            }
            if column.null_count.is_exact() != Some(true) {
                column.null_count = Precision::Absent;
            }
        }
        Ok(statistics)
    }
}

pub(super) fn row_count(footer: &ParquetMetaData) -> usize {
    let groups = footer.row_groups().iter();
    groups
        .map(|group| usize::try_from(group.num_rows()).unwrap_or(0))
        .sum()
}

/// Whether a fixed part of the scan's filter drops each row that has NaN in `column`, as
/// `x = 5` and `x BETWEEN 1 AND 2` do. NaN sorts last, but first if its sign bit is set.
fn rejects_nan(config: &FileScanConfig, column: usize) -> bool {
    let data_type = config.file_schema().field(column).data_type();
    // Under a limit, or if it filters rows itself, the reader also takes bounds for proof that every row passes.
    let only_skips = || config.limit.is_none() && config.file_source.exact_filter().is_none();
    let Some(filter) = config
        .file_source
        .filter()
        .filter(|_| data_type.is_floating() && only_skips())
    else {
        return false;
    };
    let is_fixed = |part: &&PhysicalExprRef| {
        is_repeatable(part) && collect_columns(part).iter().all(|c| c.index() == column)
    };
    let drops = |part: &PhysicalExprRef, nan: f64| -> Result<bool> {
        let mut arrays = vec![None; column];
        arrays.push(Some(ScalarValue::from(nan).cast_to(data_type)?.to_array()?));
        let passed = part
            .evaluate(&Columns { arrays, len: 1 }.into_batch()?)?
            .into_array(1)?;
        Ok(as_boolean_array(&passed)?.true_count() == 0)
    };
    [f64::NAN, -f64::NAN].into_iter().all(|nan| {
        let mut parts = split_conjunction(&filter).into_iter().filter(is_fixed);
        parts.any(|part| drops(part, nan).unwrap_or(false))
    })
}
