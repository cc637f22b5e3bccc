//! A stage of `GROUP BY`.
//!
//! The first stage never spills. It passes its groups on whenever that is cheaper than holding them. The last stage
//! splits its groups' states into files when they pass its budget, and then merges each part by itself.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::async_try_stream;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateMode, AggregateOutputMode, GroupClusteringMode,
};
use datafusion::physical_plan::repartition::RepartitionExec;
use futures::{StreamExt, TryStreamExt};

use super::calls::{Accumulator, Call};
use super::groups::Groups;
use super::parts::{Part, Splitter};
use super::stand_in::Operator;
use super::workspace::{Output, Rows, Workspace, batch_of, forward, slices};
use crate::keys::column;
use crate::memory::{value_bytes, without_unused_bytes};
use crate::plan::Plan;

/// A first stage with this many groups still works in the processor's caches. It then judges whether to hold more.
const CACHED_GROUPS: usize = 100_000;
const MOST_PARTIAL_GROUPS: usize = 1_500_000;
/// With this many rows for each group, rows of a key come together, and a small table finds them as well as a large one.
const CLUSTERED: f64 = 3.0;
/// With fewer rows than this for each group, the first stage saves too little.
const SCATTERED: f64 = 1.25;

#[derive(Debug)]
pub(super) struct Aggregate {
    mode: AggregateMode,
    calls: Vec<Call>,
    input: Input,
    spilled: Input,
}

/// What the rows of a stream hold.
#[derive(Debug)]
struct Input {
    schema: SchemaRef,
    keys: Vec<PhysicalExprRef>,
    /// Whether the keys are followed by the states of all calls. If not, the calls read their arguments.
    has_states: bool,
}

impl Aggregate {
    /// `None` where DataFusion does better: it streams sorted groups, and stops early under a limit.
    pub(super) fn of(plan: &Plan) -> Result<Option<Arc<dyn Operator>>> {
        let is_plain = |stock: &&AggregateExec| {
            !stock.group_expr().is_empty()
                && !stock.group_expr().has_grouping_set()
                && stock.limit_options().is_none()
                && *stock.mode() != AggregateMode::PartialReduce
                && *stock.group_clustering_mode() == GroupClusteringMode::None
        };
        let Some(stock) = plan.downcast_ref().filter(is_plain) else {
            return Ok(None);
        };
        let calls = stock.aggr_expr().iter().zip(stock.filter_expr());
        let calls = calls.map(|(call, filter)| Call::try_new(Arc::clone(call), filter.clone()));
        let calls = calls.collect::<Result<Vec<_>>>()?;
        let (keys, output) = (stock.group_expr().input_exprs(), plan.schema());
        let states = calls.iter().flat_map(|call| &call.state);
        let fields = output.fields()[..keys.len()].iter().chain(states);
        let fields = fields.map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let states = Arc::new(Schema::new(Vec::from_iter(fields)));
        Ok(Some(Arc::new(Self {
            mode: *stock.mode(),
            spilled: Input {
                keys: (0..keys.len()).map(|at| column(&states, at)).collect(),
                schema: states,
                has_states: true,
            },
            input: Input {
                schema: stock.input().schema(),
                keys,
                has_states: stock.mode().input_mode() == AggregateInputMode::Partial,
            },
            calls,
        })))
    }

    async fn first_stage(
        &self,
        mut rows: Rows,
        workspace: Workspace,
        output: &mut Output,
    ) -> Result<()> {
        let (budget, schema) = (workspace.budget(), workspace.schema());
        let mut totals = Totals::try_new(&self.calls, &self.input)?;
        let (mut count, mut most_groups, mut is_useless) = (0, CACHED_GROUPS, false);
        while let Some(batch) = rows.try_next().await? {
            let timer = workspace.time.timer();
            if is_useless {
                let states = totals.states_of_rows(&batch, schema)?;
                timer.done();
                output.emit(states).await;
                continue;
            }
            totals.add(&batch)?;
            timer.done();
            count += batch.num_rows();
            let rows_per_group = count as f64 / totals.groups.len() as f64;
            if totals.groups.len() >= most_groups
                && (SCATTERED..CLUSTERED).contains(&rows_per_group)
            {
                most_groups = MOST_PARTIAL_GROUPS;
            }
            let is_full = totals.groups.len() >= most_groups;
            if is_full || !budget.allows(totals.size()) {
                is_useless = is_full
                    && rows_per_group < SCATTERED
                    && !self.calls.iter().any(Call::has_large_state);
                workspace.emit(totals.take(schema, false)?, output).await;
                budget.free();
                count = 0;
            }
        }
        drop(rows);
        workspace.emit(totals.take(schema, false)?, output).await;
        Ok(())
    }

    /// Groups the operator's input, or else a `part` of the states that an earlier call has spilled.
    fn last_stage(
        self: Arc<Self>,
        mut rows: Rows,
        part: Option<Part>,
        workspace: Workspace,
    ) -> Rows {
        let groups = async_try_stream(move |mut output| async move {
            let input = part.as_ref().map_or(&self.input, |_| &self.spilled);
            let (budget, mut totals) = (workspace.budget(), Totals::try_new(&self.calls, input)?);
            let mut splitter = None;
            let mut spill = |totals: &mut Totals| {
                let (Input { schema, keys, .. }, splits) =
                    (&self.spilled, part.as_ref().map_or(0, Part::splits));
                let splitter =
                    splitter.get_or_insert_with(|| Splitter::new(schema, keys, splits, &workspace));
                let mut states = slices(totals.take(schema, false)?, 4 * workspace.batch_size());
                states.try_for_each(|states| splitter.push(&states))
            };
            let mut has_spilled = false;
            while let Some(batch) = rows.try_next().await? {
                for batch in by_bytes(batch, &workspace) {
                    let timer = workspace.time.timer();
                    totals.add(&batch)?;
                    timer.done();
                    if !part.as_ref().is_none_or(Part::can_split) {
                        budget.require(totals.size())?;
                    } else if !budget.allows(totals.size()) {
                        spill(&mut totals)?;
                        budget.free();
                        has_spilled = true;
                    }
                }
            }
            drop(rows);
            if has_spilled {
                spill(&mut totals)?;
                budget.free();
            }
            let Some(splitter) = splitter else {
                let timer = workspace.time.timer();
                let results = totals.take(workspace.schema(), true)?;
                timer.done();
                workspace.emit(results, &mut output).await;
                return Ok(());
            };
            drop(part);
            for part in splitter
                .finish()?
                .into_iter()
                .filter(|part| !part.is_empty())
            {
                let groups =
                    Arc::clone(&self).last_stage(part.read(), Some(part), workspace.clone());
                forward(groups, &mut output).await?;
            }
            Ok(())
        });
        groups.boxed()
    }
}

/// The `input` of a `stock` node. A shuffle gathers thousands of rows for a batch and counts none of them, so it would
/// hold all the states of a few large groups. Here it passes each batch of states on as it comes.
pub(super) fn without_gathering(stock: &Plan, input: Plan) -> Result<Plan> {
    let has_lists = input
        .schema()
        .fields()
        .iter()
        .any(|field| field.data_type().is_nested());
    match (
        stock.downcast_ref::<AggregateExec>(),
        input.downcast_ref::<RepartitionExec>(),
    ) {
        (Some(stage), Some(shuffle))
            if has_lists && stage.mode().input_mode() == AggregateInputMode::Partial =>
        {
            Ok(Arc::new(shuffle.clone().with_batch_size(1)?))
        }
        _ => Ok(input),
    }
}

/// The `rows` in batches of about the usual number of bytes, which for large states is few rows.
fn by_bytes(rows: RecordBatch, workspace: &Workspace) -> impl Iterator<Item = RecordBatch> + use<> {
    let lists = rows
        .columns()
        .iter()
        .filter(|column| column.data_type().is_nested());
    let batches = lists
        .map(value_bytes)
        .sum::<usize>()
        .div_ceil(workspace.batch_bytes());
    let size = rows.num_rows() / batches.max(1);
    slices(rows, size.max(1))
}

impl Operator for Aggregate {
    fn execute(self: Arc<Self>, inputs: &[Plan], workspace: Workspace) -> Result<Rows> {
        let rows = inputs[0].execute(workspace.partition, Arc::clone(&workspace.context))?;
        Ok(match self.mode.output_mode() {
            AggregateOutputMode::Final => self.last_stage(rows, None, workspace),
            AggregateOutputMode::Partial => async_try_stream(move |mut output| async move {
                self.first_stage(rows, workspace, &mut output).await
            })
            .boxed(),
        })
    }
}

/// Some groups, and the state of each call for them.
struct Totals<'a> {
    calls: &'a [Call],
    input: &'a Input,
    groups: Groups,
    accumulators: Vec<Accumulator>,
}

impl<'a> Totals<'a> {
    fn try_new(calls: &'a [Call], input: &'a Input) -> Result<Self> {
        Ok(Self {
            groups: Groups::try_new(&input.keys, &input.schema)?,
            accumulators: calls.iter().map(Call::accumulator).collect::<Result<_>>()?,
            calls,
            input,
        })
    }

    /// Values that are kept are copied once more when they are taken out.
    fn size(&self) -> usize {
        let states = self.calls.iter().zip(&self.accumulators);
        let states = states.map(|(call, state)| state.size() << u8::from(call.has_large_state()));
        self.groups.size() + states.sum::<usize>()
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.groups.intern(batch)?;
        let (groups, count) = (&self.groups.of_rows, self.groups.len());
        let mut first_column = self.input.keys.len();
        for (call, accumulator) in self.calls.iter().zip(&mut self.accumulators) {
            if self.input.has_states {
                let states = &batch.columns()[first_column..][..call.state.len()];
                accumulator.merge_batch(states, groups, count)?;
                first_column += states.len();
            } else {
                let (arguments, passes) = call.inputs(batch)?;
                accumulator.update_batch(&arguments, groups, passes.as_ref(), count)?;
            }
        }
        Ok(())
    }

    /// Empties it, and returns each group's keys with its results if it `is_final`, or else with its states.
    fn take(&mut self, schema: &SchemaRef, is_final: bool) -> Result<RecordBatch> {
        let count = self.groups.len();
        if count == 0 {
            return Ok(RecordBatch::new_empty(Arc::clone(schema)));
        }
        let full = std::mem::replace(self, Self::try_new(self.calls, self.input)?);
        let mut columns = full.groups.into_keys()?;
        for mut accumulator in full.accumulators {
            match is_final {
                true => columns.push(accumulator.evaluate(EmitTo::All)?),
                false => columns.extend(accumulator.state(EmitTo::All)?),
            }
        }
        // An accumulator of one group copies its texts to a block of its own. Each slice of the joined array would then
        // copy a list of all those blocks, which takes quadratic time.
        for column in &mut columns[self.input.keys.len()..] {
            *column = without_unused_bytes(column)?;
        }
        batch_of(schema, columns, count)
    }

    /// Each row of `batch` as a group of its own.
    fn states_of_rows(&self, batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let mut columns = evaluate_expressions_to_arrays(&self.input.keys, batch)?;
        for (call, accumulator) in self.calls.iter().zip(&self.accumulators) {
            let (arguments, passes) = call.inputs(batch)?;
            columns.extend(accumulator.convert_to_state(&arguments, passes.as_ref())?);
        }
        batch_of(schema, columns, batch.num_rows())
    }
}
