//! Finds a table's files, listing only the directories that a filter keeps.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::physical_plan::metrics::Count;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta};

use super::lister::PAGE_SIZE;
use super::name::{folders_of_data, is_hidden_folder};
use super::{DataFile, Directory, Layout, Lister, MAX_DEPTH, Misfit};
use crate::DppOptions;

/// Below this many survivors, a request for each is quick enough to leave the rest unlisted.
const FEW_DIRECTORIES: usize = 128;

/// Each listing of a disk takes a thread, and more of them gain nothing.
const LOCAL_LISTINGS: usize = 4;

/// Decides which directories to enter.
pub(crate) trait DirectoryFilter: Send + Sync {
    /// Whether any level from `level` down has a test.
    fn tests_from(&self, level: usize) -> bool;

    /// Tests directories of one level. `values` has a column for each level down to theirs.
    fn keep(&self, values: &[ArrayRef]) -> Result<Vec<bool>>;
}

#[derive(Debug)]
pub(crate) struct KeepAll;

impl DirectoryFilter for KeepAll {
    fn tests_from(&self, _level: usize) -> bool {
        false
    }

    fn keep(&self, values: &[ArrayRef]) -> Result<Vec<bool>> {
        Ok(vec![true; values.first().map_or(0, |column| column.len())])
    }
}

/// Directories, counted over all levels.
#[derive(Debug, Clone, Default)]
pub(crate) struct WalkCounts {
    pub(crate) seen: Count,
    pub(crate) kept: Count,
}

pub(crate) struct Walker {
    pub(crate) layout: Arc<Layout>,
    pub(crate) lister: Lister,
    pub(crate) filter: Arc<dyn DirectoryFilter>,
    pub(crate) options: DppOptions,
    /// The estimated number of files below one directory of each level.
    pub(crate) files_below: Vec<usize>,
    pub(crate) counts: WalkCounts,
}

enum Step {
    /// List one level, unless its listing is at hand, and test it.
    Descend(Directory, Option<Arc<ListResult>>),
    /// Read the next page of a flat listing.
    Flatten(Box<FlatListing>),
}

struct FlatListing {
    parent: Directory,
    /// The names of the children to take, where they have been tested and counted already.
    survivors: Option<HashSet<String>>,
    pages: BoxStream<'static, Result<Vec<ObjectMeta>>>,
    /// The partition directories of the previous file, to count each directory once.
    previous: Vec<String>,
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

    /// The surviving directories of `level`.
    pub(crate) async fn directories(&self, level: usize) -> Result<Vec<Directory>> {
        let mut directories = vec![self.layout.root()];
        for _ in 0..=level {
            directories = stream::iter(directories)
                .map(
                    |parent| async move { Ok(self.survivors(&parent, None).await?.0) as Result<_> },
                )
                .buffer_unordered(self.concurrency())
                .try_concat()
                .await?;
        }
        Ok(directories)
    }

    fn enter(&self, directory: Directory, listing: Option<Arc<ListResult>>) -> Step {
        if self.filter.tests_from(directory.values.len()) {
            Step::Descend(directory, listing)
        } else {
            self.flatten(directory, None)
        }
    }

    fn flatten(&self, parent: Directory, survivors: Option<HashSet<String>>) -> Step {
        // Some stores start work in `list`, so put it off until the step is taken.
        let (lister, path) = (self.lister.clone(), parent.path.clone());
        let pages = stream::once(async move { lister.descendants(&path) }).flatten();
        Step::Flatten(Box::new(FlatListing {
            parent,
            survivors,
            pages: pages.boxed(),
            previous: vec![],
            is_empty: true,
        }))
    }

    async fn take(self: Arc<Self>, step: Step) -> Result<Progress> {
        match step {
            Step::Descend(parent, listing) => {
                let (kept, seen) = self.survivors(&parent, listing).await?;
                let steps = if self.flat_is_cheaper(parent.values.len(), kept.len(), seen) {
                    let names = kept.iter().filter_map(|child| child.path.filename());
                    vec![self.flatten(parent, Some(names.map(String::from).collect()))]
                } else {
                    kept.into_iter().map(|dir| self.enter(dir, None)).collect()
                };
                Ok((vec![], steps))
            }
            Step::Flatten(mut listing) => match listing.pages.try_next().await? {
                Some(page) => {
                    let files = self.data_files(&mut listing, page)?;
                    Ok((files, vec![Step::Flatten(listing)]))
                }
                None => {
                    if listing.is_empty && listing.parent.values.is_empty() {
                        self.layout.location.check_exists()?;
                    }
                    Ok((vec![], vec![]))
                }
            },
        }
    }

    /// Whether one listing of the parent beats a listing of each surviving child at `level`.
    fn flat_is_cheaper(&self, level: usize, kept: usize, seen: usize) -> bool {
        if kept < 2 || self.filter.tests_from(level + 1) {
            return false;
        }
        let is_cheaper = if self.layout.location.is_local() {
            // A disk charges by the entry, and a little for each call.
            kept * 4 >= seen * 3
        } else {
            // Pages come one after another, while directories are listed side by side.
            let files = seen.saturating_mul(self.files_below.get(level).copied().unwrap_or(1));
            files.div_ceil(PAGE_SIZE) <= kept / self.concurrency()
        };
        kept == seen || (kept >= FEW_DIRECTORIES && is_cheaper)
    }

    fn concurrency(&self) -> usize {
        let most = if self.layout.location.is_local() {
            LOCAL_LISTINGS
        } else {
            usize::MAX
        };
        self.options.list_concurrency.clamp(1, most)
    }

    /// The children of `parent` that the filter keeps, and how many it saw.
    async fn survivors(
        &self,
        parent: &Directory,
        listing: Option<Arc<ListResult>>,
    ) -> Result<(Vec<Directory>, usize)> {
        let layout = &self.layout;
        let listing = match listing {
            Some(listing) => listing,
            None => self.lister.children(&parent.path).await?,
        };
        let level = parent.values.len();
        if level == 0 && listing.common_prefixes.is_empty() && listing.objects.is_empty() {
            layout.location.check_exists()?;
        }
        for object in &listing.objects {
            if folders_of_data(&parent.path, object, &layout.file_extension).is_some()
                && let Err(misfit) = layout.values_of(parent, &[])
            {
                layout.reject(&object.location, &misfit)?;
            }
        }

        let mut children = Vec::with_capacity(listing.common_prefixes.len());
        for path in &listing.common_prefixes {
            let Some(name) = path.filename().filter(|name| !is_hidden_folder(name)) else {
                continue;
            };
            match layout.value_of(level, name) {
                Ok(value) => children.push((path, value)),
                Err(misfit) => self.reject_data_in(path, &misfit).await?,
            }
        }
        let seen = children.len();
        self.count_seen(seen)?;
        if children.is_empty() {
            return Ok((vec![], 0));
        }

        let above = parent.values.iter().map(|v| v.to_array_of_size(seen));
        let own = ScalarValue::iter_to_array(children.iter().map(|(_, value)| value.clone()));
        let values = above.chain([own]).collect::<Result<Vec<_>>>()?;
        let mut kept: Vec<_> = (children.into_iter().zip(self.filter.keep(&values)?))
            .filter(|(_, keep)| *keep)
            .map(|((path, value), _)| Directory {
                path: path.clone(),
                values: parent.values.iter().cloned().chain([value]).collect(),
            })
            .collect();
        kept.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        self.counts.kept.add(kept.len());
        Ok((kept, seen))
    }

    /// A folder that does not fit is harmless while it holds no data.
    async fn reject_data_in(&self, folder: &Path, misfit: &Misfit) -> Result<()> {
        let extension = &self.layout.file_extension;
        let mut pages = self.lister.descendants(folder);
        while let Some(page) = pages.try_next().await? {
            let is_data =
                |object: &&ObjectMeta| folders_of_data(folder, object, extension).is_some();
            if let Some(object) = page.iter().find(is_data) {
                return self.layout.reject(&object.location, misfit);
            }
        }
        Ok(())
    }

    fn data_files(
        &self,
        listing: &mut FlatListing,
        page: Vec<ObjectMeta>,
    ) -> Result<Vec<DataFile>> {
        let layout = &self.layout;
        let levels = layout.columns.len() - listing.parent.values.len();
        let counted_levels = usize::from(listing.survivors.is_some());
        listing.is_empty = false;
        let mut files = Vec::with_capacity(page.len());
        for object in page {
            let Some(folders) =
                folders_of_data(&listing.parent.path, &object, &layout.file_extension)
            else {
                continue;
            };
            if let Some(survivors) = &listing.survivors
                && !folders
                    .first()
                    .is_some_and(|name| survivors.contains(*name))
            {
                continue;
            }
            if listing.parent.values.len() + folders.len() > MAX_DEPTH {
                let file = layout.location.describe(&object.location);
                return exec_err!("{file} is more than {MAX_DEPTH} folders deep");
            }
            let values = match layout.values_of(&listing.parent, &folders) {
                Ok(values) => values,
                Err(misfit) => {
                    layout.reject(&object.location, &misfit)?;
                    continue;
                }
            };
            let pairs = folders.iter().zip(&listing.previous);
            let shared = pairs.take_while(|(a, b)| a == b).count();
            if shared < levels {
                let new = levels - shared.max(counted_levels);
                self.count_seen(new)?;
                self.counts.kept.add(new);
                listing.previous = folders[..levels].iter().map(|s| s.to_string()).collect();
            }
            files.push(DataFile { object, values });
        }
        files.sort_unstable_by(|a, b| a.object.location.cmp(&b.object.location));
        Ok(files)
    }

    fn count_seen(&self, directories: usize) -> Result<()> {
        self.counts.seen.add(directories);
        let limit = self.options.max_directories;
        if self.counts.seen.value() > limit {
            return exec_err!(
                "A scan of {} saw more than {limit} directories; raise dpp.max_directories",
                self.layout.location
            );
        }
        Ok(())
    }
}
