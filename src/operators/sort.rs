//! DataFusion's sort, in the cases where it would fail and not spill.
//!
//! It takes and yields batches of 8,192 rows, however wide they are, so here those of wide rows are cut to a share of
//! the pool. And under a `LIMIT` it keeps the best rows in a heap that cannot spill, so here a limit that would not fit
//! becomes a whole sort. `sort_memory` sees to it that a sort finds room to spill.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::common::Result;
use datafusion::execution::async_try_stream;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryStreamExt, stream};

use super::given::GivenExec;
use super::sort_memory::SortMemory;
use super::stand_in::Operator;
use super::workspace::{Rows, Workspace, batch_of, forward, limited};
use crate::memory::{value_bytes, without_unused_bytes};
use crate::plan::Plan;

/// A smaller limit stays with DataFusion, whose heap then tells the scans which rows it no longer wants.
pub(super) const LARGE_LIMIT: usize = 10_000;
/// A heap holds about this many times the bytes of its rows.
const HEAP_OVERHEAD: usize = 4;
/// It also keeps up to 20 batches for the sake of a few rows each, and then copies those.
const STALE_BATCHES: usize = 40;

#[derive(Debug)]
pub(super) struct Sort {
    order: LexOrdering,
    limit: Option<usize>,
}

impl Sort {
    pub(super) fn of(plan: &Plan) -> Option<Arc<dyn Operator>> {
        let (order, limit) = (
            plan.downcast_ref::<SortExec>()?.expr().clone(),
            plan.fetch(),
        );
        limit
            .is_none_or(|limit| limit >= LARGE_LIMIT)
            .then(|| Arc::new(Self { order, limit }) as _)
    }
}

impl Operator for Sort {
    fn execute(self: Arc<Self>, inputs: &[Plan], workspace: Workspace) -> Result<Rows> {
        let rows = inputs[0].execute(workspace.partition, Arc::clone(&workspace.context))?;
        Ok(sorted(rows, self.order.clone(), self.limit, workspace))
    }
}

/// An operator's output `rows`, which a split has shuffled, in the order that it has promised.
pub(super) fn in_promised_order(rows: Rows, workspace: &Workspace) -> Rows {
    match workspace.output.output_ordering() {
        Some(order) => sorted(rows, order.clone(), None, workspace.clone()),
        None => rows,
    }
}

pub(super) fn sorted(
    rows: Rows,
    order: LexOrdering,
    limit: Option<usize>,
    workspace: Workspace,
) -> Rows {
    let sorted = async_try_stream(move |mut output| async move {
        let mut rows = rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        let Some(first) = rows.try_next().await? else {
            return Ok(());
        };
        let (schema, row_bytes) = (
            first.schema(),
            bytes_of(&first).div_ceil(first.num_rows()).max(1),
        );
        let most_bytes = workspace.batch_bytes();
        let rows = stream::iter([Ok(first)]).chain(rows);
        let rows = rows
            .map_ok(move |batch| stream::iter(pieces(batch, most_bytes)))
            .try_flatten();

        let heap_fits = |limit: &usize| {
            let rows = limit
                .saturating_mul(HEAP_OVERHEAD)
                .saturating_add(STALE_BATCHES * workspace.batch_size());
            workspace.budget().allows(rows.saturating_mul(row_bytes))
        };
        let (heap, pool) = (
            limit.filter(heap_fits),
            Arc::clone(workspace.context.memory_pool()),
        );
        let (memory, rows) = SortMemory::of(rows.boxed(), Arc::clone(&pool));
        // A heap never gives back what it is lent.
        let pool = if heap.is_some() { pool } else { memory };
        let sort: Plan =
            Arc::new(SortExec::new(order, GivenExec::of(schema, rows)).with_fetch(heap));
        let batch_size = (most_bytes / row_bytes).clamp(1, workspace.batch_size());
        let rows = sort.execute(0, workspace.context_with(pool, batch_size))?;
        let _account = workspace.account_for(&sort, 0);
        forward(limited(rows, limit), &mut output).await
    });
    sorted.boxed()
}

fn bytes_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(value_bytes).sum()
}

/// `batch` in pieces of about `most_bytes`. They are copies, since a slice would be charged for the whole.
fn pieces(batch: RecordBatch, most_bytes: usize) -> impl Iterator<Item = Result<RecordBatch>> {
    let (rows, count) = (
        batch.num_rows(),
        bytes_of(&batch).div_ceil(most_bytes).max(1),
    );
    let step = rows.div_ceil(count);
    (0..rows).step_by(step).map(move |start| {
        if count == 1 {
            return Ok(batch.clone());
        }
        let own = UInt64Array::from_iter_values(start as u64..rows.min(start + step) as u64);
        let columns = take_arrays(batch.columns(), &own, None)?;
        let columns = columns
            .iter()
            .map(without_unused_bytes)
            .collect::<Result<_>>()?;
        batch_of(batch.schema_ref(), columns, own.len())
    })
}
