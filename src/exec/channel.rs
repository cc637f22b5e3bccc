//! The one run of a source, shared by the join that wants its rows and the scans that want its
//! keys. Whoever asks first starts it, so the join's polling order cannot cause a deadlock.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_err, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{BoxFuture, Shared, WeakShared};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::drain::{Buffered, Limit, drain, value_bytes};
use super::metrics::counter;
use crate::DppOptions;
use crate::keys::{Columns, Condition, Keys};

/// The most bytes of rows that a tap holds while it waits for the keys that will filter them.
const MAX_CHAINED_BYTES: usize = 16 << 20;

/// The most bytes of rows that are kept in case a join reads them again.
const MAX_KEPT_BYTES: usize = 1 << 20;

/// One set of keys to take from the source's rows.
#[derive(Debug)]
pub(crate) struct Tap {
    pub(crate) condition: Condition,
    pub(crate) keys: Vec<Option<PhysicalExprRef>>,
    /// The operands of each upper join whose keys decide which rows yield keys here.
    pub(crate) chained: Vec<Vec<Option<PhysicalExprRef>>>,
}

/// What a tap took.
pub(super) enum Tapped {
    Keys(Arc<Keys>),
    /// Rows that the chained tests have yet to filter, and the keys once they have.
    Rows(Vec<ChainedRows>, OnceLock<Arc<Keys>>),
}

pub(super) struct ChainedRows {
    pub(super) keys: Columns,
    pub(super) operands: Vec<Columns>,
}

/// The result for each tap, or `None` if the source did not fit.
pub(super) type Published = Option<Arc<[Tapped]>>;
type Outcome = Result<Published, Arc<DataFusionError>>;
type Run = BoxFuture<'static, Outcome>;

pub(crate) struct Channel {
    pub(crate) id: usize,
    /// Apart from `state`, so that the run can hold it without keeping itself alive.
    board: Arc<Board>,
    state: Mutex<State>,
}

struct Board {
    taps: Vec<Tap>,
    may_be_reread: bool,
    /// The rows of each partition, if they must be kept for a second reading.
    kept_rows: OnceLock<Vec<Vec<RecordBatch>>>,
    outcome: OnceLock<Outcome>,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Default)]
struct State {
    input: Option<Arc<dyn ExecutionPlan>>,
    started: Option<Started>,
    /// The plan was reset: the rows that a join sees may no longer be the rows of this run.
    is_retired: bool,
}

impl State {
    /// The run, if it has begun and a consumer still holds it.
    fn run(&self) -> Option<Shared<Run>> {
        self.started.as_ref()?.run.as_ref()?.upgrade()
    }
}

struct Started {
    /// Weak, so that the work stops once every consumer is gone.
    run: Option<WeakShared<Run>>,
    /// Outputs that have not been executed yet. Each keeps the run alive.
    outputs: Vec<Option<(Shared<Run>, oneshot::Receiver<Buffered>)>>,
}

impl Channel {
    pub(crate) fn new(id: usize, taps: Vec<Tap>, may_be_reread: bool) -> Self {
        let board = Board {
            may_be_reread,
            kept_rows: OnceLock::new(),
            taps,
            outcome: OnceLock::new(),
            metrics: ExecutionPlanMetricsSet::new(),
        };
        Self {
            id,
            board: Arc::new(board),
            state: Mutex::default(),
        }
    }

    pub(super) fn taps(&self) -> &[Tap] {
        &self.board.taps
    }

    pub(super) fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.board.metrics
    }

    /// Sets the plan to run should a scan ask for keys before the collector is executed.
    pub(super) fn bind(&self, input: &Arc<dyn ExecutionPlan>) {
        self.state.lock().input = Some(Arc::clone(input));
    }

    /// From now on, scans that ask for keys are told to keep everything.
    pub(crate) fn retire(&self) {
        self.state.lock().is_retired = true;
    }

    /// The rows of one partition of `input`.
    pub(super) fn rows(
        &self,
        input: &Arc<dyn ExecutionPlan>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let output = {
            let mut state = self.state.lock();
            let started = state
                .started
                .get_or_insert_with(|| self.start(input, &context));
            if started.outputs.len() != input.output_partitioning().partition_count() {
                return exec_err!("KeyCollectExec was repartitioned after it began to run");
            }
            started.outputs.get_mut(partition).and_then(Option::take)
        };
        let Some((run, rows)) = output else {
            return self.rows_again(input, partition, context);
        };
        let replay = async move {
            run.await.map_err(DataFusionError::Shared)?;
            let lost = |_| internal_datafusion_err!("KeyCollectExec lost its rows");
            rows.await.map(Buffered::replay).map_err(lost)
        };
        let stream = RecordBatchStreamAdapter::new(input.schema(), replay.try_flatten_stream());
        Ok(make_cooperative(Box::pin(stream)))
    }

    /// A join that runs out of memory may read its input again, even before the first run has
    /// ended. It must get the rows that pruned, unless they pruned nothing.
    fn rows_again(
        &self,
        input: &Arc<dyn ExecutionPlan>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if !self.board.keeps_rows(&context) && !matches!(self.board.outcome.get(), Some(Ok(None))) {
            return exec_err!(
                "Partition {partition} of KeyCollectExec was executed twice; call \
                 reset_plan_states before running a plan again"
            );
        }
        let (run, board) = (self.state.lock().run(), Arc::clone(&self.board));
        let (schema, input) = (input.schema(), Arc::clone(input));
        let rows = async move {
            if let Some(run) = run {
                run.await.map_err(DataFusionError::Shared)?;
            }
            match board.kept_rows.get().and_then(|rows| rows.get(partition)) {
                Some(rows) => {
                    Ok(Box::pin(MemoryStream::try_new(rows.clone(), input.schema(), None)?) as _)
                }
                None => input.execute(partition, context),
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            schema,
            rows.try_flatten_stream(),
        )))
    }

    /// Waits for the source to end.
    pub(super) async fn published(&self, context: &Arc<TaskContext>) -> Result<Published> {
        let run = {
            let state = &mut *self.state.lock();
            if state.is_retired {
                return Ok(None);
            }
            if let (None, None, Some(input)) =
                (self.board.outcome.get(), &state.started, &state.input)
            {
                state.started = Some(self.start(input, context));
            }
            state.run()
        };
        let outcome = match run {
            Some(run) => run.await,
            // A run that was dropped half-way says nothing about the keys.
            None => self.board.outcome.get().cloned().unwrap_or(Ok(None)),
        };
        outcome.map_err(DataFusionError::Shared)
    }

    /// Runs `source` in place of the bound input and returns its rows, by partition.
    /// If they pass `max_bytes`, they are dropped and no keys are published.
    pub(crate) async fn materialize(
        &self,
        source: &Arc<dyn ExecutionPlan>,
        max_bytes: usize,
        context: &Arc<TaskContext>,
    ) -> Result<Option<Vec<Vec<RecordBatch>>>> {
        let streams = execute_all(source, context)?;
        let (partitions, published) = self.board.collect(streams, max_bytes, context).await?;
        let rows = published.is_some().then(|| rows_of(&partitions));
        self.board.outcome.get_or_init(|| Ok(published));
        Ok(rows)
    }

    /// The keys of `tap` among `batches`.
    pub(super) fn keys(&self, tap: usize, batches: &[Columns], options: &DppOptions) -> Arc<Keys> {
        self.board.keys(&self.board.taps[tap], batches, options)
    }

    fn start(&self, input: &Arc<dyn ExecutionPlan>, context: &Arc<TaskContext>) -> Started {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..input.output_partitioning().partition_count())
                .map(|_| oneshot::channel())
                .unzip();
        let streams = execute_all(input, context);
        let (board, context) = (Arc::clone(&self.board), Arc::clone(context));
        let run = async move {
            let max_bytes = DppOptions::of(context.session_config().options()).max_data_size;
            let collected = async { board.collect(streams?, max_bytes, &context).await };
            let outcome = collected
                .await
                .map_err(Arc::new)
                .map(|(partitions, published)| {
                    for (sender, rows) in senders.into_iter().zip(partitions) {
                        // If the output was dropped, its rows and its live stream go with it.
                        let _ = sender.send(rows);
                    }
                    published
                });
            board.outcome.get_or_init(|| outcome).clone()
        };
        let run = run.boxed().shared();
        Started {
            run: run.downgrade(),
            outputs: receivers
                .into_iter()
                .map(|rows| Some((run.clone(), rows)))
                .collect(),
        }
    }
}

impl Board {
    fn keeps_rows(&self, context: &TaskContext) -> bool {
        self.may_be_reread && !matches!(context.memory_pool().memory_limit(), MemoryLimit::Infinite)
    }
    async fn collect(
        &self,
        streams: Vec<SendableRecordBatchStream>,
        max_bytes: usize,
        context: &TaskContext,
    ) -> Result<(Vec<Buffered>, Published)> {
        let pool = Arc::clone(context.memory_pool());
        let keeps_rows = self.keeps_rows(context);
        let max_bytes = if keeps_rows {
            max_bytes.min(MAX_KEPT_BYTES)
        } else {
            max_bytes
        };
        let (partitions, limit) = drain(streams, pool, max_bytes).await?;
        if keeps_rows && limit.is_none() {
            self.kept_rows.get_or_init(|| rows_of(&partitions));
        }
        let batches: Vec<_> = partitions.iter().flat_map(Buffered::batches).collect();
        counter(&self.metrics, "rows_buffered").add(batches.iter().map(|b| b.num_rows()).sum());
        let options = DppOptions::of(context.session_config().options());
        let published = match limit {
            None => Some(
                self.taps
                    .iter()
                    .map(|tap| self.take(tap, &batches, &options))
                    .collect(),
            ),
            Some(limit) => {
                let name = match limit {
                    Limit::Size => "max_data_size_hit",
                    Limit::MemoryPool => "memory_limit_hit",
                };
                counter(&self.metrics, name).add(1);
                None
            }
        };
        Ok((partitions, published))
    }

    fn take(&self, tap: &Tap, batches: &[&RecordBatch], options: &DppOptions) -> Tapped {
        let keys = batches
            .iter()
            .map(|batch| Columns::evaluate(&tap.keys, batch));
        // If the join evaluates these rows too, it will report the error.
        let Ok(keys) = keys.collect::<Result<Vec<_>>>() else {
            return Tapped::Keys(Arc::new(Keys::All));
        };
        match chained_rows(tap, batches, &keys) {
            Some(rows) => Tapped::Rows(rows, OnceLock::new()),
            None => Tapped::Keys(self.keys(tap, &keys, options)),
        }
    }

    fn keys(&self, tap: &Tap, batches: &[Columns], options: &DppOptions) -> Arc<Keys> {
        let (keys, overflowed) = Keys::collect(batches, &tap.condition, options.max_event_size)
            .unwrap_or((Keys::All, false));
        counter(&self.metrics, "keys_collected").add(keys.count());
        if overflowed {
            counter(&self.metrics, "max_event_size_hit").add(1);
        }
        Arc::new(keys)
    }
}

/// The rows for a tap's chained tests, if it has some and they are small enough to hold.
fn chained_rows(tap: &Tap, batches: &[&RecordBatch], keys: &[Columns]) -> Option<Vec<ChainedRows>> {
    if tap.chained.is_empty() {
        return None;
    }
    let mut bytes = 0;
    let rows = batches.iter().zip(keys).map(|(batch, keys)| {
        let operands = tap
            .chained
            .iter()
            .map(|exprs| Columns::evaluate(exprs, batch).ok());
        let operands: Vec<_> = operands.collect::<Option<_>>()?;
        let arrays = operands
            .iter()
            .chain([keys])
            .flat_map(|c| c.arrays.iter().flatten());
        bytes += arrays.map(value_bytes).sum::<usize>();
        let keys = keys.clone();
        (bytes <= MAX_CHAINED_BYTES).then_some(ChainedRows { keys, operands })
    });
    rows.collect()
}

fn rows_of(partitions: &[Buffered]) -> Vec<Vec<RecordBatch>> {
    partitions
        .iter()
        .map(|rows| rows.batches().cloned().collect())
        .collect()
}

fn execute_all(
    plan: &Arc<dyn ExecutionPlan>,
    context: &Arc<TaskContext>,
) -> Result<Vec<SendableRecordBatchStream>> {
    (0..plan.output_partitioning().partition_count())
        .map(|partition| plan.execute(partition, Arc::clone(context)))
        .collect()
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Channel({})", self.id)
    }
}
