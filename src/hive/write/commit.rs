//! Ends a write: either the table is as it was, or as it should be, or the error names every file
//! that makes the difference.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::staging::{StagedFile, Staging};
use crate::layout::Location;

pub(super) struct Commit {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) staging: Arc<Staging>,
    pub(super) location: Location,
    pub(super) concurrency: usize,
}

/// What a failed write could not take back.
#[derive(Clone, Copy, PartialEq)]
enum Leftover {
    Visible,
    PerhapsVisible,
    Hidden,
    Upload,
}

const LEFTOVERS: [(Leftover, &str); 4] = [
    (
        Leftover::Visible,
        "These new files are visible. Delete them before you try again",
    ),
    (
        Leftover::PerhapsVisible,
        "These new files may be visible. Delete them before you try again",
    ),
    (
        Leftover::Hidden,
        "These files may be left over. Readers skip them, and you may delete them",
    ),
    (
        Leftover::Upload,
        "These uploads may be left unfinished. Readers cannot see them",
    ),
];

impl Commit {
    /// Given the files that the staged ones replace, commits. Given an error, rolls back.
    pub(super) async fn finish(&self, written: Result<Vec<ObjectMeta>>) -> Result<()> {
        let files = self.staging.close().await;
        let replaced = match written {
            Ok(replaced) => replaced,
            Err(error) => return Err(self.roll_back(files, error).await),
        };
        // Requests in flight are awaited even after a failure, so that none lands after the clean-up.
        let has_failed = AtomicBool::new(false);
        let revealed = self
            .each(files, |file| self.reveal(file, &has_failed))
            .await;
        let (files, outcomes): (Vec<_>, Vec<_>) = revealed.into_iter().unzip();
        match outcomes.into_iter().find_map(Result::err) {
            Some(error) => Err(self.roll_back(files, error.into()).await),
            None => self.remove_replaced(replaced).await,
        }
    }

    async fn reveal(
        &self,
        mut file: StagedFile,
        has_failed: &AtomicBool,
    ) -> (StagedFile, Result<(), Error>) {
        if has_failed.load(Relaxed) {
            return (file, Ok(()));
        }
        file.may_be_visible = true;
        let outcome = match (&file.hidden, &mut file.upload) {
            (Some(hidden), _) => self.store.rename(hidden, &file.visible).await,
            (None, Some(upload)) => upload.complete().await.map(drop),
            (None, None) => Ok(()),
        };
        has_failed.fetch_or(outcome.is_err(), Relaxed);
        file.upload.take_if(|_| outcome.is_ok());
        (file, outcome)
    }

    async fn remove_replaced(&self, files: Vec<ObjectMeta>) -> Result<()> {
        let failures = self.each(files, |file| self.remove_version(file)).await;
        let (paths, errors): (Vec<_>, Vec<_>) = failures.into_iter().flatten().unzip();
        let Some(error) = errors.into_iter().next() else {
            return Ok(());
        };
        let news = "All new files are visible, but so are these old ones. Delete them to finish the overwrite";
        Err(warn(error, self.listed(news, paths.iter())))
    }

    /// Another writer may have put new rows under the same name, and those are not ours to remove.
    async fn remove_version(&self, old: ObjectMeta) -> Option<(Path, DataFusionError)> {
        let has_changed = |now: &ObjectMeta| {
            let tags = now.e_tag.as_ref().zip(old.e_tag.as_ref());
            now.size != old.size
                || tags.is_some_and(|(a, b)| a.trim_matches('"') != b.trim_matches('"'))
        };
        if self
            .store
            .head(&old.location)
            .await
            .is_ok_and(|now| has_changed(&now))
        {
            let file = self.location.describe(&old.location);
            return Some((
                old.location,
                exec_datafusion_err!(
                    "{file} changed during the overwrite, and may hold another writer's rows"
                ),
            ));
        }
        let (error, _) = self.remove(&old.location).await?;
        Some((old.location, error.into()))
    }

    async fn roll_back(&self, files: Vec<StagedFile>, error: DataFusionError) -> DataFusionError {
        let left = self.each(files, |file| self.take_back(file)).await.concat();
        if left.is_empty() {
            return error;
        }
        let lists = LEFTOVERS.iter().filter_map(|(kind, news)| {
            let mut paths = left
                .iter()
                .filter(|(of, _)| of == kind)
                .map(|(_, path)| path)
                .peekable();
            paths.peek().is_some().then(|| self.listed(news, paths))
        });
        warn(
            error,
            format!(
                "All old files are intact.\n{}",
                Vec::from_iter(lists).join("\n")
            ),
        )
    }

    async fn take_back(&self, file: StagedFile) -> Vec<(Leftover, Path)> {
        let mut left = vec![];
        if let Some(mut upload) = file.upload
            && !matches!(upload.abort().await, Ok(()) | Err(Error::NotFound { .. }))
        {
            left.push((Leftover::Upload, file.visible.clone()));
        }
        if file.may_have_lost_upload {
            left.push((Leftover::Upload, file.visible.clone()));
        }
        if file.may_be_visible
            && let Some((_, is_there)) = self.remove(&file.visible).await
        {
            let kind = if is_there {
                Leftover::Visible
            } else {
                Leftover::PerhapsVisible
            };
            left.push((kind, file.visible));
        }
        if let Some(hidden) = file.hidden
            && self.remove(&hidden).await.is_some()
        {
            left.push((Leftover::Hidden, hidden));
        }
        left
    }

    /// `None` once `path` is gone. Otherwise the reason, and whether it is known to be there.
    async fn remove(&self, path: &Path) -> Option<(Error, bool)> {
        let error = self.store.delete(path).await.err()?;
        if matches!(error, Error::NotFound { .. }) {
            return None;
        }
        // The file may never have been there, or only the answer may have been lost.
        match self.store.head(path).await {
            Err(Error::NotFound { .. }) => None,
            answer => Some((error, answer.is_ok())),
        }
    }

    async fn each<T, F: Future>(&self, items: Vec<T>, work: impl Fn(T) -> F) -> Vec<F::Output> {
        stream::iter(items)
            .map(work)
            .buffer_unordered(self.concurrency)
            .collect()
            .await
    }

    fn listed<'a>(&self, news: &str, paths: impl Iterator<Item = &'a Path>) -> String {
        let mut paths = Vec::from_iter(paths.map(|path| self.location.describe(path)));
        paths.sort_unstable();
        format!("{news}:\n  {}", paths.join("\n  "))
    }
}

/// Nobody receives the error of a cancelled write, so the news is logged as well.
fn warn(error: DataFusionError, news: String) -> DataFusionError {
    log::warn!("{news}");
    error.context(news)
}
