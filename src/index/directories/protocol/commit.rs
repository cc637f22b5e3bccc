//! Makes a write's staged files count, in all its partitions at once, or takes them back.
//!
//! 1. Each directory that the write touches gets a manifest, which hides the new files from readers.
//! 2. Unless it is an insert, the write ends any rival whose manifest it then finds. Of two writes, the
//!    one that looks last is sure to see the other. It checks that the files are still those it read.
//! 3. The new files get their names, and are seen to be whole.
//! 4. The outcome is recorded, if there is none. That is the commit. A trace of it follows, which stays.
//! 5. The files that do not count are removed, then the manifests, then the outcome and the lease.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::time::SystemTime;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use futures::future::{OptionFuture, join};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode};

use super::disk;
use super::journal::{Journal, OUTCOME_LIFE, Outcome};
use super::lease::Lease;
use super::manifest::{Manifest, beside};
use super::records::Records;
use super::recovery::{end_dead_writes, end_rivals};
use super::staging::StagedFile;
use super::write_id::WriteId;
use crate::error::ErrorKind;
use crate::io::{FileIdentity, FileVersion};

/// The error of a write that has lost a race for `path`, after any `finding` that shows it.
fn lost(path: impl Display, finding: &str) -> DataFusionError {
    let cause = exec_datafusion_err!(
        "{finding}Another write has changed the same partition, or has taken this one for dead. \
         This one has changed nothing; run it again"
    );
    ErrorKind::WriteConflict.at(path, cause)
}

/// The files that a write removes, and what it saw of their directories.
#[derive(Debug, Clone, Default)]
pub(crate) struct Replacement {
    pub(crate) replaced: Vec<ObjectMeta>,
    /// Files that the write has seen, and that stay unless they are `replaced`.
    pub(crate) spared: HashSet<Path>,
    /// The table's `dpp.file_extension`. The write could not see files with another ending.
    pub(crate) extension: String,
    /// Whether the write replaces whole partitions, and so loses to a rival's new file in any of them.
    pub(crate) takes_partitions: bool,
    /// Whether its rivals are also those in other directories that claim the table, as a `MERGE` that inserts does.
    pub(crate) claims_table: bool,
    /// The files that the statement has read under other locations, which may be other spellings of this one.
    pub(crate) read_elsewhere: HashSet<FileIdentity>,
    /// For each new file that has the spared rows of an old one, that old one.
    pub(crate) originals: HashMap<Path, Path>,
}

pub(crate) struct Commit {
    journal: Journal,
    id: WriteId,
    lease: Lease,
    has_made_root: bool,
}

/// A write's manifests, by their paths.
type Manifests = BTreeMap<Path, Manifest>;

impl Commit {
    /// Takes a lease for the write `id`, and finishes or undoes any write whose process has died.
    pub(crate) async fn begin(journal: Journal, id: WriteId, replaces: bool) -> Result<Self> {
        let has_made_root = journal.location.is_local() && !disk::exists(&journal.root);
        let lease = match Lease::take(&journal, &id, replaces).await {
            Ok(lease) => lease,
            Err(error) => {
                let _ = journal.remove_with_folders(&journal.lease_of(&id)).await;
                return Err(error);
            }
        };
        if let Err(error) = end_dead_writes(&journal, &id).await {
            log::warn!("Cannot end a dead write to {}: {error}", journal.location);
        }
        Ok(Self {
            journal,
            id,
            lease,
            has_made_root,
        })
    }

    /// Commits the `files` if all were `written` and, once no rival can commit, the statement's reading is still
    /// `valid`. Otherwise takes them back. Returns the table's records after a commit, if it has seen them.
    pub(crate) async fn finish(
        self,
        mut files: Vec<StagedFile>,
        written: Result<Replacement>,
        valid: impl Future<Output = Result<()>>,
    ) -> Result<Option<Records>> {
        let (journal, id) = (&self.journal, &self.id);
        let begun = async {
            let replacement = written?;
            let (records, marked) =
                join(journal.records(), self.lease.begin_commit(journal, id)).await;
            marked
                .and(records)
                .map(|records| (replacement, records.newest_trace()))
        };
        let written = begun.await;
        let manifests = self.manifests(&files, written.as_ref().ok());
        let revealed = async {
            self.reveal(&mut files, &manifests, &written?.0, valid)
                .await
        };
        let (outcome, failure) = match revealed.await {
            Ok(()) => match self.commit().await {
                Ok(decided) => decided,
                Err(error) => {
                    let error = in_doubt(error, UNKNOWN, journal);
                    self.lease.give_up().await;
                    return Err(error);
                }
            },
            // Nobody else can commit this write. It needs a record only if a late manifest could not be judged by its files.
            Err(error) => {
                let was_aborted = matches!(journal.outcome_of(id).await, Ok(Some(_)));
                if manifests
                    .values()
                    .any(|m| m.added.is_empty() && !m.replaced.is_empty())
                {
                    let _ = journal.decide(id, Outcome::Aborted, PutMode::Create).await;
                }
                (Outcome::Aborted, (!was_aborted).then_some(error))
            }
        };
        let replaces = manifests.values().any(|m| !m.replaced.is_empty());
        let failure = failure.unwrap_or_else(|| lost(&journal.location, ""));
        let journal = journal.clone();
        match (outcome, self.clean_up(files, manifests, outcome).await) {
            (Outcome::Aborted, Ok(_)) => Err(failure),
            (Outcome::Aborted, Err(_)) => Err(warn(failure, NOT_UNDONE)),
            (Outcome::Committed, Err(error)) if replaces => {
                Err(in_doubt(error, NOT_FINISHED, &journal))
            }
            // What an insert has left is hidden from every engine.
            (Outcome::Committed, records) => Ok(records.unwrap_or_default()),
        }
    }

    fn manifests(&self, files: &[StagedFile], written: Option<&(Replacement, u64)>) -> Manifests {
        let (replacement, after) = (
            written.map(|(r, _)| r),
            written.map_or(0, |(_, after)| *after),
        );
        let Journal { root, location, .. } = &self.journal;
        let mut manifests = Manifests::new();
        let mut change = |file: &Path, change: &dyn Fn(&mut Manifest, String)| {
            let directory = file.parent().unwrap_or_default();
            let depth = directory.parts().count() - root.parts().count();
            let manifest = manifests.entry(self.id.manifest_in(&directory));
            let name = file.filename().unwrap_or_default().to_owned();
            change(
                manifest.or_insert_with(|| Manifest::new(depth, after)),
                name,
            );
        };
        for file in files {
            change(&file.visible, &|manifest, name| {
                manifest.added.push(name);
                manifest.has_uploads |= file.is_upload();
            });
        }
        for file in replacement.iter().flat_map(|r| &r.replaced) {
            change(&file.location, &|manifest, name| {
                (manifest.replaced).insert(name, FileVersion::of(file, location));
            });
        }
        if replacement.is_some_and(|r| r.claims_table) {
            manifests.insert(
                self.id.manifest_in(&self.journal.folder()),
                Manifest::new(1, after),
            );
        }
        manifests
    }

    async fn reveal(
        &self,
        files: &mut [StagedFile],
        manifests: &Manifests,
        replacement: &Replacement,
        valid: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let (journal, start) = (&self.journal, SystemTime::now());
        let claims = manifests.iter().map(|(path, manifest)| async move {
            let text = serde_json::to_vec(manifest).map_err(std::io::Error::from)?;
            journal.store.put(path, text.into()).await?;
            Ok(())
        });
        journal.each(claims).await?;
        if journal.location.is_local() {
            pass_on_access(journal, files, replacement).await?;
        }
        let hidden = files.iter().filter_map(|file| file.hidden().cloned());
        (journal.sync(Vec::from_iter(hidden.chain(manifests.keys().cloned())))).await?;
        if self.id.is_exclusive() {
            let directories = Vec::from_iter(manifests.keys().filter_map(Path::parent));
            if !end_rivals(journal, &self.id, directories.into_iter()).await? {
                return Err(lost(&journal.location, ""));
            }
            let checks = (manifests.iter()).map(|(path, m)| self.check(path, m, replacement));
            let (is_valid, is_unrivalled) = join(valid, journal.each(checks)).await;
            is_valid.and(is_unrivalled)?;
        }
        let is_local = journal.location.is_local();
        (journal.each(
            files
                .iter_mut()
                .map(|file| file.reveal(&journal.store, is_local)),
        ))
        .await?;
        let folders = manifests.keys().flat_map(|path| {
            let above = std::iter::successors(path.parent(), Path::parent);
            above.take_while(|folder| folder.prefix_matches(&journal.root))
        });
        let above_root = journal.root.parent().filter(|_| self.has_made_root);
        (journal.sync(BTreeSet::from_iter(folders.chain(above_root)))).await?;
        // After so long, the record that this write was aborted could be about to expire.
        match start.elapsed().is_ok_and(|time| time > OUTCOME_LIFE / 2) {
            true => Err(lost(&journal.location, "")),
            false => Ok(()),
        }
    }

    /// Fails if the write has lost the race for the directory of its manifest at `path`.
    async fn check(&self, path: &Path, manifest: &Manifest, seen: &Replacement) -> Result<()> {
        let Journal {
            store, location, ..
        } = &self.journal;
        let directory = path.parent().unwrap_or_default();
        // The listing that showed the rivals may have been torn by one that was just finishing.
        let files = store.list_with_delimiter(Some(&directory)).await?.objects;
        let mut files: HashMap<_, _> = files.iter().map(|f| (&f.location, f)).collect();
        for (name, version) in &manifest.replaced {
            let path = beside(path, name)?;
            if !(files.remove(&path)).is_some_and(|now| version.is_that_of(now, location)) {
                let path = location.describe(&path);
                return Err(lost(&path, &format!("{path} is not as it was read. ")));
            }
        }
        let is_of_a_rival = |path: &Path| {
            (seen.takes_partitions || !manifest.replaced.is_empty())
                && path.as_ref().ends_with(&seen.extension)
                && WriteId::of_file(path).is_some_and(|id| id.is_exclusive())
        };
        // Rows that were read and are not replaced would be there twice.
        let is_in_the_way = |file: &&ObjectMeta| {
            !seen.spared.contains(&file.location)
                && (is_of_a_rival(&file.location)
                    || seen.read_elsewhere.contains(&FileIdentity::of(file)))
        };
        match files
            .into_values()
            .find(is_in_the_way)
            .map(|file| location.describe(&file.location))
        {
            Some(path) => Err(lost(&path, &format!("{path} is new. "))),
            None => Ok(()),
        }
    }

    /// The outcome, and the store's error if that is why the write was aborted.
    async fn commit(&self) -> Result<(Outcome, Option<DataFusionError>)> {
        let (journal, id, mode) = (&self.journal, &self.id, &self.lease.mode);
        if *mode != PutMode::Create
            && let Some(outcome) = journal.outcome_of(id).await?
        {
            return Ok((outcome, None));
        }
        match journal.decide(id, Outcome::Committed, mode.clone()).await {
            Ok(outcome) => Ok((outcome, None)),
            // Perhaps only the answer was lost. Whichever record comes first stands.
            Err(error) if *mode == PutMode::Create => {
                let outcome = journal.decide(id, Outcome::Aborted, PutMode::Create);
                Ok((outcome.await?, Some(error)))
            }
            Err(error) => Err(error),
        }
    }

    async fn clean_up(
        self,
        mut files: Vec<StagedFile>,
        manifests: Manifests,
        outcome: Outcome,
    ) -> Result<Option<Records>> {
        let (journal, id) = (&self.journal, &self.id);
        let is_traced = outcome == Outcome::Committed && !manifests.is_empty();
        let records = OptionFuture::from(is_traced.then(|| journal.leave_trace(id)))
            .await
            .transpose();
        let aborted = journal.each(files.iter_mut().map(StagedFile::abort)).await;
        let copied = files
            .iter()
            .filter(|file| file.is_left_over)
            .filter_map(StagedFile::hidden);
        let endings = manifests.iter().map(|(path, manifest)| async move {
            journal.remove_dead_files(path, manifest, outcome).await?;
            journal.remove_with_folders(path).await
        });
        let (ended, removed) = join(
            journal.each(endings),
            journal.each(copied.map(|path| journal.remove(path))),
        )
        .await;
        // While the lease is there, the rest is left to the next write. The record of an abort stays, since a request
        // to commit could still arrive.
        let mut is_done = ended.is_ok() && removed.is_ok() && records.is_ok();
        if is_done && outcome == Outcome::Committed {
            is_done = journal.remove(&id.outcome_in(&journal.root)).await.is_ok();
        }
        self.lease.give_up().await;
        if is_done {
            let _ = journal.remove_with_folders(&journal.lease_of(id)).await;
        }
        if self.has_made_root {
            let above = journal.root.parent().unwrap_or_default();
            disk::remove_empty(journal.root.clone(), above).await;
        }
        ended.and(aborted).map(|()| records.unwrap_or_default())
    }
}

/// A copy of a file's spared rows gets that file's mode. Any other new file may have rows of all the replaced ones.
async fn pass_on_access(
    journal: &Journal,
    files: &mut [StagedFile],
    replacement: &Replacement,
) -> Result<()> {
    let (mut steps, mut others) = (vec![], vec![]);
    for file in files {
        let hidden = Vec::from_iter(file.hidden().cloned());
        match replacement.originals.get(&file.visible) {
            Some(original) => steps.push((vec![original.clone()], hidden)),
            None => others.extend(hidden),
        }
    }
    if !others.is_empty() {
        steps.push((
            replacement
                .replaced
                .iter()
                .map(|file| file.location.clone())
                .collect(),
            others,
        ));
    }
    journal
        .each(
            steps
                .into_iter()
                .map(|(old, new)| disk::pass_on_access(old, new)),
        )
        .await
}

/// Puts the one file of a `COPY` in place, which takes a single step and so needs no manifest.
pub(crate) async fn replace_file(
    journal: &Journal,
    mut files: Vec<StagedFile>,
    written: Result<()>,
) -> Result<()> {
    let mut outcome = written;
    for file in &mut files {
        let replacing = async {
            outcome?;
            if journal.location.is_local() {
                disk::pass_on_access(
                    vec![file.visible.clone()],
                    Vec::from_iter(file.hidden().cloned()),
                )
                .await?;
            }
            journal.sync(file.hidden().cloned()).await?;
            file.reveal(&journal.store, journal.location.is_local())
                .await?;
            journal.sync([journal.root.clone()]).await
        };
        outcome = replacing.await;
        if outcome.is_err() {
            // The first error is the one to report, and what may be left is hidden.
            let _ = file.abort().await;
            let _ = journal
                .each(
                    file.hidden()
                        .into_iter()
                        .map(|hidden| journal.remove(hidden)),
                )
                .await;
        }
    }
    outcome
}

const UNKNOWN: &str = "The write has taken effect whole or not at all, and the store did not say \
    which. Look at the table before you run it again";
const NOT_UNDONE: &str = "The table's rows are as they were. The next write will remove the files \
    that this one has left, but not its unfinished uploads";
const NOT_FINISHED: &str = "The write has taken effect, so do not run it again. Other engines may \
    still see the files that it replaced, until the next write removes them";

/// Adds `news` about the table's state to `error`. It is logged too, since nobody receives the error of
/// a cancelled write.
fn warn(error: DataFusionError, news: &str) -> DataFusionError {
    log::warn!("{news}: {error}");
    error.context(news)
}

fn in_doubt(error: DataFusionError, news: &str, journal: &Journal) -> DataFusionError {
    ErrorKind::WriteInDoubt.instead(&journal.location, warn(error, news))
}
