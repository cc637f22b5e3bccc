//! The parts of planning a write that need the whole plan.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use super::copy::replan_copy;
use super::sink::PartitionedSink;
use crate::format::Wanted;
use crate::index::Intent;
use crate::plan::Plan;
use crate::scan::with_scans;

/// Gives a `COPY` our sink. It also finds the scans in an overwrite's scalar subqueries, which are planned above
/// the sink, and has them read the transaction's files.
#[derive(Debug)]
pub(crate) struct PlanWrites {
    /// What a `COPY` does to its folder's data.
    copy: Intent,
}

impl PlanWrites {
    pub(crate) const USUAL: Self = Self { copy: Intent::Copy };

    /// A copy of `state` in which a `COPY` replaces its folder's data.
    pub(crate) fn replacing_in(state: SessionState) -> SessionState {
        let id = state.session_id().to_owned();
        let mut builder = SessionStateBuilder::new_from_existing(state).with_session_id(id);
        let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
        for rule in rules
            .iter_mut()
            .filter(|rule| rule.name() == Self::USUAL.name())
        {
            *rule = Arc::new(Self {
                copy: Intent::Replace,
            });
        }
        builder.build()
    }
}

impl PhysicalOptimizerRule for PlanWrites {
    fn optimize(&self, plan: Plan, _config: &ConfigOptions) -> Result<Plan> {
        let mut write = None;
        let plan = plan.transform_down(|node| {
            let Some(found) = node.downcast_ref::<DataSinkExec>() else {
                return Ok(Transformed::no(node));
            };
            let copy = replan_copy(&node, self.copy)?;
            write = copy
                .as_ref()
                .and_then(|copy| copy.downcast_ref())
                .or(Some(found))
                .cloned();
            let is_new = copy.is_some();
            Ok(Transformed::new(
                copy.unwrap_or(node),
                is_new,
                TreeNodeRecursion::Stop,
            ))
        });
        match (
            plan.data()?,
            write.as_ref().and_then(|write| write.sink().downcast_ref()),
        ) {
            (plan, Some(sink)) => read_through(sink, plan),
            (plan, None) => Ok(plan),
        }
    }

    fn name(&self) -> &str {
        "PlanWrites"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Has the scans whose rows the `sink` replaces read them through its transaction.
pub(super) fn read_through(sink: &PartitionedSink, plan: Plan) -> Result<Plan> {
    with_scans(plan, |scan| {
        let files = sink.transaction.files_to_read(scan.files.as_ref())?;
        let is_overwrite = sink.intent.overwrites();
        let Some(files) = files.filter(|_| is_overwrite || scan.finds_changed_rows) else {
            return Ok(None);
        };
        let mut scan = scan.clone();
        // The rows that it reads of its own table, under whatever name, may be all that is left of them.
        if is_overwrite && sink.transaction.owns(scan.files.as_ref()) {
            scan.wanted = Wanted::Everything;
        }
        scan.files = files;
        Ok(Some(scan))
    })
}
