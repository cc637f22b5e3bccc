//! A second look at a disk, for what has changed since its listing, and what that left out.
//!
//! Without a word, `object_store` passes over a broken link, the entries of a folder that may be read but not entered, and a file
//! whose name ends in `#` and digits, which it takes for its own unfinished upload.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_err};
use object_store::ObjectMeta;
use object_store::local::LocalFileSystem;
use object_store::path::Path;

use crate::index::directories::layout::{Layout, MAX_DEPTH, is_hidden_file};
use crate::io::child_path;

/// Which folders below the listed one the listing has covered.
pub(super) enum Covered {
    None,
    /// The children of these names, at any depth.
    Some(HashSet<String>),
    All,
}

impl Covered {
    pub(super) fn has(&self, child: &str) -> bool {
        match self {
            Self::None => false,
            Self::Some(names) => names.contains(child),
            Self::All => true,
        }
    }
}

/// For each partition's directory, the exclusive or of its files' [`fingerprint`]s.
pub(super) type Fingerprints = HashMap<Path, u64>;

/// Zero for a hidden file other than a manifest.
pub(super) fn fingerprint(name: &str) -> u64 {
    match is_hidden_file(name) && !name.ends_with(".manifest") {
        true => 0,
        false => BuildHasherDefault::<DefaultHasher>::new().hash_one(name),
    }
}

/// The names in the partitions below `folders`, other than those that have `passed`.
///
/// Fails if a listing would leave out something that may hold rows of the table.
pub(super) async fn survey(
    layout: &Arc<Layout>,
    folders: Vec<Path>,
    covered: Arc<Covered>,
    passed: Arc<HashMap<Path, bool>>,
) -> Result<Fingerprints> {
    if !layout.location.is_local() || layout.location.file().is_some() {
        return Ok(Fingerprints::new());
    }
    let layout = Arc::clone(layout);
    let surveying = SpawnedTask::spawn_blocking(move || {
        let mut found = Fingerprints::new();
        for folder in &folders {
            visit(&layout, folder, &covered, &passed, &mut found)?;
        }
        Ok(found)
    });
    surveying
        .await
        .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

fn visit(
    layout: &Layout,
    folder: &Path,
    covered: &Covered,
    passed: &HashMap<Path, bool>,
    found: &mut Fingerprints,
) -> Result<()> {
    if passed.contains_key(folder) {
        return Ok(());
    }
    let any_file = folder.clone().join("_");
    // The store cannot name a folder such as `a#1` itself, but it can name a file inside.
    let inside = LocalFileSystem::new().path_to_filesystem(&any_file)?;
    // The listing has reported a folder that cannot be opened.
    let entries = fs::read_dir(inside.with_file_name(""))
        .into_iter()
        .flatten();
    let (mut is_entered, mut names) = (false, 0);
    for entry in entries {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        let name = name.to_string_lossy();
        let is_upload = name
            .split_once('#')
            .is_some_and(|(_, end)| end.parse::<u128>().is_ok());
        if kind.is_file() && is_entered && !is_upload {
            names ^= fingerprint(&name);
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
                let is_shallow = layout.names_of(folder).count() <= MAX_DEPTH;
                if covered.has(&name) && is_shallow && layout.is_searched(&path)? {
                    visit(layout, &path, &Covered::All, passed, found)?;
                }
                continue;
            }
            Ok(false) if is_upload => io::Error::other(
                "its name ends in '#' and digits. Rename it, or if it is an unfinished upload, remove it",
            ),
            Err(error) if kind.is_symlink() || error.kind() != ErrorKind::NotFound => error,
            // It is an ordinary file, or has just been removed.
            _ => {
                names ^= fingerprint(&name);
                continue;
            }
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
    if let Some(partition) = layout.partition_directory(&any_file) {
        let partition = Path::parse(partition).map_err(object_store::Error::from)?;
        *found.entry(partition).or_default() ^= names;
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
