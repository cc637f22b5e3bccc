//! Counts the rows on their way into a table in memory, which DataFusion gathers without asking the pool.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::async_try_stream;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion_datasource::memory::MemSink;
use futures::{StreamExt, TryStreamExt};

use super::stand_in::{Operator, StandIn};
use super::workspace::{Rows, Workspace};
use crate::memory::KeptRows;
use crate::plan::Plan;

/// The `inputs` of `plan`, counted if it inserts them into a table in memory.
pub(super) fn counted_inputs(plan: &Plan, inputs: Vec<Plan>) -> Vec<Plan> {
    let sink = plan.downcast_ref().map(DataSinkExec::sink);
    if sink.is_none_or(|sink| sink.downcast_ref::<MemSink>().is_none()) {
        return inputs;
    }
    let stock = Arc::new(CooperativeExec::new(Arc::clone(&inputs[0])));
    vec![StandIn::plan(stock, Arc::new(Count), inputs, true, false)]
}

#[derive(Debug)]
struct Count;

impl Operator for Count {
    fn execute(self: Arc<Self>, inputs: &[Plan], workspace: Workspace) -> Result<Rows> {
        let mut rows = inputs[0].execute(workspace.partition, Arc::clone(&workspace.context))?;
        let mut kept = KeptRows::new(workspace.context.memory_pool());
        let rows = async_try_stream(move |mut output| async move {
            while let Some(batch) = rows.try_next().await? {
                kept.add(&batch)?;
                output.emit(batch).await;
            }
            Ok(())
        });
        Ok(rows.boxed())
    }
}
