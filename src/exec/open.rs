//! Opens one file with its format's own reader.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result, Statistics, exec_err, internal_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource};
use datafusion::execution::TaskContext;
use datafusion_datasource::morsel::{Morsel, MorselPlanner, Morselizer};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use object_store::ObjectStore;
use object_store::path::Path;

use super::backoff::{Backoff, without_hint};
use super::csv::CsvHeaders;
use super::parquet::{ParquetFiles, SMALL_FILE};
use super::{DeferredScan, TableFiles};

pub(super) struct FileOpener {
    config: FileScanConfig,
    table: Arc<TableFiles>,
    store: Arc<dyn ObjectStore>,
    partition: usize,
    batch_size: usize,
    morselizer: Box<dyn Morselizer>,
    /// Reads without the filter, where that is allowed and costs no request.
    unfiltered: Option<Box<dyn Morselizer>>,
    backoff: Backoff,
    parquet: Option<ParquetFiles>,
    csv: Option<CsvHeaders>,
    /// The output schema, if the query wants only the number of rows.
    count_only: Option<SchemaRef>,
}

impl FileOpener {
    pub(super) fn try_new(
        scan: &DeferredScan,
        partition: usize,
        context: &TaskContext,
    ) -> Result<Self> {
        let runtime = context.runtime_env();
        let store = scan.table.layout.location.store(&runtime)?;
        let batch_size = context.session_config().batch_size();
        let mut config = scan.template.clone();
        let parquet = ParquetFiles::of(scan, &store, &runtime);
        if let Some(parquet) = &parquet {
            config.file_source = parquet.install(config.file_source);
        }
        let source = config.file_source.with_batch_size(batch_size);
        let schema = config.projected_schema()?;
        let unfiltered = without_hint(&source).filter(|_| scan.table.layout.location.is_local());
        let unfiltered = unfiltered
            .map(|source| source.create_morselizer(Arc::clone(&store), &config, partition));
        Ok(Self {
            unfiltered: unfiltered.transpose()?,
            backoff: Backoff::default(),
            morselizer: source.create_morselizer(Arc::clone(&store), &config, partition)?,
            count_only: (schema.fields().is_empty() && source.filter().is_none()).then_some(schema),
            csv: CsvHeaders::of(scan),
            table: Arc::clone(&scan.table),
            config,
            store,
            partition,
            batch_size,
            parquet,
        })
    }

    pub(super) fn open(
        self: &Arc<Self>,
        file: PartitionedFile,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (this, namer, path) = (Arc::clone(self), Arc::clone(self), file.path().clone());
        async move { this.batches(file).await }
            .try_flatten_stream()
            .map_err(move |error| namer.failed(&path, error))
            .boxed()
    }

    /// Whether a Parquet file has any rows, by its footer.
    pub(super) async fn has_rows(&self, file: PartitionedFile) -> Result<bool> {
        let Some(parquet) = &self.parquet else {
            return internal_err!("Only Parquet files tell their number of rows");
        };
        let rows = parquet.row_count(&file).await;
        Ok(rows.map_err(|error| self.failed(file.path(), error))? > 0)
    }

    /// Fails if a stock scan, which matches columns more strictly than we do, would misread `file`.
    pub(super) async fn check_for_stock_scan(
        &self,
        file: PartitionedFile,
    ) -> Result<PartitionedFile> {
        let check = async {
            let is_plain = match (&self.parquet, &self.csv) {
                (Some(parquet), _) => {
                    parquet
                        .is_plain(&file, &self.config, self.table.schema_inferred)
                        .await?
                }
                (_, Some(csv)) => csv
                    .config_for(&file, &self.config, &self.store)
                    .await?
                    .is_none(),
                _ => true,
            };
            if !is_plain {
                return exec_err!(
                    "Its columns are spelled or ordered unlike the table's, which a cluster's \
                     workers would misread. Rewrite the file, or run the query in one process"
                );
            }
            Ok(())
        };
        check
            .await
            .map_err(|error| self.failed(file.path(), error))?;
        // DataFusion prunes a file by its partition values only if it has statistics.
        let unknown = Statistics::new_unknown(self.config.file_schema());
        Ok(file.with_statistics(Arc::new(unknown)))
    }

    async fn batches(
        &self,
        mut file: PartitionedFile,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        if let Some(parquet) = &self.parquet {
            // On failure the reader gets its turn: it can decrypt, and it words errors better.
            if let (Some(schema), None) = (&self.count_only, &file.range)
                && let Ok(rows) = parquet.row_count(&file).await
            {
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                let batch =
                    RecordBatch::try_new_with_options(Arc::clone(schema), vec![], &options)?;
                return Ok(stream::iter([Ok(batch)]).boxed());
            }
            file = parquet.plan_requests(file);
            if let Some(unfiltered) = &self.unfiltered
                && file.object_meta.size <= SMALL_FILE
                && !self.backoff.filters_next_file()
            {
                return Ok(read(unfiltered.plan_file(file)?));
            }
            if self.config.file_source.filter().is_some() {
                let statistics = parquet.statistics(&file, self.config.file_schema());
                file = file.with_statistics(Arc::new(statistics));
            }
        }
        let own_config = match &self.csv {
            Some(csv) => csv.config_for(&file, &self.config, &self.store).await?,
            None => None,
        };
        let planner = match own_config {
            Some(config) => (config.file_source.with_batch_size(self.batch_size))
                .create_morselizer(Arc::clone(&self.store), &config, self.partition)?
                .plan_file(file)?,
            None => self.morselizer.plan_file(file)?,
        };
        self.backoff.watch(read(planner)).await
    }

    fn failed(&self, path: &Path, error: DataFusionError) -> DataFusionError {
        let file = self.table.layout.location.describe(path);
        error.context(format!("Cannot read {file}"))
    }
}

fn read(planner: Box<dyn MorselPlanner>) -> BoxStream<'static, Result<RecordBatch>> {
    morsels(planner)
        .map_ok(Morsel::into_stream)
        .try_flatten()
        .boxed()
}

/// Steps a file's planner through its I/O until it has yielded every piece of work.
fn morsels(planner: Box<dyn MorselPlanner>) -> impl Stream<Item = Result<Box<dyn Morsel>>> {
    let start = (VecDeque::from([planner]), VecDeque::new(), VecDeque::new());
    stream::try_unfold(start, |(mut planners, mut waiting, mut ready)| async {
        loop {
            if let Some(morsel) = ready.pop_front() {
                return Ok(Some((morsel, (planners, waiting, ready))));
            } else if let Some(planner) = planners.pop_front() {
                let mut plan = planner.plan()?.unwrap_or_default();
                ready.extend(plan.take_morsels());
                planners.extend(plan.take_ready_planners());
                waiting.extend(plan.take_pending_planner());
            } else if let Some(pending) = waiting.pop_front() {
                planners.push_back(pending.await?);
            } else {
                return Ok(None);
            }
        }
    })
}
