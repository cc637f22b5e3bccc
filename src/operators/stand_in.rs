//! The plan node that runs one of our operators in place of one of DataFusion's.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput, SpillMetrics,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements,
    PlanProperties, StatisticsArgs, replace_children_if_necessary,
};
use futures::TryStreamExt;

use super::workspace::{Rows, Workspace};
use crate::plan::Plan;

pub(super) trait Operator: fmt::Debug + Send + Sync {
    /// The rows of the `workspace`'s partition. The inputs are executed at once, so that their scans begin to list.
    fn execute(self: Arc<Self>, inputs: &[Plan], workspace: Workspace) -> Result<Rows>;

    /// A copy that shares nothing with the runs of this one, if it keeps anything between them.
    fn renewed(&self) -> Option<Arc<dyn Operator>> {
        None
    }
}

#[derive(Debug, Clone)]
pub(super) struct StandIn {
    /// It describes the work. It is never run, and nor are its inputs.
    stock: Plan,
    operator: Arc<dyn Operator>,
    inputs: Vec<Plan>,
    /// Whether `inputs` lie below the sort that `stock` has for its input.
    skips_sort: bool,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl StandIn {
    /// Unless it `keeps_order`, the node promises none, and so leaves its operator free to yield rows in any.
    pub(super) fn plan(
        stock: Plan,
        operator: Arc<dyn Operator>,
        inputs: Vec<Plan>,
        keeps_order: bool,
        skips_sort: bool,
    ) -> Plan {
        let mut properties = Arc::clone(stock.properties());
        if !keeps_order && properties.output_ordering().is_some() {
            let mut equivalences = properties.eq_properties.clone();
            equivalences.clear_orderings();
            Arc::make_mut(&mut properties).set_eq_properties(equivalences);
        }
        Arc::new(Self {
            stock,
            operator,
            inputs,
            skips_sort,
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    pub(super) fn to_stock(&self) -> Result<Plan> {
        let mut inputs = self.inputs.clone();
        if self.skips_sort {
            let sort = Arc::clone(self.stock.children()[0]);
            inputs = vec![replace_children_if_necessary(sort, inputs)?];
        }
        replace_children_if_necessary(Arc::clone(&self.stock), inputs)
    }

    fn renewed(&self, inputs: Vec<Plan>) -> Plan {
        Arc::new(Self {
            operator: (self.operator.renewed()).unwrap_or_else(|| Arc::clone(&self.operator)),
            metrics: ExecutionPlanMetricsSet::new(),
            inputs,
            ..self.clone()
        })
    }
}

impl DisplayAs for StandIn {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.fmt_as(format, f)?;
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => f.write_str(", operator=dpp"),
        }
    }
}

impl ExecutionPlan for StandIn {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.stock.input_distribution_requirements()
    }

    fn fetch(&self) -> Option<usize> {
        self.stock.fetch()
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(f)
    }

    fn dynamic_expressions_produced(&self) -> Vec<PhysicalExprRef> {
        self.stock.dynamic_expressions_produced()
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(self.renewed(inputs))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        // This resets the dynamic filter that a join shares with the scans below it.
        Arc::clone(&self.stock).reset_state()?;
        Ok(self.renewed(self.inputs.clone()))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let workspace = Workspace {
            name: self.name().to_owned(),
            output: Arc::clone(&self.properties),
            time: baseline.elapsed_compute().clone(),
            spill_metrics: SpillMetrics::new(&self.metrics, partition),
            partition,
            context,
        };
        let rows = Arc::clone(&self.operator).execute(&self.inputs, workspace)?;
        let rows = rows.map_ok(move |batch| batch.record_output(&baseline));
        let rows = RecordBatchStreamAdapter::new(self.schema(), rows);
        Ok(make_cooperative(Box::pin(rows)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.stock.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.stock.statistics_from_inputs(inputs, args)
    }
}
