//! One listing of a whole table, which an overwrite shares with its scans.
//!
//! If each listed for itself, a file that arrived in between would be read and not removed, or
//! removed and not read.

use std::sync::Arc;

use datafusion::common::Result;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::lister::{Lister, as_children};
use super::location::Location;

#[derive(Debug)]
pub(crate) struct Snapshot {
    location: Location,
    /// Sorted by path. Whoever needs them first lists them.
    files: Mutex<Arc<OnceCell<Arc<[ObjectMeta]>>>>,
}

impl Snapshot {
    pub(crate) fn new(location: &Location) -> Self {
        Self {
            location: location.clone(),
            files: Mutex::default(),
        }
    }

    /// Whether all files of a table at `location` are among these.
    pub(crate) fn covers(&self, location: &Location) -> bool {
        location.url().object_store() == self.location.url().object_store()
            && location.file().is_none()
            && location.root().prefix_matches(self.location.root())
    }

    /// Lets the plan's next run list afresh.
    pub(crate) fn forget(&self) {
        *self.files.lock() = Arc::default();
    }

    pub(crate) async fn files(&self, lister: &Lister) -> Result<Arc<[ObjectMeta]>> {
        let cell = Arc::clone(&self.files.lock());
        let list = || async {
            let fresh = Lister::new(Arc::clone(lister.store()), &self.location);
            let mut files = fresh.descendants(self.location.root()).try_concat().await?;
            files.sort_unstable_by(|a, b| a.location.as_ref().cmp(b.location.as_ref()));
            Ok(files.into())
        };
        cell.get_or_try_init(list).await.cloned()
    }

    pub(super) async fn descendants(
        &self,
        lister: &Lister,
        folder: &Path,
    ) -> Result<Vec<ObjectMeta>> {
        let files = self.files(lister).await?;
        let prefix = if folder.is_root() {
            String::new()
        } else {
            format!("{folder}/")
        };
        let from = &files[files.partition_point(|file| file.location.as_ref() < prefix.as_str())..];
        Ok(
            from[..from.partition_point(|file| file.location.as_ref().starts_with(&prefix))]
                .to_vec(),
        )
    }

    pub(super) async fn children(&self, lister: &Lister, folder: &Path) -> Result<ListResult> {
        as_children(folder, self.descendants(lister, folder).await?)
    }
}
