//! Aggregates over whole partitions, such as `sum(x) OVER (PARTITION BY shop)`, as a grouping and a lookup.
//!
//! The first pass groups the rows and keeps them, in a file if need be. The second gives each row its group's totals.
//! So memory grows only with the groups, and the rows are split only if those do not fit.

use std::sync::Arc;

use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::async_try_stream;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::window::{AggregateWindowExpr, PlainAggregateWindowExpr};
use futures::{StreamExt, TryStreamExt, stream};

use super::calls::Call;
use super::groups::Groups;
use super::parts::{Part, PartWriter, Splitter};
use super::sort::in_promised_order;
use super::stand_in::Operator;
use super::window::Window;
use super::window_functions::as_total;
use super::workspace::{Rows, Workspace, batch_of, forward};
use crate::memory::without_spare_capacity;
use crate::plan::Plan;

#[derive(Debug)]
pub(super) struct WindowTotals {
    calls: Vec<Call>,
    keys: Vec<PhysicalExprRef>,
    input: SchemaRef,
}

impl WindowTotals {
    pub(super) fn try_new(window: &Window) -> Result<Self> {
        let call = |total: &PlainAggregateWindowExpr| {
            let function = Arc::new(total.get_aggregate_expr().clone());
            Call::try_new(function, total.filter_expr().cloned())
        };
        let calls = window.functions.iter().filter_map(as_total).map(call);
        Ok(Self {
            calls: calls.collect::<Result<_>>()?,
            keys: window.keys.clone(),
            input: Arc::clone(&window.input),
        })
    }

    /// The results for the operator's input, or else for a `part` of it.
    fn run(self: Arc<Self>, mut rows: Rows, part: Option<Part>, workspace: Workspace) -> Rows {
        let results = async_try_stream(move |mut output| async move {
            let (budget, mut groups) = (
                workspace.budget(),
                Groups::try_new(&self.keys, &self.input)?,
            );
            let mut states = self
                .calls
                .iter()
                .map(Call::accumulator)
                .collect::<Result<Vec<_>>>()?;
            let (mut held, mut buffers) = (vec![], RecordBatchMemoryCounter::new());
            let mut file = PartWriter::new(&self.input, 0, &workspace);
            let mut fits = true;
            while fits && let Some(batch) = rows.try_next().await? {
                if batch.num_rows() == 0 {
                    continue;
                }
                let _timer = workspace.time.timer();
                groups.intern(&batch)?;
                for (call, state) in self.calls.iter().zip(&mut states) {
                    let (arguments, passes) = call.inputs(&batch)?;
                    state.update_batch(
                        &arguments,
                        &groups.of_rows,
                        passes.as_ref(),
                        groups.len(),
                    )?;
                }
                let batch = without_spare_capacity(batch);
                buffers.count_batch_with_array_overhead(&batch);
                held.push(batch);
                let size =
                    groups.size() + 2 * states.iter().map(|state| state.size()).sum::<usize>();
                if !budget.allows(size + buffers.memory_usage()) {
                    held.drain(..).try_for_each(|batch| file.push(&batch))?;
                    buffers = RecordBatchMemoryCounter::new();
                    match groups.len() > 1 && part.as_ref().is_none_or(Part::can_split) {
                        true => fits = budget.allows(size),
                        false => budget.require(size)?,
                    }
                }
            }
            let (spilled, is_empty) = (file.finish()?, held.is_empty());
            let mut read = spilled.read().chain(stream::iter(held).map(Ok));
            if !fits {
                drop((groups, states, budget, spilled));
                let splits = part.as_ref().map_or(0, Part::splits);
                let splitter = Splitter::new(&self.input, &self.keys, splits, &workspace);
                let (parts, own) = (
                    splitter.split(read.chain(rows).boxed()).await?,
                    workspace.clone(),
                );
                let of_part =
                    move |part: Part| Arc::clone(&self).run(part.read(), Some(part), own.clone());
                let results = stream::iter(parts).flat_map(of_part).boxed();
                let results = match part {
                    Some(_) => results,
                    None => in_promised_order(results, &workspace),
                };
                return forward(results, &mut output).await;
            }
            if is_empty && spilled.is_empty() {
                return Ok(());
            }
            drop(rows);
            let totals = states
                .into_iter()
                .map(|mut state| state.evaluate(EmitTo::All));
            let totals = totals.collect::<Result<Vec<_>>>()?;
            while let Some(batch) = read.try_next().await? {
                let timer = workspace.time.timer();
                groups.intern(&batch)?;
                let own =
                    UInt64Array::from_iter_values(groups.of_rows.iter().map(|group| *group as u64));
                let columns = [batch.columns(), &take_arrays(&totals, &own, None)?].concat();
                timer.done();
                output
                    .emit(batch_of(workspace.schema(), columns, own.len())?)
                    .await;
            }
            Ok(())
        });
        results.boxed()
    }
}

impl Operator for WindowTotals {
    fn execute(self: Arc<Self>, inputs: &[Plan], workspace: Workspace) -> Result<Rows> {
        let rows = inputs[0].execute(workspace.partition, Arc::clone(&workspace.context))?;
        Ok(self.run(rows, None, workspace))
    }
}
