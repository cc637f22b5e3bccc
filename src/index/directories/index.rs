//! A table whose files are whatever its directories hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::catalog::Session;
use datafusion::common::instant::Instant;
use parking_lot::Mutex;

use super::estimate::SampledSize;
use super::layout::Layout;
use super::listing::KnownWrites;
use super::options::PartitionedListingOptions;
use super::sample::sample;
use crate::io::{Lister, ListingCache};
use crate::scan::TableMetadata;

#[derive(Debug)]
pub(crate) struct DirectoryIndex {
    pub(crate) metadata: Arc<TableMetadata>,
    pub(crate) layout: Arc<Layout>,
    /// What the table was opened with, and how many of the session's lessons it has had.
    pub(crate) options: PartitionedListingOptions,
    pub(super) lessons: usize,
    pub(super) listings: Arc<ListingCache>,
    pub(super) known_writes: KnownWrites,
    size: Mutex<Arc<SampledSize>>,
    has_changed: AtomicBool,
}

impl DirectoryIndex {
    pub(super) fn new(
        metadata: TableMetadata,
        layout: Layout,
        options: PartitionedListingOptions,
        lessons: usize,
        size: SampledSize,
    ) -> Self {
        Self {
            metadata: Arc::new(metadata),
            layout: Arc::new(layout),
            options,
            lessons,
            listings: Arc::default(),
            known_writes: Arc::default(),
            size: Mutex::new(Arc::new(size)),
            has_changed: AtomicBool::new(false),
        }
    }

    /// Forgets the cached listings and the size, after a write.
    pub(crate) fn note_change(&self) {
        self.listings.clear();
        self.has_changed.store(true, Relaxed);
    }

    pub(super) async fn size(&self, session: &dyn Session) -> Arc<SampledSize> {
        let known = Arc::clone(&self.size.lock());
        if !self.has_changed.swap(false, Relaxed) && Instant::now() < known.expiry {
            return known;
        }
        let location = &self.layout.location;
        let fresh = async {
            let lister = Lister::new(location.store(session.runtime_env())?, location);
            let sample = sample(&self.layout, &lister, true).await?;
            SampledSize::measure(session, &self.metadata, &self.layout, &sample).await
        };
        match fresh.await {
            Ok(fresh) => *self.size.lock() = Arc::new(fresh),
            // The scan will report the fault if it lies in a partition that the query needs.
            Err(error) => log::warn!("Keeping the old estimates of {location}: {error}"),
        }
        Arc::clone(&self.size.lock())
    }
}
