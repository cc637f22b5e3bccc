//! Sorts rows by partition with DataFusion's `SortExec`, which spills what memory cannot hold.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tokio::sync::mpsc;

use super::one_stream::as_plan;
use crate::memory::{PoolShare, without_unused_bytes};

/// The most memory for sorting, even where the pool has no limit.
const MAX_MEMORY: usize = 256 << 20;

/// The sort holds several batches at once, so one may take only this part of its memory.
const BATCHES_IN_MEMORY: usize = 32;
/// The rows from which the width of a row is judged.
const SAMPLED_ROWS: usize = 256;

/// The columns before the stored ones. The second keeps each partition's rows in their order.
const SORT_KEYS: [&str; 2] = ["partition", "arrival"];

type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(super) struct Overflow {
    context: Arc<TaskContext>,
    sort: Option<Sort>,
    rows: u64,
}

struct Sort {
    data_schema: SchemaRef,
    schema: SchemaRef,
    batch_size: usize,
    input: mpsc::Sender<RecordBatch>,
    /// Ends with the first sorted batch, or with an error.
    output: SpawnedTask<Result<Batches>>,
}

impl Overflow {
    pub(super) fn new(context: &Arc<TaskContext>) -> Self {
        Self {
            context: Arc::clone(context),
            sort: None,
            rows: 0,
        }
    }

    /// Adds some `rows` of `data`, each given by its place and the number of its partition.
    pub(super) async fn push(&mut self, data: &RecordBatch, rows: &[(u64, u64)]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let sort = match self.sort.take() {
            Some(sort) => sort,
            None => {
                let sample = &rows[..rows.len().min(SAMPLED_ROWS)];
                let bytes: usize = copied(data, sample)?
                    .iter()
                    .map(|c| c.get_buffer_memory_size())
                    .sum();
                Sort::start(data.schema(), bytes / sample.len(), &self.context)?
            }
        };
        for rows in rows.chunks(sort.batch_size) {
            let arrivals = self.rows..self.rows + rows.len() as u64;
            self.rows = arrivals.end;
            let partitions = UInt64Array::from_iter_values(rows.iter().map(|(_, number)| *number));
            let keys = [partitions, UInt64Array::from_iter_values(arrivals)]
                .map(|key| Arc::new(key) as ArrayRef);
            let batch = RecordBatch::try_new(
                Arc::clone(&sort.schema),
                [&keys[..], &copied(data, rows)?].concat(),
            )?;
            if sort.input.send(batch).await.is_err() {
                drop(sort.finish().await?);
                return internal_err!("The sort of a write's rows ended early");
            }
        }
        self.sort = Some(sort);
        Ok(())
    }

    /// The rows, each batch with the numbers of their partitions.
    pub(super) fn sorted(self) -> BoxStream<'static, Result<(RecordBatch, ArrayRef)>> {
        let Some(sort) = self.sort else {
            return stream::empty().boxed();
        };
        let schema = Arc::clone(&sort.data_schema);
        let split = move |batch: Result<RecordBatch>| {
            let (_, mut keys, _) = batch?.into_parts();
            let data = RecordBatch::try_new(Arc::clone(&schema), keys.split_off(SORT_KEYS.len()))?;
            Ok((data, keys.swap_remove(0)))
        };
        sort.finish().try_flatten_stream().map(split).boxed()
    }
}

/// A batch can be a slice of a far larger one, such as an aggregate's whole output, and the sort
/// would charge it for all of that.
fn copied(data: &RecordBatch, rows: &[(u64, u64)]) -> Result<Vec<ArrayRef>> {
    let places = UInt64Array::from_iter_values(rows.iter().map(|(place, _)| *place));
    data.columns()
        .iter()
        .map(|column| without_unused_bytes(&take(column, &places, None)?))
        .collect()
}

impl Sort {
    fn start(data_schema: SchemaRef, row_bytes: usize, context: &TaskContext) -> Result<Self> {
        let context = with_bounded_memory(context, row_bytes);
        let batch_size = context.session_config().batch_size();
        let keys = SORT_KEYS.map(|name| Arc::new(Field::new(name, DataType::UInt64, false)));
        let schema = Arc::new(Schema::new([&keys, &data_schema.fields()[..]].concat()));
        let (input, mut batches) = mpsc::channel(2);
        let batches = stream::poll_fn(move |cx| batches.poll_recv(cx)).map(Ok);
        let source = as_plan(Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&schema),
            batches,
        )))?;
        let by =
            |at: usize| PhysicalSortExpr::new_default(Arc::new(Column::new(SORT_KEYS[at], at)));
        let sort = SortExec::new(LexOrdering::from([by(0), by(1)]), source);
        let mut sorted = sort.execute(0, Arc::new(context))?;
        let output = SpawnedTask::spawn(async move {
            let first = sorted.try_next().await?;
            Ok(stream::iter(first.map(Ok)).chain(sorted.fuse()).boxed())
        });
        Ok(Self {
            data_schema,
            schema,
            batch_size,
            input,
            output,
        })
    }

    async fn finish(self) -> Result<Batches> {
        drop(self.input);
        self.output
            .await
            .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }
}

/// A sort takes all the memory that it can get, and would leave none to the files' writers.
fn with_bounded_memory(context: &TaskContext, row_bytes: usize) -> TaskContext {
    let share = match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => MAX_MEMORY.min(limit / 2),
        MemoryLimit::Infinite | MemoryLimit::Unknown => MAX_MEMORY,
    };
    let mut runtime = RuntimeEnv::clone(&context.runtime_env());
    if runtime.disk_manager.tmp_files_enabled() {
        runtime.memory_pool = Arc::new(PoolShare::new(runtime.memory_pool, share));
    }
    let config = context.session_config().clone();
    let batch_size = (share / BATCHES_IN_MEMORY / row_bytes.max(1)).min(config.batch_size());
    let config = config.with_batch_size(batch_size.max(1));
    let for_merging = config
        .options()
        .execution
        .sort_spill_reservation_bytes
        .min(share / 4);
    TaskContext::default()
        .with_session_config(config.with_sort_spill_reservation_bytes(for_merging))
        .with_runtime(Arc::new(runtime))
}
