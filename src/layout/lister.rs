//! Listing requests: counted, named in errors, and cached on request.

use std::error::Error;
use std::io;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::physical_plan::metrics::Count;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::directory::child_path;
use super::listing_cache::{CacheAccess, ListingCache};
use super::location::Location;
use super::opening::OpeningListings;
use super::snapshot::Snapshot;
use crate::settings::DppOptions;

/// The entries that S3 and its kin return for one request.
pub(super) const PAGE_SIZE: usize = 1000;

#[derive(Debug, Clone)]
pub(crate) struct Lister {
    store: Arc<dyn ObjectStore>,
    location: Location,
    cache: Option<CacheAccess>,
    /// If there is one, it answers in place of the store and the cache.
    pub(crate) snapshot: Option<Arc<Snapshot>>,
    pub(crate) opening: Option<Arc<OpeningListings>>,
    /// Listings asked of the store. A long one takes a request for each page.
    pub(crate) listings: Count,
}

impl Lister {
    pub(crate) fn new(store: Arc<dyn ObjectStore>, location: &Location) -> Self {
        Self {
            store,
            location: location.clone(),
            cache: None,
            snapshot: None,
            opening: None,
            listings: Count::new(),
        }
    }

    /// Uses `cache`, if the settings turn it on.
    pub(crate) fn with_cache(mut self, cache: &Arc<ListingCache>, options: &DppOptions) -> Self {
        self.cache = CacheAccess::new(cache, options);
        self
    }

    /// The files and folders directly inside `folder`.
    pub(crate) async fn children(&self, folder: &Path) -> Result<Arc<ListResult>> {
        if let Some(snapshot) = &self.snapshot {
            return as_children(folder, self.files_in(snapshot, folder).await?).map(Arc::new);
        }
        if let Some(listing) = self.cache.as_ref().and_then(|c| c.get(folder, false)) {
            return Ok(listing);
        }
        if let Some(listing) = self.listed_in_opening(folder) {
            return Ok(listing);
        }
        self.listings.add(1);
        let listing = match self.location.file() {
            Some(file) => self.store.head(file).await.map(|file| ListResult {
                common_prefixes: vec![],
                objects: vec![file],
            }),
            None => self.store.list_with_delimiter(Some(folder)).await,
        };
        let listing = Arc::new(match listing {
            Ok(listing) => listing,
            Err(error) => self
                .unless_below_a_file(folder, error)
                .await
                .map(|()| no_children())?,
        });
        OpeningListings::offer(&self.location, folder, &listing);
        if let Some(cache) = &self.cache {
            cache.put(folder, false, Arc::clone(&listing));
        }
        Ok(listing)
    }

    /// Every file below `folder`, a page at a time.
    pub(super) fn descendants(&self, folder: &Path) -> BoxStream<'static, Result<Vec<ObjectMeta>>> {
        if let Some(snapshot) = self.snapshot.clone() {
            let (this, folder) = (self.clone(), folder.clone());
            return stream::once(async move { this.files_in(&snapshot, &folder).await }).boxed();
        }
        if self.location.file().is_some() {
            let (this, folder) = (self.clone(), folder.clone());
            return stream::once(async move { Ok(this.children(&folder).await?.objects.clone()) })
                .boxed();
        }
        if let Some(listing) = self.cache.as_ref().and_then(|c| c.get(folder, true)) {
            return stream::iter([Ok(listing.objects.clone())]).boxed();
        }
        if let Some(leaf) = self
            .listed_in_opening(folder)
            .filter(|listing| listing.common_prefixes.is_empty())
        {
            return stream::iter((!leaf.objects.is_empty()).then(|| Ok(leaf.objects.clone())))
                .boxed();
        }
        self.listings.add(1);
        let pages = self.store.list(Some(folder)).try_chunks(PAGE_SIZE);
        let to_cache = self.cache.as_ref().map(|_| Vec::new());
        let state = (self.clone(), folder.clone(), pages, to_cache);
        stream::try_unfold(state, |(this, folder, mut pages, mut to_cache)| async {
            let page = match pages.try_next().await {
                Ok(page) => page.unwrap_or_default(),
                Err(error) => this
                    .unless_below_a_file(&folder, error.1)
                    .await
                    .map(|()| vec![])?,
            };
            if let (Some(cache), Some(mut objects)) = (&this.cache, to_cache.take()) {
                objects.extend_from_slice(&page);
                // Only the last page is short, and its reader may not ask for another.
                if page.len() < PAGE_SIZE {
                    let listing = ListResult {
                        common_prefixes: vec![],
                        objects,
                    };
                    cache.put(&folder, true, Arc::new(listing));
                } else if size_of_val(objects.as_slice()) <= cache.limit() {
                    to_cache = Some(objects);
                }
            }
            Ok((!page.is_empty()).then_some((page, (this, folder, pages, to_cache))))
        })
        .boxed()
    }

    /// Every file below `folder` that `snapshot` has.
    pub(crate) async fn files_in(
        &self,
        snapshot: &Snapshot,
        folder: &Path,
    ) -> Result<Vec<ObjectMeta>> {
        let fresh = Self::new(Arc::clone(&self.store), &snapshot.location);
        let listing = async {
            fresh
                .descendants(snapshot.location.root())
                .try_concat()
                .await
        };
        snapshot.descendants(folder, listing).await
    }

    /// The children of `folder` that the first pages of a flat listing show, up to the first page
    /// with a file that `is_wanted`, and whether those are all.
    pub(super) async fn first_children(
        &self,
        folder: &Path,
        is_wanted: impl Fn(&ObjectMeta) -> Result<bool>,
    ) -> Result<(ListResult, bool)> {
        let mut files = vec![];
        let (mut pages, mut has_wanted, mut is_whole) = (self.descendants(folder), false, true);
        while !has_wanted && let Some(page) = pages.try_next().await? {
            is_whole = page.len() < PAGE_SIZE;
            for object in page {
                has_wanted |= is_wanted(&object)?;
                files.push(object);
            }
        }
        Ok((as_children(folder, files)?, is_whole || !has_wanted))
    }

    /// With the listing cache on, the store is asked all the same, so that the cache is filled.
    fn listed_in_opening(&self, folder: &Path) -> Option<Arc<ListResult>> {
        self.opening
            .as_ref()
            .filter(|_| self.cache.is_none())?
            .children(&self.location, folder)
    }

    pub(super) fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.store
    }

    pub(super) fn describe(&self, path: &Path) -> String {
        self.location.describe(path)
    }

    /// A key can name a directory below what is a file on a disk. That is no rows, as on any store.
    async fn unless_below_a_file(&self, folder: &Path, error: object_store::Error) -> Result<()> {
        let kind = std::iter::successors(error.source(), |cause| (*cause).source())
            .find_map(|cause| Some(cause.downcast_ref::<io::Error>()?.kind()));
        // A link inside the folder can raise the same error.
        let mut above = folder
            .parent()
            .filter(|_| kind == Some(io::ErrorKind::NotADirectory));
        while let Some(path) = above.filter(|path| path != self.location.root()) {
            if self.store.head(&path).await.is_ok() {
                return Ok(());
            }
            above = path.parent();
        }
        let folder = self.location.describe(folder);
        Err(DataFusionError::from(error).context(format!("Cannot list {folder}")))
    }
}

fn no_children() -> ListResult {
    ListResult {
        common_prefixes: vec![],
        objects: vec![],
    }
}

/// The listing of one level that these `files` below `folder` amount to.
fn as_children(folder: &Path, files: Vec<ObjectMeta>) -> Result<ListResult> {
    let mut listing = no_children();
    for file in files {
        let names = Vec::from_iter(file.location.prefix_match(folder).into_iter().flatten());
        match &names[..] {
            [child, _, ..] => listing
                .common_prefixes
                .push(child_path(folder.clone(), child.as_ref())?),
            _ => listing.objects.push(file.clone()),
        }
    }
    listing.common_prefixes.sort_unstable();
    listing.common_prefixes.dedup();
    Ok(listing)
}
