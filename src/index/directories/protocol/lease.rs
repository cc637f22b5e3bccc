//! Shows other processes that a write is running: by a lock on a disk, and elsewhere by a heartbeat.
//!
//! A wrong verdict can fail a write, but never harms the table, since the outcome record decides.

use std::fs::File;
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, not_impl_err};
use object_store::{Error, ObjectMeta, ObjectStoreExt, PutMode};
use tokio::sync::mpsc;

use super::disk;
use super::journal::{Journal, POLL};
use super::manifest::read_if_there;
use super::write_id::WriteId;

const BEAT: Duration = Duration::from_millis(1500);

/// A write that has not begun to commit blocks no other write, and its uploads may delay its heartbeat.
/// So its timeout is multiplied by this.
const PATIENCE_WITH_WRITING: u32 = 120;

const WRITING: &str = "writing";
const COMMITTING: &str = "committing";

pub(super) struct Lease {
    /// How to write an outcome.
    pub(super) mode: PutMode,
    proof: Proof,
}

enum Proof {
    Lock(#[expect(dead_code)] File),
    /// A message says that the commit begins.
    Heartbeat(mpsc::Sender<()>, SpawnedTask<()>),
}

impl Lease {
    /// If the write `replaces` files, fails on a store that would let two of them commit.
    pub(super) async fn take(journal: &Journal, id: &WriteId, replaces: bool) -> Result<Self> {
        let (store, path) = (&journal.store, journal.lease_of(id));
        let create = async || match store
            .put_opts(&path, "".into(), PutMode::Create.into())
            .await
        {
            Ok(_) => Ok(Some(true)),
            Err(Error::AlreadyExists { .. }) => Ok(Some(false)),
            Err(error) if lacks_conditions(&error) => Ok(None),
            Err(error) => Err(error),
        };
        let is_conditional = create().await?.is_some();
        // Some stores take the condition, and ignore it.
        if replaces && !(is_conditional && create().await? == Some(false)) {
            return not_impl_err!(
                "The store has no conditional writes, without which files cannot be replaced \
                 safely. On S3 that is If-None-Match, and on a disk it takes hard links"
            );
        }
        if !is_conditional {
            store.put(&path, "".into()).await?;
        }
        let lock = match journal.location.is_local() {
            true => disk::lock(path, LOCKED).await.ok(),
            false => None,
        };
        Ok(Self {
            mode: match is_conditional {
                true => PutMode::Create,
                false => PutMode::Overwrite,
            },
            proof: lock.map_or_else(|| heartbeat(journal, id), Proof::Lock),
        })
    }

    /// Marks the lease as committing, and returns once the store has that mark.
    pub(super) async fn begin_commit(&self, journal: &Journal, id: &WriteId) -> Result<()> {
        if let Proof::Heartbeat(phase, _) = &self.proof {
            let _ = phase.send(()).await;
            (journal.store.put(&journal.lease_of(id), COMMITTING.into())).await?;
        }
        Ok(())
    }

    /// Returns once no heartbeat is under way, and the lock is free.
    pub(super) async fn give_up(self) {
        if let Proof::Heartbeat(phase, beating) = self.proof {
            drop(phase);
            let _ = beating.await;
        }
    }

    /// Whether the write whose `lease` has been silent for `age` is dead. If it is committing, this
    /// waits for a sign of life.
    pub(super) async fn is_dead(
        journal: &Journal,
        lease: &ObjectMeta,
        age: Duration,
    ) -> Result<bool> {
        let (path, start) = (&lease.location, Instant::now());
        let Some(first) = read_if_there(&journal.store, path).await? else {
            return Ok(false);
        };
        if first == LOCKED
            && journal.location.is_local()
            && let Some(is_locked) = disk::is_locked(path)
        {
            return Ok(!is_locked);
        }
        if !first.starts_with(COMMITTING.as_bytes()) {
            return Ok(age >= journal.timeout.saturating_mul(PATIENCE_WITH_WRITING));
        }
        while age + start.elapsed() < journal.timeout {
            tokio::time::sleep(POLL).await;
            if read_if_there(&journal.store, path).await?.as_ref() != Some(&first) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

const LOCKED: &str = "locked";

fn heartbeat(journal: &Journal, id: &WriteId) -> Proof {
    let (sender, mut news) = mpsc::channel(1);
    let (journal, path) = (journal.clone(), journal.lease_of(id));
    let beating = SpawnedTask::spawn(async move {
        let mut phase = WRITING;
        for beat in 0_u64.. {
            match tokio::time::timeout(BEAT, news.recv()).await {
                Ok(Some(())) => phase = COMMITTING,
                Ok(None) => return,
                Err(_) => drop((journal.store.put(&path, format!("{phase} {beat}").into())).await),
            }
        }
    });
    Proof::Heartbeat(sender, beating)
}

/// Whether `error` means that the store has no conditional writes: status 501 from a server, or a disk
/// without hard links.
fn lacks_conditions(error: &Error) -> bool {
    let is_said = |words: &&str| error.to_string().contains(*words);
    let words = [
        "501 Not Implemented",
        "Operation not supported",
        "Operation not permitted",
        "Function not implemented",
    ];
    matches!(
        error,
        Error::NotImplemented { .. } | Error::NotSupported { .. }
    ) || words.iter().any(is_said)
}
