//! The cache of listings.
//!
//! A table has one, which serves for `dpp.listing_cache_ttl`. With `dpp.reuse_opening_listings` a statement
//! has one too, so that its scans need not repeat the listings that opened its tables.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use datafusion::common::TableReference;
use datafusion::common::instant::Instant;
use datafusion::execution::cache::cache_manager::meta_heap_bytes;
use datafusion::execution::cache::default_cache::DefaultCache;
use datafusion::execution::cache::{Cache, CacheKey, CacheValue};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::prelude::SessionConfig;
use object_store::ListResult;
use object_store::path::Path;

use super::location::Location;
use crate::settings::DppOptions;

/// In a session's extensions, it is the running statement's.
pub(crate) struct ListingCache {
    entries: DefaultCache<Key, Entry>,
    /// Part of each key, so that a listing which began before a write is not used after it.
    generation: AtomicU64,
}

impl Default for ListingCache {
    fn default() -> Self {
        Self {
            entries: DefaultCache::new(0),
            generation: AtomicU64::new(0),
        }
    }
}

impl ListingCache {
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

/// One lister's view of a cache.
#[derive(Debug, Clone)]
pub(crate) struct CacheAccess {
    cache: Arc<ListingCache>,
    store: ObjectStoreUrl,
    generation: u64,
    started: Instant,
    ttl: Duration,
    is_read_only: bool,
}

impl CacheAccess {
    /// For opening a table: fills the statement's cache, if it has one.
    pub(crate) fn for_opening(location: &Location, config: &SessionConfig) -> Option<Self> {
        let cache = config.get_extension::<ListingCache>()?;
        // The listing of a table of one file shows only that file.
        (location.file().is_none()).then(|| Self::new(cache, location, Duration::MAX, config))
    }

    /// For a scan: uses the table's `own` cache if that is turned on, and otherwise reads the statement's.
    pub(crate) fn for_scan(
        own: &Arc<ListingCache>,
        location: &Location,
        config: &SessionConfig,
    ) -> Option<Self> {
        match DppOptions::of(config.options()).listing_cache_ttl {
            0 => Some(Self {
                is_read_only: true,
                ..Self::for_opening(location, config)?
            }),
            ttl => Some(Self::new(
                Arc::clone(own),
                location,
                Duration::from_secs(ttl),
                config,
            )),
        }
    }

    fn new(
        cache: Arc<ListingCache>,
        location: &Location,
        ttl: Duration,
        config: &SessionConfig,
    ) -> Self {
        let limit = DppOptions::of(config.options()).listing_cache_size;
        cache.entries.update_cache_limit(limit);
        Self {
            store: location.url().object_store(),
            generation: cache.generation.load(Ordering::SeqCst),
            started: Instant::now(),
            is_read_only: false,
            cache,
            ttl,
        }
    }

    /// The most bytes of listings that can be added, if any can.
    pub(super) fn limit(&self) -> Option<usize> {
        (!self.is_read_only).then(|| self.cache.entries.cache_limit())
    }

    fn key(&self, folder: &Path, recursive: bool) -> Key {
        Key {
            store: self.store.clone(),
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
        if self.is_read_only {
            return;
        }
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
    store: ObjectStoreUrl,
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
