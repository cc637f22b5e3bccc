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
use futures::future::{ready, try_join3};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use super::early_stop::{
    is_large, may_tighten, narrowed, pays_to_read_footers_first, put_extremes_first, with_bounds,
};
use super::prefetch::prefetched;
use super::spec::ScanSpec;
use crate::format::counts_rows;
use crate::keys::Sieve;
use crate::settings::DppOptions;

/// A file of this size is split among the partitions even when they have others to read.
const LARGE_FILE: u64 = 128 << 20;

/// A reader fetches one row group after another. So a remote Parquet file of twice this size is cut into pieces of
/// this size, which are fetched concurrently.
const REMOTE_PIECE: u64 = 16 << 20;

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

    /// A queue for an output partition that is run without the others, and so takes only its own share
    /// of the files.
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
    starved: Notify,
    /// One for each of the scan's row filters.
    sieves: Vec<Arc<Sieve>>,
}

struct State {
    /// One lane that all partitions take from, or one for each.
    lanes: Vec<VecDeque<PartitionedFile>>,
    /// How many files each partition has open.
    open: Vec<usize>,
    wakers: Vec<Option<Waker>>,
    /// Whether any file has been read to its end. Until one has, the first files may be all that the
    /// query needs.
    has_finished_a_file: bool,
    /// Whether a partition has found its lane empty since files were last added.
    is_starved: bool,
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
                has_finished_a_file: false,
                is_starved: false,
                end: None,
            }),
            wanted: SetOnce::new(),
            starved: Notify::new(),
            sieves: Vec::from_iter(scan.pruning.row_filters.iter().map(|_| Arc::default())),
        });
        let (scan, context, filler) = (scan.clone(), Arc::clone(context), Arc::clone(&shared));
        let walk = SpawnedTask::spawn(async move {
            // A panic in a user's function or store must not leave the readers waiting.
            let filling = AssertUnwindSafe(filler.fill(&scan, &context, share_lane));
            let end = filling.catch_unwind().await.unwrap_or_else(|_| {
                internal_err!("Choosing the files of {} panicked", scan.table().location)
            });
            filler.update(|state| state.end = Some(end.map_err(Arc::new)));
        });
        Arc::new(Self {
            shared,
            _walk: walk,
        })
    }

    pub(super) fn sieves(&self) -> &[Arc<Sieve>] {
        &self.shared.sieves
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
        state.has_finished_a_file |= open < state.open[partition];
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
            next => {
                if next.is_none() && (open == 0 || state.has_finished_a_file) {
                    state.is_starved = true;
                    self.shared.starved.notify_one();
                }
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
        let pages = scan
            .select(context, &self.sieves, self.wanted.wait().map(drop))
            .await?;
        // Neither the walk nor the prefetching ever pauses, since their requests hold connections
        // that others may wait for.
        let (walked, to_prefetch) = mpsc::unbounded();
        let walking = pages.try_for_each(move |page| {
            let _ = walked.unbounded_send(page);
            ready(Ok(()))
        });
        let (fetched, to_enqueue) = mpsc::unbounded();
        let fetching =
            prefetched(to_prefetch, scan, context, &self.wanted)?.for_each(move |page| {
                let _ = fetched.unbounded_send(page);
                ready(())
            });
        let queueing = self.enqueue(to_enqueue, scan, context, share_lane);
        try_join3(walking, fetching.map(Ok), queueing)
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
        let mut pages = pages
            .ready_chunks(PAGES_AT_ONCE)
            .map(|pages| pages.concat());
        let concurrency = DppOptions::of(context.session_config().options()).read_concurrency;
        let mut found = 0;
        while let Some(mut page) = pages.next().await {
            let first_files = partitions.saturating_sub(found).min(page.len());
            found += page.len();
            // With a lane each, a file's fate must not depend on the order of the listing.
            let too_few = share_lane && found < partitions;
            let push = |files| self.push(files, too_few, scan, context);
            if scan.skips_row_groups() && page.iter().any(is_large) {
                // A round at a time, since the query may end early, and footers may leave the cache.
                for (number, round) in page.chunks(concurrency.max(1)).enumerate() {
                    if number > 0 {
                        self.until_starved().await;
                    }
                    push(narrowed(scan, round.to_vec(), context).await?)?;
                }
                continue;
            }
            if page.len() < 2 || !page.iter().any(is_large) {
                push(page)?;
                continue;
            }
            self.wanted.wait().await;
            let may_tighten = may_tighten(&scan.config);
            if scan.has_wanted_order && may_tighten {
                page = with_bounds(scan, page, context).await?;
                push(scan.config.file_source.reorder_files(page))?;
            } else if pays_to_read_footers_first(scan) {
                if !may_tighten {
                    // A limit above the filter may need no more than these.
                    push(page.drain(..first_files).collect())?;
                }
                // A round at a time, since the query may end early, and footers may leave the cache.
                for round in page.chunks(concurrency.max(1)) {
                    self.until_starved().await;
                    let mut files = with_bounds(scan, round.to_vec(), context).await?;
                    if may_tighten {
                        put_extremes_first(&mut files, scan.config.file_schema().fields().len());
                    }
                    push(files)?;
                }
            } else {
                push(page)?;
            }
        }
        Ok(())
    }

    /// Queues `files`. They are split if they are very large, or `too_few` for the partitions.
    fn push(
        &self,
        files: Vec<PartitionedFile>,
        too_few: bool,
        scan: &ScanSpec,
        context: &TaskContext,
    ) -> Result<()> {
        let partitions = scan.config.file_groups.len();
        let table = scan.table();
        let is_fetched_by_ranges = table.format.has_statistics() && !table.location.is_local();
        let mut pieces = Vec::with_capacity(files.len());
        for file in files {
            let size = file.effective_size();
            let mut count = if too_few || size >= LARGE_FILE {
                partitions
            } else {
                1
            };
            if is_fetched_by_ranges {
                count = count.max((size / REMOTE_PIECE) as usize);
            }
            if partitions > 1 && count > 1 {
                pieces.extend(split(scan, file, count, context)?);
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
        Ok(())
    }

    /// Completes once a partition has needed a file and found none. It does not wait for all of
    /// them, since one partition may not be read until another has ended.
    async fn until_starved(&self) {
        while !self.state.lock().is_starved {
            self.starved.notified().await;
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let wakers: Vec<_> = {
            let mut state = self.state.lock();
            change(&mut state);
            state.is_starved = false;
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

/// `count` byte ranges of `file`, where its format and the settings allow them.
fn split(
    scan: &ScanSpec,
    file: PartitionedFile,
    count: usize,
    context: &TaskContext,
) -> Result<Vec<PartitionedFile>> {
    let optimizer = &context.session_config().options().optimizer;
    if !optimizer.repartition_file_scans || counts_rows(&scan.config) {
        return Ok(vec![file]);
    }
    let mut config = scan.config.clone();
    config.file_groups = vec![FileGroup::new(vec![file])];
    let split = (config.file_source).repartitioned(
        count,
        optimizer.repartition_file_min_size,
        None,
        &config,
    )?;
    let groups = split.unwrap_or(config).file_groups;
    Ok(groups.into_iter().flat_map(FileGroup::into_inner).collect())
}
