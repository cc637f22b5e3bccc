//! The manifests of a write.
//!
//! While a write commits, each directory that it touches has a [`Manifest`] of the files that it adds
//! and replaces there. One outcome record says for all of them which of the two sets counts.

use std::collections::HashMap;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};

use crate::io::{FileVersion, Location, child_path};

/// What the outcome record of a committed write says.
pub(super) const COMMITTED: &str = "committed";
const VERSION: u32 = 2;

/// What one write changes in one directory.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    version: u32,
    /// How many folders below the write's root the directory lies.
    depth: usize,
    /// The number of the newest trace when the commit began. Version 1 has no traces.
    pub(super) after: Option<u64>,
    pub(crate) added: Vec<String>,
    /// For each name, the version that is replaced. Another writer may put a new one in its place.
    pub(crate) replaced: HashMap<String, FileVersion>,
    /// Whether an added file waits as an upload, which nobody but its writer can abort.
    pub(crate) has_uploads: bool,
}

impl Manifest {
    pub(crate) fn new(depth: usize, after: u64) -> Self {
        Self {
            version: VERSION,
            depth,
            after: Some(after),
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
            Ok(manifest) if (1..=VERSION).contains(&manifest.version) => Ok(manifest),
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

pub(crate) async fn read_if_there(
    store: &dyn ObjectStore,
    path: &Path,
) -> Result<Option<bytes::Bytes>> {
    match async { store.get(path).await?.bytes().await }.await {
        Err(Error::NotFound { .. }) => Ok(None),
        text => Ok(Some(text?)),
    }
}
