//! What one partition of an operator works with: its memory, its temporary files and its metrics.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation, UnboundedMemoryPool,
};
use datafusion::execution::{TaskContext, TryEmitter};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::metrics::{SpillMetrics, Time};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties, SpillManager};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::given::GivenExec;
use crate::memory::without_spare_capacity;
use crate::settings::DppOptions;

pub(super) type Rows = BoxStream<'static, Result<RecordBatch>>;
pub(super) type Output = TryEmitter<RecordBatch, datafusion::common::DataFusionError>;

/// The partitions of an operator can always have one part in this many of the pool, however full it is. With less,
/// they would split their rows again and again.
const ASSURED_SHARE: usize = 12;

#[derive(Debug, Clone)]
pub(super) struct Workspace {
    pub(super) name: String,
    pub(super) partition: usize,
    pub(super) context: Arc<TaskContext>,
    /// What the operator has promised of its rows.
    pub(super) output: Arc<PlanProperties>,
    pub(super) time: Time,
    pub(super) spill_metrics: SpillMetrics,
}

impl Workspace {
    pub(super) fn schema(&self) -> &SchemaRef {
        self.output.eq_properties.schema()
    }

    pub(super) fn batch_size(&self) -> usize {
        self.context.session_config().batch_size()
    }

    pub(super) fn budget(&self) -> Budget {
        let (pool, config) = (self.context.memory_pool(), self.context.session_config());
        let limit = match pool.memory_limit() {
            MemoryLimit::Finite(limit) => Some(limit),
            MemoryLimit::Infinite | MemoryLimit::Unknown => None,
        };
        Budget {
            reservation: MemoryConsumer::new(&self.name).register(pool),
            pool: Arc::clone(pool),
            assured: limit.unwrap_or(0) / ASSURED_SHARE / config.target_partitions().max(1),
            // The last quarter is for the operators that cannot spill.
            fullest: limit.map_or(usize::MAX, |limit| limit / 4 * 3),
            most: DppOptions::of(config.options()).max_operator_size,
        }
    }

    pub(super) fn spills(&self, schema: &SchemaRef) -> SpillManager {
        let metrics = self.spill_metrics.clone();
        SpillManager::new(self.context.runtime_env(), metrics, Arc::clone(schema))
            .with_compression_type(self.context.session_config().spill_compression())
    }

    /// A context for one of DataFusion's operators, whose memory a [`Budget`] holds already.
    pub(super) fn uncounted(&self) -> Arc<TaskContext> {
        let mut runtime = self.context.runtime_env().as_ref().clone();
        runtime.memory_pool = Arc::new(UnboundedMemoryPool::default());
        Arc::new(TaskContext::new(
            self.context.task_id(),
            self.context.session_id(),
            self.context.session_config().clone(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            Arc::new(runtime),
        ))
    }

    /// Output `rows` that a split has shuffled, in the order that the operator has promised.
    pub(super) fn in_promised_order(&self, rows: Rows) -> Result<Rows> {
        match self.output.output_ordering() {
            Some(order) => self.sorted(self.schema(), rows, order.clone()),
            None => Ok(rows),
        }
    }

    /// DataFusion's sort, which spills by itself.
    pub(super) fn sorted(&self, schema: &SchemaRef, rows: Rows, by: LexOrdering) -> Result<Rows> {
        let sort = SortExec::new(by, GivenExec::of(Arc::clone(schema), rows));
        Ok(sort.execute(0, Arc::clone(&self.context))?)
    }

    /// Yields `rows` in batches of the usual size.
    pub(super) async fn emit(&self, rows: RecordBatch, output: &mut Output) {
        for batch in slices(rows, self.batch_size()) {
            output.emit(batch).await;
        }
    }
}

/// The memory that an operator holds for one purpose.
#[derive(Debug)]
pub(super) struct Budget {
    reservation: MemoryReservation,
    pool: Arc<dyn MemoryPool>,
    assured: usize,
    /// How full it may make the pool.
    fullest: usize,
    most: usize,
}

impl Budget {
    /// Holds `bytes` from now on, or returns false if the operator should spill instead.
    pub(super) fn allows(&self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(self.reservation.size());
        let has_room = bytes <= self.assured
            || more == 0
            || self.pool.reserved().saturating_add(more) <= self.fullest;
        bytes <= self.most && has_room && self.require(bytes).is_ok()
    }

    /// Holds `bytes` that cannot be spilled, or fails.
    pub(super) fn require(&self, bytes: usize) -> Result<()> {
        if bytes <= self.assured {
            self.reservation.resize(bytes);
            return Ok(());
        }
        self.reservation.try_resize(bytes)
    }

    pub(super) fn free(&self) {
        self.reservation.free();
    }
}

/// The first batches of a stream.
pub(super) struct Held {
    pub(super) batches: Vec<RecordBatch>,
    /// Whether they are all of it, and fit their budget.
    pub(super) is_whole: bool,
}

impl Held {
    /// Reads `rows` until they end or pass the `budget`. `cost` gives the memory for so many bytes and rows.
    pub(super) async fn read(
        rows: &mut Rows,
        budget: &Budget,
        cost: impl Fn(usize, usize) -> usize,
    ) -> Result<Self> {
        let (mut batches, mut buffers, mut count) = (vec![], RecordBatchMemoryCounter::new(), 0);
        let mut is_whole = true;
        while is_whole && let Some(batch) = rows.try_next().await? {
            let batch = without_spare_capacity(batch);
            buffers.count_batch_with_array_overhead(&batch);
            count += batch.num_rows();
            batches.push(batch);
            is_whole = budget.allows(cost(buffers.memory_usage(), count));
        }
        Ok(Self { batches, is_whole })
    }

    pub(super) fn into_rows(self) -> Rows {
        stream::iter(self.batches).map(Ok).boxed()
    }
}

/// Yields all of `rows`.
pub(super) async fn forward(mut rows: Rows, output: &mut Output) -> Result<()> {
    while let Some(batch) = rows.try_next().await? {
        output.emit(batch).await;
    }
    Ok(())
}

pub(super) fn slices(rows: RecordBatch, size: usize) -> impl Iterator<Item = RecordBatch> {
    let starts = (0..rows.num_rows()).step_by(size.max(1));
    starts.map(move |start| rows.slice(start, size.min(rows.num_rows() - start)))
}

/// A batch that may have no columns.
pub(super) fn batch_of(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &options,
    )?)
}
