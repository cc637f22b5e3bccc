//! Parquet's side of [`Format`].

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::config::{ConfigOptions, TableParquetOptions};
use datafusion::common::parquet_config::DFTimeUnit;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::{ParquetFormat, ParquetSink};
use datafusion::datasource::physical_plan::FileSinkConfig;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSink};
use datafusion::execution::TaskContext;
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};

use super::adapter::ByNameAdapterFactory;
use super::copy::copy;
use super::defaults::Defaults;
use super::distinct::correct_distinct_counts;
use super::evidence::Evidence;
use super::footers::Footers;
use super::intervals::{may_have_months, with_months};
use super::reader::ParquetReader;
use super::stored_names::StoredNames;
use super::widening::Types;
use crate::compat::{footers_of_version, forget_other_version};
use crate::format::annotations::Annotations;
use crate::format::copy::{FileCopy, Removed};
use crate::format::interface::{FileReader, FileStatistics, Format, FormatKind, Samples, Wanted};
use crate::format::schema::{blank_columns, merge};
use crate::io::PinnedFile;
use datafusion::datasource::table_schema::TableSchema;

/// The fewest bytes that are fetched from the end of a file in the hope of its whole footer.
const LEAST_FOOTER_REQUEST: usize = 16 << 10;

pub(in crate::format) const PARQUET: FormatKind = FormatKind {
    endings: &["parquet", "parq", "pq"],
    create: |defaults, _| Arc::new(ParquetFormat::default().with_options(defaults.parquet)),
    file_sink: |sink| Some(sink.downcast_ref::<ParquetSink>()?),
    typed_sink: |sink, schema| {
        let sink = sink.downcast_ref::<ParquetSink>()?;
        let config = FileSinkConfig {
            output_schema: Arc::clone(schema),
            ..sink.config().clone()
        };
        Some(Arc::new(ParquetSink::new(
            config,
            sink.parquet_options().clone(),
        )))
    },
    adopt: |stock| {
        let options = stock.downcast_ref::<ParquetFormat>()?.options();
        Some(parquet_format(options.clone(), None))
    },
};

/// Parquet files whose columns go by their `stored_names`, or else by the table's own.
pub(crate) fn parquet_format(
    mut options: TableParquetOptions,
    stored_names: Option<StoredNames>,
) -> Box<dyn Format> {
    (options.global.coerce_int96).get_or_insert(DFTimeUnit::Microsecond);
    Box::new(Parquet {
        footer_size_hint: options.global.metadata_size_hint,
        pushes_filters_down: options.global.pushdown_filters,
        stock: Arc::new(ParquetFormat::default().with_options(options)),
        stored_names: stored_names.map(Arc::new),
        largest_footer: AtomicUsize::new(0),
        blank_columns: vec![],
        annotations: Annotations::default(),
        types: Types::Recorded,
    })
}

#[derive(Debug)]
struct Parquet {
    stock: Arc<dyn FileFormat>,
    footer_size_hint: Option<usize>,
    /// The most memory that a sample's footer takes, which is more than its stored size.
    largest_footer: AtomicUsize,
    pushes_filters_down: bool,
    stored_names: Option<Arc<StoredNames>>,
    types: Types,
    blank_columns: Vec<String>,
    annotations: Annotations,
}

impl Parquet {
    async fn footer(
        &self,
        session: &dyn Session,
        file: &PinnedFile,
    ) -> Result<Arc<ParquetMetaData>> {
        let cache = session
            .runtime_env()
            .cache_manager
            .get_file_metadata_cache();
        DFParquetMetadata::new(file, file.object())
            .with_metadata_size_hint(self.footer_size_hint)
            .with_file_metadata_cache(Some(footers_of_version(&cache, file.object())))
            .with_page_index_policy(Some(PageIndexPolicy::Skip))
            .fetch_metadata()
            .await
    }
}

#[async_trait]
impl Format for Parquet {
    fn stock(&self) -> &Arc<dyn FileFormat> {
        &self.stock
    }

    async fn resolve_columns(&mut self, samples: &Samples<'_>) -> Result<Schema> {
        self.types = if samples.declared.is_some() {
            Types::Declared
        } else {
            Types::Inferred
        };
        let (mut schema, mut annotations, mut has_months) =
            (Schema::empty(), Annotations::default(), false);
        let (this, session) = (&*self, samples.session);
        let read = |file: Arc<PinnedFile>| async move {
            forget_other_version(session.runtime_env(), file.object());
            let columns = this
                .stock
                .infer_schema(session, &file.store(), &[file.object().clone()])
                .await?;
            // That has cached the footer.
            Ok((columns, this.footer(session, &file).await?))
        };
        let take = |(columns, footer): (SchemaRef, Arc<ParquetMetaData>)| {
            annotations.note(&columns, footer.file_metadata());
            has_months |= may_have_months(&footer);
            merge(&mut schema, &columns, None)
        };
        match &samples.declared {
            Some(declared) => schema = declared.as_ref().clone(),
            None => samples.for_each(read, take).await?,
        }
        if has_months {
            let fields = schema.fields().iter().map(|field| {
                field
                    .as_ref()
                    .clone()
                    .with_data_type(with_months(field.data_type()))
            });
            schema.fields = fields.collect();
        }
        self.annotations = annotations;
        self.blank_columns = blank_columns(&schema);
        Ok(schema)
    }

    fn annotations(&self) -> Annotations {
        self.annotations.clone()
    }

    fn blank_columns(&self) -> &[String] {
        &self.blank_columns
    }

    async fn statistics(
        &self,
        session: &dyn Session,
        file: &Arc<PinnedFile>,
        schema: &SchemaRef,
    ) -> Result<Statistics> {
        forget_other_version(session.runtime_env(), file.object());
        let store = file.store();
        let statistics =
            (self.stock).infer_stats(session, &store, Arc::clone(schema), file.object());
        let mut statistics = statistics.await?;
        // That has cached the footer.
        let footer = self.footer(session, file).await?;
        correct_distinct_counts(&mut statistics, &footer, schema);
        Ok(statistics)
    }

    async fn sampled_statistics(
        &self,
        session: &dyn Session,
        file: &PinnedFile,
    ) -> Option<Box<dyn FileStatistics>> {
        let footer = self.footer(session, file).await.ok()?;
        self.largest_footer.fetch_max(footer.memory_size(), Relaxed);
        Some(Box::new(Evidence::try_new(footer).ok()?))
    }

    fn has_statistics(&self) -> bool {
        true
    }

    fn reader(
        &self,
        config: &FileScanConfig,
        wanted: Wanted,
        partition: usize,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>> {
        // DataFusion's half a megabyte, for each of many files, can be more than a query reads of their rows.
        let size_hint = match self.largest_footer.load(Relaxed) {
            0 => self.footer_size_hint,
            sampled => self
                .footer_size_hint
                .map(|hint| hint.min(sampled.max(LEAST_FOOTER_REQUEST))),
        };
        let footers = Footers::try_new(
            config,
            size_hint,
            self.stored_names.clone(),
            &context.runtime_env(),
        )?;
        let adapter = ByNameAdapterFactory {
            table: config.file_source.table_schema().clone(),
            types: if wanted.keeps_values(self.types == Types::Inferred) {
                Types::Inferred
            } else {
                self.types
            },
            takes_every_column: wanted >= Wanted::EveryColumn,
            defaults: Defaults::default(),
        };
        let reader = ParquetReader::try_new(config, footers, adapter, wanted, partition, context);
        Ok(Box::new(reader?))
    }

    async fn copy(
        &self,
        file: &Arc<PinnedFile>,
        _table: &TableSchema,
        removed: Removed,
    ) -> Result<FileCopy> {
        if !removed.is_all() {
            file.fill_cache().await?;
        }
        let footer = DFParquetMetadata::new(file.as_ref(), file.object())
            .with_metadata_size_hint(self.footer_size_hint)
            .with_page_index_policy(Some(PageIndexPolicy::Skip));
        copy(file, footer.fetch_metadata().await?, &removed)
    }

    fn magic(&self) -> Option<&'static [u8]> {
        Some(b"PAR1")
    }

    fn applies_filters(&self, config: &ConfigOptions) -> bool {
        self.pushes_filters_down || config.execution.parquet.pushdown_filters
    }
}
