//! Listing requests: counted, named in errors, and cached on request.

use std::error::Error;
use std::io;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::physical_plan::metrics::Count;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::directory::child_path;
use super::file_list::FileList;
use super::listing_cache::{CacheAccess, ListingCache};
use super::location::Location;
use super::opening::OpeningListings;
use crate::settings::DppOptions;

/// The entries that S3 and its kin return for one request.
pub(super) const PAGE_SIZE: usize = 1000;

#[derive(Debug)]
pub(super) struct Page {
    pub(super) files: Vec<ObjectMeta>,
    pub(super) is_last: bool,
}

/// What follows the last page.
impl Default for Page {
    fn default() -> Self {
        Self {
            files: vec![],
            is_last: true,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Lister {
    store: Arc<dyn ObjectStore>,
    location: Location,
    cache: Option<CacheAccess>,
    /// If there is one, it answers in place of the store and the cache.
    pub(crate) snapshot: Option<Arc<FileList>>,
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
            return as_children(folder, snapshot.below(folder).to_vec()).map(Arc::new);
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

    /// The files that count below `folder`, if a snapshot or the cache has them.
    pub(super) fn known_below(&self, folder: &Path) -> Option<Vec<ObjectMeta>> {
        match &self.snapshot {
            Some(snapshot) => Some(snapshot.below(folder).to_vec()),
            None => Some(self.cache.as_ref()?.get(folder, true)?.objects.clone()),
        }
    }

    /// The most bytes of listings that are kept, if the cache is on.
    pub(super) fn cache_limit(&self) -> Option<usize> {
        self.cache.as_ref().map(CacheAccess::limit)
    }

    pub(super) fn remember_below(&self, folder: &Path, objects: Vec<ObjectMeta>) {
        if let Some(cache) = &self.cache {
            cache.put(
                folder,
                true,
                Arc::new(ListResult {
                    objects,
                    ..no_children()
                }),
            );
        }
    }

    /// A lister that asks the store itself.
    pub(crate) fn afresh(&self) -> Self {
        Self {
            listings: self.listings.clone(),
            ..Self::new(Arc::clone(&self.store), &self.location)
        }
    }

    /// Every file that is now below the `folders`.
    pub(super) async fn all_below(&self, folders: &[Path]) -> Result<Vec<ObjectMeta>> {
        let (fresh, mut files) = (self.afresh(), vec![]);
        for folder in folders {
            files.extend(fresh.descendants(folder).try_concat().await?);
        }
        Ok(files)
    }

    /// Every file below `folder`, whether it counts or not, a thousand at a time.
    pub(super) fn descendants(&self, folder: &Path) -> BoxStream<'static, Result<Vec<ObjectMeta>>> {
        if let Some(files) = self.known_below(folder) {
            return stream::iter([Ok(files)]).boxed();
        }
        let pages = self
            .pages(folder)
            .map_ok(|page| stream::iter(page.files).map(Ok));
        pages
            .try_flatten()
            .try_chunks(PAGE_SIZE)
            .map_err(|error| error.1)
            .boxed()
    }

    /// Every file below `folder`. No page has files of two of an object store's answers.
    pub(super) fn pages(&self, folder: &Path) -> BoxStream<'static, Result<Page>> {
        let only = |listing: &ListResult| Page {
            files: listing.objects.clone(),
            is_last: true,
        };
        let (this, folder) = (self.clone(), folder.clone());
        if self.location.file().is_some() {
            return stream::once(async move { Ok(only(&*this.children(&folder).await?)) }).boxed();
        }
        if let Some(leaf) = self.listed_in_opening(&folder)
            && leaf.common_prefixes.is_empty()
            && leaf.objects.len() < PAGE_SIZE
        {
            return stream::iter([Ok(only(&leaf))]).boxed();
        }
        self.listings.add(1);
        let state = Some((self.store.list(Some(&folder)), this, folder));
        stream::try_unfold(state, |state| async {
            let Some((mut files, this, folder)) = state else {
                return Ok(None);
            };
            let page = match next_page(&mut files, this.location.is_local()).await {
                Ok(page) => page,
                Err(error) => {
                    (this.unless_below_a_file(&folder, error).await).map(|()| Page::default())?
                }
            };
            let state = (!page.is_last).then_some((files, this, folder));
            Ok(Some((page, state)))
        })
        .boxed()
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

/// An object store's stream yields the files of one answer without a pause.
async fn next_page(
    listing: &mut BoxStream<'static, object_store::Result<ObjectMeta>>,
    is_local: bool,
) -> object_store::Result<Page> {
    let mut files = vec![];
    while files.len() < PAGE_SIZE {
        let next = match is_local || files.is_empty() {
            true => Some(listing.next().await),
            false => listing.next().now_or_never(),
        };
        match next {
            Some(Some(file)) => files.push(file?),
            Some(None) => {
                return Ok(Page {
                    files,
                    is_last: true,
                });
            }
            None => break,
        }
    }
    Ok(Page {
        files,
        is_last: false,
    })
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
