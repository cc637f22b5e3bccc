//! Learns a table's shape from three descents: to a first, a middle and a last partition.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use datafusion::common::{Result, ScalarValue, plan_err};
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::layout::{
    DEFAULT_PARTITION, Layout, MAX_DEPTH, ManagedTable, Position, last_name, marked_beside,
    marked_unlisted, refuse_any, spells_null, split,
};
use super::protocol::JOURNAL;
use crate::io::Lister;
use crate::names::same_name;

/// How far through each level a descent goes, and how much of the table it stands for.
/// The middle counts most, because a table's first and last partitions are often part-filled.
const DESCENTS: [(f64, f64); 3] = [(0.0, 1.0), (0.5, 4.0), (1.0, 1.0)];

/// How many times more directories a level is taken to have, when only its first page was seen.
const UNSEEN_PAGES: f64 = 100.0;
const FEW_DIRECTORIES: usize = 100;

#[derive(Debug, Default)]
pub(crate) struct Sample {
    /// Empty when the table has no data.
    partitions: Vec<SampledPartition>,
    /// Whether the root has the folder in which our writes keep their records.
    pub(super) has_journal: bool,
}

#[derive(Debug)]
struct SampledPartition {
    /// Each listing on the way down, and the name of the child that was entered.
    levels: Vec<(Arc<Folder>, String)>,
    files: Vec<ObjectMeta>,
    position: f64,
    weight: f64,
}

#[derive(Debug)]
struct Folder {
    /// The children that are directories of a level, in order of value, NULLs last.
    directories: Vec<Path>,
    is_whole: bool,
    files: Vec<ObjectMeta>,
    has_other_folders: bool,
}

struct Sampler<'a> {
    layout: &'a Layout,
    lister: &'a Lister,
    levels_are_known: bool,
    root: &'a Listed,
    /// Descents share the listings that they have in common.
    folders: Mutex<HashMap<Path, Arc<OnceCell<Arc<Folder>>>>>,
}

/// Samples the table. Unless its `levels_are_known`, they are the `key=value` names that it finds.
pub(crate) async fn sample(
    layout: &Layout,
    lister: &Lister,
    levels_are_known: bool,
) -> Result<Sample> {
    let sampled = sample_unless_managed(layout, lister, levels_are_known).await?;
    sampled.map_err(ManagedTable::into_error)
}

/// The same, or else the table format whose marker lies in the root. Telling the two apart takes no further request.
pub(crate) async fn sample_unless_managed(
    layout: &Layout,
    lister: &Lister,
    levels_are_known: bool,
) -> Result<Result<Sample, ManagedTable>> {
    sample_at(&DESCENTS, layout, lister, levels_are_known).await
}

/// Eight more descents between the first three, for when their files leave a question open.
pub(crate) async fn sample_further(layout: &Layout, lister: &Lister) -> Result<Sample> {
    let descents = [1, 3, 5, 7, 9, 11, 13, 15].map(|n| (f64::from(n) / 16.0, 1.0));
    let sampled = sample_at(&descents, layout, lister, true).await?;
    sampled.map_err(ManagedTable::into_error)
}

async fn sample_at(
    descents: &[(f64, f64)],
    layout: &Layout,
    lister: &Lister,
    levels_are_known: bool,
) -> Result<Result<Sample, ManagedTable>> {
    let mut root = Listed::of(layout.location.root(), 0, layout, lister).await?;
    if let Some(managed) = root.table_format(layout, lister).await? {
        return Ok(Err(managed));
    }
    let sampler = Sampler {
        root: &root,
        layout,
        lister,
        levels_are_known,
        folders: Mutex::default(),
    };
    let root = layout.location.root();
    let descents = Vec::from_iter(
        descents
            .iter()
            .map(|(position, weight)| sampler.descend(root, 0, *position, *weight)),
    );
    let mut partitions: Vec<_> = try_join_all(descents)
        .await?
        .into_iter()
        .flatten()
        .collect();
    partitions.sort_by_key(|partition| std::cmp::Reverse(partition.levels.len()));
    if let (Some(deep), Some(shallow)) = (partitions.first(), partitions.last())
        && deep.levels.len() != shallow.levels.len()
    {
        sampler.check_unambiguous(&deep.files[0], &shallow.files[0])?;
        // The scans that meet the shallow files will report them.
        let depth = deep.levels.len();
        partitions.retain(|partition| partition.levels.len() == depth);
    }
    let folders = &sampler.root.children.common_prefixes;
    let has_journal = folders.iter().any(|folder| last_name(folder) == JOURNAL);
    Ok(Ok(Sample {
        partitions,
        has_journal,
    }))
}

/// Fails if the location is a partition, or the `data` folder, of a table format. Its own listings
/// would not show that. A location of any other name takes no request.
pub(crate) async fn check_enclosing_table(layout: &Layout, lister: &Lister) -> Result<()> {
    let location = &layout.location;
    if layout.choice.ignore_table_format || location.file().is_some() {
        return Ok(());
    }
    let mut table = location.root().clone();
    while table.filename().and_then(split).is_some() {
        table = table.parent().unwrap_or_default();
    }
    refuse_any(match table.filename() {
        Some("data") => marked_beside(location, lister, &table).await?,
        _ if table != *location.root() => marked_unlisted(location, lister, &table, false).await?,
        _ => None,
    })
}

/// The children of a folder, or the first of them.
struct Listed {
    children: Arc<ListResult>,
    is_whole: bool,
    /// A Delta or Iceberg table that a listed file has given away.
    managed: Option<ManagedTable>,
}

impl Listed {
    async fn of(path: &Path, depth: usize, layout: &Layout, lister: &Lister) -> Result<Self> {
        let managed = OnceLock::new();
        let is_enough = |file: &ObjectMeta| match layout.format_marked_by(&file.location, true) {
            Some(table) if table.is_delta_root() || table.is_iceberg_root() => {
                managed.get_or_init(|| table);
                Ok(true)
            }
            _ => Ok(managed.get().is_some() || layout.is_data(file)?),
        };
        let mut first = None;
        if layout.grammar.may_be_wide(depth) {
            let (children, is_whole) = lister.first_children(path, is_enough).await?;
            // A few large directories say little about their level's type. Only a disk can
            // show the rest at a cost that is sure to be small.
            let is_narrow = children.common_prefixes.len() < FEW_DIRECTORIES;
            let will_do = is_whole || !is_narrow || !layout.location.is_local();
            first = will_do.then(|| (Arc::new(children), is_whole));
        }
        let (children, is_whole) = match first {
            Some(first) => first,
            None => (lister.children(path).await?, true),
        };
        Ok(Self {
            children,
            is_whole,
            managed: managed.into_inner(),
        })
    }

    /// The table format whose marker is among the children of this root, listed or not.
    async fn table_format(
        &mut self,
        layout: &Layout,
        lister: &Lister,
    ) -> Result<Option<ManagedTable>> {
        let (location, folders) = (&layout.location, &self.children.common_prefixes);
        let by_name = || {
            folders
                .iter()
                .find_map(|folder| layout.format_marked_by(folder, false))
        };
        let mut found = self.managed.take().or_else(by_name);
        if found.is_none() && !self.is_whole && !layout.choice.ignore_table_format {
            found = marked_unlisted(location, lister, location.root(), true).await?;
        }
        // Only its files can show that a `metadata` folder is Iceberg's.
        if found.is_none()
            && let Some(metadata) = folders
                .iter()
                .find(|folder| last_name(folder) == "metadata")
            && layout.is_searched(metadata)?
        {
            let files = lister
                .descendants(metadata)
                .try_next()
                .await?
                .unwrap_or_default();
            found = files
                .iter()
                .find_map(|file| layout.format_marked_by(&file.location, true));
        }
        Ok(found)
    }
}

impl Sampler<'_> {
    fn descend<'a>(
        &'a self,
        path: &'a Path,
        depth: usize,
        position: f64,
        weight: f64,
    ) -> BoxFuture<'a, Result<Option<SampledPartition>>> {
        async move {
            if depth > MAX_DEPTH {
                let path = self.layout.location.describe(path);
                return plan_err!("{path} is more than {MAX_DEPTH} folders deep");
            }
            let cell = Arc::clone(self.folders.lock().entry(path.clone()).or_default());
            let folder = cell.get_or_try_init(|| self.list(path, depth)).await?;
            let valued = folder.directories.partition_point(|p| !is_null(p));
            let (before, after) = folder.directories.split_at(index_at(position, valued));
            let (after, nulls) = after.split_at(valued - before.len());
            // Directories can be empty, so go on to the neighbours.
            for child in after.iter().chain(before.iter().rev()).chain(nulls) {
                if let Some(mut partition) =
                    self.descend(child, depth + 1, position, weight).await?
                {
                    if let Some(beside) = folder.files.first().filter(|_| depth > 0) {
                        self.check_unambiguous(&partition.files[0], beside)?;
                    }
                    let name = child.filename().unwrap_or_default().to_owned();
                    partition.levels.insert(0, (Arc::clone(folder), name));
                    return Ok(Some(partition));
                }
            }
            let mut files = folder.files.clone();
            if folder.has_other_folders {
                files = self.first_files_below(path).await?;
            }
            files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
            Ok((!files.is_empty()).then(|| SampledPartition {
                levels: vec![],
                files,
                position,
                weight,
            }))
        }
        .boxed()
    }

    /// With files at two depths, only the user can tell which of them are the table.
    fn check_unambiguous(&self, deep: &ObjectMeta, shallow: &ObjectMeta) -> Result<()> {
        if self.levels_are_known {
            return Ok(());
        }
        let [deep, shallow] = [deep, shallow].map(|f| self.layout.location.describe(&f.location));
        plan_err!(
            "{deep} has more partition levels than {shallow}. Name the table's levels with PARTITIONED BY"
        )
    }

    async fn list(&self, path: &Path, depth: usize) -> Result<Arc<Folder>> {
        let layout = self.layout;
        let listed = match depth {
            0 => self.root,
            _ => &Listed::of(path, depth, layout, self.lister).await?,
        };
        let (listing, is_whole) = (&listed.children, listed.is_whole);
        let mut files = vec![];
        for file in &listing.objects {
            files.extend(layout.is_data(file)?.then(|| file.clone()));
        }
        let (mut directories, mut has_other_folders) = (vec![], false);
        for child in &listing.common_prefixes {
            if !layout.is_searched(child)? {
                continue;
            }
            match self.is_level(child, depth, files.is_empty()) {
                true => directories.push(child.clone()),
                false => has_other_folders = true,
            }
        }
        directories.sort_by_cached_key(|child| {
            let raw = raw_value(child);
            (is_null(child), raw.parse::<i64>().ok(), raw.to_owned())
        });
        Ok(Arc::new(Folder {
            directories,
            is_whole,
            files,
            has_other_folders,
        }))
    }

    /// Whether `folder`, which is at `depth`, is a directory of a level.
    fn is_level(&self, folder: &Path, depth: usize, has_no_files_beside: bool) -> bool {
        let grammar = &self.layout.grammar;
        let mut names = self.layout.names_of(folder);
        if grammar.template().is_some() {
            let mut position = Position::default();
            return depth < grammar.depth()
                && names.all(|n| grammar.enter(&mut position, n).is_ok());
        }
        let keys = names.clone().filter(|name| split(name).is_some()).count();
        let is_key = names.next_back().and_then(split).is_some();
        let is_in_glob = self
            .layout
            .location
            .glob()
            .is_some_and(|glob| glob.has_level(depth));
        match is_key {
            true => !self.levels_are_known || keys <= grammar.columns().len(),
            false => (is_in_glob || grammar.is_plain_level(depth)) && has_no_files_beside,
        }
    }

    async fn first_files_below(&self, path: &Path) -> Result<Vec<ObjectMeta>> {
        let mut pages = self.lister.descendants(path);
        let mut files = vec![];
        while files.is_empty()
            && let Some(page) = pages.try_next().await?
        {
            for file in page {
                files.extend(self.layout.is_data(&file)?.then_some(file));
            }
        }
        Ok(files)
    }
}

impl Sample {
    pub(crate) fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    /// The key of each level, or `None` for one of plain names. Of several spellings the lower-case
    /// one wins, as SQL prefers it.
    pub(crate) fn keys(&self) -> Vec<Option<String>> {
        let levels = self
            .partitions
            .first()
            .map_or(&[][..], |first| &first.levels);
        let key_at = |(level, (_, name)): (usize, &(_, String))| {
            let (key, _) = split(name)?;
            let lower = key.to_lowercase();
            let is_used = self
                .names(level)
                .filter_map(split)
                .any(|(spelling, _)| spelling == lower);
            Some(if is_used { lower } else { key.into_owned() })
        };
        levels.iter().enumerate().map(key_at).collect()
    }

    /// The number of plain folders above the first `key=value` one, if every file seen has as many.
    pub(crate) fn folders_above_keys(&self, layout: &Layout) -> Option<usize> {
        let files = self
            .partitions
            .iter()
            .flat_map(|partition| &partition.files);
        let mut counts = files.map(|file| {
            let mut folders = layout.names_of(&file.location);
            folders.next_back();
            folders.position(|name| split(name).is_some())
        });
        let first = counts.next()?;
        first.filter(|_| counts.all(|count| count == first))
    }

    /// How the sampled directories spell the key `name` at `level`.
    pub(crate) fn spelling(&self, level: usize, name: &str) -> Option<String> {
        let (key, _) = split(&self.partitions.first()?.levels.get(level)?.1)?;
        same_name(&key, name).then(|| key.into_owned())
    }

    /// The encoded values seen for `key` at `level`.
    pub(crate) fn raw_values(&self, level: usize, key: &str) -> Vec<&str> {
        let named = self
            .names(level)
            .filter_map(split)
            .filter(|(seen, _)| same_name(seen, key));
        named.map(|(_, raw)| raw).collect()
    }

    /// The names of the directories seen at `level`.
    pub(crate) fn names(&self, level: usize) -> impl Iterator<Item = &str> {
        self.directories(level).map(last_name)
    }

    fn directories(&self, level: usize) -> impl Iterator<Item = &Path> {
        let levels = self.partitions.iter().filter_map(|p| p.levels.get(level));
        let mut folders: Vec<_> = levels.map(|(folder, _)| folder).collect();
        folders.dedup_by(|a, b| Arc::ptr_eq(a, b));
        folders.into_iter().flat_map(|folder| &folder.directories)
    }

    /// The values seen for each partition column of `layout`.
    pub(crate) fn values(&self, layout: &Layout) -> Vec<Vec<ScalarValue>> {
        let mut values = vec![vec![]; layout.columns().len()];
        for level in 0..layout.grammar.depth() {
            for directory in self.directories(level) {
                let (mut position, mut known) = (Position::default(), 0);
                let entered = layout.names_of(directory).try_for_each(|name| {
                    known = position.values.len();
                    layout.grammar.enter(&mut position, name)
                });
                let own = position.values.into_iter().enumerate().skip(known);
                own.filter(|_| entered.is_ok())
                    .for_each(|(at, value)| values[at].push(value));
            }
        }
        values
    }

    /// Fails if no sampled file fits `layout`, which means that the layout is wrong.
    pub(crate) fn check_fits(&self, layout: &Layout) -> Result<()> {
        let mut layout = layout.clone();
        layout.choice.skip_stray_files = false;
        let mut outcome = Ok(());
        for file in self.files(|_| true) {
            outcome = layout
                .values_of(&Position::default(), &file.location)
                .map(drop);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// The name of every file that the descents saw.
    pub(crate) fn file_names(&self) -> impl Iterator<Item = &str> {
        let files = self
            .partitions
            .iter()
            .flat_map(|partition| &partition.files);
        files.filter_map(|file| file.location.filename())
    }

    /// One file from each descent: if it has any, one whose name `is_preferred`.
    pub(crate) fn files(&self, is_preferred: impl Fn(&str) -> bool) -> Vec<ObjectMeta> {
        let pick = |partition: &SampledPartition| {
            let mut files: Vec<_> = partition.files.iter().collect();
            let is_preferred =
                |file: &&ObjectMeta| file.location.filename().is_some_and(&is_preferred);
            if files.iter().any(is_preferred) {
                files.retain(is_preferred);
            }
            files[index_at(partition.position, files.len())].clone()
        };
        let mut files: Vec<_> = self.partitions.iter().map(pick).collect();
        files.dedup();
        files
    }

    /// The mean number of directories at `level` in one parent.
    pub(crate) fn fanout(&self, level: usize) -> f64 {
        self.mean(|partition| {
            partition.levels.get(level).map_or(1.0, |(folder, _)| {
                folder.directories.len() as f64 * if folder.is_whole { 1.0 } else { UNSEEN_PAGES }
            })
        })
    }

    pub(crate) fn files_per_partition(&self) -> f64 {
        self.mean(|partition| partition.files.len() as f64)
    }

    pub(crate) fn bytes_per_partition(&self) -> f64 {
        self.mean(|partition| partition.files.iter().map(|file| file.size as f64).sum())
    }

    fn mean(&self, measure: impl Fn(&SampledPartition) -> f64) -> f64 {
        let weights: f64 = self.partitions.iter().map(|p| p.weight).sum();
        let total: f64 = self.partitions.iter().map(|p| p.weight * measure(p)).sum();
        total / weights.max(1.0)
    }
}

fn raw_value(directory: &Path) -> &str {
    let name = last_name(directory);
    name.split_once('=').map_or(name, |(_, value)| value)
}

fn is_null(directory: &Path) -> bool {
    let raw = raw_value(directory);
    spells_null(raw) || raw.contains(DEFAULT_PARTITION)
}

fn index_at(position: f64, len: usize) -> usize {
    (position * len.saturating_sub(1) as f64) as usize
}
