//! The records of the writes below one root, and the step that ends a write in one directory.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{Result, exec_err};
use datafusion::execution::TaskContext;
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};

use super::disk;
use super::evidence::{Standing, live_files};
use super::manifest::{COMMITTED, Manifest, beside, read_if_there};
use super::records::Records;
use super::staging::hidden_name;
use super::write_id::{JOURNAL, WriteId};
use crate::io::Location;
use crate::settings::DppOptions;

/// How often a write polls for the end of another write.
pub(super) const POLL: Duration = Duration::from_millis(50);
/// How often a record is asked for while another write changes it.
const ATTEMPTS: usize = 8;
/// An outcome that its writer has not removed is kept this long, in case that writer wakes.
pub(super) const OUTCOME_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Committed,
    Aborted,
}

#[derive(Clone)]
pub(crate) struct Journal {
    pub(crate) store: Arc<dyn ObjectStore>,
    pub(crate) location: Location,
    pub(super) root: Path,
    pub(super) concurrency: usize,
    /// How long another write may hold this one up before it is taken for dead.
    pub(super) timeout: Duration,
}

impl Journal {
    pub(crate) fn try_new(location: &Location, context: &TaskContext) -> Result<Self> {
        let options = DppOptions::of(context.session_config().options());
        Ok(Self {
            store: location.store(&context.runtime_env())?,
            location: location.clone(),
            root: location.root().clone(),
            concurrency: options.list_concurrency.max(1),
            timeout: Duration::from_secs(options.write_timeout),
        })
    }

    pub(super) fn folder(&self) -> Path {
        self.root.clone().join(JOURNAL)
    }

    /// The record that shows a write to be running.
    pub(super) fn lease_of(&self, id: &WriteId) -> Path {
        self.folder().join(format!("{id}.lease"))
    }

    pub(super) async fn outcome_of(&self, id: &WriteId) -> Result<Option<Outcome>> {
        let text = read_if_there(&self.store, &id.outcome_in(&self.root)).await?;
        Ok(text.map(|text| match text == COMMITTED {
            true => Outcome::Committed,
            false => Outcome::Aborted,
        }))
    }

    pub(super) async fn records(&self) -> Result<Records> {
        Records::read(&self.store, &self.location, &self.root).await
    }

    pub(super) async fn standing_of(&self, id: &WriteId) -> Result<Standing> {
        for _ in 0..ATTEMPTS {
            if let Some(standing) =
                Standing::of(id, &self.records().await?, &self.store, &self.root).await?
            {
                return Ok(standing);
            }
        }
        exec_err!(
            "Cannot read {}",
            self.location.describe(&id.outcome_in(&self.root))
        )
    }

    /// Aborts another's write, unless it has committed.
    pub(super) async fn abort(&self, id: &WriteId) -> Result<Outcome> {
        let outcome = self.decide(id, Outcome::Aborted, PutMode::Create).await?;
        let has_finished =
            outcome == Outcome::Aborted && self.records().await?.traces.contains_key(id);
        Ok(if has_finished {
            Outcome::Committed
        } else {
            outcome
        })
    }

    /// Leaves the trace of a commit, and removes a few old ones. Returns the records as they then are.
    pub(super) async fn leave_trace(&self, id: &WriteId) -> Result<Records> {
        let mut records = self.records().await?;
        let number = records.newest_trace().saturating_add(1);
        let trace = id.trace_in(&self.root, number);
        self.store.put(&trace, "".into()).await?;
        self.sync([self.folder()]).await?;
        records.traces.insert(id.clone(), number);
        let old = records
            .traces
            .iter()
            .filter(|(_, number)| records.has_outlived(**number));
        let old = Vec::from_iter(
            old.take(4)
                .map(|(id, number)| id.trace_in(&self.root, *number)),
        );
        // An old trace does no harm.
        let _ = self.each(old.iter().map(|path| self.remove(path))).await;
        Ok(records)
    }

    /// Fails where a reader could not tell which files count beside the `manifest`. None may be removed there.
    pub(super) async fn check_is_clear(&self, manifest: &Path) -> Result<()> {
        let (directory, mut committed) = (manifest.parent().unwrap_or_default(), HashSet::new());
        for _ in 0..ATTEMPTS {
            let mut files = self
                .store
                .list_with_delimiter(Some(&directory))
                .await?
                .objects;
            files.retain(|file| {
                file.location == *manifest || WriteId::of_manifest(&file.location).is_none()
            });
            if live_files(&self.store, &self.location, files, &mut committed)
                .await?
                .is_some()
            {
                return Ok(());
            }
        }
        exec_err!(
            "Cannot read the manifest {}",
            self.location.describe(manifest)
        )
    }

    /// Records the `wanted` outcome unless there is one, and returns the one that stands.
    pub(super) async fn decide(
        &self,
        id: &WriteId,
        wanted: Outcome,
        mode: PutMode,
    ) -> Result<Outcome> {
        let path = id.outcome_in(&self.root);
        let text = match wanted {
            Outcome::Committed => COMMITTED,
            Outcome::Aborted => "aborted",
        };
        // S3 also refuses while another request for the key is under way, and that one may fail.
        for _ in 0..ATTEMPTS {
            let put = self.store.put_opts(&path, text.into(), mode.clone().into());
            let standing = match put.await {
                Ok(_) => Some(wanted),
                Err(Error::AlreadyExists { .. }) => self.outcome_of(id).await?,
                Err(error) => return Err(error.into()),
            };
            if let Some(standing) = standing {
                self.sync([path, self.folder(), self.root.clone()]).await?;
                return Ok(standing);
            }
            tokio::time::sleep(POLL).await;
        }
        exec_err!("Cannot create {}", self.location.describe(&path))
    }

    /// Removes the files that `outcome` leaves out of the directory of the manifest at `path`.
    pub(super) async fn remove_dead_files(
        &self,
        path: &Path,
        manifest: &Manifest,
        outcome: Outcome,
    ) -> Result<()> {
        if outcome == Outcome::Aborted {
            let undo = |name| async move {
                // Without its hidden file, a writer that is merely slow has nothing to reveal.
                let file = beside(path, name)?;
                self.remove(&hidden_name(&file)?).await?;
                self.remove(&file).await
            };
            return self.each(manifest.added.iter().map(|n| undo(n))).await;
        }
        let removals = manifest.replaced.iter().map(|(name, version)| async move {
            let file = beside(path, name)?;
            match self.store.head(&file).await {
                Ok(now) if version.is_that_of(&now, &self.location) => self.remove(&file).await,
                // Another writer has put new rows under the name, and those are not ours to remove.
                Ok(_) | Err(Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(error.into()),
            }
        });
        self.each(removals).await?;
        let folder = path.parent().filter(|_| !manifest.replaced.is_empty());
        self.sync(folder).await
    }

    /// Removes a hidden file, and on a disk the folders that it leaves empty.
    pub(super) async fn remove_with_folders(&self, path: &Path) -> Result<()> {
        self.remove(path).await?;
        if self.location.is_local() {
            disk::remove_empty(path.parent().unwrap_or_default(), self.root.clone()).await;
        }
        Ok(())
    }

    pub(super) async fn remove(&self, path: &Path) -> Result<()> {
        let error = match self.store.delete(path).await {
            Ok(()) | Err(Error::NotFound { .. }) => return Ok(()),
            Err(error) => error,
        };
        // The file may never have been there, or only the answer may have been lost.
        match self.store.head(path).await {
            Err(Error::NotFound { .. }) => Ok(()),
            _ => Err(error.into()),
        }
    }

    pub(super) async fn sync(&self, paths: impl IntoIterator<Item = Path>) -> Result<()> {
        let paths = paths.into_iter().filter(|_| self.location.is_local());
        self.each(paths.map(disk::sync)).await
    }

    /// Runs all `steps` to their end even after a failure, so that none lands after the clean-up.
    pub(super) fn each<F: Future<Output = Result<()>>, I: Iterator<Item = F>>(
        &self,
        steps: I,
    ) -> impl Future<Output = Result<()>> + use<F, I> {
        let steps = stream::iter(Vec::from_iter(steps)).buffer_unordered(self.concurrency);
        steps.fold(Ok(()), |first, next| std::future::ready(first.and(next)))
    }
}
