//! The plan node around each copy of a subplan that runs only once.
//!
//! It hides its input from every rule, so no filter, limit or join key gets in or out. A shared subplan thus
//! waits for nothing outside itself, and cannot be part of a cycle of waits. It is read to its end before any
//! copy gets a row, so no reader waits for another either.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{DataFusionError, Result, Statistics, internal_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties, SpillManager, StatisticsArgs,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::memory::try_grow_spare;
use crate::plan::Plan;

type Outcome = Result<Arc<Vec<Buffer>>, Arc<DataFusionError>>;

/// What all copies of one subplan have in common. The first to be executed runs its own input.
#[derive(Default)]
pub(super) struct Run(OnceLock<Shared<BoxFuture<'static, Outcome>>>);

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Run")
    }
}

#[derive(Debug)]
pub(super) struct SharedExec {
    input: Plan,
    run: Arc<Run>,
    /// Names the subplan in `EXPLAIN`.
    label: String,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SharedExec {
    pub(super) fn around(input: Plan, run: &Arc<Run>, label: String) -> Plan {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(input.schema()),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        let (run, properties) = (Arc::clone(run), Arc::new(properties));
        Arc::new(Self {
            input,
            run,
            label,
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    fn start(&self, context: Arc<TaskContext>) -> BoxFuture<'static, Outcome> {
        let (input, metrics) = (Arc::clone(&self.input), self.metrics.clone());
        let run = async move {
            let mut tasks = JoinSet::new();
            for partition in 0..input.output_partitioning().partition_count() {
                let spills = SpillManager::new(
                    context.runtime_env(),
                    SpillMetrics::new(&metrics, partition),
                    input.schema(),
                );
                tasks.spawn(Buffer::fill(
                    input.execute(partition, Arc::clone(&context))?,
                    spills,
                    Arc::clone(&context),
                ));
            }
            let mut buffers = vec![];
            while let Some(joined) = tasks.join_next().await {
                buffers
                    .push(joined.map_err(|error| DataFusionError::ExecutionJoin(error.into()))??);
            }
            Ok(Arc::new(buffers))
        };
        run.map_err(Arc::new).boxed()
    }
}

/// `plan` with each copy running by itself, as it must on a cluster.
pub(crate) fn without_sharing(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| {
        Ok(match node.downcast_ref::<SharedExec>() {
            Some(shared) => Transformed::yes(Arc::clone(&shared.input)),
            None => Transformed::no(node),
        })
    })
    .data()
}

/// The rows of one partition: in memory while half of the pool is free, and then in a file.
struct Buffer {
    batches: Vec<RecordBatch>,
    _reservation: MemoryReservation,
    spills: SpillManager,
    rest: Option<Arc<dyn SpillFile>>,
}

impl Buffer {
    async fn fill(
        mut rows: SendableRecordBatchStream,
        spills: SpillManager,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        let pool = context.memory_pool();
        let reservation = MemoryConsumer::new("SharedExec")
            .with_can_spill(true)
            .register(pool);
        let (mut batches, mut allocations, mut file) =
            (vec![], RecordBatchMemoryCounter::new(), None);
        while let Some(batch) = rows.try_next().await? {
            if file.is_none()
                && try_grow_spare(pool.as_ref(), &reservation, allocations.count_batch(&batch))
            {
                batches.push(batch);
                continue;
            }
            let open = file
                .take()
                .map_or_else(|| spills.create_in_progress_file("a shared subplan"), Ok)?;
            file.insert(open).append_batch(&batch)?;
        }
        let rest = file.map(|mut file| file.finish()).transpose()?.flatten();
        Ok(Self {
            batches,
            _reservation: reservation,
            spills,
            rest,
        })
    }

    fn read(&self) -> Result<impl futures::Stream<Item = Result<RecordBatch>> + use<>> {
        let rest = self
            .rest
            .clone()
            .map(|file| self.spills.read_spill_as_stream_unbuffered(file, None));
        Ok(stream::iter(self.batches.clone())
            .map(Ok)
            .chain(stream::iter(rest.transpose()?).flatten()))
    }
}

impl DisplayAs for SharedExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => f.write_str(&self.label),
            _ => write!(f, "SharedExec: {}", self.label),
        }
    }
}

impl ExecutionPlan for SharedExec {
    fn name(&self) -> &str {
        "SharedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        match <[_; 1]>::try_from(children) {
            Ok([input]) => Ok(Self::around(input, &self.run, self.label.clone())),
            Err(_) => internal_err!("SharedExec takes one input"),
        }
    }

    /// A reset reaches the copies one by one, so they cannot be paired anew. Each then runs by itself.
    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Arc::clone(&self.input))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let run = self
            .run
            .0
            .get_or_init(|| self.start(context).shared())
            .clone();
        let partitions = self.properties.partitioning.partition_count();
        let rows = async move {
            let buffers = run.await.map_err(DataFusionError::Shared)?;
            let own = buffers
                .iter()
                .skip(partition)
                .step_by(partitions)
                .map(Buffer::read);
            Ok::<_, DataFusionError>(stream::iter(Vec::from_iter(own)).try_flatten())
        };
        let rows = RecordBatchStreamAdapter::new(self.schema(), rows.try_flatten_stream());
        Ok(make_cooperative(Box::pin(rows)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, _partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::new(inputs[0].as_ref().clone().to_inexact()))
    }
}
