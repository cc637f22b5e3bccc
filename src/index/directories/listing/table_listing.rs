//! One listing of a whole table, which an overwrite shares with its scans.
//!
//! If each listed for itself, a file that arrived in between would be read and not removed, or
//! removed and not read.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use futures::TryStreamExt;
use tokio::sync::OnceCell;

use super::disk::Covered;
use super::whole_partitions::WholePartitions;
use crate::index::directories::layout::{DataFile, Layout};
use crate::io::{FileList, Lister, Location};
use crate::settings::DppOptions;

#[derive(Debug)]
pub(crate) struct TableListing {
    layout: Arc<Layout>,
    /// Listed on first use, by the write or by one of its scans.
    files: OnceCell<Arc<FileList>>,
}

impl TableListing {
    pub(crate) fn new(layout: &Arc<Layout>) -> Self {
        Self {
            layout: Arc::clone(layout),
            files: OnceCell::new(),
        }
    }

    /// Whether all files of a table at `location` are among these.
    pub(crate) fn covers(&self, location: &Location) -> bool {
        let own = &self.layout.location;
        location.url().object_store() == own.url().object_store()
            && location.file().is_none()
            && location.root().prefix_matches(own.root())
    }

    /// Whether any file of a table at `location` may be among these.
    pub(crate) fn overlaps(&self, location: &Location) -> bool {
        let (own, other) = (self.layout.location.url(), location.url());
        own.object_store() == other.object_store()
            && (own.prefix().prefix_matches(other.prefix())
                || other.prefix().prefix_matches(own.prefix()))
    }

    /// Drops the `files` that were added to this table after its listing.
    pub(crate) async fn drop_newer(
        &self,
        files: &mut Vec<DataFile>,
        context: &TaskContext,
    ) -> Result<()> {
        let (known, layout) = (self.files(context).await?, &self.layout);
        files.retain(|DataFile { object, .. }| {
            !object.location.prefix_matches(layout.location.root())
                || known.contains(&object.location)
        });
        Ok(())
    }

    pub(crate) async fn files(&self, context: &TaskContext) -> Result<Arc<FileList>> {
        let list = || async {
            let (layout, location) = (&self.layout, &self.layout.location);
            let lister = Lister::new(location.store(&context.runtime_env())?, location);
            let concurrency = DppOptions::of(context.session_config().options()).list_concurrency;
            let (root, all) = (location.root(), Arc::new(Covered::All));
            let pages = WholePartitions::list(layout, &lister, root, all, concurrency.max(1));
            let files = pages.map_ok(|page| page.files).try_concat().await?;
            Ok(Arc::new(FileList::new(files)))
        };
        self.files.get_or_try_init(list).await.cloned()
    }
}
