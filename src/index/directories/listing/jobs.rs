//! Databricks' commit markers, which say which of a directory's files count.
//!
//! Job 7 leaves `_started_7`, and files named `part-…-tid-7-…`. Only its `_committed_7` makes those
//! part of the table. That marker lists the files that the job added, without those of its failed
//! tasks, and the older ones that it removed, which may lie there until a vacuum.

use std::collections::{HashMap, HashSet};

use datafusion::common::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::Deserialize;

use crate::index::directories::layout::{DataFile, last_name};
use crate::io::Lister;

const STARTED: &str = "_started_";
const COMMITTED: &str = "_committed_";

#[derive(Deserialize)]
struct Commit {
    added: HashSet<String>,
    removed: HashSet<String>,
}

/// Whether `file` is named like the output of a Databricks job, so that its directory may have markers.
pub(super) fn is_of_a_job(file: &ObjectMeta) -> bool {
    let name = last_name(&file.location);
    name.starts_with(COMMITTED) || job_of(name).is_some()
}

fn job_of(name: &str) -> Option<&str> {
    name.split_once("-tid-")?.1.split('-').next()
}

/// Drops the uncommitted and the removed ones from `files`, which come from a listing's `page`.
///
/// Unless the page `is_whole_listing`, markers may be on another, so their directory is listed again.
pub(super) async fn keep_committed(
    files: &mut Vec<DataFile>,
    page: &[ObjectMeta],
    is_whole_listing: bool,
    lister: &Lister,
    concurrency: usize,
) -> Result<()> {
    let folder_of = |file: &ObjectMeta| file.location.parent().unwrap_or_default();
    let mut folders: HashMap<Path, Vec<ObjectMeta>> = HashMap::new();
    for file in page {
        folders
            .entry(folder_of(file))
            .or_default()
            .push(file.clone());
    }
    let wanted: HashSet<_> = files.iter().map(|file| folder_of(&file.object)).collect();
    folders.retain(|folder, files| wanted.contains(folder) && files.iter().any(is_of_a_job));
    let dead = stream::iter(folders).map(|(folder, files)| async move {
        match is_whole_listing {
            true => dead_files(&files, lister).await,
            false => dead_files(&lister.children(&folder).await?.objects, lister).await,
        }
    });
    let dead = HashSet::<Path>::from_iter(dead.buffer_unordered(concurrency).try_concat().await?);
    files.retain(|file| !dead.contains(&file.object.location));
    Ok(())
}

async fn dead_files(directory: &[ObjectMeta], lister: &Lister) -> Result<Vec<Path>> {
    let (mut added, mut removed) = (HashMap::<&str, HashSet<String>>::new(), HashSet::new());
    for path in directory.iter().map(|file| &file.location) {
        if let Some(job) = last_name(path).strip_prefix(STARTED) {
            added.entry(job).or_default();
        } else if let Some(job) = last_name(path).strip_prefix(COMMITTED) {
            let commit = read_commit(path, lister).await.map_err(|error| {
                error.context(format!(
                    "Cannot read the commit marker {}",
                    lister.describe(path)
                ))
            })?;
            added.insert(job, commit.added);
            removed.extend(commit.removed);
        }
    }
    let is_dead = |path: &&Path| {
        let name = last_name(path);
        let of_its_job = job_of(name).and_then(|job| added.get(job));
        removed.contains(name) || of_its_job.is_some_and(|added| !added.contains(name))
    };
    Ok(directory
        .iter()
        .map(|file| &file.location)
        .filter(is_dead)
        .cloned()
        .collect())
}

async fn read_commit(path: &Path, lister: &Lister) -> Result<Commit> {
    let text = lister.store().get(path).await?.bytes().await?;
    serde_json::from_slice(&text).map_err(|error| DataFusionError::External(error.into()))
}
