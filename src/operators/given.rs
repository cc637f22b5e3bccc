//! A leaf that yields streams which are already running, so that one of DataFusion's operators can read them.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::BoxStream;
use parking_lot::Mutex;

use crate::plan::Plan;

pub(super) type Rows = BoxStream<'static, Result<RecordBatch>>;

pub(super) struct GivenExec {
    properties: Arc<PlanProperties>,
    partitions: Mutex<HashMap<usize, Rows>>,
}

impl GivenExec {
    /// A leaf with the partitions and the order of `plan`. Each partition must be given before it is executed.
    pub(super) fn like(plan: &Plan) -> Arc<Self> {
        Arc::new(Self {
            properties: Arc::clone(plan.properties()),
            partitions: Mutex::default(),
        })
    }

    /// A leaf of one partition.
    pub(super) fn of(schema: SchemaRef, rows: Rows) -> Plan {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Arc::new(Self {
            properties: Arc::new(properties),
            partitions: Mutex::new([(0, rows)].into()),
        })
    }

    pub(super) fn give(&self, partition: usize, rows: Rows) {
        self.partitions.lock().insert(partition, rows);
    }
}

impl fmt::Debug for GivenExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for GivenExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for GivenExec {
    fn name(&self) -> &str {
        "GivenExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = self.partitions.lock().remove(&partition);
        let rows = rows.ok_or_else(|| internal_datafusion_err!("An input was read twice"))?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
