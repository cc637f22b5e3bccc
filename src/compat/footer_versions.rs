//! The footer cache takes a file for unchanged if its size and time are, and ignores the ETag.
//! S3's times are whole seconds, so a file that is written again at once gets its old footer.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{HashMap, Result, TableReference};
use datafusion::execution::cache::cache_manager::{CachedFileMetadataEntry, FileMetadataCache};
use datafusion::execution::cache::{Cache, CacheEntryInfo};
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectMeta;
use object_store::path::Path;

type Entry = CachedFileMetadataEntry;

/// A view of `cache` that has a footer for `object` only if it is of this very version.
pub(crate) fn footers_of_version(
    cache: &Arc<FileMetadataCache>,
    object: &ObjectMeta,
) -> Arc<FileMetadataCache> {
    Arc::new(OneVersion {
        cache: Arc::clone(cache),
        object: object.clone(),
    })
}

/// For callers that cannot be given another cache, such as `ParquetFormat::infer_schema`.
pub(crate) fn forget_other_version(runtime: &RuntimeEnv, object: &ObjectMeta) {
    let cache = runtime.cache_manager.get_file_metadata_cache();
    if (cache.get(&object.location)).is_some_and(|entry| entry.meta != *object) {
        cache.remove(&object.location);
    }
}

struct OneVersion {
    cache: Arc<FileMetadataCache>,
    object: ObjectMeta,
}

impl Cache<Path, Entry> for OneVersion {
    fn get(&self, key: &Path) -> Option<Entry> {
        self.cache
            .get(key)
            .filter(|entry| entry.meta == self.object)
    }

    fn contains_key(&self, key: &Path) -> bool {
        self.get(key).is_some()
    }

    fn put(&self, key: &Path, value: Entry) -> Option<Entry> {
        self.cache.put(key, value)
    }

    fn remove(&self, key: &Path) -> Option<Entry> {
        self.cache.remove(key)
    }

    fn len(&self) -> usize {
        self.cache.len()
    }

    fn clear(&self) {
        self.cache.clear();
    }

    fn name(&self) -> String {
        self.cache.name()
    }

    fn cache_limit(&self) -> usize {
        self.cache.cache_limit()
    }

    fn update_cache_limit(&self, limit: usize) {
        self.cache.update_cache_limit(limit);
    }

    fn cache_ttl(&self) -> Option<Duration> {
        self.cache.cache_ttl()
    }

    fn update_cache_ttl(&self, ttl: Option<Duration>) {
        self.cache.update_cache_ttl(ttl);
    }

    fn drop_table_entries(&self, table: &TableReference) -> Result<()> {
        self.cache.drop_table_entries(table)
    }

    fn list_entries(&self) -> HashMap<Path, CacheEntryInfo<Entry>> {
        self.cache.list_entries()
    }
}
