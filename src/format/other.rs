//! Any other `FileFormat`, such as Avro, read by its own reader.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::TaskContext;
use datafusion_datasource::morsel::{Morsel, MorselPlanner};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::interface::{Batches, FileReader, Format, Samples, Wanted, WorkerFit};
use super::schema::merge;
use crate::io::PinnedFile;

#[derive(Debug)]
pub(super) struct OtherFormat(pub(super) Arc<dyn FileFormat>);

#[async_trait]
impl Format for OtherFormat {
    fn stock(&self) -> &Arc<dyn FileFormat> {
        &self.0
    }

    async fn resolve_columns(&mut self, samples: &Samples<'_>) -> Result<Schema> {
        stock_columns(&self.0, samples).await
    }

    fn reader(
        &self,
        config: &FileScanConfig,
        _wanted: Wanted,
        partition: usize,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>> {
        let mut config = config.clone();
        let batch_size = context.session_config().batch_size();
        config.file_source = config.file_source.with_batch_size(batch_size);
        Ok(Box::new(StockReader { config, partition }))
    }
}

struct StockReader {
    config: FileScanConfig,
    partition: usize,
}

#[async_trait]
impl FileReader for StockReader {
    async fn read(&self, file: PartitionedFile, pinned: &Arc<PinnedFile>) -> Result<Batches> {
        let source = &self.config.file_source;
        let morselizer = source.create_morselizer(pinned.store(), &self.config, self.partition)?;
        Ok(read_morsels(morselizer.plan_file(file)?))
    }

    async fn fit_for_workers(&self, _: &PartitionedFile, _: &Arc<PinnedFile>) -> Result<WorkerFit> {
        Ok(WorkerFit::Right)
    }
}

/// The declared columns, or else those that `format` finds.
async fn stock_columns(format: &Arc<dyn FileFormat>, samples: &Samples<'_>) -> Result<Schema> {
    if let Some(declared) = &samples.declared {
        return Ok(declared.as_ref().clone());
    }
    let mut merged = Schema::empty();
    let read = |file: Arc<PinnedFile>| async move {
        let (store, objects) = (file.store(), [file.object().clone()]);
        format.infer_schema(samples.session, &store, &objects).await
    };
    (samples.for_each(read, |schema| merge(&mut merged, &schema, None))).await?;
    Ok(merged)
}

/// The rows of a file that a stock reader has begun to plan.
pub(super) fn read_morsels(planner: Box<dyn MorselPlanner>) -> Batches {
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
