//! Reads the Parquet files of one output partition.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, ParquetRowSelection};
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::execution::TaskContext;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderOptions, RowSelection};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::file::metadata::PageIndexPolicy;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::morsel::Morselizer;
use futures::future::try_join;
use futures::{StreamExt, stream};
use object_store::{ObjectMeta, ObjectStore};

use super::adapter::ByNameAdapterFactory;
use super::backoff::{Backoff, without_hint};
use super::defaults::Defaults;
use super::deleted_rows::{DeletedRows, LiveRows, remaining};
use super::evidence::Evidence;
use super::fetch::{Fetch, ReaderFactory, SMALL_FILE};
use super::footers::{Footers, row_count};
use super::int96::check_keeps_digits;
use super::late_decoding::LateDecoding;
use super::skipping::Skipping;
use super::stored_keys::check_stored_keys;
use crate::format::interface::{Batches, FileReader, Wanted, WorkerFit};
use crate::format::key_filter::KeyFilter;
use crate::format::other::read_morsels;
use crate::io::PinnedFile;
use crate::prunable::file_scan_outputs;
use crate::settings::DppOptions;

/// Reading a file of this size that is at hand can take less time than preparing a filter for it.
const QUICKLY_READ: u64 = 4 << 20;

pub(super) struct ParquetReader {
    config: FileScanConfig,
    adapter: Arc<ByNameAdapterFactory>,
    footers: Arc<Footers>,
    source: Arc<dyn FileSource>,
    store: Arc<dyn ObjectStore>,
    morselizer: Box<dyn Morselizer>,
    /// Reads without the filter, where that is allowed.
    unfiltered: Option<Box<dyn Morselizer>>,
    backoff: Backoff,
    late_decoding: Option<LateDecoding>,
    /// Whether to decode late even where that costs more than it can save.
    tries_everything: bool,
    /// The output schema, if the query wants only the number of rows.
    count_only: Option<SchemaRef>,
    wanted: Wanted,
    /// The names of the columns that the query reads.
    needed: Vec<String>,
    partition: usize,
}

impl ParquetReader {
    pub(super) fn try_new(
        config: &FileScanConfig,
        footers: Footers,
        adapter: ByNameAdapterFactory,
        wanted: Wanted,
        partition: usize,
        context: &TaskContext,
    ) -> Result<Self> {
        let Some(source) = config.file_source.downcast_ref::<ParquetSource>() else {
            return internal_err!("A Parquet table has a scan of another format");
        };
        let footers = Arc::new(footers);
        let factory = Arc::new(ReaderFactory(Arc::clone(&footers)));
        let source = (source.clone().with_parquet_file_reader_factory(factory))
            .with_batch_size(context.session_config().batch_size());
        let mut config = config.clone();
        let adapter = Arc::new(adapter);
        config.expr_adapter_factory = Some(Arc::clone(&adapter) as _);
        let store = context
            .runtime_env()
            .object_store(&config.object_store_url)?;
        let morselizer = |source: ParquetSource| {
            source.create_morselizer(Arc::clone(&store), &config, partition)
        };
        let schema = config.projected_schema()?;
        let outputs = file_scan_outputs(&config).into_iter().flatten();
        Ok(Self {
            unfiltered: without_hint(&source).map(morselizer).transpose()?,
            late_decoding: LateDecoding::try_new(&source, morselizer)?,
            tries_everything: DppOptions::of(context.session_config().options()).min_skipped_size
                == 0,
            backoff: Backoff::default(),
            morselizer: source.create_morselizer(Arc::clone(&store), &config, partition)?,
            count_only: (schema.fields().is_empty() && source.filter().is_none()).then_some(schema),
            wanted,
            needed: outputs
                .flat_map(|expr| collect_columns(&expr))
                .map(|c| c.name().to_owned())
                .collect(),
            partition,
            config,
            source,
            store,
            adapter,
            footers,
        })
    }

    /// The adapter for a `file` that has defaults of its own.
    fn own_adapter(&self, file: &PartitionedFile) -> Option<Arc<ByNameAdapterFactory>> {
        Some(Arc::new(ByNameAdapterFactory {
            defaults: file.extension::<Defaults>()?.clone(),
            ..self.adapter.as_ref().clone()
        }))
    }

    async fn read_filtered(&self, file: PartitionedFile, pinned: &PinnedFile) -> Result<Batches> {
        // Keys that are due have chosen the rows to decode already.
        if let Some(late) = self
            .late_decoding
            .as_ref()
            .filter(|_| keys_of(&file).is_none())
        {
            if self.tries_everything {
                return late.read(file);
            }
            // If the footer cannot be read, the file's reader will say why.
            if late.is_due(&file)
                && let Ok(footer) = self.footers.fetch(pinned).await
                && let Ok(footer) = self.footers.renamed(footer)
                && late.could_pay(&footer, &self.needed)
            {
                return late.try_out(file, &footer);
            }
        }
        Ok(read_morsels(self.morselizer.plan_file(file)?))
    }

    /// The rows of `file` that `keys` may want, among those that are not deleted.
    async fn access_plan(
        &self,
        file: &PartitionedFile,
        keys: &KeyFilter,
        live: Option<RowSelection>,
        pinned: &PinnedFile,
    ) -> Result<ParquetAccessPlan> {
        let factory = ReaderFactory(Arc::clone(&self.footers));
        let metrics = ExecutionPlanMetricsSet::new();
        let open = || {
            factory
                .create_reader(
                    self.partition,
                    file.clone(),
                    self.footers.size_hint,
                    &metrics,
                )
                .map(|reader| reader as Box<dyn AsyncFileReader>)
        };
        let footer_only = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Skip);
        let footer = open()?.get_metadata(Some(&footer_only)).await?;
        let plan = match live {
            Some(rows) => {
                ParquetAccessPlan::try_new_from_overall_row_selection(rows, footer.row_groups())?
            }
            None => ParquetAccessPlan::new_all(footer.num_row_groups()),
        };
        let skipping = Skipping::new(keys, Evidence::try_new(footer)?, plan, file.range.as_ref());
        let needed = Vec::from_iter(self.needed.iter().map(String::as_str));
        let is_remote = !pinned.is_at_hand() && file.object_meta.size > SMALL_FILE;
        Ok(skipping.into_plan(&needed, is_remote, &open).await)
    }
}

/// The statistics in such a file's footer are not those of the values that it gives.
fn has_overridden_columns(file: &PartitionedFile) -> bool {
    file.extension::<Defaults>()
        .is_some_and(|defaults| !defaults.overriding.is_empty())
}

fn keys_of(file: &PartitionedFile) -> Option<&Arc<KeyFilter>> {
    let keys = file.extension::<Arc<KeyFilter>>();
    keys.filter(|keys| keys.is_due() && !has_overridden_columns(file))
}

#[async_trait]
impl FileReader for ParquetReader {
    async fn read(&self, mut file: PartitionedFile, pinned: &Arc<PinnedFile>) -> Result<Batches> {
        let keys = self
            .config
            .file_source
            .table_schema()
            .table_partition_cols();
        if self.wanted == Wanted::Everything {
            let footer = self.footers.fetch(pinned).await?;
            let source = self.source.downcast_ref::<ParquetSource>();
            let unit = source.and_then(|source| source.table_parquet_options().global.coerce_int96);
            check_keeps_digits(pinned, &footer, unit).await?;
            check_stored_keys(&footer, keys, &file.partition_values)?;
        }
        let count_only = self.count_only.as_ref().filter(|_| file.range.is_none());
        let no_columns = |schema: &SchemaRef, rows| {
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch = RecordBatch::try_new_with_options(Arc::clone(schema), vec![], &options)?;
            Ok(stream::iter([Ok(batch)]).boxed())
        };
        if let Some((schema, LiveRows(rows))) = count_only.zip(file.extension()) {
            return no_columns(schema, *rows);
        }
        let mut live = None;
        if let Some(DeletedRows(deleted)) = file.extension() {
            let (total, deleted) =
                try_join(self.footers.row_count(pinned), deleted.positions()).await?;
            live = Some(remaining(total, deleted)?);
        }
        // On failure the reader gets its turn: it can decrypt, and it words errors better.
        if let Some(schema) = count_only
            && let Ok(rows) = self.footers.row_count(pinned).await
        {
            return no_columns(schema, live.map_or(rows, |live| live.row_count()));
        }
        file = file.with_extension(Fetch::plan(pinned, &self.footers));
        if has_overridden_columns(&file) {
            file.statistics = None;
        }
        if let Some(keys) = keys_of(&file) {
            let plan = self.access_plan(&file, keys, live, pinned).await?;
            if plan.row_group_index_iter().next().is_none() {
                return Ok(stream::empty().boxed());
            }
            file = file.with_extension(plan);
        } else if let Some(live) = live {
            file = file.with_extension(ParquetRowSelection::new(live));
        }
        if let Some(adapter) = self.own_adapter(&file) {
            let (mut config, store) = (self.config.clone(), Arc::clone(&self.store));
            config.expr_adapter_factory = Some(adapter);
            let morselizer = self
                .source
                .create_morselizer(store, &config, self.partition)?;
            return Ok(read_morsels(morselizer.plan_file(file)?));
        }
        // Otherwise, a filter that rules the file out saves a request.
        if let Some(unfiltered) = &self.unfiltered
            && file.object_meta.size <= QUICKLY_READ
            && pinned.is_at_hand()
            && !self.backoff.filters_next_file()
        {
            return Ok(read_morsels(unfiltered.plan_file(file)?));
        }
        if self.config.file_source.filter().is_some() && file.statistics.is_none() {
            let statistics =
                (self.footers).statistics(&file.object_meta, self.config.file_schema());
            file = file.with_statistics(Arc::new(statistics));
        }
        self.backoff
            .watch(self.read_filtered(file, pinned).await?)
            .await
    }

    async fn bounds(&self, pinned: &PinnedFile) -> Option<Statistics> {
        if self.footers.filtered.is_empty() {
            return None;
        }
        // Counting the rows remembers the bounds. If it fails, the file's reader will say why.
        self.footers.row_count(pinned).await.ok()?;
        Some(
            self.footers
                .statistics(pinned.object(), self.config.file_schema()),
        )
    }

    async fn narrow(&self, file: PartitionedFile, pinned: &PinnedFile) -> Vec<PartitionedFile> {
        let Some(keys) = keys_of(&file).cloned() else {
            return vec![file];
        };
        // If the footer cannot be read, the file's reader will say why.
        let footer = self
            .footers
            .fetch(pinned)
            .await
            .and_then(|footer| Ok(self.footers.corrected(footer)?));
        let Ok(evidence) = footer.and_then(Evidence::try_new) else {
            return vec![file];
        };
        let plan = ParquetAccessPlan::new_all(evidence.footer.num_row_groups());
        Skipping::new(&keys, evidence, plan, None).into_ranges(file)
    }

    fn needs_whole(&self, object: &ObjectMeta) -> bool {
        object.size <= SMALL_FILE && !self.footers.knows(object)
    }

    /// A stock scan matches columns by their exact names, casts them without a check, and believes
    /// whatever a footer says.
    async fn fit_for_workers(
        &self,
        file: &PartitionedFile,
        pinned: &Arc<PinnedFile>,
    ) -> Result<WorkerFit> {
        if file.extension::<DeletedRows>().is_some() {
            return Ok(WorkerFit::Wrong("it has deleted rows"));
        }
        let (source, footer) = (&self.config.file_source, self.footers.fetch(pinned).await?);
        if row_count(&footer) == 0 {
            return Ok(WorkerFit::Empty);
        }
        if !Arc::ptr_eq(&self.footers.renamed(Arc::clone(&footer))?, &footer) {
            return Ok(WorkerFit::Wrong("it stores its columns under other names"));
        }
        let corrected = self.footers.corrected(Arc::clone(&footer))?;
        let physical = self
            .footers
            .arrow_schema(&corrected, self.config.file_schema())?;
        let own_adapter = self.own_adapter(file);
        let differences = own_adapter
            .as_ref()
            .unwrap_or(&self.adapter)
            .differences(&physical)?;
        let mut are_alike = true;
        for expr in file_scan_outputs(&self.config)
            .into_iter()
            .chain([source.filter()])
            .flatten()
        {
            are_alike &= differences.check(&expr)?;
        }
        Ok(if !are_alike {
            WorkerFit::Wrong("its columns are spelled or stored unlike the table's")
        } else if Arc::ptr_eq(&corrected, &footer) {
            WorkerFit::Right
        } else if self.unfiltered.is_some() && corrected.file_metadata() == footer.file_metadata() {
            WorkerFit::RightUnfiltered
        } else {
            WorkerFit::Wrong("its footer is misleading")
        })
    }
}
