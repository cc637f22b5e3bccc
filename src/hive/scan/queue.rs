//! Hands the files that one walk finds to a scan's output partitions.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileGroup;
use datafusion::execution::TaskContext;
use futures::channel::mpsc;
use futures::future::{ready, try_join};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::early_stop::{best_first, is_large, may_tighten};
use super::spec::ScanSpec;

/// A file of this size is split among the partitions even when they have others to read.
const LARGE_FILE: u64 = 128 << 20;

/// The most pages of a walk whose files are put in order together.
const PAGES_AT_ONCE: usize = 256;

/// The queue for each partition of one `DataSourceExec` that has yet to be opened.
#[derive(Default)]
pub(super) struct Siblings(Mutex<Vec<Option<Arc<FileQueue>>>>);

impl Siblings {
    pub(super) fn join(
        &self,
        scan: &ScanSpec,
        partition: usize,
        context: &Arc<TaskContext>,
    ) -> Result<Arc<FileQueue>> {
        let partitions = scan.config.file_groups.len();
        let mut unopened = self.0.lock();
        // Opening a partition again begins another scan, rather than finding the queue empty.
        if !matches!(unopened.get(partition), Some(Some(_))) {
            let execution = &context.session_config().options().execution;
            let queue = FileQueue::start(scan, context, execution.enable_file_stream_work_stealing);
            *unopened = vec![Some(queue); partitions];
        }
        match unopened.get_mut(partition).and_then(Option::take) {
            Some(queue) => Ok(queue),
            None => internal_err!("A scan of {partitions} partitions has no partition {partition}"),
        }
    }

    /// A queue for a partition that cannot reach its siblings.
    pub(super) fn alone(scan: &ScanSpec, context: &Arc<TaskContext>) -> Result<Arc<FileQueue>> {
        Ok(FileQueue::start(scan, context, false))
    }
}

/// Dropping the queue stops its walk.
pub(super) struct FileQueue {
    shared: Arc<Shared>,
    _walk: SpawnedTask<()>,
}

struct Shared {
    state: Mutex<State>,
    /// Set when a partition first asks for a file.
    wanted: SetOnce<()>,
}

struct State {
    /// One lane that all partitions take from, or one for each.
    lanes: Vec<VecDeque<PartitionedFile>>,
    /// How many files each partition has open.
    open: Vec<usize>,
    wakers: Vec<Option<Waker>>,
    end: Option<Result<(), Arc<DataFusionError>>>,
}

impl FileQueue {
    fn start(scan: &ScanSpec, context: &Arc<TaskContext>, share_lane: bool) -> Arc<Self> {
        let partitions = scan.config.file_groups.len();
        let shared = Arc::new(Shared {
            state: Mutex::new(State {
                lanes: vec![VecDeque::new(); if share_lane { 1 } else { partitions }],
                open: vec![0; partitions],
                wakers: vec![None; partitions],
                end: None,
            }),
            wanted: SetOnce::new(),
        });
        let (scan, context, filler) = (scan.clone(), Arc::clone(context), Arc::clone(&shared));
        let walk = SpawnedTask::spawn(async move {
            // A panic in a user's function or store must not leave the readers waiting.
            let filling = AssertUnwindSafe(filler.fill(&scan, &context, share_lane));
            let end = filling.catch_unwind().await.unwrap_or_else(|_| {
                internal_err!(
                    "Choosing the files of {} panicked",
                    scan.table.layout.location
                )
            });
            filler.update(|state| state.end = Some(end.map_err(Arc::new)));
        });
        Arc::new(Self {
            shared,
            _walk: walk,
        })
    }

    /// The next file for a partition that has `open` files open. It gets a further one only if
    /// that is within its share and `has_room` agrees.
    pub(super) fn poll_next(
        &self,
        cx: &mut Context<'_>,
        partition: usize,
        open: usize,
        has_room: impl FnOnce(&PartitionedFile) -> bool,
    ) -> Poll<Result<Option<PartitionedFile>>> {
        let _ = self.shared.wanted.set(());
        let state = &mut *self.shared.state.lock();
        if let Some(Err(error)) = &state.end {
            return Poll::Ready(Err(DataFusionError::Shared(Arc::clone(error))));
        }
        state.open[partition] = open;
        let unfinished = state
            .lanes
            .iter()
            .map(VecDeque::len)
            .chain(state.open.iter().copied());
        let within_share = open * state.open.len() < unfinished.sum();
        let lane = partition % state.lanes.len();
        match state.lanes[lane].front() {
            Some(file) if open == 0 || (within_share && has_room(file)) => {
                state.open[partition] += 1;
                Poll::Ready(Ok(state.lanes[lane].pop_front()))
            }
            None if state.end.is_some() => Poll::Ready(Ok(None)),
            _ => {
                state.wakers[partition] = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl Shared {
    async fn fill(
        &self,
        scan: &ScanSpec,
        context: &Arc<TaskContext>,
        share_lane: bool,
    ) -> Result<()> {
        let pages = scan.select(context, self.wanted.wait().map(drop)).await?;
        // The walk never pauses, since its requests hold connections that others may wait for.
        let (sender, receiver) = mpsc::unbounded();
        let walking = pages.try_for_each(move |page| {
            let _ = sender.unbounded_send(page);
            ready(Ok(()))
        });
        try_join(walking, self.enqueue(receiver, scan, context, share_lane))
            .await
            .map(drop)
    }

    async fn enqueue(
        &self,
        pages: mpsc::UnboundedReceiver<Vec<PartitionedFile>>,
        scan: &ScanSpec,
        context: &Arc<TaskContext>,
        share_lane: bool,
    ) -> Result<()> {
        let partitions = scan.config.file_groups.len();
        let (mut pages, mut found) = (
            pages
                .ready_chunks(PAGES_AT_ONCE)
                .map(|pages| pages.concat()),
            0,
        );
        while let Some(mut page) = pages.next().await {
            if scan.has_wanted_order && page.len() > 1 && page.iter().any(is_large) {
                self.wanted.wait().await;
                if may_tighten(&scan.config) {
                    page = best_first(scan, page, context).await?;
                }
            }
            found += page.len();
            // With a lane each, a file's fate must not depend on the order of the listing.
            let too_few = share_lane && found < partitions;
            let mut pieces = Vec::with_capacity(page.len());
            for file in page {
                if partitions > 1 && (too_few || file.object_meta.size >= LARGE_FILE) {
                    pieces.extend(split(scan, file, context)?);
                } else {
                    pieces.push(file);
                }
            }
            self.update(|state| {
                for piece in pieces {
                    let lane = lane_of(&piece, state.lanes.len());
                    state.lanes[lane].push_back(piece);
                }
            });
        }
        Ok(())
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let wakers: Vec<_> = {
            let mut state = self.state.lock();
            change(&mut state);
            state.wakers.iter_mut().filter_map(Option::take).collect()
        };
        wakers.into_iter().for_each(Waker::wake);
    }
}

fn lane_of(file: &PartitionedFile, lanes: usize) -> usize {
    if lanes == 1 {
        return 0;
    }
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    hasher.hash_one((file.path(), &file.range)) as usize % lanes
}

/// Byte ranges of `file`, where its format and the settings allow them.
fn split(
    scan: &ScanSpec,
    file: PartitionedFile,
    context: &TaskContext,
) -> Result<Vec<PartitionedFile>> {
    let optimizer = &context.session_config().options().optimizer;
    if !optimizer.repartition_file_scans {
        return Ok(vec![file]);
    }
    let mut config = scan.config.clone();
    config.file_groups = vec![FileGroup::new(vec![file])];
    let partitions = scan.config.file_groups.len();
    let split = (config.file_source).repartitioned(
        partitions,
        optimizer.repartition_file_min_size,
        None,
        &config,
    )?;
    let groups = split.unwrap_or(config).file_groups;
    Ok(groups.into_iter().flat_map(FileGroup::into_inner).collect())
}
