//! A hash join that reads its build side first, and only then decides how to run.
//!
//! If all of that side fits, DataFusion's join runs as it was planned, with its dynamic filter. Otherwise both sides
//! are split into files. That filter waits for the hash tables of all partitions, so one shared future builds them all.
//! After it no partition waits for another, whose reader may never be asked for rows.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, JoinType, Result, internal_datafusion_err};
use datafusion::execution::{TaskContext, async_try_stream};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{BoxFuture, Shared, select, try_join_all};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::given::GivenExec;
use super::join_parts::{PartJoin, build_cost};
use super::parts::Part;
use super::sort::in_promised_order;
use super::stand_in::Operator;
use super::workspace::{Budget, Held, Rows, Workspace, forward, limited};
use crate::keys::is_repeatable;
use crate::plan::Plan;

type SharedBuild = Shared<BoxFuture<'static, Result<Arc<Build>, Arc<DataFusionError>>>>;

/// The build side, and one partition of DataFusion's join if that side fits.
type Ticket = (SharedBuild, oneshot::Receiver<Built>);

/// One partition of DataFusion's join, which has its hash table and waits for its probe side.
struct Built {
    probe: oneshot::Sender<Rows>,
    rows: Rows,
}

pub(super) struct Join {
    stock: Arc<HashJoinExec>,
    /// For each partition that has yet to be executed. The build side is freed when the last of them ends.
    unexecuted: Mutex<Vec<Option<Ticket>>>,
}

enum Build {
    Held {
        join: Plan,
        probe: Arc<GivenExec>,
        _budgets: Vec<Budget>,
    },
    Split {
        /// The parts of each of the build side's partitions.
        parts: Vec<Vec<Part>>,
        /// The parts of the probe side's partitions that have ended.
        probed: Mutex<Vec<Vec<Part>>>,
    },
}

/// One partition of the build side.
enum Side {
    Held(Held, Budget),
    Split(Vec<Part>),
}

impl Join {
    /// A split evaluates the keys before the join does, so they must give the same values twice.
    pub(super) fn of(plan: &Plan) -> Option<Arc<dyn Operator>> {
        let stock = plan.downcast_ref::<HashJoinExec>()?;
        let mut keys = stock.on().iter().flat_map(|(left, right)| [left, right]);
        keys.all(is_repeatable).then_some(())?;
        Some(Self::around(Arc::new(stock.builder().build().ok()?)))
    }

    fn around(stock: Arc<HashJoinExec>) -> Arc<dyn Operator> {
        let unexecuted = Mutex::default();
        Arc::new(Self { stock, unexecuted })
    }

    /// Executing a partition again begins another run.
    fn build_for(&self, inputs: &[Plan], workspace: &Workspace) -> Result<Ticket> {
        let mut unexecuted = self.unexecuted.lock();
        if !matches!(unexecuted.get(workspace.partition), Some(Some(_))) {
            let streams = (0..partitions_of(&inputs[0])).map(|partition| {
                Ok(inputs[0].execute(partition, Arc::clone(&workspace.context))? as Rows)
            });
            let build = Build::read(
                Arc::clone(&self.stock),
                streams.collect::<Result<_>>()?,
                [&inputs[0], &inputs[1]].map(GivenExec::like),
                workspace.clone(),
            );
            let channels = (0..partitions_of(&inputs[1])).map(|_| oneshot::channel());
            let (senders, receivers): (Vec<_>, Vec<_>) = channels.unzip();
            let workspace = workspace.clone();
            let build = async move {
                let build = build.await?;
                if let Build::Held { join, probe, .. } = &build {
                    let context = workspace.uncounted();
                    let built = (0..senders.len())
                        .map(|partition| spawned(Built::new(join, probe, partition, &context)));
                    let built = try_join_all(Vec::from_iter(built)).await?;
                    for (sender, built) in senders.into_iter().zip(built) {
                        let _ = sender.send(built);
                    }
                }
                Ok(Arc::new(build))
            };
            let build = build.map_err(Arc::new).boxed().shared();
            *unexecuted = Vec::from_iter(
                receivers
                    .into_iter()
                    .map(|rows| Some((build.clone(), rows))),
            );
        }
        let build = unexecuted
            .get_mut(workspace.partition)
            .and_then(Option::take);
        build.ok_or_else(|| internal_datafusion_err!("A join has no such partition"))
    }

    /// The parts of both sides that this partition is to join, once it has split its `probe` side.
    fn share_of(
        &self,
        (parts, probed): (&[Vec<Part>], &Mutex<Vec<Vec<Part>>>),
        probe: Vec<Part>,
        workspace: &Workspace,
    ) -> [Vec<Part>; 2] {
        use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
        if self.stock.mode == PartitionMode::Partitioned {
            return [parts[workspace.partition].clone(), probe];
        }
        if !matches!(
            self.stock.join_type,
            Full | Left | LeftAnti | LeftMark | LeftSemi
        ) {
            return [parts[0].clone(), probe];
        }
        // The fate of a build row depends on every partition's probe rows, so the last to end joins them all.
        let mut probed = probed.lock();
        probed.push(probe);
        if probed.len() < workspace.output.partitioning.partition_count() {
            return [vec![], vec![]];
        }
        let all = probed.drain(..).reduce(|mut all, own| {
            all.iter_mut().zip(own).for_each(|(all, own)| all.add(own));
            all
        });
        [parts[0].clone(), all.unwrap_or_default()]
    }
}

impl Operator for Join {
    fn execute(self: Arc<Self>, inputs: &[Plan], workspace: Workspace) -> Result<Rows> {
        let ((build, joined), partition) =
            (self.build_for(inputs, &workspace)?, workspace.partition);
        let probe_rows = inputs[1].execute(partition, Arc::clone(&workspace.context))?;
        let rows = async_try_stream(move |mut output| async move {
            let build = build.await.map_err(DataFusionError::Shared)?;
            let split = match build.as_ref() {
                Build::Held { join, .. } => {
                    let Built { probe, rows } = joined.await.map_err(lost)?;
                    // A join with an empty hash table may have ended already.
                    drop(probe.send(probe_rows));
                    let _account = workspace.account_for(join, partition);
                    return forward(rows, &mut output).await;
                }
                Build::Split { parts, probed } => (&parts[..], probed),
            };
            let join = PartJoin::new(&self.stock, &workspace);
            let probe = join.splitter(1).split(probe_rows).await?;
            let parts = self.share_of(split, probe, &workspace);
            drop(build);
            let rows = in_promised_order(join.of_all(parts), &workspace);
            forward(limited(rows, self.stock.fetch()), &mut output).await
        });
        Ok(rows.boxed())
    }

    fn renewed(&self) -> Option<Arc<dyn Operator>> {
        Some(Self::around(Arc::clone(&self.stock)))
    }
}

impl Build {
    /// Reads all `streams` concurrently, since a shuffle below them may wait for any.
    async fn read(
        stock: Arc<HashJoinExec>,
        streams: Vec<Rows>,
        [build, probe]: [Arc<GivenExec>; 2],
        workspace: Workspace,
    ) -> Result<Self> {
        let is_alone = streams.len() == 1;
        let sides = streams.into_iter().map(|rows| {
            let side = Side::read(rows, Arc::clone(&stock), workspace.clone());
            async move {
                if is_alone {
                    return side.await;
                }
                spawned(side).await
            }
        });
        let sides = try_join_all(Vec::from_iter(sides)).await?;
        let fits = sides.iter().all(|side| matches!(side, Side::Held(..)));
        let (mut parts, mut budgets) = (vec![], vec![]);
        for (partition, side) in sides.into_iter().enumerate() {
            match side {
                Side::Held(held, budget) if fits => {
                    build.give(partition, held.into_rows());
                    budgets.push(budget);
                }
                Side::Held(held, _) => {
                    let splitter = PartJoin::new(&stock, &workspace).splitter(0);
                    parts.push(splitter.split(held.into_rows()).await?);
                }
                Side::Split(own) => parts.push(own),
            }
        }
        if !fits {
            let probed = Mutex::default();
            return Ok(Self::Split { parts, probed });
        }
        let inputs = vec![build as Plan, Arc::clone(&probe) as Plan];
        Ok(Self::Held {
            join: stock
                .builder()
                .reset_state()
                .with_new_children(inputs)?
                .build_exec()?,
            probe,
            _budgets: budgets,
        })
    }
}

impl Built {
    /// Runs one `partition` of the `join` until it asks for its `probe` side, or ends without.
    fn new(
        join: &Plan,
        probe: &GivenExec,
        partition: usize,
        context: &Arc<TaskContext>,
    ) -> impl Future<Output = Result<Self>> + use<> {
        let ((ask, asked), (sender, given)) = (oneshot::channel(), oneshot::channel::<Rows>());
        let awaited = stream::once(async move {
            let _ = ask.send(());
            given.await.map_err(lost)
        });
        probe.give(partition, awaited.try_flatten().boxed());
        let rows = join.execute(partition, Arc::clone(context));
        async move {
            let mut rows = rows?.peekable();
            select(pin!(Pin::new(&mut rows).peek()), asked).await;
            Ok(Self {
                probe: sender,
                rows: rows.boxed(),
            })
        }
    }
}

impl Side {
    async fn read(mut rows: Rows, stock: Arc<HashJoinExec>, workspace: Workspace) -> Result<Self> {
        let budget = workspace.budget();
        let held = Held::read(&mut rows, &budget, build_cost).await?;
        if held.is_whole {
            return Ok(Self::Held(held, budget));
        }
        let mut splitter = PartJoin::new(&stock, &workspace).splitter(0);
        (held.batches.into_iter()).try_for_each(|batch| splitter.push(&batch))?;
        drop(budget);
        splitter.split(rows).await.map(Self::Split)
    }
}

async fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let joined = SpawnedTask::spawn(work).join_unwind().await;
    joined.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
}

fn lost(_: oneshot::error::RecvError) -> DataFusionError {
    internal_datafusion_err!("A join lost its rows")
}

fn partitions_of(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}

impl fmt::Debug for Join {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Join")
    }
}
