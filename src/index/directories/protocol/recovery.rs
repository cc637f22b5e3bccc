//! Finishes or undoes other writes: those that have died, and those that change the same directory.

use std::collections::BTreeMap;
use std::time::Instant;

use datafusion::common::Result;
use futures::TryStreamExt;
use futures::future::ready;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use parking_lot::Mutex;

use super::disk;
use super::evidence::Standing;
use super::journal::{Journal, OUTCOME_LIFE, Outcome, POLL};
use super::lease::Lease;
use super::manifest::Manifest;
use super::staging::is_hidden_name_of;
use super::write_id::WriteId;
use crate::error::is_denied;
use crate::index::common::is_awaited_here;

/// How sure we are that a writer will send no further request.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    PerhapsRunning,
    Silent,
    LongGone,
}

/// Ends every dead write in the journal. The write `own` has just taken its lease there.
pub(super) async fn end_dead_writes(journal: &Journal, own: &WriteId) -> Result<()> {
    let records = journal.store.list(Some(&journal.folder()));
    let records: Vec<ObjectMeta> = records.try_collect().await?;
    let is_another_s = |record: &ObjectMeta| {
        record.location.extension() == Some("lease") && record.location != journal.lease_of(own)
    };
    // Without the right to delete, every earlier write has left its lease, and none can be ended.
    if records.iter().any(is_another_s)
        && journal
            .store
            .delete(&own.trace_in(&journal.root, 0))
            .await
            .is_err_and(|error| is_denied(&error))
    {
        return Ok(());
    }
    // Ages are by the store's own clock.
    let now = records.iter().map(|record| record.last_modified).max();
    let endings = records.iter().filter_map(|record| {
        let id = WriteId::parse(record.location.filename()?).filter(|id| id != own)?;
        let age = (now? - record.last_modified).to_std().unwrap_or_default();
        let (lease, outcome) = (journal.lease_of(&id), id.outcome_in(&journal.root));
        let has_lease = records.iter().any(|other| other.location == lease);
        Some(async move {
            if record.location == outcome && !has_lease && age > OUTCOME_LIFE {
                end_everywhere(journal, &id, Writer::LongGone).await?;
                journal.remove(&outcome).await?;
            } else if record.location == lease
                && !is_awaited_here(&id.to_string())
                && Lease::is_dead(journal, record, age).await?
            {
                end_everywhere(journal, &id, Writer::Silent).await?;
            }
            Ok(())
        })
    });
    journal.each(endings).await
}

/// Ends the other exclusive writes that have a manifest in the `directories` of the write `own`.
/// Returns false if `own` has itself been aborted.
pub(super) async fn end_rivals(
    journal: &Journal,
    own: &WriteId,
    directories: impl Iterator<Item = Path>,
) -> Result<bool> {
    let rivals = &Mutex::new(BTreeMap::<_, Vec<_>>::new());
    let looks = directories.map(|directory| async move {
        for file in journal
            .store
            .list_with_delimiter(Some(&directory))
            .await?
            .objects
        {
            let id = WriteId::of_manifest(&file.location);
            if let Some(id) = id.filter(|id| id.is_exclusive() && id != own) {
                rivals.lock().entry(id).or_default().push(file.location);
            }
        }
        Ok(())
    });
    journal.each(looks).await?;
    let rivals = std::mem::take(&mut *rivals.lock());
    for (rival, manifests) in rivals {
        if !end_rival(journal, own, &rival, &manifests).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The older write aborts the younger at once. The younger waits for the older, up to the timeout, and then
/// aborts it. So one of the two commits.
async fn end_rival(
    journal: &Journal,
    own: &WriteId,
    rival: &WriteId,
    mut manifests: &[Path],
) -> Result<bool> {
    let start = Instant::now();
    while let [path, others @ ..] = manifests {
        let Some(manifest) = Manifest::read(&journal.store, &journal.location, path).await? else {
            manifests = others;
            continue;
        };
        if journal.outcome_of(own).await?.is_some() {
            return Ok(false);
        }
        // The rival may have opened one partition as its table, or the other way round.
        let theirs = &Journal {
            root: manifest.root(path),
            ..journal.clone()
        };
        let is_late = rival < own && start.elapsed() >= journal.timeout;
        let outcome = match theirs.standing_of(rival).await? {
            Standing::Committed => Outcome::Committed,
            Standing::Aborted => Outcome::Aborted,
            Standing::Undecided if !is_late && rival < own => {
                tokio::time::sleep(POLL).await;
                continue;
            }
            Standing::Undecided => {
                theirs
                    .each(manifests.iter().map(|path| theirs.check_is_clear(path)))
                    .await?;
                theirs.abort(rival).await?
            }
            // It hides nothing, so it can simply go.
            Standing::Unknown => {
                theirs.check_is_clear(path).await?;
                theirs.remove(path).await?;
                manifests = others;
                continue;
            }
        };
        let end = |path| end_in_directory(theirs, path, outcome, Writer::PerhapsRunning);
        theirs.each(manifests.iter().map(end)).await?;
        if is_late {
            end_everywhere(theirs, rival, Writer::Silent).await?;
        }
        break;
    }
    Ok(true)
}

/// Aborts a write unless it has committed, and finds what it left by a listing of the whole table.
///
/// The outcome stays. Without it, a writer that was merely slow could still commit.
async fn end_everywhere(journal: &Journal, id: &WriteId, writer: Writer) -> Result<()> {
    let find_left = async || -> Result<Vec<Path>> {
        let is_left = |path: &Path| {
            WriteId::of_manifest(path).as_ref() == Some(id) || is_hidden_name_of(path, id)
        };
        let files = journal
            .store
            .list(Some(&journal.root))
            .map_ok(|file| file.location);
        Ok(files
            .try_filter(|path| ready(is_left(path)))
            .try_collect()
            .await?)
    };
    // The lease may be part of a copy, in which an abort would be false evidence.
    if journal.standing_of(id).await? == Standing::Undecided {
        let left = find_left().await?;
        let manifests = left.iter().filter(|path| !is_hidden_name_of(path, id));
        journal
            .each(manifests.map(|path| journal.check_is_clear(path)))
            .await?;
    }
    let outcome = journal.abort(id).await?;
    let left = find_left().await?;
    if journal.location.is_local() {
        disk::remove_unfinished(journal.root.clone(), id.to_string()).await?;
    }
    let endings = left.iter().map(|path| async move {
        match is_hidden_name_of(path, id) {
            true => journal.remove_with_folders(path).await,
            false => end_in_directory(journal, path, outcome, writer).await,
        }
    });
    journal.each(endings).await?;
    journal.remove(&journal.lease_of(id)).await
}

/// The manifest must be read after the `outcome` is known. A write of format 2 leaves no trace, so it can be
/// "aborted" though it has finished, and only the absence of its manifest tells.
async fn end_in_directory(
    journal: &Journal,
    path: &Path,
    outcome: Outcome,
    writer: Writer,
) -> Result<()> {
    let Some(manifest) = Manifest::read(&journal.store, &journal.location, path).await? else {
        return Ok(());
    };
    if outcome == Outcome::Committed && !manifest.replaced.is_empty() {
        journal.check_is_clear(path).await?;
    }
    journal.remove_dead_files(path, &manifest, outcome).await?;
    // An object store's copy may be under way, and an upload can be completed at any time. Then only
    // the manifest hides the file.
    let may_still_reveal = match writer {
        Writer::PerhapsRunning => !journal.location.is_local() && !manifest.added.is_empty(),
        Writer::Silent => manifest.has_uploads,
        Writer::LongGone => false,
    };
    if outcome == Outcome::Aborted && may_still_reveal {
        return Ok(());
    }
    journal.remove_with_folders(path).await
}
