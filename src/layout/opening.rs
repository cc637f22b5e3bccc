//! The listings that one statement made to open its tables, which its scans need not make again.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::object_store::ObjectStoreUrl;
use object_store::ListResult;
use object_store::path::Path;
use parking_lot::Mutex;

use super::location::Location;

tokio::task_local! {
    /// Tables are opened below DataFusion's catalog, which passes nothing along.
    static RECORDING: Arc<OpeningListings>;
}

/// Each folder's children, by store.
#[derive(Debug, Default)]
pub(crate) struct OpeningListings(Mutex<HashMap<(ObjectStoreUrl, Path), Arc<ListResult>>>);

impl OpeningListings {
    /// Runs `opening`, and keeps its listings.
    pub(crate) async fn record<T>(self: &Arc<Self>, opening: impl Future<Output = T>) -> T {
        RECORDING.scope(Arc::clone(self), opening).await
    }

    pub(super) fn offer(location: &Location, folder: &Path, listing: &Arc<ListResult>) {
        if let Some(key) = key(location, folder) {
            let _ = RECORDING.try_with(|this| this.0.lock().insert(key, Arc::clone(listing)));
        }
    }

    pub(super) fn children(&self, location: &Location, folder: &Path) -> Option<Arc<ListResult>> {
        self.0.lock().get(&key(location, folder)?).cloned()
    }
}

/// The listing of a table of one file shows only that file.
fn key(location: &Location, folder: &Path) -> Option<(ObjectStoreUrl, Path)> {
    location
        .file()
        .is_none()
        .then(|| (location.url().object_store(), folder.clone()))
}
