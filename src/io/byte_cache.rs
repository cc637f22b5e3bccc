//! Small files and footers of remote stores, kept under the version that their listing showed.
//!
//! Listings are fresh, and an entry serves only the version that it was read from. So no entry can be stale, and none
//! needs a request to confirm it.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::TableReference;
use datafusion::execution::cache::cache_manager::meta_heap_bytes;
use datafusion::execution::cache::default_cache::DefaultCache;
use datafusion::execution::cache::{Cache, CacheKey, CacheValue};
use datafusion::prelude::SessionConfig;
use futures::future::{BoxFuture, WeakShared};
use futures::{FutureExt, TryFutureExt};
use object_store::path::Path;
use object_store::{Error, ObjectMeta};
use parking_lot::Mutex;

use super::location::Location;
use super::version::identifies_content;
use crate::settings::DppOptions;

/// A longer read is streamed. It costs its bytes more than its round trip.
const MAX_ENTRY: u64 = 4 << 20;

/// A session's cache, which all its tables share.
pub(crate) struct ByteCache {
    entries: DefaultCache<Key, Entry>,
    /// The reads that are under way, and some that have been given up.
    in_flight: Mutex<HashMap<Key, (ObjectMeta, WeakShared<Read>)>>,
}

type Read = BoxFuture<'static, Result<Bytes, Arc<Error>>>;

impl Default for ByteCache {
    fn default() -> Self {
        Self {
            entries: DefaultCache::new(0),
            in_flight: Mutex::default(),
        }
    }
}

impl fmt::Debug for ByteCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ByteCache({} entries)", self.entries.len())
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
        cache.entries.update_cache_limit(limit);
        (limit > 0 && !location.is_local()).then(|| Self {
            cache,
            store: location.url().object_store().as_str().into(),
        })
    }

    fn key(&self, object: &ObjectMeta, range: Range<u64>) -> Option<Key> {
        let most = MAX_ENTRY.min(self.cache.entries.cache_limit() as u64 / 2);
        (identifies_content(object) && range.end - range.start <= most).then(|| Key {
            store: Arc::clone(&self.store),
            path: object.location.clone(),
            range,
        })
    }

    fn exactly(&self, object: &ObjectMeta, range: Range<u64>) -> Option<Bytes> {
        let entry = self.cache.entries.get(&self.key(object, range)?)?;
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

    /// Runs `read` and keeps its bytes. If another scan is reading the same bytes, both share its request.
    ///
    /// Whoever waits for a request also drives it, so a scan that is paused cannot hold up another.
    pub(super) async fn fetch(
        &self,
        object: &ObjectMeta,
        range: &Range<u64>,
        read: BoxFuture<'static, Result<Bytes, Error>>,
    ) -> Result<Bytes, Error> {
        let Some(key) = self.key(object, range.clone()) else {
            return read.await;
        };
        let (this, version, range) = (self.clone(), object.clone(), range.clone());
        let read = read
            .map_err(Arc::new)
            .inspect_ok(move |bytes| this.put(&version, &range, bytes));
        let shared = {
            let reads = &mut *self.cache.in_flight.lock();
            if reads.len() == reads.capacity() {
                reads.retain(|_, (_, read)| read.upgrade().is_some());
            }
            let begun = reads.get(&key).filter(|(version, _)| version == object);
            let begun = begun
                .and_then(|(_, read)| read.upgrade())
                .filter(|read| read.peek().is_none());
            begun.unwrap_or_else(|| {
                let new = read.boxed().shared();
                reads.extend(new.downgrade().map(|weak| (key, (object.clone(), weak))));
                new
            })
        };
        shared
            .await
            .map_err(|error| Arc::try_unwrap(error).unwrap_or_else(copy_of))
    }

    fn put(&self, object: &ObjectMeta, range: &Range<u64>, bytes: &[u8]) {
        if let Some(key) = self
            .key(object, range.clone())
            .filter(|_| bytes.len() as u64 == range.end - range.start)
        {
            // A response's bytes can be a part of a larger buffer.
            let (bytes, version) = (Bytes::copy_from_slice(bytes), Arc::new(object.clone()));
            self.cache.entries.put(&key, Entry { version, bytes });
        }
    }
}

/// An error for one of several readers, of the same kind where readers act on that.
fn copy_of(error: Arc<Error>) -> Error {
    let source = Box::new(Arc::clone(&error));
    match &*error {
        Error::NotFound { path, .. } => Error::NotFound {
            path: path.clone(),
            source,
        },
        Error::Precondition { path, .. } => Error::Precondition {
            path: path.clone(),
            source,
        },
        _ => Error::Generic {
            store: "shared read",
            source,
        },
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
