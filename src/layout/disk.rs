//! Finds what `object_store` leaves out of a disk's listing without a word.
//!
//! It passes over a broken link, the entries of a folder that may be read but not entered, and a file
//! whose name ends in `#` and digits, which it takes for its own unfinished upload.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_err};
use object_store::ObjectMeta;
use object_store::local::LocalFileSystem;
use object_store::path::Path;

use super::directory::child_path;
use super::table_layout::{Layout, MAX_DEPTH};

/// Which folders below the listed one the listing has covered.
pub(super) enum Covered {
    None,
    /// The children of these names, at any depth.
    Some(HashSet<String>),
    All,
}

/// Fails if the listing of `folder` has left out something that may hold rows of the table.
pub(super) async fn check_nothing_is_missed(
    layout: &Arc<Layout>,
    folder: &Path,
    covered: Covered,
) -> Result<()> {
    if !layout.location.is_local() || layout.location.file().is_some() {
        return Ok(());
    }
    let (layout, folder) = (Arc::clone(layout), folder.clone());
    let checking = SpawnedTask::spawn_blocking(move || check(&layout, &folder, &covered, 0));
    checking
        .await
        .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

fn check(layout: &Layout, folder: &Path, covered: &Covered, depth: usize) -> Result<()> {
    // The store cannot name a folder such as `a#1` itself, but it can name a file inside.
    let inside = LocalFileSystem::new().path_to_filesystem(&folder.clone().join("_"))?;
    // The listing has reported a folder that cannot be opened.
    let entries = fs::read_dir(inside.with_file_name(""))
        .into_iter()
        .flatten();
    let mut is_entered = false;
    for entry in entries {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        let name = name.to_string_lossy();
        let is_upload = name
            .split_once('#')
            .is_some_and(|(_, end)| end.parse::<u128>().is_ok());
        if kind.is_file() && is_entered && !is_upload {
            continue;
        }
        let path = child_path(folder.clone(), &name)?;
        let target = match kind.is_dir() && is_entered {
            true => Ok(true),
            false => fs::metadata(entry.path()).map(|target| target.is_dir()),
        };
        is_entered |= target.is_ok();
        let obstacle = match target {
            Ok(true) => {
                let is_covered = match covered {
                    Covered::None => false,
                    Covered::Some(names) => names.contains(name.as_ref()),
                    Covered::All => true,
                };
                if is_covered && depth <= MAX_DEPTH && layout.is_searched(&path)? {
                    check(layout, &path, &Covered::All, depth + 1)?;
                }
                continue;
            }
            Ok(false) if is_upload => io::Error::other(
                "its name ends in '#' and digits. Rename it, or if it is an unfinished upload, remove it",
            ),
            Err(error) if kind.is_symlink() || error.kind() != ErrorKind::NotFound => error,
            // It is an ordinary file, or has just been removed.
            _ => continue,
        };
        // A broken link does not tell whether it led to a folder.
        let may_be_folder = !kind.is_file()
            && (name.contains('=') || !name.contains('.'))
            && layout.is_searched(&path)?;
        if may_be_folder || layout.is_data(&as_file(path.clone()))? {
            return exec_err!(
                "Cannot read {}: {obstacle}",
                layout.location.describe(&path)
            );
        }
    }
    Ok(())
}

fn as_file(location: Path) -> ObjectMeta {
    ObjectMeta {
        location,
        last_modified: Default::default(),
        size: 1,
        e_tag: None,
        version: None,
    }
}
