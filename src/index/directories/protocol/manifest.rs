//! The manifests of a write, and the files that a reader must leave out because of them.
//!
//! While a write commits, each directory that it touches has a [`Manifest`] of the files that it adds
//! and replaces there. One outcome record says for all of them which of the two sets counts.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use uuid::{Builder, Uuid, Version};

use crate::index::directories::layout::last_name;
use crate::io::{FileVersion, Location, child_path};

/// The folder in a table's root that holds the records of its writes.
pub(super) const JOURNAL: &str = ".dpp";
/// What the outcome record of a committed write says.
pub(super) const COMMITTED: &str = "committed";
const VERSION: u32 = 1;

/// All but the last eight digits of a UUID that begins with the time. Those digits number the files.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct WriteId(String);

impl WriteId {
    const LENGTH: usize = 28;

    pub(crate) fn new(is_exclusive: bool) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let millis = now.unwrap_or_default().as_millis() as u64;
        let [random @ .., _, _, _, _, _, _] = *Uuid::new_v4().as_bytes();
        let version = match is_exclusive {
            true => Version::Custom,
            false => Version::SortRand,
        };
        let mut id = Builder::from_unix_timestamp_millis(millis, &random)
            .with_version(version)
            .into_uuid()
            .to_string();
        id.truncate(Self::LENGTH);
        Self(id)
    }

    /// The id with which `text` begins.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let id = text.get(..Self::LENGTH)?;
        let version = Uuid::try_parse(&format!("{id}00000000"))
            .ok()?
            .get_version();
        matches!(version, Some(Version::Custom | Version::SortRand)).then(|| Self(id.to_owned()))
    }

    /// The write that made a data file.
    pub(crate) fn of_file(path: &Path) -> Option<Self> {
        Self::parse(last_name(path).strip_prefix("part-")?)
    }

    /// The write whose manifest is at `path`, if one is.
    pub(crate) fn of_manifest(path: &Path) -> Option<Self> {
        let name = last_name(path).strip_prefix(".dpp-")?;
        Self::parse(name).filter(|_| &name[Self::LENGTH..] == ".manifest")
    }

    /// Whether only one such write may change a directory at a time. That is any but an insert.
    pub(crate) fn is_exclusive(&self) -> bool {
        self.0.as_bytes()[14] == b'8'
    }

    pub(crate) fn file_stem(&self, number: u32) -> String {
        format!("part-{self}{number:08x}")
    }

    pub(crate) fn manifest_in(&self, directory: &Path) -> Path {
        directory.clone().join(format!(".dpp-{self}.manifest"))
    }

    pub(crate) fn outcome_in(&self, root: &Path) -> Path {
        root.clone().join(JOURNAL).join(format!("{self}.outcome"))
    }
}

impl fmt::Display for WriteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What one write changes in one directory.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    version: u32,
    /// How many folders below the write's root the directory lies.
    depth: usize,
    pub(crate) added: Vec<String>,
    /// For each name, the version that is replaced. Another writer may put a new one in its place.
    pub(crate) replaced: HashMap<String, FileVersion>,
    /// Whether an added file waits as an upload, which nobody but its writer can abort.
    pub(crate) has_uploads: bool,
}

impl Manifest {
    pub(crate) fn new(depth: usize) -> Self {
        Self {
            version: VERSION,
            depth,
            ..Self::default()
        }
    }

    /// `None` if it is gone.
    pub(super) async fn read(
        store: &dyn ObjectStore,
        location: &Location,
        path: &Path,
    ) -> Result<Option<Self>> {
        let parse = |text: bytes::Bytes| match serde_json::from_slice::<Self>(&text) {
            Ok(manifest) if manifest.version == VERSION => Ok(manifest),
            Ok(_) => Err(exec_datafusion_err!("A later release has written it")),
            // The power failed before it was synced, and so before any file was revealed.
            Err(_) if text.is_empty() => Ok(Self::default()),
            Err(error) => Err(DataFusionError::External(error.into())),
        };
        let manifest = read_if_there(store, path).await;
        let manifest = manifest.and_then(|text| text.map(parse).transpose());
        let path = location.describe(path);
        manifest.map_err(|error| error.context(format!("Cannot read the manifest {path}")))
    }

    /// The root of the write, given this manifest's `path`.
    pub(crate) fn root(&self, path: &Path) -> Path {
        let folders = path.parts().count().saturating_sub(1);
        path.parts()
            .take(folders.saturating_sub(self.depth))
            .collect()
    }
}

pub(super) fn beside(path: &Path, name: &str) -> Result<Path> {
    child_path(path.parent().unwrap_or_default(), name)
}

pub(super) async fn read_if_there(
    store: &dyn ObjectStore,
    path: &Path,
) -> Result<Option<bytes::Bytes>> {
    match async { store.get(path).await?.bytes().await }.await {
        Err(Error::NotFound { .. }) => Ok(None),
        text => Ok(Some(text?)),
    }
}

/// The `listed` files without those that a manifest hides. `None` if a write has made progress since
/// the listing, which must then be repeated.
///
/// `committed` holds the writes known to have committed before the listing began. Any found now are
/// added.
pub(super) async fn live_files(
    store: &dyn ObjectStore,
    location: &Location,
    mut listed: Vec<ObjectMeta>,
    committed: &mut HashSet<WriteId>,
) -> Result<Option<Vec<ObjectMeta>>> {
    let by_path: HashMap<_, _> = listed.iter().map(|f| (&f.location, f)).collect();
    let (mut dead, mut news) = (HashSet::new(), vec![]);
    for path in listed.iter().map(|file| &file.location) {
        let Some(id) = WriteId::of_manifest(path) else {
            continue;
        };
        let Some(manifest) = Manifest::read(store, location, path).await? else {
            return Ok(None);
        };
        dead.insert(path.clone());
        let added = manifest.added.iter().map(|name| beside(path, name));
        let added = added.collect::<Result<Vec<_>>>()?;
        if !committed.contains(&id) {
            let outcome = read_if_there(store, &id.outcome_in(&manifest.root(path))).await?;
            if outcome.is_none_or(|outcome| outcome != COMMITTED) {
                // A write that has just finished has no record either, but nor has it a manifest.
                if read_if_there(store, path).await?.is_none() {
                    return Ok(None);
                }
                dead.extend(added);
                continue;
            }
            if !added.iter().all(|file| by_path.contains_key(file)) {
                committed.insert(id);
                return Ok(None);
            }
            news.push(id);
        }
        for (name, version) in &manifest.replaced {
            let file = by_path.get(&beside(path, name)?);
            let file = file.filter(|file| version.is_that_of(file, location));
            dead.extend(file.map(|file| file.location.clone()));
        }
    }
    committed.extend(news);
    listed.retain(|file| !dead.contains(&file.location));
    Ok(Some(listed))
}
