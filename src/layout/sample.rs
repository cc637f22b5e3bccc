//! Learns a table's shape from three descents: to a first, a middle and a last partition.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, TryStreamExt};
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::column::spells_null;
use super::name::{folders_of_data, is_hidden_folder, same_name, split};
use super::{Layout, Lister, MAX_DEPTH};

/// How far through each level a descent goes, and how much of the table it stands for.
/// The middle counts most, because a table's first and last partitions are often part-filled.
const DESCENTS: [(f64, f64); 3] = [(0.0, 1.0), (0.5, 4.0), (1.0, 1.0)];

#[derive(Debug, Default)]
pub(crate) struct Sample {
    /// Empty when the table has no data.
    trails: Vec<Trail>,
}

#[derive(Debug)]
struct Trail {
    /// Each listing on the way down, and the key of the child that was entered.
    levels: Vec<(Arc<Folder>, String)>,
    files: Vec<ObjectMeta>,
    position: f64,
    weight: f64,
}

#[derive(Debug)]
struct Folder {
    /// The `key=value` children in order of value, NULLs last.
    partitions: Vec<Path>,
    files: Vec<ObjectMeta>,
    has_plain_folders: bool,
}

struct Sampler<'a> {
    layout: &'a Layout,
    lister: &'a Lister,
    /// Descents share the listings that they have in common.
    folders: Mutex<HashMap<Path, Arc<OnceCell<Arc<Folder>>>>>,
}

/// Samples the table. Only declared levels of `layout` are relied on.
pub(crate) async fn sample(layout: &Layout, lister: &Lister) -> Result<Sample> {
    let sampler = Sampler {
        layout,
        lister,
        folders: Mutex::default(),
    };
    let root = layout.location.root();
    let descents = DESCENTS.map(|(position, weight)| sampler.descend(root, 0, position, weight));
    let mut trails: Vec<_> = try_join_all(descents)
        .await?
        .into_iter()
        .flatten()
        .collect();
    trails.sort_by_key(|trail| std::cmp::Reverse(trail.levels.len()));
    if let (Some(deep), Some(shallow)) = (trails.first(), trails.last())
        && deep.levels.len() != shallow.levels.len()
    {
        sampler.check_unambiguous(&deep.files[0], &shallow.files[0])?;
        // The scans that meet the shallow files will report them.
        let depth = deep.levels.len();
        trails.retain(|trail| trail.levels.len() == depth);
    }
    Ok(Sample { trails })
}

impl Sampler<'_> {
    fn descend<'a>(
        &'a self,
        path: &'a Path,
        depth: usize,
        position: f64,
        weight: f64,
    ) -> BoxFuture<'a, Result<Option<Trail>>> {
        async move {
            if depth > MAX_DEPTH {
                let path = self.layout.location.describe(path);
                return plan_err!("{path} is more than {MAX_DEPTH} folders deep");
            }
            let cell = Arc::clone(self.folders.lock().entry(path.clone()).or_default());
            let folder = cell.get_or_try_init(|| self.list(path)).await?;
            let is_leaf = self.layout.levels_declared && depth == self.layout.columns.len();
            if !is_leaf {
                let valued = folder
                    .partitions
                    .partition_point(|p| !spells_null(raw_value(p)));
                let (before, after) = folder.partitions.split_at(index_at(position, valued));
                let (after, nulls) = after.split_at(valued - before.len());
                // Directories can be empty, so go on to the neighbours.
                for child in after.iter().chain(before.iter().rev()).chain(nulls) {
                    if let Some(mut trail) =
                        self.descend(child, depth + 1, position, weight).await?
                    {
                        if let Some(beside) = folder.files.first().filter(|_| depth > 0) {
                            self.check_unambiguous(&trail.files[0], beside)?;
                        }
                        let key = child.filename().and_then(split).unwrap_or_default().0;
                        trail
                            .levels
                            .insert(0, (Arc::clone(folder), key.into_owned()));
                        return Ok(Some(trail));
                    }
                }
            }
            let mut files = folder.files.clone();
            if folder.has_plain_folders || (is_leaf && !folder.partitions.is_empty()) {
                files = self.first_files_below(path).await?;
            }
            files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
            Ok((!files.is_empty()).then(|| Trail {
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
        if self.layout.levels_declared {
            return Ok(());
        }
        let [deep, shallow] = [deep, shallow].map(|f| self.layout.location.describe(&f.location));
        plan_err!(
            "{deep} has more partition levels than {shallow}. Name the table's levels with PARTITIONED BY"
        )
    }

    async fn list(&self, path: &Path) -> Result<Arc<Folder>> {
        let listing = self.lister.children(path).await?;
        let (mut partitions, plain): (Vec<_>, Vec<_>) = (listing.common_prefixes.iter())
            .filter(|child| !child.filename().is_none_or(is_hidden_folder))
            .cloned()
            .partition(|child| child.filename().and_then(split).is_some());
        partitions.sort_by_cached_key(|child| {
            let raw = raw_value(child);
            (spells_null(raw), raw.parse::<i64>().ok(), raw.to_owned())
        });
        let files = listing.objects.iter().filter(|o| self.is_data(path, o));
        Ok(Arc::new(Folder {
            partitions,
            files: files.cloned().collect(),
            has_plain_folders: !plain.is_empty(),
        }))
    }

    async fn first_files_below(&self, path: &Path) -> Result<Vec<ObjectMeta>> {
        let mut pages = self.lister.descendants(path);
        while let Some(mut page) = pages.try_next().await? {
            page.retain(|object| self.is_data(path, object));
            if !page.is_empty() {
                return Ok(page);
            }
        }
        Ok(vec![])
    }

    fn is_data(&self, parent: &Path, object: &ObjectMeta) -> bool {
        folders_of_data(parent, object, &self.layout.file_extension).is_some()
    }
}

impl Sample {
    pub(crate) fn is_empty(&self) -> bool {
        self.trails.is_empty()
    }

    /// The key of each level. Of several spellings the lower-case one wins, as SQL prefers it.
    pub(crate) fn keys(&self) -> Vec<String> {
        let Some(first) = self.trails.first() else {
            return vec![];
        };
        let key_at = |(level, (_, key)): (usize, &(_, String))| {
            let lower = key.to_lowercase();
            let is_used = self.names(level).any(|(spelling, _)| spelling == lower);
            if is_used { lower } else { key.clone() }
        };
        first.levels.iter().enumerate().map(key_at).collect()
    }

    /// How the sampled directories spell the key `name` at `level`.
    pub(crate) fn spelling(&self, level: usize, name: &str) -> Option<&str> {
        let (_, key) = self.trails.first()?.levels.get(level)?;
        same_name(key, name).then_some(key)
    }

    /// The encoded values seen for `key` at `level`.
    pub(crate) fn raw_values(&self, level: usize, key: &str) -> Vec<&str> {
        let named = self.names(level).filter(|(seen, _)| same_name(seen, key));
        named.map(|(_, raw)| raw).collect()
    }

    fn names(&self, level: usize) -> impl Iterator<Item = (std::borrow::Cow<'_, str>, &str)> {
        let levels = self
            .trails
            .iter()
            .filter_map(|trail| trail.levels.get(level));
        let mut folders: Vec<_> = levels.map(|(folder, _)| folder).collect();
        folders.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let children = folders.into_iter().flat_map(|folder| &folder.partitions);
        children.filter_map(|child| split(child.filename()?))
    }

    /// Fails if no sampled file fits `layout`, which means that the layout is wrong.
    pub(crate) fn check_fits(&self, layout: &Layout) -> Result<()> {
        let layout = Layout {
            skip_stray_files: false,
            ..layout.clone()
        };
        let mut outcome = Ok(());
        for file in self.files() {
            let folders = folders_of_data(layout.location.root(), file, "").unwrap_or_default();
            match layout.values_of(&layout.root(), &folders) {
                Ok(_) => return Ok(()),
                Err(misfit) => outcome = layout.reject(&file.location, &misfit),
            }
        }
        outcome
    }

    /// One file from each descent.
    pub(crate) fn files(&self) -> Vec<&ObjectMeta> {
        let mut files: Vec<_> = (self.trails.iter())
            .map(|trail| &trail.files[index_at(trail.position, trail.files.len())])
            .collect();
        files.dedup();
        files
    }

    /// The mean number of directories at `level` in one parent.
    pub(crate) fn fanout(&self, level: usize) -> f64 {
        self.mean(|trail| {
            trail
                .levels
                .get(level)
                .map_or(1, |(f, _)| f.partitions.len()) as f64
        })
    }

    pub(crate) fn files_per_partition(&self) -> f64 {
        self.mean(|trail| trail.files.len() as f64)
    }

    pub(crate) fn bytes_per_partition(&self) -> f64 {
        self.mean(|trail| trail.files.iter().map(|file| file.size as f64).sum())
    }

    fn mean(&self, measure: impl Fn(&Trail) -> f64) -> f64 {
        let weights: f64 = self.trails.iter().map(|trail| trail.weight).sum();
        let total: f64 = self.trails.iter().map(|t| t.weight * measure(t)).sum();
        total / weights.max(1.0)
    }
}

fn raw_value(directory: &Path) -> &str {
    let name = directory.filename().unwrap_or_default();
    name.split_once('=').unwrap_or_default().1
}

fn index_at(position: f64, len: usize) -> usize {
    (position * len.saturating_sub(1) as f64) as usize
}
