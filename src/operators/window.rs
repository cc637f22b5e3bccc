//! Window functions, without sorting all rows.
//!
//! DataFusion sorts by the partition's keys, which are often text, and then keeps a state for each of what can be
//! millions of partitions. Here a hash table numbers the partitions, a counting sort brings each one's rows together,
//! and the functions are evaluated for some thousand rows at a time.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat, concat_batches, partition, take_arrays};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::async_try_stream;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, WindowExpr};
use futures::{StreamExt, TryStreamExt};

use super::given::GivenExec;
use super::group_table::rows_by_group;
use super::groups::Groups;
use super::parts::{Part, Splitter};
use super::sort;
use super::stand_in::Operator;
use super::window_functions::{as_total, with_results};
use super::workspace::{Held, Output, Rows, Workspace, batch_of, forward};
use crate::keys::{equal_means_identical, head_and_tail, is_repeatable};
use crate::memory::value_bytes;
use crate::plan::Plan;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Way {
    /// Each function is an aggregate of its whole partition.
    Totals,
    Hashed,
    /// DataFusion's way, but for one partition at a time, and with its memory counted.
    Sorted,
}

#[derive(Debug)]
pub(super) struct Window {
    pub(super) way: Way,
    pub(super) functions: Vec<Arc<dyn WindowExpr>>,
    pub(super) keys: Vec<PhysicalExprRef>,
    pub(super) input: SchemaRef,
    order: Vec<PhysicalSortExpr>,
    /// Whether DataFusion can evaluate the functions over sorted rows without holding a whole partition.
    can_stream: bool,
}

impl Window {
    /// `None` where DataFusion's operator streams, and its sort is needed anyway.
    pub(super) fn of(plan: &Plan, keeps_order: bool) -> Option<Self> {
        let streaming = plan.downcast_ref().map(BoundedWindowAggExec::window_expr);
        let functions = streaming.or(plan.downcast_ref().map(WindowAggExec::window_expr))?;
        let (first, child) = (functions.first()?, plan.children()[0]);
        let (keys, order, input) = (first.partition_by(), first.order_by(), child.schema());
        let type_of =
            |key: &PhysicalExprRef| key.data_type(&input).ok().filter(|_| is_repeatable(key));
        let can_hash =
            (keys.iter()).all(|key| type_of(key).is_some_and(|own| equal_means_identical(&own)));
        let can_sort =
            (order.iter()).all(|key| type_of(&key.expr).is_some_and(|own| !own.is_nested()));
        let saves_a_sort = child.is::<SortExec>() || Self::is_window(child);
        let way = if can_hash
            && functions
                .iter()
                .all(|function| as_total(function).is_some())
        {
            Way::Totals
        } else if can_hash && can_sort && saves_a_sort && !keeps_order && !keys.is_empty() {
            Way::Hashed
        } else {
            streaming.is_none().then_some(Way::Sorted)?
        };
        Some(Self {
            way,
            functions: functions.to_vec(),
            keys: keys.to_vec(),
            order: order.to_vec(),
            can_stream: streaming.is_some(),
            input,
        })
    }

    /// Whether `plan` is a window, perhaps below nodes of one input that keep its order.
    fn is_window(plan: &Plan) -> bool {
        plan.is::<BoundedWindowAggExec>()
            || plan.is::<WindowAggExec>()
            || (plan.maintains_input_order() == [true] && Self::is_window(plan.children()[0]))
    }

    /// The results for the operator's input, or else for a `part` of it.
    fn hashed(self: Arc<Self>, mut rows: Rows, part: Option<Part>, workspace: Workspace) -> Rows {
        let results = async_try_stream(move |mut output| async move {
            let budget = workspace.budget();
            let held = Held::read(&mut rows, &budget, |bytes, rows| self.cost(bytes, rows)).await?;
            if held.is_whole {
                drop(rows);
                return self.in_memory(held.batches, &workspace, &mut output).await;
            }
            if part.as_ref().is_some_and(|part| !part.can_split()) {
                drop(budget);
                let rows = held.into_rows().chain(rows).boxed();
                return forward(self.by_sorting(rows, workspace)?, &mut output).await;
            }
            let splits = part.map_or(0, |part| part.splits());
            let mut splitter = Splitter::new(&self.input, &self.keys, splits, &workspace);
            (held.batches.into_iter()).try_for_each(|batch| splitter.push(&batch))?;
            drop(budget);
            let parts = splitter.split(rows).await?;
            for part in parts.into_iter().filter(|part| !part.is_empty()) {
                let results = Arc::clone(&self).hashed(part.read(), Some(part), workspace.clone());
                forward(results, &mut output).await?;
            }
            Ok(())
        });
        results.boxed()
    }

    /// The rows are copied into one batch, in which their numbers and any offsets have 32 bits.
    fn cost(&self, bytes: usize, rows: usize) -> usize {
        let has_no_offsets = |own: &DataType| own.is_primitive() || *own == DataType::Utf8View;
        let has_offsets = !self
            .input
            .fields()
            .iter()
            .all(|field| has_no_offsets(field.data_type()));
        match rows.max(bytes * usize::from(has_offsets)) < i32::MAX as usize {
            true => 2 * bytes + 24 * rows,
            false => usize::MAX,
        }
    }

    async fn in_memory(
        &self,
        batches: Vec<RecordBatch>,
        workspace: &Workspace,
        output: &mut Output,
    ) -> Result<()> {
        let timer = workspace.time.timer();
        let (mut rows, ends) = self.by_partition(&batches)?;
        let all = joined(&self.input, batches, rows.len())?;
        timer.done();
        let (mut start, mut partitions) = (0, vec![]);
        for end in ends.into_iter().map(|end| end as usize) {
            partitions
                .push(partitions.last().map_or(0, |last: &Range<usize>| last.end)..end - start);
            if end - start < workspace.batch_size() && end < rows.len() {
                continue;
            }
            let timer = workspace.time.timer();
            let chunk = self.sorted_within(
                taken(&all, &rows[start..end])?,
                &partitions,
                &mut rows[start..end],
            )?;
            let results = with_results(&self.functions, &chunk, &partitions, workspace.schema())?;
            timer.done();
            workspace.emit(results, output).await;
            partitions.clear();
            start = end;
        }
        Ok(())
    }

    /// The numbers of all rows, with those of each partition together, and the place at which each partition ends.
    fn by_partition(&self, batches: &[RecordBatch]) -> Result<(Vec<u32>, Vec<u32>)> {
        let mut groups = Groups::try_new(&self.keys, &self.input)?;
        let mut partitions = Vec::with_capacity(batches.iter().map(RecordBatch::num_rows).sum());
        for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
            groups.intern(batch)?;
            partitions.extend(groups.of_rows.iter().map(|group| *group as u32));
        }
        let count = groups.len();
        drop(groups);
        Ok(rows_by_group(&partitions, count))
    }

    /// `chunk` with each of its `partitions` in the window's order. `order` is room for a number for each row.
    fn sorted_within(
        &self,
        chunk: RecordBatch,
        partitions: &[Range<usize>],
        order: &mut [u32],
    ) -> Result<RecordBatch> {
        if self.order.is_empty() {
            return Ok(chunk);
        }
        let keys = evaluate_expressions_to_arrays(self.order.iter().map(|key| &key.expr), &chunk)?;
        let fields = keys.iter().zip(&self.order);
        let fields = fields.map(|(values, key)| {
            SortField::new_with_options(values.data_type().clone(), key.options)
        });
        let keys = RowConverter::new(fields.collect())?.convert_columns(&keys)?;
        // The first bytes of a key compare as one number, and nearly always decide.
        let heads = keys.iter().map(|key| head_and_tail(key.data()).0);
        let mut sorted = Vec::from_iter(heads.zip(0_u32..));
        let whole = |row: u32| keys.row(row as usize);
        for partition in partitions.iter().filter(|partition| partition.len() > 1) {
            sorted[partition.clone()]
                .sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| whole(a.1).cmp(&whole(b.1))));
        }
        order
            .iter_mut()
            .zip(sorted)
            .for_each(|(place, (_, row))| *place = row);
        taken(&chunk, order)
    }

    /// For rows that cannot be split further, and so are mostly one partition.
    fn by_sorting(self: Arc<Self>, rows: Rows, workspace: Workspace) -> Result<Rows> {
        let keys = self.keys.iter().cloned().map(PhysicalSortExpr::new_default);
        let order = LexOrdering::new(keys.chain(self.order.clone()));
        let order = order.ok_or_else(|| internal_datafusion_err!("A window has no keys"))?;
        let rows = sort::sorted(rows, order.clone(), None, workspace.clone());
        if !self.can_stream {
            return Ok(self.sorted(rows, workspace));
        }
        // The sort only tells DataFusion's window the order of its input.
        let no_rows = Arc::new(EmptyExec::new(Arc::clone(&self.input)));
        let sorted = GivenExec::like(&(Arc::new(SortExec::new(order, no_rows)) as Plan));
        sorted.give(0, rows);
        let functions = self.functions.clone();
        let window =
            BoundedWindowAggExec::try_new(functions, sorted, InputOrderMode::Sorted, false)?;
        Ok(window.execute(0, Arc::clone(&workspace.context))?)
    }

    /// The results for sorted `rows`.
    fn sorted(self: Arc<Self>, mut rows: Rows, workspace: Workspace) -> Rows {
        let results = async_try_stream(move |mut output| async move {
            let (budget, mut held, mut bytes) = (workspace.budget(), vec![], 0);
            let evaluate = |whole: Vec<RecordBatch>| {
                let _timer = workspace.time.timer();
                let chunk = concat_batches(&self.input, &whole)?;
                with_results(
                    &self.functions,
                    &chunk,
                    &self.runs(&chunk)?,
                    workspace.schema(),
                )
            };
            while let Some(mut batch) = rows.try_next().await? {
                // The batch's last partition may go on in the next one.
                if let Some(last) = self.runs(&batch)?.pop().filter(|last| last.start > 0) {
                    held.push(batch.slice(0, last.start));
                    workspace
                        .emit(evaluate(std::mem::take(&mut held))?, &mut output)
                        .await;
                    (batch, bytes) = (batch.slice(last.start, last.len()), 0);
                }
                bytes += batch.columns().iter().map(value_bytes).sum::<usize>();
                budget.require(2 * bytes)?;
                held.push(batch);
            }
            workspace.emit(evaluate(held)?, &mut output).await;
            Ok(())
        });
        results.boxed()
    }

    /// The partitions of sorted `rows`.
    fn runs(&self, rows: &RecordBatch) -> Result<Vec<Range<usize>>> {
        Ok(match (rows.num_rows(), &self.keys[..]) {
            (0, _) => vec![],
            (count, []) => Vec::from_iter(Some(0..count)),
            (_, keys) => partition(&evaluate_expressions_to_arrays(keys, rows)?)?.ranges(),
        })
    }
}

impl Operator for Window {
    fn execute(self: Arc<Self>, inputs: &[Plan], workspace: Workspace) -> Result<Rows> {
        let rows = inputs[0].execute(workspace.partition, Arc::clone(&workspace.context))?;
        Ok(match self.way {
            Way::Sorted => self.sorted(rows, workspace),
            Way::Hashed | Way::Totals => self.hashed(rows, None, workspace),
        })
    }
}

/// `batches` as one. Each column is freed as soon as it is copied.
fn joined(schema: &SchemaRef, batches: Vec<RecordBatch>, rows: usize) -> Result<RecordBatch> {
    if rows == 0 {
        return Ok(RecordBatch::new_empty(Arc::clone(schema)));
    }
    let mut columns: Vec<Vec<ArrayRef>> = vec![vec![]; schema.fields().len()];
    for batch in batches {
        let pieces = columns.iter_mut().zip(batch.into_parts().1);
        pieces.for_each(|(column, piece)| column.push(piece));
    }
    let columns = columns
        .into_iter()
        .map(|pieces| concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref))));
    batch_of(schema, columns.collect::<Result<_, _>>()?, rows)
}

fn taken(batch: &RecordBatch, rows: &[u32]) -> Result<RecordBatch> {
    let columns = take_arrays(batch.columns(), &UInt32Array::from(rows.to_vec()), None)?;
    batch_of(batch.schema_ref(), columns, rows.len())
}
