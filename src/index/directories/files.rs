//! Directories as a [`FileSet`]. They have no versions, so each scan lists them when it runs.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use futures::future::ready;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::ListResult;
use parking_lot::Mutex;

use super::estimate::SampledSize;
use super::index::DirectoryIndex;
use super::layout::{DataFile, Directory};
use super::lessons::unreadable;
use super::listing::{TableListing, Walker, Watch, Watches};
use crate::error::is_table_changed;
use crate::io::{CacheAccess, Lister, PinnedFile};
use crate::metrics::ScanMetrics;
use crate::scan::{
    Estimate, FilePages, FileSet, Partition, PartitionFilter, ScanRequest, TableMetadata,
};
use crate::settings::DppOptions;

/// Where a scan's listings come from.
#[derive(Debug, Clone)]
pub(crate) enum ListingSource {
    /// The store, or a cache that the settings have turned on.
    Any,
    /// The listing of the overwrite that the scan feeds, so that it reads the very files that are replaced.
    Overwrite(Arc<TableListing>),
    /// The store. Each file that is found is added to the list, for the transaction that may remove it.
    Recorded(Arc<Mutex<Vec<PartitionedFile>>>),
}

#[derive(Debug, Clone)]
pub(crate) struct DirectoryFiles {
    index: Arc<DirectoryIndex>,
    size: Arc<SampledSize>,
    source: ListingSource,
    /// Those of the latest run. The plan keeps them, for the run's later scans.
    watches: Arc<Mutex<Option<Arc<Watches>>>>,
}

impl DirectoryFiles {
    pub(crate) async fn new(index: Arc<DirectoryIndex>, session: &dyn Session) -> Self {
        Self {
            size: index.size(session).await,
            source: ListingSource::Any,
            watches: Arc::default(),
            index,
        }
    }

    /// Whether the location had no file when the statement was planned.
    pub(crate) fn is_vacant(&self) -> bool {
        self.size.is_empty
    }

    pub(crate) fn listed_from(&self, source: ListingSource) -> Arc<dyn FileSet> {
        Arc::new(Self {
            source,
            ..self.clone()
        })
    }

    async fn lister(&self, request: &ScanRequest) -> Result<Lister> {
        let (location, context) = (&self.index.layout.location, &request.context);
        let mut lister = Lister::new(location.store(&context.runtime_env())?, location);
        lister.listings = request.metrics.listings.clone();
        match &self.source {
            ListingSource::Any => {
                let cache =
                    CacheAccess::for_scan(&self.index.listings, location, context.session_config());
                return Ok(lister.with_cache(cache));
            }
            // A table around the overwritten one lists for itself, but afterwards, to miss none of its files.
            ListingSource::Overwrite(listing) => {
                let files = listing.files(context).await?;
                lister.known_files = listing.covers(location).then_some(files);
            }
            ListingSource::Recorded(_) => {}
        }
        Ok(lister)
    }
}

#[async_trait]
impl FileSet for DirectoryFiles {
    fn metadata(&self) -> &Arc<TableMetadata> {
        &self.index.metadata
    }

    fn estimate(&self) -> &Estimate {
        &self.size.estimate
    }

    fn clustering(&self, column: usize) -> f64 {
        self.size
            .clustering(self.index.metadata.schema.file_schema().field(column))
    }

    async fn root(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn Partition>> {
        let (layout, mut lister) = (&self.index.layout, self.lister(request).await?);
        let watches = Watches::of(&request.context);
        *self.watches.lock() = Some(Arc::clone(&watches));
        // An overwrite's listing is watched already, and a cache of listings is stale by the user's choice.
        let is_watched = lister.known_files.is_none()
            && lister.cache_limit().is_none()
            && layout.location.file().is_none();
        let watch = is_watched.then(|| watches.table(layout, &lister, &self.index.known_writes));
        if watch
            .as_ref()
            .is_some_and(|watch| !watch.allows_earlier_listings())
        {
            lister = lister.afresh();
        }
        // Unless keys can name directories, the root must be listed whatever they are.
        let listing = match request.waits_for_keys && !layout.grammar.can_name_directories() {
            true => Some(lister.children(layout.location.root()).await?),
            false => None,
        };
        Ok(Arc::new(DirectoryPartition {
            directory: layout.root(),
            listing,
            scan: Arc::new(DirectoryScan {
                lists_to_the_end: request.has_limit && lister.cache_limit().is_some(),
                metrics: Arc::clone(&request.metrics),
                context: Arc::clone(&request.context),
                files: self,
                watch: watch.map(|watch| (watches, watch)),
                lister,
            }),
        }))
    }

    fn describe(&self) -> Option<(&'static str, String)> {
        Some((
            "path_template",
            self.index.layout.grammar.template()?.to_owned(),
        ))
    }

    fn explain_failure(&self, file: &PinnedFile, error: DataFusionError) -> DataFusionError {
        if is_table_changed(&error) {
            self.index.listings.clear();
        }
        let table = &self.index.metadata;
        match table.is_in_catalog {
            true => table.explain_failure(file, error),
            false => unreadable(&table.location, table.format.stock(), file.object(), error),
        }
    }
}

/// What the partitions of one running scan share.
struct DirectoryScan {
    files: Arc<DirectoryFiles>,
    lister: Lister,
    /// Whether to finish a listing that a limit might cut short, which could then not be cached.
    lists_to_the_end: bool,
    watch: Option<(Arc<Watches>, Arc<Watch>)>,
    metrics: Arc<ScanMetrics>,
    context: Arc<TaskContext>,
}

impl DirectoryScan {
    fn walker(&self, filter: &Arc<PartitionFilter>) -> Arc<Walker> {
        Arc::new(Walker {
            layout: Arc::clone(&self.files.index.layout),
            lister: self.lister.clone(),
            filter: Arc::clone(filter),
            options: DppOptions::of(self.context.session_config().options()),
            sizes: self.files.size.levels.clone(),
            metrics: Arc::clone(&self.metrics),
        })
    }

    async fn for_reading(
        self: Arc<Self>,
        mut found: Vec<DataFile>,
    ) -> Result<Vec<PartitionedFile>> {
        if let (ListingSource::Overwrite(listing), None) =
            (&self.files.source, &self.lister.known_files)
        {
            listing
                .drop_newer(&mut found, &self.files.index.layout.location, &self.context)
                .await?;
        }
        let files = Vec::from_iter(found.into_iter().map(|file| {
            PartitionedFile::new_from_meta(file.object).with_partition_values(file.values)
        }));
        if let ListingSource::Recorded(seen) = &self.files.source {
            seen.lock().extend(files.iter().cloned());
        }
        Ok(files)
    }
}

struct DirectoryPartition {
    directory: Directory,
    /// Its children, if they were listed while the scan waited for keys.
    listing: Option<Arc<ListResult>>,
    scan: Arc<DirectoryScan>,
}

#[async_trait]
impl Partition for DirectoryPartition {
    fn values(&self) -> &[ScalarValue] {
        &self.directory.position.values
    }

    async fn children(&self, filter: &Arc<PartitionFilter>) -> Result<Vec<Arc<dyn Partition>>> {
        let walker = self.scan.walker(filter);
        let (children, _) = walker
            .survivors(&self.directory, self.listing.clone())
            .await?;
        if let Some((_, watch)) = &self.scan.watch {
            let (walker, parent) = (walker.afresh(), self.directory.clone());
            let view = watch.view(move || {
                let (walker, parent) = (Arc::clone(&walker), parent.clone());
                let children = async move {
                    Ok(walker
                        .survivors(&parent, None)
                        .await?
                        .0
                        .into_iter()
                        .map(|child| child.path)
                        .collect())
                };
                children.boxed()
            });
            view.add(children.iter().map(|child| child.path.clone()));
            view.end();
        }
        let partition = |directory| {
            let (listing, scan) = (None, Arc::clone(&self.scan));
            Arc::new(Self {
                directory,
                listing,
                scan,
            }) as _
        };
        Ok(children.into_iter().map(partition).collect())
    }

    fn files(&self, filter: &Arc<PartitionFilter>) -> FilePages {
        let scan = Arc::clone(&self.scan);
        let walker = scan.walker(filter);
        let mut pages = walker.files(self.directory.clone(), self.listing.clone());
        if let Some((_, watch)) = &scan.watch {
            let paths = |files: &[DataFile]| {
                Vec::from_iter(files.iter().map(|file| file.object.location.clone()))
            };
            let (walker, start) = (walker.afresh(), self.directory.clone());
            let view = watch.view(move || {
                walker
                    .files(start.clone(), None)
                    .map_ok(move |files| paths(&files))
                    .try_concat()
                    .boxed()
            });
            let ends = pages.map(Some).chain(stream::iter([None]));
            let note = move |page: Option<Result<Vec<DataFile>>>| {
                match &page {
                    Some(files) => files.iter().for_each(|files| view.add(paths(files))),
                    None => view.end(),
                }
                ready(page)
            };
            pages = ends.filter_map(note).boxed();
        }
        if scan.lists_to_the_end {
            pages = stream::once(pages.try_concat()).boxed();
        }
        pages
            .and_then(move |found| Arc::clone(&scan).for_reading(found))
            .boxed()
    }

    async fn confirm(&self) -> Result<()> {
        match &self.scan.watch {
            Some((watches, watch)) => watches.check(Arc::clone(watch)).await,
            None => Ok(()),
        }
    }
}
