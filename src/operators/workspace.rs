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
use datafusion::physical_plan::metrics::{MetricValue, SpillMetrics, Time};
use datafusion::physical_plan::{PlanProperties, SpillManager};
use futures::{StreamExt, TryStreamExt, stream};

pub(super) use super::given::Rows;
use crate::memory::without_spare_capacity;
use crate::plan::Plan;
use crate::settings::DppOptions;

pub(super) type Output = TryEmitter<RecordBatch, datafusion::common::DataFusionError>;

/// The partitions of an operator can always have one part in this many of the pool, however full it is. With less,
/// they would split their rows again and again.
const ASSURED_SHARE: usize = 12;
/// Room for what no pool sees, such as freed pages that the allocator has yet to give back. It matters under a small limit.
const UNSEEN_BYTES: usize = 56 << 20;
const BATCHES_IN_POOL: usize = 64;
const LEAST_BATCH_BYTES: usize = 256 << 10;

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
            fullest: limit.map_or(usize::MAX, |limit| {
                (limit / 4 * 3).saturating_sub(UNSEEN_BYTES).max(limit / 2)
            }),
            most: DppOptions::of(config.options()).max_operator_size,
        }
    }

    pub(super) fn spills(&self, schema: &SchemaRef) -> SpillManager {
        let metrics = self.spill_metrics.clone();
        SpillManager::new(self.context.runtime_env(), metrics, Arc::clone(schema))
            .with_compression_type(self.context.session_config().spill_compression())
    }

    /// The most bytes that a batch should have, where an operator holds many.
    pub(super) fn batch_bytes(&self) -> usize {
        match self.context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => {
                let partitions = self.context.session_config().target_partitions().max(1);
                (limit / BATCHES_IN_POOL / partitions).max(LEAST_BATCH_BYTES)
            }
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        }
    }

    /// A context for one of DataFusion's operators, whose memory a [`Budget`] holds already.
    pub(super) fn uncounted(&self) -> Arc<TaskContext> {
        self.context_with(Arc::new(UnboundedMemoryPool::default()), self.batch_size())
    }

    /// A context with another `pool`, and batches of so many `rows`. It has no functions, since a running operator looks none up.
    pub(super) fn context_with(&self, pool: Arc<dyn MemoryPool>, rows: usize) -> Arc<TaskContext> {
        let mut runtime = self.context.runtime_env().as_ref().clone();
        runtime.memory_pool = pool;
        let mut config = self.context.session_config().clone();
        // A change copies every setting.
        if rows != self.batch_size() {
            config = config.with_batch_size(rows);
        }
        Arc::new(TaskContext::new(
            self.context.task_id(),
            self.context.session_id(),
            config,
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            Arc::new(runtime),
        ))
    }

    /// When the result is dropped, the time and the spills of one `partition` of DataFusion's `plan` count as ours.
    pub(super) fn account_for<'a>(&'a self, plan: &'a Plan, partition: usize) -> Account<'a> {
        Account {
            workspace: self,
            plan,
            partition,
        }
    }

    /// Yields `rows` in batches of the usual size.
    pub(super) async fn emit(&self, rows: RecordBatch, output: &mut Output) {
        for batch in slices(rows, self.batch_size()) {
            output.emit(batch).await;
        }
    }
}

pub(super) struct Account<'a> {
    workspace: &'a Workspace,
    plan: &'a Plan,
    partition: usize,
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        let (metrics, spills) = (
            self.plan.metrics().unwrap_or_default(),
            &self.workspace.spill_metrics,
        );
        for metric in metrics
            .iter()
            .filter(|metric| metric.partition() == Some(self.partition))
        {
            match metric.value() {
                MetricValue::ElapsedCompute(time) => self.workspace.time.add(time),
                MetricValue::SpillCount(files) => spills.spill_file_count.add(files.value()),
                MetricValue::SpilledBytes(bytes) => spills.spilled_bytes.add(bytes.value()),
                MetricValue::SpilledRows(rows) => spills.spilled_rows.add(rows.value()),
                _ => {}
            }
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

/// The first `limit` of `rows`, or all of them.
pub(super) fn limited(rows: Rows, limit: Option<usize>) -> Rows {
    let next = |(mut rows, left): (Rows, usize)| async move {
        let batch = if left > 0 {
            rows.try_next().await?
        } else {
            None
        };
        Ok(batch.map(|batch| {
            let count = batch.num_rows().min(left);
            (batch.slice(0, count), (rows, left - count))
        }))
    };
    match limit {
        Some(limit) => stream::try_unfold((rows, limit), next).boxed(),
        None => rows,
    }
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
