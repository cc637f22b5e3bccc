//! The plan node around a source of keys.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};

use super::source::SharedSource;
use crate::plan::Plan;

/// Runs one input of a join, hands its keys to the scans that they prune, and replays its rows
/// to the join unchanged.
///
/// [`DynamicPartitionPruning`](crate::DynamicPartitionPruning) puts these into a plan. `EXPLAIN`
/// shows each one's `id` again on the scans that it feeds.
#[derive(Debug)]
pub struct KeyCollectExec {
    input: Plan,
    source: Arc<SharedSource>,
    /// The keys, and who uses them, for display.
    keys: String,
    feeds: String,
}

impl KeyCollectExec {
    pub(crate) fn new(input: Plan, source: Arc<SharedSource>, keys: String, feeds: String) -> Self {
        source.bind(&input);
        Self {
            input,
            source,
            keys,
            feeds,
        }
    }

    /// The source of the keys.
    pub fn input(&self) -> &Arc<dyn ExecutionPlan> {
        &self.input
    }

    pub(crate) fn source(&self) -> &Arc<SharedSource> {
        &self.source
    }
}

impl DisplayAs for KeyCollectExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { keys, feeds, .. } = self;
        let id = self.source.id;
        match format {
            DisplayFormatType::Default | DisplayFormatType::Verbose => {
                write!(
                    f,
                    "KeyCollectExec: id=#{id}, keys=[{keys}], feeds=[{feeds}]"
                )
            }
            DisplayFormatType::TreeRender => write!(f, "id=#{id}\nkeys={keys}\nfeeds={feeds}"),
        }
    }
}

impl ExecutionPlan for KeyCollectExec {
    fn name(&self) -> &str {
        "KeyCollectExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let requests = self.source.requests().iter();
        let lists = requests.flat_map(|request| request.chained.iter().chain([&request.keys]));
        for expr in lists.flatten().flatten() {
            if f(expr)? == TreeNodeRecursion::Stop {
                return Ok(TreeNodeRecursion::Stop);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let Ok([input]) = <[_; 1]>::try_from(children) else {
            return internal_err!("KeyCollectExec takes one input");
        };
        let source = Arc::clone(&self.source);
        Ok(Arc::new(Self::new(
            input,
            source,
            self.keys.clone(),
            self.feeds.clone(),
        )))
    }

    /// A reset reaches nodes one by one, and never reaches a scan's `DataSource`, so there is no
    /// way to pair this collector with its scans anew. The reset plan runs without pruning.
    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        self.source.retire();
        Ok(Arc::clone(&self.input))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.source.rows(&self.input, partition, context)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.source.metrics().clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&inputs[0]))
    }

    #[cfg(feature = "distributed")]
    fn try_to_proto(
        &self,
        _context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto_models::protobuf::PhysicalPlanNode>> {
        refuse_to_serialise("KeyCollectExec")
    }
}

/// The answer of an unresolved node that is asked to serialise itself.
#[cfg(feature = "distributed")]
pub(crate) fn refuse_to_serialise<T>(node: &str) -> Result<T> {
    datafusion::common::plan_err!(
        "{node} cannot be serialised, because its keys stay in this process. Resolve the plan \
         first: install with_distributed_partition_pruning(), or wrap the session's query \
         planner in ResolvingQueryPlanner"
    )
}
