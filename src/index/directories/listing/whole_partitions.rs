//! A flat listing in which each partition is as it was before a write, or as it was after.
//!
//! The listing is taken at its word unless it could be torn. These partitions are relisted instead:
//!
//! - one that has a manifest;
//! - on an object store, where each page is atomic, the one in which a page ends;
//! - on a disk, or where pages are short or out of order, one whose names differ at a second look.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};
use futures::future::try_join;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::disk::{Covered, Fingerprints, fingerprint, survey};
use crate::index::directories::layout::{Layout, Position, last_name};
use crate::index::directories::protocol::WriteId;
use crate::index::directories::protocol::{changed_directory, list_until_stable};
use crate::io::{Lister, PAGE_SIZE, Page};

/// Files by the directory of their partition.
type Partitions = HashMap<Path, Vec<ObjectMeta>>;

pub(super) struct WholePartitions {
    looker: Looker,
    pages: BoxStream<'static, Result<Page>>,
    next_page: Option<Page>,
    /// The partition in which the last page ended, and its files so far.
    held: Option<(Path, Vec<ObjectMeta>)>,
    /// The files of `held` that the scan has been given already, because they filled a whole page.
    passed_early: HashSet<Path>,
    /// The partitions that the scan has been given, and whether each was listed again until it was
    /// stable.
    passed: Arc<HashMap<Path, bool>>,
    for_cache: Option<Vec<ObjectMeta>>,
    has_ended: bool,
}

struct Looker {
    layout: Arc<Layout>,
    lister: Lister,
    folder: Path,
    covered: Arc<Covered>,
    concurrency: usize,
}

impl WholePartitions {
    /// The files below `folder`. Those outside the `covered` children come as they were listed.
    pub(super) fn list(
        layout: &Arc<Layout>,
        lister: &Lister,
        folder: &Path,
        covered: Arc<Covered>,
        concurrency: usize,
    ) -> BoxStream<'static, Result<Page>> {
        if let Some(files) = lister.known_below(folder) {
            let is_last = true;
            return stream::iter([Ok(Page { files, is_last })]).boxed();
        }
        let pages = lister.pages(folder);
        if layout.location.file().is_some() {
            return pages;
        }
        let this = Self {
            looker: Looker {
                layout: Arc::clone(layout),
                lister: lister.clone(),
                folder: folder.clone(),
                // Another scan may want other children of a cached listing.
                covered: (lister.cache_limit()).map_or(covered, |_| Arc::new(Covered::All)),
                concurrency,
            },
            pages,
            next_page: None,
            held: None,
            passed_early: HashSet::new(),
            passed: Arc::default(),
            for_cache: lister.cache_limit().map(|_| vec![]),
            has_ended: false,
        };
        stream::try_unfold(this, |mut this| async {
            if this.has_ended {
                return Ok(None);
            }
            let (files, is_last) = (this.next_files().await?, this.has_ended);
            this.remember(&files);
            Ok(Some((Page { files, is_last }, this)))
        })
        .boxed()
    }

    async fn next_files(&mut self) -> Result<Vec<ObjectMeta>> {
        let is_local = self.looker.layout.location.is_local();
        let Page { mut files, is_last } = match self.next_page.take() {
            Some(page) => page,
            None => self.pages.try_next().await?.unwrap_or_default(),
        };
        let is_sorted = || files.is_sorted_by_key(|file| &file.location);
        let is_irregular = !is_local && !is_last && (files.len() < PAGE_SIZE || !is_sorted());
        while is_irregular && let Some(page) = self.pages.try_next().await? {
            files.extend(page.files);
        }
        self.has_ended = is_last || is_irregular;
        let ends_in = files.last().and_then(|f| self.looker.partition_of(f));
        let ends_in = ends_in.filter(|_| !self.has_ended).map(Path::parse);
        let ends_in = ends_in.transpose().map_err(object_store::Error::from)?;
        let (mut partitions, mut passing) = self.looker.group(files)?;

        let mut doubtful = HashSet::new();
        let was_held = self.held.take().map(|(directory, mut files)| {
            files.extend(partitions.remove(&directory).into_iter().flatten());
            partitions.insert(directory.clone(), files);
            directory
        });
        self.held = ends_in.and_then(|directory| partitions.remove_entry(&directory));
        let is_still_held = self.held.as_ref().map(|(held, _)| held) == was_held.as_ref();
        doubtful.extend(was_held.clone().filter(|_| !is_local && !is_still_held));
        // Where a partition's files do not come together, none may be passed on twice.
        for (directory, files) in partitions.extract_if(|path, _| self.passed.contains_key(path)) {
            passing.extend(files.into_iter().filter(|_| !self.passed[&directory]));
        }
        if is_local || is_irregular {
            let looked_at = (!self.has_ended).then(|| partitions.keys().cloned().collect());
            let mut second = self.looker.look_again(looked_at, &self.passed).await?;
            for (directory, files) in &partitions {
                if second.remove(directory).unwrap_or(0) != self.looker.fingerprint(files)? {
                    doubtful.insert(directory.clone());
                }
            }
            second.retain(|path, names| *names != 0 && !self.passed.contains_key(path));
            doubtful.extend(second.into_keys());
        }
        let with_manifests = partitions.iter().filter(|(_, files)| has_manifest(files));
        doubtful.extend(with_manifests.map(|(directory, _)| directory.clone()));

        let groups = self.looker.take_with_twins(doubtful, &mut partitions);
        let passed = Arc::make_mut(&mut self.passed);
        let directories = groups.iter().flat_map(|(directories, _)| directories);
        passed.extend(directories.map(|directory| (directory.clone(), true)));
        for (directory, files) in partitions {
            passed.insert(directory, false);
            passing.extend(files);
        }
        if !groups.is_empty() {
            let relisting = self.looker.list_all_until_stable(groups);
            let (mut relisted, next_page) = try_join(relisting, self.pages.try_next()).await?;
            self.next_page = next_page;
            if let Some(directory) = was_held.filter(|_| !is_still_held) {
                relisted.retain(|file| !self.passed_early.remove(&file.location));
                if !self.passed_early.is_empty() {
                    return Err(changed_directory(&self.looker.layout, &directory));
                }
            }
            passing.extend(relisted);
        }
        // A manifest would be on a directory's first page, so a `LIMIT` need not wait for the others.
        if let Some((_, files)) = self.held.as_ref().filter(|_| !is_local && !is_still_held)
            && files.len() == PAGE_SIZE
            && !has_manifest(files)
        {
            for file in files {
                if self.looker.layout.is_data(file)? {
                    self.passed_early.insert(file.location.clone());
                    passing.push(file.clone());
                }
            }
        }
        Ok(passing)
    }

    fn remember(&mut self, files: &[ObjectMeta]) {
        let Looker { lister, folder, .. } = &self.looker;
        if let Some(mut all) = self.for_cache.take() {
            all.extend_from_slice(files);
            if self.has_ended {
                lister.remember_below(folder, all);
            } else if Some(size_of_val(all.as_slice())) <= lister.cache_limit() {
                self.for_cache = Some(all);
            }
        }
    }
}

fn has_manifest(files: &[ObjectMeta]) -> bool {
    (files.iter()).any(|file| WriteId::of_manifest(&file.location).is_some())
}

impl Looker {
    fn partition_of<'a>(&self, file: &'a ObjectMeta) -> Option<&'a str> {
        self.layout.partition_directory(&file.location)
    }

    /// The `files` of the partitions that a scan may read, and all the others.
    fn group(&self, files: Vec<ObjectMeta>) -> Result<(Partitions, Vec<ObjectMeta>)> {
        let runs = files.chunk_by(|a, b| self.partition_of(a) == self.partition_of(b));
        let lengths = Vec::from_iter(runs.map(<[_]>::len));
        let (mut partitions, mut others) = (Partitions::new(), vec![]);
        let mut files = files.into_iter();
        for length in lengths {
            let run = Vec::from_iter(files.by_ref().take(length));
            let directory = self.partition_of(&run[0]).map(Path::parse).transpose();
            match directory.map_err(object_store::Error::from)? {
                Some(directory) if self.is_read(&directory)? => {
                    partitions.entry(directory).or_default().extend(run);
                }
                _ => others.extend(run),
            }
        }
        Ok((partitions, others))
    }

    fn is_read(&self, directory: &Path) -> Result<bool> {
        let child = directory
            .prefix_match(&self.folder)
            .into_iter()
            .flatten()
            .next();
        Ok(child.is_none_or(|child| self.covered.has(child.as_ref()))
            && self.layout.is_reached(&self.folder, directory)?)
    }

    fn fingerprint(&self, files: &[ObjectMeta]) -> Result<u64> {
        let mut names = 0;
        for file in files {
            let (directory, name) = (self.partition_of(file), last_name(&file.location));
            let folder = file
                .location
                .as_ref()
                .rsplit_once('/')
                .unwrap_or_default()
                .0;
            let parent = || file.location.parent().unwrap_or_default();
            if directory == Some(folder) || self.layout.is_reached(&self.folder, &parent())? {
                names ^= fingerprint(name);
            }
        }
        Ok(names)
    }

    /// Reads the directories on the disk a second time: `these` partitions if given, and otherwise all
    /// that the scan has not been given yet.
    async fn look_again(
        &self,
        these: Option<Vec<Path>>,
        passed: &Arc<HashMap<Path, bool>>,
    ) -> Result<Fingerprints> {
        if self.layout.location.is_local() {
            let (folders, covered) = match these {
                Some(these) => (these, Arc::new(Covered::All)),
                None => (vec![self.folder.clone()], Arc::clone(&self.covered)),
            };
            return survey(&self.layout, folders, covered, Arc::clone(passed)).await;
        }
        let files = self.lister.all_below(std::slice::from_ref(&self.folder));
        let partitions = self.group(files.await?)?.0.into_iter();
        partitions
            .map(|(directory, files)| Ok((directory, self.fingerprint(&files)?)))
            .collect()
    }

    /// Each `doubtful` directory with the others of its values, as `hour=9` is with `hour=09`, and
    /// their files, which leave `partitions`.
    fn take_with_twins(
        &self,
        doubtful: HashSet<Path>,
        partitions: &mut Partitions,
    ) -> Vec<(Vec<Path>, Vec<ObjectMeta>)> {
        let values_of = |directory: &Path| -> Option<Vec<ScalarValue>> {
            let inside = directory.clone().join("file");
            self.layout.values_of(&Position::default(), &inside).ok()?
        };
        let mut groups = HashMap::<_, (Vec<_>, Vec<_>)>::new();
        for directory in doubtful {
            let (directories, files) = groups.entry(values_of(&directory)).or_default();
            files.extend(partitions.remove(&directory).into_iter().flatten());
            directories.push(directory);
        }
        partitions.retain(|directory, listed| {
            let group = (!groups.is_empty()).then(|| values_of(directory));
            let Some((directories, files)) = group.and_then(|key| groups.get_mut(&key)) else {
                return true;
            };
            directories.push(directory.clone());
            files.append(listed);
            false
        });
        groups.into_values().collect()
    }

    async fn list_all_until_stable(
        &self,
        groups: Vec<(Vec<Path>, Vec<ObjectMeta>)>,
    ) -> Result<Vec<ObjectMeta>> {
        let relisted = stream::iter(groups).map(|(directories, first)| async move {
            list_until_stable(&self.layout, &self.lister, &directories, Some(first)).await
        });
        relisted
            .buffer_unordered(self.concurrency)
            .try_concat()
            .await
    }
}
