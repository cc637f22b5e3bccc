//! Has a statement see each write whole or not at all, across partitions and across its scans.
//!
//! Partitions are listed at different times, so a write can fall between two of them. Every commit leaves a record.
//! So after its last listing a scan looks at the records, and on a quiet table that is all. If any is new, all that the
//! statement has listed is listed again. No file name is reused, so files that both listings show did exist together.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::mem::take;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::execution::TaskContext;
use futures::future::{BoxFuture, try_join_all};
use object_store::path::Path;
use parking_lot::Mutex;

use crate::error::{is_denied, table_changed};
use crate::index::directories::layout::Layout;
use crate::index::directories::protocol::{KEPT_TRACES, Records, WriteId};
use crate::io::Lister;

/// The writes that were decided when a table was last looked at.
pub(crate) type KnownWrites = Arc<Mutex<Arc<HashSet<WriteId>>>>;

/// The watches of one run of a statement, by the resolved location of their table.
#[derive(Debug, Default)]
pub(crate) struct Watches {
    tables: Mutex<HashMap<String, Arc<Watch>>>,
    /// Whether someone will call [`Self::confirm`], so that a scan need not wait for its own check.
    is_awaited: AtomicBool,
    checks: Mutex<Vec<SpawnedTask<Result<()>>>>,
}

/// All scans of one run have the same context, and nothing else in common.
static RUNS: Mutex<Vec<(Weak<TaskContext>, Weak<Watches>)>> = Mutex::new(vec![]);

impl Watches {
    /// They last while the result is kept.
    pub(crate) fn of(context: &Arc<TaskContext>) -> Arc<Self> {
        let (mut runs, own) = (RUNS.lock(), Arc::downgrade(context));
        runs.retain(|(_, watches)| watches.strong_count() > 0);
        let known = runs
            .iter()
            .find_map(|(run, watches)| run.ptr_eq(&own).then(|| watches.upgrade())?);
        known.unwrap_or_else(|| {
            let watches = Arc::default();
            runs.push((own, Arc::downgrade(&watches)));
            watches
        })
    }

    /// The same, for a caller that will [`confirm`](Self::confirm) them before it relies on the run's rows.
    pub(crate) fn awaited(context: &Arc<TaskContext>) -> Arc<Self> {
        let watches = Self::of(context);
        watches.is_awaited.store(true, Relaxed);
        watches
    }

    /// Call it before the first listing of the table.
    pub(crate) fn table(
        &self,
        layout: &Arc<Layout>,
        lister: &Lister,
        known: &KnownWrites,
    ) -> Arc<Watch> {
        let watch = || Watch {
            layout: Arc::clone(layout),
            lister: lister.afresh(),
            start: Arc::clone(&known.lock()),
            known: Arc::clone(known),
            views: Mutex::default(),
        };
        Arc::clone(
            self.tables
                .lock()
                .entry(layout.location.resolved())
                .or_insert_with(|| Arc::new(watch())),
        )
    }

    /// Checks the listings of a scan that has made its last.
    pub(crate) async fn check(&self, watch: Arc<Watch>) -> Result<()> {
        if !self.is_awaited.load(Relaxed) {
            return watch.check(false).await;
        }
        self.checks
            .lock()
            .push(SpawnedTask::spawn(async move { watch.check(false).await }));
        Ok(())
    }

    /// Fails if the run has seen part of a write. That includes the scans which a limit has cut short.
    pub(crate) async fn confirm(&self) -> Result<()> {
        let checks = take(&mut *self.checks.lock());
        for check in checks {
            check
                .await
                .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
        }
        let mut tables = Vec::from_iter(self.tables.lock().values().cloned());
        tables.retain(|watch| {
            watch
                .views
                .lock()
                .iter()
                .any(|view| !view.is_checked.load(Relaxed))
        });
        try_join_all(tables.iter().map(|watch| watch.check(true)))
            .await
            .map(drop)
    }
}

/// What one listing has shown so far, and how to make it again.
pub(crate) struct View {
    again: Box<dyn Fn() -> BoxFuture<'static, Result<Vec<Path>>> + Send + Sync>,
    paths: Mutex<Vec<Path>>,
    is_whole: AtomicBool,
    is_checked: AtomicBool,
}

impl View {
    pub(crate) fn add(&self, paths: impl IntoIterator<Item = Path>) {
        self.paths.lock().extend(paths);
    }

    pub(crate) fn end(&self) {
        self.is_whole.store(true, Relaxed);
    }
}

/// What one run has listed of one table.
pub(crate) struct Watch {
    layout: Arc<Layout>,
    lister: Lister,
    /// Writes that were decided before the first listing.
    start: Arc<HashSet<WriteId>>,
    known: KnownWrites,
    views: Mutex<Vec<Arc<View>>>,
}

impl Watch {
    /// Whether a listing that was made while the table was opened is as good as a new one. It is not if it may be
    /// older than our knowledge of the records.
    pub(crate) fn allows_earlier_listings(&self) -> bool {
        self.start.is_empty() || self.layout.grammar.depth() == 0
    }

    pub(crate) fn view(
        &self,
        again: impl Fn() -> BoxFuture<'static, Result<Vec<Path>>> + Send + Sync + 'static,
    ) -> Arc<View> {
        let view = Arc::new(View {
            again: Box::new(again),
            paths: Mutex::default(),
            is_whole: false.into(),
            is_checked: false.into(),
        });
        self.views.lock().push(Arc::clone(&view));
        view
    }

    /// Checks the views that have ended or, if the run `has_ended`, all.
    async fn check(&self, has_ended: bool) -> Result<()> {
        let mut views = self.views.lock().clone();
        views.retain(|view| has_ended || view.is_whole.load(Relaxed));
        views
            .iter()
            .for_each(|view| view.is_checked.store(true, Relaxed));
        // One listing of one partition is whole by itself.
        let is_one_partition = |view: &View| {
            let paths = view.paths.lock();
            let partitions = || {
                paths
                    .iter()
                    .map(|path| self.layout.partition_directory(path))
            };
            self.layout.grammar.depth() == 0
                || !view.is_whole.load(Relaxed)
                    && partitions().zip(partitions().skip(1)).all(|(a, b)| a == b)
        };
        match &views[..] {
            [] => Ok(()),
            [only] if is_one_partition(only) => Ok(()),
            _ => self.compare(&views).await,
        }
    }

    /// Fails if a write other than an insert has changed what the run has listed, up to now.
    pub(crate) async fn check_again(&self) -> Result<()> {
        let views = self.views.lock().clone();
        self.compare(&views).await
    }

    async fn compare(&self, views: &[Arc<View>]) -> Result<()> {
        let location = &self.layout.location;
        let decided = match Records::read(self.lister.store(), location, location.root()).await {
            // The login may be for some partitions alone.
            Err(error) if is_denied(&error) => return Ok(()),
            records => Arc::new(records?.decided()),
        };
        *self.known.lock() = Arc::clone(&decided);
        let news = HashSet::<_>::from_iter(decided.difference(&self.start));
        if news.is_empty() {
            return Ok(());
        }
        let again = try_join_all(views.iter().map(|view| (view.again)())).await?;
        let (mut seen, mut missed) = (HashSet::new(), vec![]);
        for (view, now) in views.iter().zip(again) {
            let (then, now) = (
                HashSet::<_>::from_iter(view.paths.lock().clone()),
                HashSet::from_iter(now),
            );
            if let Some(gone) = then.difference(&now).next() {
                return Err(self.changed(gone));
            }
            missed.extend(
                now.difference(&then)
                    .filter(|_| view.is_whole.load(Relaxed))
                    .cloned(),
            );
            seen.extend(then);
        }
        // A steady feed of inserts would never let two listings agree. One that the run has missed entirely came
        // after it, unless the run has seen a later write. Within one directory, the listing's own check rules that out.
        let seen_writes = HashSet::<_>::from_iter(seen.iter().filter_map(WriteId::of_file));
        let with_news = seen
            .iter()
            .filter(|path| WriteId::of_file(path).is_some_and(|id| news.contains(&id)));
        let with_news = HashSet::<_>::from_iter(with_news.map(Path::parent));
        let are_inserts =
            (news.len() as u64) < KEPT_TRACES && !news.iter().any(|id| id.is_exclusive());
        let came_after = |path: &Path| match WriteId::of_file(path) {
            Some(id) => {
                are_inserts
                    && !id.is_exclusive()
                    && !seen_writes.contains(&id)
                    && with_news
                        .iter()
                        .all(|directory| views.len() == 1 && *directory == path.parent())
            }
            None => false,
        };
        missed
            .iter()
            .find(|path| !came_after(path))
            .map_or(Ok(()), |path| Err(self.changed(path)))
    }

    fn changed(&self, path: &Path) -> DataFusionError {
        let path = self.layout.location.describe(path);
        table_changed(
            &path,
            exec_datafusion_err!("A write has added or removed {path}"),
        )
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Watch({})", self.layout.location)
    }
}
