//! A node that keeps one of DataFusion's rules from doing harm. It is gone before the plan runs.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, FilterDescription, FilterPushdownPhase,
};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};

type Plan = Arc<dyn ExecutionPlan>;

/// A kind of fence. Each holds back projections, and filters on a name that two columns share.
#[derive(Debug)]
pub(super) struct Fence {
    pub(super) name: &'static str,
    /// Whether nodes above forget which columns are constant or equal.
    pub(super) hides_equivalences: bool,
}

impl Fence {
    pub(super) fn above(&'static self, input: Plan) -> Plan {
        let mut properties = Arc::clone(input.properties());
        if self.hides_equivalences {
            let orderings = properties.eq_properties.oeq_class().iter().cloned();
            let orders = EquivalenceProperties::new_with_orderings(input.schema(), orderings);
            properties = Arc::new(properties.as_ref().clone().with_eq_properties(orders));
        }
        Arc::new(FenceExec {
            fence: self,
            input,
            properties,
        })
    }

    /// `plan` without the fences of this kind.
    pub(super) fn remove(&self, plan: Plan) -> Result<Plan> {
        plan.transform_up(|node| {
            Ok(match node.downcast_ref::<FenceExec>() {
                Some(fenced) if fenced.fence.name == self.name => {
                    Transformed::yes(Arc::clone(&fenced.input))
                }
                _ => Transformed::no(node),
            })
        })
        .data()
    }
}

#[derive(Debug)]
struct FenceExec {
    fence: &'static Fence,
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for FenceExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "FenceExec: {}", self.fence.name)
    }
}

impl ExecutionPlan for FenceExec {
    fn name(&self) -> &str {
        "FenceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    /// A sort that passed the fence could be dropped for a constant that nodes above cannot see.
    fn maintains_input_order(&self) -> Vec<bool> {
        vec![!self.fence.hides_equivalences]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn apply_expressions(
        &self,
        _f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        match <[_; 1]>::try_from(children) {
            Ok([input]) => Ok(self.fence.above(input)),
            Err(_) => internal_err!("FenceExec takes one input"),
        }
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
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

    fn gather_filters_for_pushdown(
        &self,
        _phase: FilterPushdownPhase,
        filters: Vec<PhysicalExprRef>,
        _config: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let schema = self.input.schema();
        let unique = (0..schema.fields().len()).filter(|at| !is_shared_name(&schema, *at));
        let child = ChildFilterDescription::from_child_with_allowed_indices(
            &filters,
            unique.collect(),
            &self.input,
        )?;
        Ok(FilterDescription::new().with_child(child))
    }
}

fn is_shared_name(schema: &Schema, column: usize) -> bool {
    let name = schema.field(column).name();
    schema.fields().iter().filter(|f| f.name() == name).count() > 1
}
