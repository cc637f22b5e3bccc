//! Reads the Parquet files of one output partition.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, Statistics, exec_err, internal_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::execution::TaskContext;
use datafusion_datasource::morsel::Morselizer;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::adapter::ByNameAdapterFactory;
use super::backoff::{Backoff, without_hint};
use super::fetch::{Fetch, ReaderFactory, SMALL_FILE};
use super::footers::{Footers, arrow_schema, row_count};
use super::widening::{check_readable, may_lose_digits};
use crate::format::interface::{Batches, FileReader};
use crate::format::other::read_morsels;
use crate::format::pinned::PinnedFile;
use crate::format::schema::find_field;

pub(super) struct ParquetReader {
    config: FileScanConfig,
    is_inferred: bool,
    footers: Arc<Footers>,
    morselizer: Box<dyn Morselizer>,
    /// Reads without the filter, where that is allowed.
    unfiltered: Option<Box<dyn Morselizer>>,
    backoff: Backoff,
    /// The output schema, if the query wants only the number of rows.
    count_only: Option<SchemaRef>,
}

impl ParquetReader {
    pub(super) fn try_new(
        config: &FileScanConfig,
        footers: Footers,
        is_inferred: bool,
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
        config.expr_adapter_factory = Some(Arc::new(ByNameAdapterFactory { is_inferred }));
        let store = context
            .runtime_env()
            .object_store(&config.object_store_url)?;
        let unfiltered = without_hint(&source)
            .map(|source| source.create_morselizer(Arc::clone(&store), &config, partition));
        let schema = config.projected_schema()?;
        Ok(Self {
            unfiltered: unfiltered.transpose()?,
            backoff: Backoff::default(),
            morselizer: source.create_morselizer(store, &config, partition)?,
            count_only: (schema.fields().is_empty() && source.filter().is_none()).then_some(schema),
            config,
            is_inferred,
            footers,
        })
    }
}

#[async_trait]
impl FileReader for ParquetReader {
    async fn read(&self, file: PartitionedFile, pinned: &Arc<PinnedFile>) -> Result<Batches> {
        // On failure the reader gets its turn: it can decrypt, and it words errors better.
        if let (Some(schema), None) = (&self.count_only, &file.range)
            && let Ok(rows) = self.footers.row_count(pinned).await
        {
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch = RecordBatch::try_new_with_options(Arc::clone(schema), vec![], &options)?;
            return Ok(stream::iter([Ok(batch)]).boxed());
        }
        let mut file = file.with_extension(Fetch::plan(pinned, &self.footers));
        // Otherwise, a filter that rules the file out saves a request.
        if let Some(unfiltered) = &self.unfiltered
            && file.object_meta.size <= SMALL_FILE
            && pinned.is_at_hand()
            && !self.backoff.filters_next_file()
        {
            return Ok(read_morsels(unfiltered.plan_file(file)?));
        }
        if self.config.file_source.filter().is_some() {
            let statistics =
                (self.footers).statistics(&file.object_meta, self.config.file_schema());
            file = file.with_statistics(Arc::new(statistics));
        }
        let batches = read_morsels(self.morselizer.plan_file(file)?);
        self.backoff.watch(batches).await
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

    fn needs_whole(&self, object: &ObjectMeta) -> bool {
        object.size <= SMALL_FILE && !self.footers.knows(object)
    }

    /// A stock scan matches columns by their exact names, and casts them without a check.
    async fn check_for_stock_scan(
        &self,
        file: &PartitionedFile,
        pinned: &Arc<PinnedFile>,
    ) -> Result<bool> {
        let (source, schema) = (&self.config.file_source, self.config.file_schema());
        let mut read = source.projection().map_or(vec![], |p| p.column_indices());
        read.extend(&self.footers.filtered);
        let read: Vec<_> = read
            .iter()
            .filter_map(|at| schema.fields().get(*at))
            .collect();
        if read.is_empty() {
            return Ok(true);
        }
        let footer = self.footers.fetch(pinned).await?;
        let physical = arrow_schema(&footer, schema)?;
        let mut must_see_values = false;
        for field in read {
            let Some((_, found)) = find_field(&physical, field.name(), schema) else {
                continue;
            };
            if found.name() != field.name() {
                return exec_err!(
                    "Its columns are spelled unlike the table's, which a cluster's workers would \
                     misread. Rewrite the file, or run the query in one process"
                );
            }
            check_readable(field, found, self.is_inferred)?;
            must_see_values |= may_lose_digits(field.data_type(), found.data_type());
        }
        if must_see_values && self.is_inferred {
            let mut batches = self.read(file.clone(), pinned).await?;
            while batches.try_next().await?.is_some() {}
        }
        Ok(row_count(&footer) > 0)
    }
}
