//! Joins the parts into which both sides of a hash join were split, each with DataFusion's join.
//!
//! A part whose build side is still too large is split again. That cannot help if one key has all its rows. One side
//! is then read in chunks that fit, and each chunk is joined with all of the other side. This is right as long as the
//! other side's rows are yielded only in pairs: a left join takes chunks of its left side, and a right join of its right.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{JoinType, Result};
use datafusion::execution::async_try_stream;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use futures::{StreamExt, TryStreamExt, stream};

use super::given::GivenExec;
use super::parts::{Part, Splitter};
use super::workspace::{Held, Output, Rows, Workspace, batch_of, forward};

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// DataFusion copies the build side into one batch, and its table takes about 40 bytes for a row.
pub(super) fn build_cost(bytes: usize, rows: usize) -> usize {
    bytes + bytes / 2 + 40 * rows
}

#[derive(Clone)]
pub(super) struct PartJoin {
    stock: Arc<HashJoinExec>,
    workspace: Workspace,
    /// What each side is split by.
    keys: [Vec<PhysicalExprRef>; 2],
    /// The side from which the tables are built.
    build: usize,
    /// `x NOT IN (…)` depends on whether the whole subquery has a NULL, or any row at all. So every part also gets this
    /// row of the subquery, which has a NULL if any does.
    witness: Option<RecordBatch>,
}

impl PartJoin {
    pub(super) fn new(stock: &Arc<HashJoinExec>, workspace: &Workspace) -> Self {
        // In any other `NOT IN`, a NULL among the values can concern every row with the same correlation keys.
        let skipped = match stock.null_aware && !is_plain_not_in(stock) {
            true => stock.null_aware_value_keys.max(1),
            false => 0,
        };
        let (left, right) = stock.on().iter().skip(skipped).cloned().unzip();
        Self {
            stock: Arc::clone(stock),
            workspace: workspace.clone(),
            keys: [left, right],
            // The subquery of a `NOT IN` is always the probe side here.
            build: usize::from(stock.null_aware && stock.join_type == JoinType::RightAnti),
            witness: None,
        }
    }

    /// For the first split of one `side`.
    pub(super) fn splitter(&self, side: usize) -> Splitter {
        Splitter::new(&self.schema_of(side), &self.keys[side], 0, &self.workspace)
    }

    /// The join of the left side's parts with the right side's.
    pub(super) fn of_all(mut self, parts: [Vec<Part>; 2]) -> Rows {
        let rows = async_try_stream(move |mut output| async move {
            if is_plain_not_in(&self.stock) && self.witness.is_none() {
                self.witness = self.find_witness(&parts[1 - self.build]).await?;
            }
            let [left, right] = parts;
            for pair in left.into_iter().zip(right) {
                self.of_pair(pair.into(), &mut output).await?;
            }
            Ok(())
        });
        rows.boxed()
    }

    async fn of_pair(&self, parts: [Part; 2], output: &mut Output) -> Result<()> {
        use JoinType::{Full, Left, Right, RightAnti, RightMark, RightSemi};
        let kind = self.stock.join_type;
        let drops_unmatched = <[bool; 2]>::from(kind.on_lr_is_preserved());
        let yields = |side: usize| !parts[side].is_empty() && !drops_unmatched[side];
        if parts.iter().any(Part::is_empty) && !yields(LEFT) && !yields(RIGHT) {
            return Ok(());
        }
        let budget = self.workspace.budget();
        let held = Held::read(&mut parts[self.build].read(), &budget, build_cost).await?;
        if held.is_whole {
            let rows = self.join(kind, self.build, held, &parts[1 - self.build])?;
            return forward(rows, output).await;
        }
        drop((held, budget));
        if parts[self.build].can_split() {
            let left = parts[LEFT].split(&self.keys[LEFT], &self.workspace).await?;
            let right = parts[RIGHT]
                .split(&self.keys[RIGHT], &self.workspace)
                .await?;
            drop(parts);
            return forward(self.clone().of_all([left, right]), output).await;
        }
        let passes = match kind {
            Full => vec![(Left, LEFT), (RightAnti, RIGHT)],
            Right | RightAnti | RightMark | RightSemi => vec![(kind, RIGHT)],
            _ => vec![(kind, LEFT)],
        };
        for (kind, side) in passes {
            let (budget, mut rows, mut has_ended) =
                (self.workspace.budget(), parts[side].read(), false);
            while !has_ended {
                let chunk = Held::read(&mut rows, &budget, build_cost).await?;
                has_ended = chunk.is_whole;
                if !chunk.batches.is_empty() {
                    forward(self.join(kind, side, chunk, &parts[1 - side])?, output).await?;
                }
            }
        }
        Ok(())
    }

    /// DataFusion's join of this `kind`, with its table built from the `held` rows of one `side`.
    fn join(&self, kind: JoinType, side: usize, held: Held, other: &Part) -> Result<Rows> {
        let stock = Arc::clone(&self.stock);
        let other = stream::iter(self.witness.clone().map(Ok)).chain(other.read());
        let mut inputs = [
            GivenExec::of(self.schema_of(side), held.into_rows()),
            GivenExec::of(self.schema_of(1 - side), other.boxed()),
        ];
        inputs.swap(LEFT, side);
        let [left, right] = inputs;
        // The second pass of a full join finds the unmatched right rows, which are padded afterwards.
        let is_unpadded = kind == JoinType::RightAnti && stock.join_type == JoinType::Full;
        let join = HashJoinExecBuilder::new(left, right, stock.on().to_vec(), kind)
            .with_filter(stock.filter().cloned())
            .with_projection_ref(stock.projection.clone().filter(|_| !is_unpadded))
            .with_null_equality(stock.null_equality)
            .with_null_aware(stock.null_aware)
            .with_null_aware_value_keys(stock.null_aware_value_keys)
            .with_partition_mode(PartitionMode::CollectLeft)
            .build()?;
        let join = match side {
            LEFT => Arc::new(join),
            _ => join.swap_inputs(PartitionMode::CollectLeft)?,
        };
        let schema = Arc::clone(self.workspace.schema());
        let rows = join
            .execute(0, self.workspace.uncounted())?
            .map(move |batch| {
                let (_, mut columns, count) = batch?.into_parts();
                if is_unpadded {
                    let left = stock.left.schema();
                    let nulls = left
                        .fields()
                        .iter()
                        .map(|field| new_null_array(field.data_type(), count));
                    columns.splice(0..0, nulls);
                    if let Some(kept) = &stock.projection {
                        columns = kept.iter().map(|at| Arc::clone(&columns[*at])).collect();
                    }
                }
                batch_of(&schema, columns, count)
            });
        Ok(rows.boxed())
    }

    async fn find_witness(&self, subquery: &[Part]) -> Result<Option<RecordBatch>> {
        let mut any = None;
        for part in subquery {
            let mut rows = part.read();
            while let Some(batch) = rows.try_next().await? {
                let values = self.keys[1 - self.build][0].evaluate(&batch)?;
                let nulls = values.into_array(batch.num_rows())?.logical_nulls();
                if let Some(row) = nulls.iter().flatten().position(|is_valid| !is_valid) {
                    return Ok(Some(batch.slice(row, 1)));
                }
                any.get_or_insert_with(|| batch.slice(0, 1));
            }
        }
        Ok(any)
    }

    fn schema_of(&self, side: usize) -> SchemaRef {
        [&self.stock.left, &self.stock.right][side].schema()
    }
}

/// Whether it is a `NOT IN` of one value, without a correlation.
fn is_plain_not_in(join: &HashJoinExec) -> bool {
    join.null_aware && join.on().len() == 1 && join.filter().is_none()
}
