//! The plan node that stands for a provider's scan until its keys are known.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    StatisticsArgs, StatisticsContext,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt};
use parking_lot::Mutex;

use super::late_scan::LateScan;
use crate::collect::PruningFilter;
use crate::compat::with_declared_schema;
use crate::keys::{Condition, Domain, Exprs, column};
use crate::metrics::register_scan;
use crate::plan::Plan;
use crate::prunable::{PrunableScan, Pruning, stock_file_size};

type Planning = Shared<BoxFuture<'static, Result<Plan, Arc<DataFusionError>>>>;

#[derive(Debug)]
pub(crate) struct LateScanExec {
    run: Arc<Run>,
    properties: Arc<PlanProperties>,
    /// The planning that each partition will share when it is executed.
    unopened: Mutex<Vec<Option<Planning>>>,
}

#[derive(Debug)]
struct Run {
    scan: Arc<LateScan>,
    pruning: Pruning,
    metrics: ExecutionPlanMetricsSet,
    /// The latest plan with keys, for its metrics.
    planned: Mutex<Option<Plan>>,
}

impl Run {
    async fn plan(&self, context: &Arc<TaskContext>) -> Result<Plan> {
        let metrics = register_scan(&self.metrics, &self.scan.table.name, context);
        let waiting = metrics.key_wait_time.timer();
        let filters = PruningFilter::resolve(&self.pruning.filters, context).await?;
        waiting.done();
        let plan = self.scan.plan(&filters).await?;
        metrics
            .files_selected
            .add(stored_size(&plan).map_or(0, |(files, _)| files));
        *self.planned.lock() = Some(Arc::clone(&plan));
        Ok(plan)
    }
}

impl LateScanExec {
    pub(super) fn new(scan: LateScan) -> Self {
        Self::with(Arc::new(scan), Pruning::default())
    }

    fn with(scan: Arc<LateScan>, pruning: Pruning) -> Self {
        // The plan with keys need not have the order or partitioning of the one without.
        let properties = PlanProperties::new(
            EquivalenceProperties::new(scan.own.schema()),
            Partitioning::UnknownPartitioning(scan.partitions()),
            scan.own.pipeline_behavior(),
            scan.own.boundedness(),
        );
        let (metrics, planned) = Default::default();
        Self {
            run: Arc::new(Run {
                scan,
                pruning,
                metrics,
                planned,
            }),
            properties: Arc::new(properties),
            unopened: Mutex::default(),
        }
    }

    /// The provider's plan without keys. It is the same in every copy of this node.
    pub(crate) fn own_plan(&self) -> &Plan {
        &self.run.scan.own
    }

    pub(crate) fn session(&self) -> &SessionState {
        &self.run.scan.state
    }

    /// Waits for the keys, and plans the provider's scan with them.
    pub(crate) async fn plan(&self, context: &Arc<TaskContext>) -> Result<Plan> {
        self.run.plan(context).await
    }
}

impl PrunableScan for LateScanExec {
    fn table_name(&self) -> String {
        self.run.scan.table.name.clone()
    }

    fn table_schema(&self) -> SchemaRef {
        self.run.scan.table.provider.schema()
    }

    fn outputs(&self) -> Exprs {
        let table = self.table_schema();
        let all = || (0..table.fields().len()).collect();
        let projection = self.run.scan.projection.clone().unwrap_or_else(all);
        projection
            .into_iter()
            .map(|at| Some(column(&table, at)))
            .collect()
    }

    fn is_prunable(&self, column: usize) -> bool {
        self.run.scan.table.columns.contains(&column)
    }

    fn can_use(&self, condition: &Condition, operands: &Exprs) -> bool {
        let (table, mut columns) = (self.table_schema(), self.run.scan.table.columns.iter());
        columns.any(|column| Domain::can_narrow(condition, operands, &table, *column))
    }

    fn stored_size(&self) -> Option<(usize, usize)> {
        stored_size(self.own_plan())
    }

    fn pruning(&self) -> &Pruning {
        &self.run.pruning
    }

    fn with_pruning(&self, pruning: Pruning) -> Plan {
        Arc::new(Self::with(Arc::clone(&self.run.scan), pruning))
    }
}

impl DisplayAs for LateScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, pruning) = (self.table_name(), self.pruning());
        let filters =
            Vec::from_iter(pruning.filters.iter().map(|f| f.description.as_str())).join("; ");
        if format == DisplayFormatType::TreeRender {
            return write!(f, "table={name}\npruned_by={filters}");
        }
        write!(f, "LateScanExec: table={name}, pruned_by=[{filters}]")?;
        if format == DisplayFormatType::Verbose && !pruning.refusals.is_empty() {
            write!(f, ", not_pruned=[{}]", pruning.refusals.join("; "))?;
        }
        Ok(())
    }
}

impl ExecutionPlan for LateScanExec {
    fn name(&self) -> &str {
        "LateScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![]
    }

    fn apply_expressions(
        &self,
        _f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _children: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    /// Its collectors leave a plan that is reset, so it must no longer wait for them.
    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.with_pruning(Pruning::default()))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut unopened = self.unopened.lock();
        // Executing a partition again plans again, since a plan's nodes run only once.
        if !matches!(unopened.get(partition), Some(Some(_))) {
            let (run, context) = (Arc::clone(&self.run), Arc::clone(&context));
            let planning = async move { run.plan(&context).await.map_err(Arc::new) };
            *unopened = vec![Some(planning.boxed().shared()); self.run.scan.partitions()];
        }
        let Some(planning) = unopened.get_mut(partition).and_then(Option::take) else {
            return internal_err!(
                "The scan of {} has no partition {partition}",
                self.table_name()
            );
        };
        let batches = async move {
            planning
                .await
                .map_err(DataFusionError::Shared)?
                .execute(partition, context)
        };
        let schema = self.schema();
        let batches = batches
            .try_flatten_stream()
            .map(move |batch| with_declared_schema(batch?, &schema));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    /// Our metrics, and those of the wrapped scans.
    fn metrics(&self) -> Option<MetricsSet> {
        let mut metrics = self.run.metrics.clone_inner();
        for leaf in self.run.planned.lock().iter().flat_map(leaves) {
            let own = leaf.metrics().unwrap_or_default();
            own.iter()
                .for_each(|metric| metrics.push(Arc::clone(metric)));
        }
        Some(metrics)
    }

    fn statistics_from_inputs(
        &self,
        _inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        if args.partition().is_some() && self.run.scan.partitions() > 1 {
            return Ok(Arc::new(Statistics::new_unknown(&self.schema())));
        }
        StatisticsContext::new().compute(self.own_plan().as_ref(), &StatisticsArgs::new())
    }

    #[cfg(feature = "distributed")]
    fn try_to_proto(
        &self,
        _context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto_models::protobuf::PhysicalPlanNode>> {
        crate::collect::refuse_to_serialise(&format!("The scan of {}", self.table_name()))
    }
}

fn leaves(plan: &Plan) -> Vec<Plan> {
    let mut leaves = vec![];
    let _ = plan.apply(|node| {
        leaves.extend(node.children().is_empty().then(|| Arc::clone(node)));
        Ok(TreeNodeRecursion::Continue)
    });
    leaves
}

/// The files and bytes of the stock file scans in `plan`, if it has any.
fn stored_size(plan: &Plan) -> Option<(usize, usize)> {
    let sizes = leaves(plan)
        .into_iter()
        .filter_map(|leaf| stock_file_size(&leaf));
    sizes.reduce(|a, b| (a.0 + b.0, a.1 + b.1))
}
