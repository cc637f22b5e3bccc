//! What a write needs of a disk, and `object_store` does not do: syncs, locks and folders.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use datafusion::common::{DataFusionError, Result};
use object_store::local::LocalFileSystem;
use object_store::path::Path;

/// The store cannot name a folder such as `a#1` itself, but it can name a file inside.
fn on_disk(path: &Path) -> io::Result<PathBuf> {
    let mut inside = LocalFileSystem::new().path_to_filesystem(&path.clone().join("_"))?;
    inside.pop();
    Ok(inside)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    Ok(outcome.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??)
}

pub(super) fn exists(path: &Path) -> bool {
    on_disk(path).is_ok_and(|path| path.exists())
}

/// The store's listing would pass over a name that goes while it is read, and miss one that comes in its place.
pub(super) async fn names_in(folder: Path) -> Result<Vec<String>> {
    blocking(move || match fs::read_dir(on_disk(&folder)?) {
        Ok(entries) => entries
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect(),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(vec![])
        }
        Err(error) => Err(error),
    })
    .await
}

/// Lets nobody read the `new` files who could not read all the `old` ones. With one old file, they get its mode.
#[cfg(unix)]
pub(super) async fn pass_on_access(old: Vec<Path>, new: Vec<Path>) -> Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    const OF_GROUP: u32 = 0o070;
    blocking(move || {
        // If a file is gone, the commit will fail for it.
        let old = Vec::from_iter(old.iter().flat_map(|path| fs::metadata(on_disk(path)?)));
        let Some(first) = old.first() else {
            return Ok(());
        };
        let mode = old.iter().fold(0o777, |mode, file| mode & file.mode());
        let has_one_group = old.iter().all(|file| file.gid() == first.gid());
        for path in new {
            let path = on_disk(&path)?;
            // Only the superuser can give a file away, and only a member can give it to a group.
            let _ = chown(&path, Some(first.uid()), None);
            let keeps_group = chown(&path, None, Some(first.gid())).is_ok() && has_one_group;
            let mode = if keeps_group {
                mode
            } else {
                mode & (!OF_GROUP | mode << 3)
            };
            if fs::metadata(&path)?.mode() & 0o777 != mode {
                fs::set_permissions(&path, fs::Permissions::from_mode(mode))?;
            }
        }
        Ok(())
    })
    .await
}

#[cfg(not(unix))]
pub(super) async fn pass_on_access(_old: Vec<Path>, _new: Vec<Path>) -> Result<()> {
    Ok(())
}

/// Makes a file's bytes, or a folder's names, outlast a loss of power.
pub(super) async fn sync(path: Path) -> Result<()> {
    use ErrorKind::{InvalidInput, NotFound, PermissionDenied, Unsupported};
    blocking(
        move || match File::open(on_disk(&path)?).and_then(|file| file.sync_all()) {
            // Some systems cannot sync a folder, and the next step will miss a file that is gone.
            Err(e)
                if matches!(
                    e.kind(),
                    InvalidInput | NotFound | PermissionDenied | Unsupported
                ) =>
            {
                Ok(())
            }
            outcome => outcome,
        },
    )
    .await
}

/// Locks the empty file at `path` until the result is dropped, and only then gives it its `text`.
pub(super) async fn lock(path: Path, text: &'static str) -> Result<File> {
    blocking(move || {
        let mut file = File::options().append(true).open(on_disk(&path)?)?;
        file.lock()?;
        file.write_all(text.as_bytes())?;
        Ok(file)
    })
    .await
}

/// Whether a process holds the lock, if the disk can tell.
pub(super) fn is_locked(path: &Path) -> Option<bool> {
    match File::open(on_disk(path).ok()?).ok()?.try_lock_shared() {
        Ok(()) => Some(false),
        Err(TryLockError::WouldBlock) => Some(true),
        Err(TryLockError::Error(_)) => None,
    }
}

/// Removes `folder` and the folders above it, as long as they are empty and below `kept`.
pub(super) async fn remove_empty(mut folder: Path, kept: Path) {
    let removing = blocking(move || {
        while folder != kept && folder.prefix_matches(&kept) {
            fs::remove_dir(on_disk(&folder)?)?;
            folder = folder.parent().unwrap_or_default();
        }
        Ok(())
    });
    // A folder that is not empty is no fault.
    let _ = removing.await;
}

/// Removes the store's unfinished files below `root` whose names contain `id`. No listing shows them.
pub(super) async fn remove_unfinished(root: Path, id: String) -> Result<()> {
    blocking(move || {
        let root = on_disk(&root)?.to_string_lossy().into_owned();
        let pattern = format!("{}/**/*{id}*#[0-9]*", glob::Pattern::escape(&root));
        for file in glob::glob(&pattern).map_err(io::Error::other)?.flatten() {
            match fs::remove_file(&file) {
                // Another write may be at the same work.
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
            let mut folders = file.ancestors().skip(1).take_while(|up| *up != &root);
            let _ = folders.try_for_each(fs::remove_dir);
        }
        Ok(())
    })
    .await
}
