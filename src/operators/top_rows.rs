//! Prepares the rows for DataFusion's top-n, which cannot spill.
//!
//! A text in its heap keeps alive the whole page that it was decoded from, so a hundred rows can hold a gigabyte. Here
//! the rows that may enter the heap are copied first. They are few once the heap is full.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::{FilterExec, batch_filter};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use futures::{StreamExt, TryStreamExt};

use super::sort::LARGE_LIMIT;
use super::stand_in::{Operator, StandIn};
use super::workspace::{Rows, Workspace, batch_of};
use crate::keys::is_repeatable;
use crate::memory::without_unused_bytes;
use crate::plan::Plan;

/// The `input` of a `stock` node, prepared if that is a top-n. One over sorted rows ends early, and is left alone.
pub(super) fn for_top_n(stock: &Plan, input: Plan) -> Result<Plan> {
    let has_heap = |sort: &&SortExec| {
        sort.fetch().is_some_and(|limit| limit < LARGE_LIMIT)
            && input.output_ordering().is_none()
            && sort.expr().iter().all(|key| is_repeatable(&key.expr))
    };
    let heap = stock.downcast_ref().filter(has_heap);
    let Some(threshold) = heap.and_then(|_| stock.dynamic_expressions_produced().pop()) else {
        return Ok(input);
    };
    let input = passed_on_at_once(input)?;
    if input
        .schema()
        .fields()
        .iter()
        .all(|field| field.data_type().is_primitive())
    {
        return Ok(input);
    }
    let stock = Arc::new(CooperativeExec::new(Arc::clone(&input)));
    Ok(StandIn::plan(
        stock,
        Arc::new(Candidates { threshold }),
        vec![input],
        true,
        false,
    ))
}

/// A filter gathers thousands of rows for a batch. Until then the heap would be empty, and no scan could skip anything.
fn passed_on_at_once(plan: Plan) -> Result<Plan> {
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        return Ok(Arc::new(filter.with_batch_size(1)?));
    }
    match plan
        .downcast_ref::<ProjectionExec>()
        .map(|projection| Arc::clone(projection.input()))
    {
        Some(input) => replace_children_if_necessary(plan, vec![passed_on_at_once(input)?]),
        None => Ok(plan),
    }
}

#[derive(Debug)]
struct Candidates {
    /// The heap's own test of whether a row beats its worst.
    threshold: PhysicalExprRef,
}

impl Candidates {
    fn among(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch_filter(batch, &self.threshold)?;
        let columns = rows.columns().iter().map(without_unused_bytes);
        batch_of(
            rows.schema_ref(),
            columns.collect::<Result<_>>()?,
            rows.num_rows(),
        )
    }
}

impl Operator for Candidates {
    fn execute(self: Arc<Self>, inputs: &[Plan], workspace: Workspace) -> Result<Rows> {
        let rows = inputs[0].execute(workspace.partition, Arc::clone(&workspace.context))?;
        let rows = rows.map(move |batch| self.among(&batch?));
        Ok(rows
            .try_filter(|batch| std::future::ready(batch.num_rows() > 0))
            .boxed())
    }
}
