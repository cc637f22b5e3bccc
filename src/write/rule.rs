//! The parts of planning a write that need the whole plan.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use super::copy::replan_copy;
use super::sink::PartitionedSink;
use crate::format::Wanted;
use crate::index::{DirectoryFiles, ListingSource, Snapshot};
use crate::scan::with_scans;

type Plan = Arc<dyn ExecutionPlan>;

/// Gives a `COPY` our sink, and an overwrite's listing to the scans in its scalar
/// subqueries, which are planned above the sink.
#[derive(Debug)]
pub(crate) struct PlanWrites;

impl PhysicalOptimizerRule for PlanWrites {
    fn optimize(&self, plan: Plan, _config: &ConfigOptions) -> Result<Plan> {
        let mut snapshot = None;
        let plan = plan.transform_down(|node| {
            let Some(sink) = node.downcast_ref::<DataSinkExec>().map(DataSinkExec::sink) else {
                return Ok(Transformed::no(node));
            };
            if let Some(ours) = sink.downcast_ref::<PartitionedSink>() {
                snapshot = ours.target.snapshot().cloned();
            }
            let copy = replan_copy(&node)?;
            let is_new = copy.is_some();
            Ok(Transformed::new(
                copy.unwrap_or(node),
                is_new,
                TreeNodeRecursion::Stop,
            ))
        });
        match (plan.data()?, snapshot) {
            (plan, Some(snapshot)) => share_snapshot(plan, &snapshot),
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

/// Makes the scans of the snapshot's table, under whatever name, list from it and drop nothing.
pub(super) fn share_snapshot(plan: Plan, snapshot: &Arc<Snapshot>) -> Result<Plan> {
    with_scans(plan, |scan| {
        let files = (scan.files.as_ref() as &dyn Any).downcast_ref::<DirectoryFiles>()?;
        snapshot.overlaps(&scan.table().location).then(|| {
            let mut scan = scan.clone();
            scan.files = files.listed_from(ListingSource::Overwrite(Arc::clone(snapshot)));
            scan.wanted = Wanted::Everything;
            scan
        })
    })
}
