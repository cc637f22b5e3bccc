//! Finds a table's files, listing only the directories that a filter keeps.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::common::{Result, ScalarValue, exec_err};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta};

use super::disk::{Covered, survey};
use super::jobs::{is_of_a_job, keep_committed};
use super::whole_partitions::WholePartitions;
use crate::index::directories::layout::{DataFile, Directory, Layout, Misfit, last_name};
use crate::index::directories::protocol::{MAX_LISTINGS, agree, changed_directory};
use crate::io::{Lister, PAGE_SIZE, Page, child_path};
use crate::metrics::ScanMetrics;
use crate::scan::PartitionFilter;
use crate::settings::DppOptions;

/// With fewer surviving directories than this, each is listed by itself, even if one flat listing of
/// their parent would take fewer requests.
const FEW_DIRECTORIES: usize = 128;

/// A wide level is tested in parts of this size, since parsed values take far more room than names.
const DIRECTORIES_PER_TEST: usize = 4096;

/// The most directories that are named rather than listed. One that does not exist wastes a request.
const MAX_GUESSES: usize = 1024;
/// Up to this many are named even if the level seems to have fewer directories, since its size is an
/// estimate.
const FEW_GUESSES: usize = 16;

pub(crate) struct Walker {
    pub(crate) layout: Arc<Layout>,
    pub(crate) lister: Lister,
    pub(crate) filter: Arc<PartitionFilter>,
    pub(crate) options: DppOptions,
    /// For each level, the estimated number of directories in one parent, and of files below one.
    pub(crate) sizes: Vec<(usize, usize)>,
    pub(crate) metrics: Arc<ScanMetrics>,
}

enum Step {
    /// List one level, unless its listing is at hand, and test it.
    Descend(Directory, Option<Arc<ListResult>>),
    /// Read the next page of a flat listing.
    Flatten(Box<FlatListing>),
    /// Walk directories of the same values, such as `hour=9` and `hour=09`, as one.
    Twins(Vec<Directory>),
}

struct FlatListing {
    parent: Directory,
    /// The names of the children to take, where they have been tested and counted already.
    survivors: Arc<Covered>,
    pages: BoxStream<'static, Result<Page>>,
    /// The hashes of the directories that have been counted.
    counted: HashSet<u64>,
    is_empty: bool,
}

type Progress = (Vec<DataFile>, Vec<Step>);

impl Walker {
    /// The surviving files below `start`, as they are found.
    pub(crate) fn files(
        self: &Arc<Self>,
        start: Directory,
        listing: Option<Arc<ListResult>>,
    ) -> BoxStream<'static, Result<Vec<DataFile>>> {
        let running: FuturesUnordered<BoxFuture<Result<Progress>>> = FuturesUnordered::new();
        let state = (Arc::clone(self), vec![self.enter(start, listing)], running);
        stream::try_unfold(state, |(this, mut waiting, mut running)| async {
            // Last in, first out: files arrive early and few directories are held.
            while running.len() < this.concurrency()
                && let Some(step) = waiting.pop()
            {
                running.push(Arc::clone(&this).take(step).boxed());
            }
            let Some((files, steps)) = running.try_next().await? else {
                return Ok(None);
            };
            waiting.extend(steps.into_iter().rev());
            Ok(Some((files, (this, waiting, running))))
        })
        .boxed()
    }

    /// A walker that asks the store itself, and counts no directory.
    pub(crate) fn afresh(&self) -> Arc<Self> {
        Arc::new(Self {
            layout: Arc::clone(&self.layout),
            lister: self.lister.afresh(),
            filter: Arc::clone(&self.filter),
            options: self.options.clone(),
            sizes: self.sizes.clone(),
            metrics: Arc::default(),
        })
    }

    fn enter(&self, directory: Directory, listing: Option<Arc<ListResult>>) -> Step {
        if self.is_selective(&directory) {
            Step::Descend(directory, listing)
        } else {
            self.flatten(directory, Covered::All)
        }
    }

    /// Whether some directory below this one may be ruled out.
    fn is_selective(&self, directory: &Directory) -> bool {
        let (position, glob) = (&directory.position, self.layout.location.glob());
        position.depth < self.layout.grammar.depth()
            && (self.filter.tests_from(position.values.len())
                || glob.is_some_and(|glob| glob.chooses_from(position.depth)))
    }

    fn flatten(&self, parent: Directory, survivors: Covered) -> Step {
        // Some stores start work in `list`, so put it off until the step is taken.
        let (layout, lister) = (Arc::clone(&self.layout), self.lister.clone());
        let (path, survivors) = (parent.path.clone(), Arc::new(survivors));
        let (covered, concurrency) = (Arc::clone(&survivors), self.concurrency());
        let pages =
            async move { WholePartitions::list(&layout, &lister, &path, covered, concurrency) };
        let pages = pages.flatten_stream();
        Step::Flatten(Box::new(FlatListing {
            parent,
            survivors,
            pages: pages.boxed(),
            counted: HashSet::new(),
            is_empty: true,
        }))
    }

    async fn take(self: Arc<Self>, step: Step) -> Result<Progress> {
        match step {
            Step::Descend(parent, listing) => {
                let (kept, seen) = self.survivors(&parent, listing).await?;
                let steps = if seen.is_some_and(|seen| self.flat_is_cheaper(&kept, seen)) {
                    let names = kept.iter().map(|child| last_name(&child.path));
                    vec![self.flatten(parent, Covered::Some(names.map(String::from).collect()))]
                } else {
                    self.enter_each(kept)
                };
                Ok((vec![], steps))
            }
            Step::Flatten(mut listing) => {
                let Page {
                    files: page,
                    is_last,
                } = listing.pages.try_next().await?.unwrap_or_default();
                let is_whole_listing = listing.is_empty && is_last;
                if is_whole_listing && page.is_empty() && listing.parent.position.depth == 0 {
                    self.layout.location.check_exists()?;
                }
                let with_markers = page.iter().any(is_of_a_job).then(|| page.clone());
                let mut files = self.data_files(&mut listing, page)?;
                if let Some(page) = with_markers {
                    let (lister, concurrency) = (&self.lister, self.concurrency());
                    keep_committed(&mut files, &page, is_whole_listing, lister, concurrency)
                        .await?;
                }
                Ok((
                    files,
                    Vec::from_iter((!is_last).then_some(Step::Flatten(listing))),
                ))
            }
            Step::Twins(twins) => Ok((self.files_of_twins(&twins).await?, vec![])),
        }
    }

    fn enter_each(&self, directories: Vec<Directory>) -> Vec<Step> {
        let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
        for directory in directories {
            // The folders that a glob passes through have no values to share.
            let is_plain = self
                .layout
                .grammar
                .is_plain_level(directory.position.depth - 1);
            let place = *places
                .entry(directory.position.clone())
                .or_insert(groups.len());
            match groups.get_mut(place).filter(|_| !is_plain) {
                Some(twins) => twins.push(directory),
                None => groups.push(vec![directory]),
            }
        }
        let step = |group: Vec<_>| match <[_; 1]>::try_from(group) {
            Ok([directory]) => self.enter(directory, None),
            Err(twins) => Step::Twins(twins),
        };
        groups.into_iter().map(step).collect()
    }

    /// A write may come between the listings of one partition, so walk them until two walks agree.
    async fn files_of_twins(self: &Arc<Self>, twins: &[Directory]) -> Result<Vec<DataFile>> {
        let again = self.afresh();
        let paths = |files: &[DataFile]| files.iter().map(|f| f.object.location.clone()).collect();
        let mut previous: Option<Vec<DataFile>> = None;
        for walks in 0..MAX_LISTINGS {
            let (walker, mut files) = (previous.as_ref().map_or(self, |_| &again), vec![]);
            for directory in twins {
                files.extend(walker.files(directory.clone(), None).try_concat().await?);
            }
            match previous {
                None if self.lister.known_files.is_some() => return Ok(files),
                Some(previous) if agree(&paths(&previous), &paths(&files), walks) => {
                    return Ok(previous);
                }
                _ => previous = Some(files),
            }
        }
        Err(changed_directory(&self.layout, &twins[0].path))
    }

    /// Whether one listing of the parent beats a listing of each child that is `kept`.
    fn flat_is_cheaper(&self, kept: &[Directory], seen: usize) -> bool {
        let [first, _, ..] = kept else { return false };
        if self.is_selective(first) {
            return false;
        }
        let (kept, sizes) = (kept.len(), self.sizes.get(first.position.depth - 1));
        let is_cheaper = if self.layout.location.is_local() {
            // A disk charges by the entry, and a little for each call.
            kept * 4 >= seen * 3
        } else {
            // Pages come one after another, while directories are listed concurrently.
            let files = seen.saturating_mul(sizes.map_or(1, |(_, files)| *files));
            files.div_ceil(PAGE_SIZE) <= kept / self.concurrency()
        };
        kept == seen || (kept >= FEW_DIRECTORIES && is_cheaper)
    }

    fn concurrency(&self) -> usize {
        self.layout.location.list_concurrency(&self.options)
    }

    /// The children of `parent` that the filter keeps and, if it was listed, how many it has.
    pub(crate) async fn survivors(
        &self,
        parent: &Directory,
        listing: Option<Arc<ListResult>>,
    ) -> Result<(Vec<Directory>, Option<usize>)> {
        if parent.position.depth == 0 {
            self.layout
                .grammar
                .check_wanted(&|column| self.filter.wanted(column))?;
        }
        let (mut children, seen) = match self.named_children(parent) {
            Some(named) => (self.passing(parent, named)?, None),
            None => self
                .listed_survivors(parent, listing)
                .await
                .map(|(children, seen)| (children, Some(seen)))?,
        };
        children.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        let guesses = seen.map_or(parent.guesses * children.len(), |_| 1);
        children
            .iter_mut()
            .for_each(|child| child.guesses = guesses);
        self.metrics.directories_kept.add(children.len());
        Ok((children, seen))
    }

    /// The children that the filter's keys name, if that is cheaper than a listing.
    fn named_children(&self, parent: &Directory) -> Option<Vec<Directory>> {
        let (grammar, depth) = (&self.layout.grammar, parent.position.depth);
        // Elsewhere a disk may ignore case, and answer for `a` with the rows of `A`.
        let is_exact = cfg!(target_os = "linux") || !self.layout.location.is_local();
        let wanted = |column| {
            self.filter
                .wanted(column)
                .filter(|values| values.len() <= MAX_GUESSES)
        };
        let names = is_exact.then(|| grammar.names(depth, &wanted))??;
        let width = self
            .sizes
            .get(depth)
            .map_or(0, |(directories, _)| *directories);
        if names.len() > width.max(FEW_GUESSES) || names.len() * parent.guesses > MAX_GUESSES {
            return None;
        }
        let child = |name: &String| {
            let mut child = parent.clone();
            // No file can lie under a name that does not fit, or that a disk cannot hold.
            grammar.enter(&mut child.position, name).ok()?;
            (name.len() <= 255 || !self.layout.location.is_local()).then_some(())?;
            child.path = child_path(child.path, name).ok()?;
            self.layout.is_searched(&child.path).ok()?.then_some(child)
        };
        Some(names.iter().filter_map(child).collect())
    }

    /// Lists `parent`. Returns the children that the filter keeps, and how many there are in all.
    async fn listed_survivors(
        &self,
        parent: &Directory,
        listing: Option<Arc<ListResult>>,
    ) -> Result<(Vec<Directory>, usize)> {
        let layout = &self.layout;
        let listing = match listing {
            Some(listing) => listing,
            None => self.lister.children(&parent.path).await?,
        };
        if parent.position.depth == 0
            && listing.common_prefixes.is_empty()
            && listing.objects.is_empty()
        {
            layout.location.check_exists()?;
        }
        let (folders, covered) = (vec![parent.path.clone()], Arc::new(Covered::None));
        survey(layout, folders, covered, Arc::default()).await?;
        for object in &listing.objects {
            if layout.is_data(object)? {
                layout.values_of(&parent.position, &object.location)?;
            }
        }
        let (mut kept, mut seen) = (vec![], 0);
        for paths in listing.common_prefixes.chunks(DIRECTORIES_PER_TEST) {
            let children = self.fitting(parent, paths).await?;
            seen += (layout.location.glob()).map_or(children.len(), |_| paths.len());
            kept.extend(self.passing(parent, children)?);
        }
        Ok((kept, seen))
    }

    /// The children at `paths` that fit the layout.
    async fn fitting(&self, parent: &Directory, paths: &[Path]) -> Result<Vec<Directory>> {
        let layout = &self.layout;
        let mut children = Vec::with_capacity(paths.len());
        for path in paths {
            if !layout.is_searched(path)? {
                continue;
            }
            let mut position = parent.position.clone();
            match layout.grammar.enter(&mut position, last_name(path)) {
                Ok(()) => children.push(Directory {
                    path: path.clone(),
                    position,
                    guesses: 1,
                }),
                Err(misfit) => self.reject_data_in(path, &misfit).await?,
            }
        }
        Ok(children)
    }

    /// Counts the `children` as seen, and returns those that the filter keeps.
    fn passing(&self, parent: &Directory, mut children: Vec<Directory>) -> Result<Vec<Directory>> {
        self.count_seen(children.len())?;
        let mut verdicts = self.verdicts(parent, &children)?.into_iter();
        children.retain(|_| verdicts.next() != Some(false));
        Ok(children)
    }

    /// Whether the filter keeps each of the `children`, which are all on one level.
    fn verdicts(&self, parent: &Directory, children: &[Directory]) -> Result<Vec<bool>> {
        let from = parent.position.values.len();
        let known = children
            .first()
            .map_or(from, |child| child.position.values.len());
        let mut verdicts = vec![true; children.len()];
        if known > from {
            let column = |at: usize| {
                ScalarValue::iter_to_array(children.iter().map(|c| c.position.values[at].clone()))
            };
            verdicts = self
                .filter
                .keep(&(0..known).map(column).collect::<Result<Vec<_>>>()?, from)?;
        }
        if !self.filter.tests_from(known) {
            return Ok(verdicts);
        }
        // A year is kept if any of its days would be.
        for (child, verdict) in children
            .iter()
            .zip(&mut verdicts)
            .filter(|(_, keep)| **keep)
        {
            let possible = self.layout.grammar.possible_values(&child.position);
            if let Some(possible) = possible.filter(|values| !values.is_empty()) {
                let count = possible.len();
                let above = child
                    .position
                    .values
                    .iter()
                    .map(|value| value.to_array_of_size(count));
                let values = above.chain([ScalarValue::iter_to_array(possible)]);
                *verdict = self
                    .filter
                    .keep(&values.collect::<Result<Vec<_>>>()?, known)?
                    .contains(&true);
            }
        }
        Ok(verdicts)
    }

    /// A folder that does not fit is harmless while it holds no data.
    async fn reject_data_in(&self, folder: &Path, misfit: &Misfit) -> Result<()> {
        if self.layout.reject(folder, misfit).is_ok() {
            return Ok(());
        }
        let mut pages = self.lister.descendants(folder);
        while let Some(page) = pages.try_next().await? {
            for object in page {
                if self.layout.is_data(&object)? {
                    return self.layout.reject(&object.location, misfit);
                }
            }
        }
        Ok(())
    }

    fn data_files(
        &self,
        listing: &mut FlatListing,
        page: Vec<ObjectMeta>,
    ) -> Result<Vec<DataFile>> {
        let (layout, parent) = (&self.layout, &listing.parent.position);
        let levels = layout.grammar.depth() - parent.depth;
        let counted_levels = usize::from(matches!(*listing.survivors, Covered::Some(_)));
        listing.is_empty = false;
        let mut files = Vec::with_capacity(page.len());
        for object in page {
            let folders = || {
                layout
                    .names_of(&object.location)
                    .skip(parent.depth)
                    .take(levels)
            };
            let is_survivor = listing.survivors.has(folders().next().unwrap_or_default());
            if !is_survivor || !layout.is_data(&object)? {
                continue;
            }
            let Some(values) = layout.values_of(parent, &object.location)? else {
                continue;
            };
            let (mut path, mut new) = (DefaultHasher::new(), 0);
            for (level, name) in folders().enumerate() {
                name.hash(&mut path);
                new +=
                    usize::from(level >= counted_levels && listing.counted.insert(path.finish()));
            }
            if new > 0 {
                self.count_seen(new)?;
                self.metrics.directories_kept.add(new);
            }
            files.push(DataFile { object, values });
        }
        files.sort_unstable_by(|a, b| a.object.location.cmp(&b.object.location));
        Ok(files)
    }

    fn count_seen(&self, directories: usize) -> Result<()> {
        self.metrics.directories_seen.add(directories);
        let limit = self.options.max_directories;
        if self.metrics.directories_seen.value() > limit {
            return exec_err!(
                "A scan of {} saw more than {limit} directories; raise dpp.max_directories",
                self.layout.location
            );
        }
        Ok(())
    }
}
