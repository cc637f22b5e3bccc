//! Small files and footers of remote stores, kept under the version that their listing showed.
//!
//! Listings are fresh, and an entry serves only the version that it was read from. So no entry can be stale, and none
//! needs a request to confirm it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::TableReference;
use datafusion::execution::cache::cache_manager::meta_heap_bytes;
use datafusion::execution::cache::default_cache::DefaultCache;
use datafusion::execution::cache::{Cache, CacheKey, CacheValue};
use datafusion::prelude::SessionConfig;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::location::Location;
use super::version::identifies_content;
use crate::settings::DppOptions;

/// A longer read is streamed. It costs its bytes more than its round trip.
const MAX_ENTRY: u64 = 4 << 20;

/// A session's cache, which all its tables share.
pub(crate) struct ByteCache(DefaultCache<Key, Entry>);

impl Default for ByteCache {
    fn default() -> Self {
        Self(DefaultCache::new(0))
    }
}

impl fmt::Debug for ByteCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ByteCache({} entries)", self.0.len())
    }
}

/// The part of the cache that belongs to one store.
#[derive(Debug, Clone)]
pub(super) struct StoreCache {
    cache: Arc<ByteCache>,
    store: Arc<str>,
}

impl StoreCache {
    /// `None` for a disk, which has the system's cache, or if the settings turn it off.
    pub(super) fn of(location: &Location, config: &SessionConfig) -> Option<Self> {
        let cache = config.get_extension::<ByteCache>()?;
        let limit = DppOptions::of(config.options()).file_cache_size;
        cache.0.update_cache_limit(limit);
        (limit > 0 && !location.is_local()).then(|| Self {
            cache,
            store: location.url().object_store().as_str().into(),
        })
    }

    fn key(&self, object: &ObjectMeta, range: Range<u64>) -> Option<Key> {
        let most = MAX_ENTRY.min(self.cache.0.cache_limit() as u64 / 2);
        (identifies_content(object) && range.end - range.start <= most).then(|| Key {
            store: Arc::clone(&self.store),
            path: object.location.clone(),
            range,
        })
    }

    fn exactly(&self, object: &ObjectMeta, range: Range<u64>) -> Option<Bytes> {
        let entry = self.cache.0.get(&self.key(object, range)?)?;
        (*entry.version == *object).then_some(entry.bytes)
    }

    pub(super) fn would_keep(&self, object: &ObjectMeta, range: &Range<u64>) -> bool {
        self.key(object, range.clone()).is_some()
    }

    pub(super) fn has_whole(&self, object: &ObjectMeta) -> bool {
        self.exactly(object, 0..object.size).is_some()
    }

    /// The bytes of `range`, if it or the whole file was read before.
    pub(super) fn get(&self, object: &ObjectMeta, range: &Range<u64>) -> Option<Bytes> {
        let of_whole = (self.exactly(object, 0..object.size))
            .map(|whole| whole.slice(range.start as usize..range.end as usize));
        of_whole.or_else(|| self.exactly(object, range.clone()))
    }

    pub(super) fn put(&self, object: &ObjectMeta, range: &Range<u64>, bytes: &[u8]) {
        if let Some(key) = self
            .key(object, range.clone())
            .filter(|_| bytes.len() as u64 == range.end - range.start)
        {
            // A response's bytes can be a part of a larger buffer.
            let (bytes, version) = (Bytes::copy_from_slice(bytes), Arc::new(object.clone()));
            self.cache.0.put(&key, Entry { version, bytes });
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Key {
    store: Arc<str>,
    path: Path,
    range: Range<u64>,
}

impl CacheKey for Key {
    fn size(&self) -> usize {
        size_of::<Self>() + CacheKey::size(&self.path)
    }

    fn table_ref(&self) -> Option<&TableReference> {
        None
    }
}

#[derive(Clone)]
struct Entry {
    version: Arc<ObjectMeta>,
    bytes: Bytes,
}

impl CacheValue for Entry {
    fn size(&self) -> usize {
        size_of::<ObjectMeta>() + meta_heap_bytes(&self.version) + self.bytes.len()
    }
}
