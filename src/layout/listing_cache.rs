//! Listings that a table may reuse for `dpp.listing_cache_ttl`.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use datafusion::common::TableReference;
use datafusion::common::instant::Instant;
use datafusion::execution::cache::cache_manager::meta_heap_bytes;
use datafusion::execution::cache::default_cache::DefaultCache;
use datafusion::execution::cache::{Cache, CacheKey, CacheValue};
use object_store::ListResult;
use object_store::path::Path;

use crate::settings::DppOptions;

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
pub(super) struct CacheAccess {
    cache: Arc<ListingCache>,
    generation: u64,
    started: Instant,
    ttl: Duration,
}

impl CacheAccess {
    /// `None` unless the settings turn the cache on.
    pub(super) fn new(cache: &Arc<ListingCache>, options: &DppOptions) -> Option<Self> {
        let ttl = Duration::from_secs(options.listing_cache_ttl);
        (!ttl.is_zero()).then(|| {
            cache.entries.update_cache_limit(options.listing_cache_size);
            Self {
                cache: Arc::clone(cache),
                generation: cache.generation.load(Ordering::SeqCst),
                started: Instant::now(),
                ttl,
            }
        })
    }

    pub(super) fn limit(&self) -> usize {
        self.cache.entries.cache_limit()
    }

    fn key(&self, folder: &Path, recursive: bool) -> Key {
        Key {
            folder: folder.clone(),
            recursive,
            generation: self.generation,
        }
    }

    pub(super) fn get(&self, folder: &Path, recursive: bool) -> Option<Arc<ListResult>> {
        let entry = self.cache.entries.get(&self.key(folder, recursive))?;
        (entry.as_of.elapsed() < self.ttl).then_some(entry.listing)
    }

    pub(super) fn put(&self, folder: &Path, recursive: bool, listing: Arc<ListResult>) {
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
