//! Listing requests: counted, named in errors, and cached on request.

use std::error::Error;
use std::io;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::metrics::Count;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::file_list::FileList;
use super::listing_cache::CacheAccess;
use super::location::Location;
use super::path::child_path;
use crate::error::ErrorKind;

/// The most entries that S3 and similar stores return for one request.
pub(crate) const PAGE_SIZE: usize = 1000;

#[derive(Debug)]
pub(crate) struct Page {
    pub(crate) files: Vec<ObjectMeta>,
    pub(crate) is_last: bool,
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
    /// The files of an overwrite's own listing. If set, neither the store nor the cache is asked.
    pub(crate) known_files: Option<Arc<FileList>>,
    /// Listings asked of the store. A long one takes a request for each page.
    pub(crate) listings: Count,
}

impl Lister {
    pub(crate) fn new(store: Arc<dyn ObjectStore>, location: &Location) -> Self {
        Self {
            store,
            location: location.clone(),
            cache: None,
            known_files: None,
            listings: Count::new(),
        }
    }

    pub(crate) fn with_cache(self, cache: Option<CacheAccess>) -> Self {
        Self { cache, ..self }
    }

    /// The files and folders directly inside `folder`.
    pub(crate) async fn children(&self, folder: &Path) -> Result<Arc<ListResult>> {
        if let Some(known) = &self.known_files {
            return as_children(folder, known.below(folder).to_vec()).map(Arc::new);
        }
        if let Some(listing) = self.cached_children(folder) {
            return Ok(listing);
        }
        self.listings.add(1);
        let listing = match self.location.file() {
            Some(file) => self.store.head(file).await.map(|file| ListResult {
                objects: vec![file],
                ..no_children()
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
        if let Some(cache) = &self.cache {
            cache.put(folder, false, Arc::clone(&listing));
        }
        Ok(listing)
    }

    /// The committed files below `folder`, if an overwrite's listing or the cache has them.
    pub(crate) fn known_below(&self, folder: &Path) -> Option<Vec<ObjectMeta>> {
        match &self.known_files {
            Some(known) => Some(known.below(folder).to_vec()),
            None => Some(self.cache.as_ref()?.get(folder, true)?.objects.clone()),
        }
    }

    /// The most bytes of listings that are kept, if the cache is on.
    pub(crate) fn cache_limit(&self) -> Option<usize> {
        self.cache.as_ref()?.limit()
    }

    pub(crate) fn remember_below(&self, folder: &Path, objects: Vec<ObjectMeta>) {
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
    pub(crate) async fn all_below(&self, folders: &[Path]) -> Result<Vec<ObjectMeta>> {
        let (fresh, mut files) = (self.afresh(), vec![]);
        for folder in folders {
            files.extend(fresh.descendants(folder).try_concat().await?);
        }
        Ok(files)
    }

    /// Every file below `folder`, committed or not, a thousand at a time.
    pub(crate) fn descendants(&self, folder: &Path) -> BoxStream<'static, Result<Vec<ObjectMeta>>> {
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

    /// Every file below `folder`, in the store's own pages. A write can land between two pages, so the
    /// caller must see where each one ends.
    pub(crate) fn pages(&self, folder: &Path) -> BoxStream<'static, Result<Page>> {
        let only = |listing: &ListResult| Page {
            files: listing.objects.clone(),
            is_last: true,
        };
        let (this, folder) = (self.clone(), folder.clone());
        if self.location.file().is_some() {
            return stream::once(async move { Ok(only(&*this.children(&folder).await?)) }).boxed();
        }
        if let Some(leaf) = self.cached_children(&folder)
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
    pub(crate) async fn first_children(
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

    fn cached_children(&self, folder: &Path) -> Option<Arc<ListResult>> {
        self.cache.as_ref()?.get(folder, false)
    }

    pub(crate) fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.store
    }

    pub(crate) fn describe(&self, path: &Path) -> String {
        self.location.describe(path)
    }

    /// Fails with `error`, unless a parent of `folder` is a file. A join key can name
    /// `t/README.md/2024`. A disk refuses to list that, where an object store finds it empty.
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
        Err((ErrorKind::Store.at(&folder, error.into())).context(format!("Cannot list {folder}")))
    }
}

/// The files of the store's next response. `object_store` hides the ends of pages, but its stream never
/// waits within one.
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
        extensions: Default::default(),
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
