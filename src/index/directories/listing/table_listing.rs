//! One listing of a whole table, which an overwrite shares with its scans.
//!
//! If each listed for itself, a file that arrived in between would be read and not removed, or
//! removed and not read.

use std::sync::Arc;

use super::watch::{KnownWrites, Watches};
use datafusion::common::DataFusionError;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use object_store::ObjectMeta;
use parking_lot::Mutex;
use std::collections::HashSet;
use tokio::sync::OnceCell;

use super::disk::Covered;
use super::whole_partitions::WholePartitions;
use crate::index::directories::layout::{DataFile, Layout};
use crate::io::{FileIdentity, FileList, Lister, Location};
use crate::settings::DppOptions;

#[derive(Debug)]
pub(crate) struct TableListing {
    layout: Arc<Layout>,
    known_writes: KnownWrites,
    /// Listed on first use, by the write or by one of its scans.
    files: OnceCell<(Arc<FileList>, Arc<Watches>)>,
    /// The files that scans have found by listings of their own.
    pub(crate) read_elsewhere: Mutex<HashSet<FileIdentity>>,
}

impl TableListing {
    pub(crate) fn new(layout: &Arc<Layout>, known_writes: KnownWrites) -> Self {
        Self {
            layout: Arc::clone(layout),
            known_writes,
            files: OnceCell::new(),
            read_elsewhere: Mutex::default(),
        }
    }

    /// Whether all files of a table at `location` are among these, under the same paths.
    pub(crate) fn covers(&self, location: &Location) -> bool {
        let own = &self.layout.location;
        location.store_name() == own.store_name()
            && location.file().is_none()
            && location.root().prefix_matches(own.root())
    }

    /// Whether any file of a table at `location` may be among these.
    pub(crate) fn overlaps(&self, location: &Location) -> bool {
        let (own, other) = (self.layout.location.resolved(), location.resolved());
        self.covers(location) || own.starts_with(&other) || other.starts_with(&own)
    }

    /// Takes note of the `files` that a scan of `location` has listed by itself, and drops those that were added to
    /// this table after its listing.
    pub(crate) async fn drop_newer(
        &self,
        files: &mut Vec<DataFile>,
        location: &Location,
        context: &Arc<TaskContext>,
    ) -> Result<()> {
        let (known, own) = (self.files(context).await?, &self.layout.location);
        let is_same_store = location.store_name() == own.store_name();
        files.retain(|DataFile { object, .. }| {
            !(is_same_store && object.location.prefix_matches(own.root()))
                || known.contains(&object.location)
        });
        self.read_elsewhere
            .lock()
            .extend(files.iter().map(|file| FileIdentity::of(&file.object)));
        Ok(())
    }

    pub(crate) async fn files(&self, context: &Arc<TaskContext>) -> Result<Arc<FileList>> {
        let list = || async {
            let (layout, location) = (Arc::clone(&self.layout), &self.layout.location);
            let lister = Lister::new(location.store(&context.runtime_env())?, location);
            let concurrency = DppOptions::of(context.session_config().options()).list_concurrency;
            let watches = Watches::of(context);
            let watch = watches.table(&layout, &lister, &self.known_writes);
            let list = move || {
                let (root, all) = (layout.location.root(), Arc::new(Covered::All));
                let pages = WholePartitions::list(&layout, &lister, root, all, concurrency.max(1));
                pages.map_ok(|page| page.files).try_concat()
            };
            let files = list().await?;
            let layout = Arc::clone(&self.layout);
            let data = move |files: &[ObjectMeta]| {
                let data = files
                    .iter()
                    .filter(|file| layout.is_data(file).unwrap_or(false));
                Vec::from_iter(data.map(|file| file.location.clone()))
            };
            let paths = data(&files);
            let view = watch.view(move || {
                let data = data.clone();
                list().map_ok(move |files| data(&files)).boxed()
            });
            view.add(paths);
            view.end();
            watches.check(watch).await?;
            Ok::<_, DataFusionError>((Arc::new(FileList::new(files)), watches))
        };
        Ok(Arc::clone(&self.files.get_or_try_init(list).await?.0))
    }
}
