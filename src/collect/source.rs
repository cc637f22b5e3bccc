//! The one run of a source, shared by the join that wants its rows and the scans that want its
//! keys. Whoever asks first starts it, so the join's polling order cannot cause a deadlock.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_err, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::{BoxFuture, Shared, WeakShared};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::collector::{Collector, KeyRequest, Outcome, Published};
use super::drain::Buffered;
use crate::keys::{Columns, Keys};
use crate::plan::Plan;
use crate::settings::DppOptions;

type Run = BoxFuture<'static, Outcome>;

pub(crate) struct SharedSource {
    pub(crate) id: usize,
    /// Apart from `state`, so that the run can hold it without keeping itself alive.
    collector: Arc<Collector>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    input: Option<Plan>,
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

impl SharedSource {
    pub(crate) fn new(id: usize, requests: Vec<KeyRequest>) -> Self {
        let collector = Collector::new(requests);
        Self {
            id,
            collector: Arc::new(collector),
            state: Mutex::default(),
        }
    }

    pub(super) fn requests(&self) -> &[KeyRequest] {
        &self.collector.requests
    }

    /// Whether its keys serve only to test rows by.
    pub(crate) fn only_filters_rows(&self) -> bool {
        (self.requests().iter()).all(|request| request.tested_rows.is_some())
    }

    pub(super) fn has_passed_a_limit(&self) -> bool {
        matches!(self.collector.outcome.get(), Some(Ok(None)))
    }

    pub(super) fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.collector.metrics
    }

    /// Sets the plan to run should a scan ask for keys before the collector is executed.
    pub(super) fn bind(&self, input: &Plan) {
        self.state.lock().input = Some(Arc::clone(input));
    }

    /// From now on, scans that ask for keys are told to keep everything.
    pub(crate) fn retire(&self) {
        self.state.lock().is_retired = true;
    }

    /// The rows of one partition of `input`.
    pub(super) fn rows(
        &self,
        input: &Plan,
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
            return exec_err!(
                "Partition {partition} of KeyCollectExec was executed twice; call \
                 reset_plan_states before running a plan again"
            );
        };
        let replay = async move {
            run.await.map_err(DataFusionError::Shared)?;
            let lost = |_| internal_datafusion_err!("KeyCollectExec lost its rows");
            rows.await.map(Buffered::replay).map_err(lost)
        };
        let stream = RecordBatchStreamAdapter::new(input.schema(), replay.try_flatten_stream());
        Ok(make_cooperative(Box::pin(stream)))
    }

    /// Completes once someone else has run the source, which may be never.
    pub(super) async fn ended(&self) {
        self.collector.outcome.wait().await;
    }

    /// Waits for the source to end, and starts it if need be.
    pub(super) async fn published(&self, context: &Arc<TaskContext>) -> Result<Published> {
        let run = {
            let state = &mut *self.state.lock();
            if state.is_retired {
                return Ok(None);
            }
            if let (None, None, Some(input)) =
                (self.collector.outcome.get(), &state.started, &state.input)
            {
                state.started = Some(self.start(input, context));
            }
            state.run()
        };
        let outcome = match run {
            Some(run) => run.await,
            // A run that was dropped half-way says nothing about the keys.
            None => self.collector.outcome.get().cloned().unwrap_or(Ok(None)),
        };
        outcome.map_err(DataFusionError::Shared)
    }

    /// Runs `source` in place of the bound input and returns its rows, by partition.
    /// If they pass `max_bytes`, they are dropped and no keys are published.
    pub(crate) async fn materialize(
        &self,
        source: &Plan,
        max_bytes: usize,
        context: &Arc<TaskContext>,
    ) -> Result<Option<Vec<Vec<RecordBatch>>>> {
        let streams = execute_all(source, context)?;
        let (partitions, published) = self.collector.collect(streams, max_bytes, context).await?;
        let rows = partitions
            .iter()
            .map(|rows| rows.batches().cloned().collect());
        let rows = published.is_some().then(|| rows.collect());
        let _ = self.collector.outcome.set(Ok(published));
        Ok(rows)
    }

    /// The keys of `request` among `batches`.
    pub(super) fn keys(
        &self,
        request: usize,
        batches: &[Columns],
        options: &DppOptions,
    ) -> Arc<Keys> {
        self.collector
            .keys(&self.collector.requests[request], batches, options)
    }

    fn start(&self, input: &Plan, context: &Arc<TaskContext>) -> Started {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..input.output_partitioning().partition_count())
                .map(|_| oneshot::channel())
                .unzip();
        let streams = execute_all(input, context);
        let (collector, context) = (Arc::clone(&self.collector), Arc::clone(context));
        let run = async move {
            let max_bytes = DppOptions::of(context.session_config().options()).max_data_size;
            let collected = async { collector.collect(streams?, max_bytes, &context).await };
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
            let _ = collector.outcome.set(outcome);
            collector.outcome.wait().await.clone()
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

fn execute_all(plan: &Plan, context: &Arc<TaskContext>) -> Result<Vec<SendableRecordBatchStream>> {
    (0..plan.output_partitioning().partition_count())
        .map(|partition| plan.execute(partition, Arc::clone(context)))
        .collect()
}

impl fmt::Debug for SharedSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedSource({})", self.id)
    }
}
