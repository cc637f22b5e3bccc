//! Chooses a scan's files: waits for the keys, then walks the directories that survive them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use futures::future::try_join;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::count::RowCounter;
use super::filter::LevelFilters;
use super::needs::Search;
use super::open::{FileOpener, partitioned_file};
use super::spec::{FileSet, ScanSpec};
use crate::collect::PruningFilter;
use crate::format::StockFit;
use crate::layout::DataFile;
use crate::metrics::register_scan;
use crate::settings::DppOptions;

impl ScanSpec {
    /// The files to read, as they are found. No source is started before `wanted` completes.
    pub(super) async fn select(
        &self,
        context: &Arc<TaskContext>,
        wanted: impl Future<Output = ()>,
    ) -> Result<BoxStream<'static, Result<Vec<PartitionedFile>>>> {
        if let FileSet::One(file) = &self.files {
            let files = file.iter().cloned().map(partitioned_file).collect();
            return Ok(stream::iter([Ok(files)]).boxed());
        }
        let layout = &self.table.layout;
        let metrics = register_scan(
            self.config.file_source.metrics(),
            &layout.location.to_string(),
            context,
        );
        let mut lister = self.table.lister(&metrics, context)?;
        match &self.files {
            FileSet::Snapshot(snapshot) if snapshot.covers(&layout.location) => {
                lister.snapshot = Some(snapshot.files(context).await?);
            }
            // A table around the overwritten one must list after it, to miss none of its files.
            FileSet::Snapshot(snapshot) => {
                snapshot.files(context).await?;
                lister = lister.afresh();
            }
            FileSet::Noted(_) => lister = lister.afresh(),
            FileSet::Listed | FileSet::One(_) => {}
        }
        let waits = !self.pruning.filters.is_empty();
        let keys = async {
            if waits {
                tokio::select! {
                    () = wanted => {}
                    () = PruningFilter::known(&self.pruning.filters) => {}
                }
            }
            let _timer = metrics.key_wait_time.timer();
            let filters: Vec<_> = self
                .filters
                .implied
                .iter()
                .chain(&self.pruning.filters)
                .collect();
            PruningFilter::resolve(filters, context).await
        };
        // Unless keys can name directories, the root must be listed, and that need not wait.
        let root = async {
            if !waits || layout.grammar.can_name_directories() || !self.pruning.needs.is_empty() {
                return Ok(None);
            }
            lister.children(layout.location.root()).await.map(Some)
        };
        let (filters, root) = try_join(keys, root).await?;

        let filters = LevelFilters::new(
            &self.table,
            &self.filters.exact,
            filters,
            &metrics.key_test_time,
        );
        if !filters.constants_hold()? {
            return Ok(stream::empty().boxed());
        }
        let filters = Arc::new(filters);
        let walker = self.table.walker(
            lister,
            Arc::clone(&filters) as _,
            &self.estimate.sizes,
            &metrics,
            context,
        );
        let pages = if !self.pruning.needs.is_empty() {
            let (mut files, mut listed) = (vec![], HashMap::new());
            for need in &self.pruning.needs {
                let counter = RowCounter::try_new(self, need.predicate.as_ref(), context)?;
                files.extend(
                    Search {
                        need,
                        walker: &walker,
                        counter,
                    }
                    .files(&mut listed)
                    .await?,
                );
            }
            stream::iter([Ok(files)]).boxed()
        } else if self.config.limit.is_some() && walker.options.listing_cache_ttl > 0 {
            // A listing that the limit cut short could not be cached.
            stream::once(walker.files(layout.root(), root).try_concat()).boxed()
        } else {
            walker.files(layout.root(), root)
        };
        let state = Arc::new((self.clone(), filters, metrics, Arc::clone(context)));
        let finish = move |files| {
            let state = Arc::clone(&state);
            async move {
                let (scan, filters, metrics, context) = state.as_ref();
                let files = scan.decided(files, filters, context).await?;
                metrics.files_selected.add(files.len());
                Ok(files)
            }
        };
        Ok(pages.and_then(finish).boxed())
    }

    /// The files on which every exact filter has held. Fails if another has any rows.
    async fn decided(
        &self,
        mut files: Vec<DataFile>,
        filters: &LevelFilters,
        context: &TaskContext,
    ) -> Result<Vec<PartitionedFile>> {
        if let FileSet::Snapshot(snapshot) = &self.files {
            snapshot.drop_newer(&mut files, context).await?;
        }
        let mut decided = Vec::with_capacity(files.len());
        for file in files {
            let Err(error) = filters.check_decided(&file.values) else {
                if let FileSet::Noted(noted) = &self.files {
                    noted.lock().push(file.clone());
                }
                decided.push(partitioned_file(file));
                continue;
            };
            if RowCounter::try_new(self, None, context)?
                .count(&file, 1)
                .await?
                > 0
            {
                let file = self.table.layout.location.describe(&file.object.location);
                return Err(error.context(format!("Cannot filter {file}")));
            }
        }
        Ok(decided)
    }

    /// All the files to read, each checked to give the same rows through a stock scan, and whether
    /// that scan may keep its filter.
    pub(crate) async fn select_for_stock_scan(
        &self,
        context: &Arc<TaskContext>,
    ) -> Result<(Vec<PartitionedFile>, bool)> {
        let opener = FileOpener::try_new(self, 0, context)?;
        let concurrency = DppOptions::of(context.session_config().options()).read_concurrency;
        let mut files: Vec<_> = (self.select(context, async {}).await?)
            .map_ok(|files| stream::iter(files).map(Ok))
            .try_flatten()
            .map_ok(|file| opener.for_stock_scan(file))
            .try_buffer_unordered(concurrency.max(1))
            .try_collect()
            .await?;
        files.retain(|(_, fit)| *fit != StockFit::Empty);
        files.sort_by(|a, b| a.0.path().cmp(b.0.path()));
        let keeps_filter = files.iter().all(|(_, fit)| *fit == StockFit::Right);
        Ok((
            files.into_iter().map(|(file, _)| file).collect(),
            keeps_filter,
        ))
    }
}
