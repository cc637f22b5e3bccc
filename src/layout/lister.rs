//! Listing requests: counted, named in errors, and cached on request.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use datafusion::common::instant::Instant;
use datafusion::common::{DataFusionError, Result, TableReference};
use datafusion::execution::cache::cache_manager::meta_heap_bytes;
use datafusion::execution::cache::default_cache::DefaultCache;
use datafusion::execution::cache::{Cache, CacheKey, CacheValue};
use datafusion::physical_plan::metrics::Count;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore};

use super::Location;
use crate::DppOptions;

/// The entries that S3 and its kin return for one request.
pub(super) const PAGE_SIZE: usize = 1000;

#[derive(Debug, Clone)]
pub(crate) struct Lister {
    store: Arc<dyn ObjectStore>,
    location: Location,
    cache: Option<CacheAccess>,
    /// Listings asked of the store. A long one takes a request for each page.
    pub(crate) listings: Count,
}

impl Lister {
    pub(crate) fn new(store: Arc<dyn ObjectStore>, location: &Location) -> Self {
        Self {
            store,
            location: location.clone(),
            cache: None,
            listings: Count::new(),
        }
    }

    /// Uses `cache`, if the settings turn it on.
    pub(crate) fn with_cache(mut self, cache: &Arc<ListingCache>, options: &DppOptions) -> Self {
        let ttl = Duration::from_secs(options.listing_cache_ttl);
        if !ttl.is_zero() {
            cache.entries.update_cache_limit(options.listing_cache_size);
            self.cache = Some(CacheAccess {
                cache: Arc::clone(cache),
                generation: cache.generation.load(Ordering::SeqCst),
                started: Instant::now(),
                ttl,
            });
        }
        self
    }

    /// The files and folders directly inside `folder`.
    pub(crate) async fn children(&self, folder: &Path) -> Result<Arc<ListResult>> {
        if let Some(listing) = self.cache.as_ref().and_then(|c| c.get(folder, false)) {
            return Ok(listing);
        }
        self.listings.add(1);
        let listing = self.store.list_with_delimiter(Some(folder)).await;
        let listing = Arc::new(listing.map_err(|e| self.failed(folder, e))?);
        if let Some(cache) = &self.cache {
            cache.put(folder, false, Arc::clone(&listing));
        }
        Ok(listing)
    }

    /// Every file below `folder`, a page at a time.
    pub(super) fn descendants(&self, folder: &Path) -> BoxStream<'static, Result<Vec<ObjectMeta>>> {
        if let Some(listing) = self.cache.as_ref().and_then(|c| c.get(folder, true)) {
            return stream::iter([Ok(listing.objects.clone())]).boxed();
        }
        self.listings.add(1);
        let pages = self.store.list(Some(folder)).try_chunks(PAGE_SIZE);
        let to_cache = self.cache.as_ref().map(|_| Vec::new());
        let state = (self.clone(), folder.clone(), pages, to_cache);
        stream::try_unfold(state, |(this, folder, mut pages, mut to_cache)| async {
            let page = pages.try_next().await;
            let page = page
                .map_err(|e| this.failed(&folder, e.1))?
                .unwrap_or_default();
            if let (Some(cache), Some(mut objects)) = (&this.cache, to_cache.take()) {
                objects.extend_from_slice(&page);
                // Only the last page is short, and its reader may not ask for another.
                if page.len() < PAGE_SIZE {
                    let listing = ListResult {
                        common_prefixes: vec![],
                        objects,
                    };
                    cache.put(&folder, true, Arc::new(listing));
                } else if size_of_val(objects.as_slice()) <= cache.cache.entries.cache_limit() {
                    to_cache = Some(objects);
                }
            }
            Ok((!page.is_empty()).then_some((page, (this, folder, pages, to_cache))))
        })
        .boxed()
    }

    fn failed(&self, folder: &Path, error: object_store::Error) -> DataFusionError {
        let folder = self.location.describe(folder);
        DataFusionError::from(error).context(format!("Cannot list {folder}"))
    }
}

/// One table's recent listings.
pub(crate) struct ListingCache {
    entries: DefaultCache<Key, Entry>,
    /// Part of each key, so that a listing which began before a write is not used after it.
    generation: AtomicU64,
}

impl ListingCache {
    pub(crate) fn new() -> Self {
        Self {
            entries: DefaultCache::new(0),
            generation: AtomicU64::new(0),
        }
    }

    pub(crate) fn clear(&self) {
        self.generation.fetch_add(1, Ordering::SeqCst);
        self.entries.clear();
    }
}

impl fmt::Debug for ListingCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ListingCache({} listings)", self.entries.len())
    }
}

/// One scan's view of the cache.
#[derive(Debug, Clone)]
struct CacheAccess {
    cache: Arc<ListingCache>,
    generation: u64,
    started: Instant,
    ttl: Duration,
}

impl CacheAccess {
    fn key(&self, folder: &Path, recursive: bool) -> Key {
        Key {
            folder: folder.clone(),
            recursive,
            generation: self.generation,
        }
    }

    fn get(&self, folder: &Path, recursive: bool) -> Option<Arc<ListResult>> {
        let entry = self.cache.entries.get(&self.key(folder, recursive))?;
        (entry.as_of.elapsed() < self.ttl).then_some(entry.listing)
    }

    fn put(&self, folder: &Path, recursive: bool, listing: Arc<ListResult>) {
        let folders = listing.common_prefixes.iter().map(CacheKey::size);
        let files = listing.objects.iter().map(meta_heap_bytes);
        let bytes = size_of::<ListResult>()
            + size_of_val(listing.common_prefixes.as_slice())
            + size_of_val(listing.objects.as_slice())
            + folders.chain(files).sum::<usize>();
        let entry = Entry {
            listing,
            bytes,
            as_of: self.started,
        };
        self.cache.entries.put(&self.key(folder, recursive), entry);
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Key {
    folder: Path,
    recursive: bool,
    generation: u64,
}

impl CacheKey for Key {
    fn size(&self) -> usize {
        size_of::<Self>() + CacheKey::size(&self.folder)
    }

    fn table_ref(&self) -> Option<&TableReference> {
        None
    }
}

#[derive(Clone)]
struct Entry {
    listing: Arc<ListResult>,
    bytes: usize,
    as_of: Instant,
}

impl CacheValue for Entry {
    fn size(&self) -> usize {
        self.bytes
    }
}
