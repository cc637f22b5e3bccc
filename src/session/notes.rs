//! Carries remarks into `EXPLAIN VERBOSE`, and out of the plan again.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::plan::Plan;

#[derive(Debug)]
pub(super) struct NotesExec {
    input: Plan,
    not_pruned: Vec<String>,
}

impl NotesExec {
    pub(super) fn above(input: Plan, not_pruned: Vec<String>) -> Plan {
        match not_pruned.is_empty() {
            true => input,
            false => Arc::new(Self { input, not_pruned }),
        }
    }
}

impl DisplayAs for NotesExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "NotesExec: not_pruned=[{}]", self.not_pruned.join("; "))
    }
}

impl ExecutionPlan for NotesExec {
    fn name(&self) -> &str {
        "NotesExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        match <[_; 1]>::try_from(children) {
            Ok([input]) => Ok(Self::above(input, self.not_pruned.clone())),
            Err(_) => internal_err!("NotesExec takes one input"),
        }
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}

#[derive(Debug)]
pub(super) struct RemoveNotes;

impl PhysicalOptimizerRule for RemoveNotes {
    fn optimize(&self, plan: Plan, _config: &ConfigOptions) -> Result<Plan> {
        Ok(match plan.downcast_ref::<NotesExec>() {
            Some(notes) => Arc::clone(&notes.input),
            None => plan,
        })
    }

    fn name(&self) -> &str {
        "RemoveNotes"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
