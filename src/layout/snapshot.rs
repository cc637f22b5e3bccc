//! One listing of a whole table, which an overwrite shares with its scans.
//!
//! If each listed for itself, a file that arrived in between would be read and not removed, or
//! removed and not read.

use std::sync::Arc;

use datafusion::common::Result;

use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::location::Location;

#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(super) location: Location,
    /// Sorted by path. Whoever needs them first lists them.
    files: Mutex<Arc<OnceCell<Vec<ObjectMeta>>>>,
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

    /// The files below `folder`. The first caller's `listing` of the root is the one that runs.
    pub(super) async fn descendants(
        &self,
        folder: &Path,
        listing: impl Future<Output = Result<Vec<ObjectMeta>>>,
    ) -> Result<Vec<ObjectMeta>> {
        let cell = Arc::clone(&self.files.lock());
        let sorted = || async {
            let mut files = listing.await?;
            files.sort_unstable_by(|a, b| a.location.as_ref().cmp(b.location.as_ref()));
            Ok(files) as Result<_>
        };
        let files = cell.get_or_try_init(sorted).await?;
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
}
