//! Chooses a scan's files: waits for the join keys, and then asks the index for those that survive.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use futures::future::{ready, try_join};
use futures::{StreamExt, TryStreamExt, stream};

use super::count::RowCounter;
use super::file_set::ScanRequest;
use super::needs::Search;
use super::partition::{FilePages, Partition};
use super::partition_filter::PartitionFilter;
use super::row_filters::of_stored_columns;
use super::skipping::{keep_top, skip_by_bounds, wanted_values};
use super::spec::ScanSpec;
use crate::collect::PruningFilter;
use crate::format::KeyFilter;
use crate::keys::Sieve;
use crate::metrics::ScanMetrics;
use crate::metrics::register_scan;
use crate::optimizer::is_large_scan;
use crate::settings::DppOptions;

impl ScanSpec {
    /// The files to read, as they are found. No source of keys is started before `wanted` completes.
    pub(super) async fn select(
        &self,
        context: &Arc<TaskContext>,
        sieves: &[Arc<Sieve>],
        wanted: impl Future<Output = ()>,
    ) -> Result<FilePages> {
        let name = self.table().location.to_string();
        let metrics = register_scan(self.config.file_source.metrics(), &name, context);
        let request = ScanRequest {
            waits_for_keys: !self.pruning.filters.is_empty() && self.pruning.needs.is_empty(),
            has_limit: self.config.limit.is_some() && self.pruning.needs.is_empty(),
            metrics: Arc::clone(&metrics),
            context: Arc::clone(context),
        };
        let root = Arc::clone(&self.files).root(&request);
        let (root, (filter, keys)) = try_join(root, self.filter(wanted, &metrics, context)).await?;
        let keys = Arc::new(keys.with_sieves(of_stored_columns(self, sieves)));
        if let Some(reason) = self.why_unpruned(context) {
            let _ = metrics.advice.set(format!("{name}: {reason}"));
        }
        if !filter.constants_hold()? {
            return Ok(stream::empty().boxed());
        }
        let pages = match self.pruning.needs.is_empty() {
            true => root.files(&filter),
            false => stream::iter([self.needed_files(&root, &filter, context).await]).boxed(),
        };
        let confirmed = stream::once(async move { root.confirm().await.map(|()| None) });
        let pages = pages
            .chain(confirmed.filter_map(|none| ready(none.transpose())))
            .boxed();
        let pages = match self.pruning.top.filter(|_| self.files.has_bounds()) {
            // Which files can be in a top-n depends on all the others.
            Some(_) => stream::once(pages.try_concat()).boxed(),
            None => pages,
        };
        let state = Arc::new((self.clone(), filter, keys, metrics, Arc::clone(context)));
        let finish = move |files| {
            let state = Arc::clone(&state);
            async move {
                let (scan, filter, keys, metrics, context) = state.as_ref();
                let files = scan.without_undecided(files, filter, context).await?;
                let files = scan.with_keys(files, keys, metrics)?;
                metrics.files_selected.add(files.len());
                Ok(files)
            }
        };
        Ok(pages.and_then(finish).boxed())
    }

    /// The scan's static filters together with the join keys, once those are known: as a test of partition
    /// values, and as the wanted values of stored columns.
    async fn filter(
        &self,
        wanted: impl Future<Output = ()>,
        metrics: &Arc<ScanMetrics>,
        context: &Arc<TaskContext>,
    ) -> Result<(Arc<PartitionFilter>, KeyFilter)> {
        if !self.pruning.filters.is_empty() {
            tokio::select! {
                () = wanted => {}
                () = PruningFilter::known(&self.pruning.filters) => {}
            }
        }
        let waiting = metrics.key_wait_time.timer();
        let all = [
            &self.filters.implied,
            &self.filters.stored,
            &self.pruning.filters,
        ];
        let (of_stored, of_partitions): (Vec<_>, Vec<_>) =
            all.into_iter().flatten().partition(|f| f.by_statistics);
        let resolve = |filters| PruningFilter::resolve(filters, context);
        let (of_stored, of_partitions) =
            try_join(resolve(of_stored), resolve(of_partitions)).await?;
        waiting.done();

        let (exact, time) = (&self.filters.exact, &metrics.key_test_time);
        let partitions = PartitionFilter::new(self.table(), exact, of_partitions, metrics);
        let _timer = time.timer();
        let tries_everything =
            DppOptions::of(context.session_config().options()).min_skipped_size == 0;
        let keys = KeyFilter::new(
            wanted_values(&of_stored, self.table()),
            self.skips_row_groups(),
            tries_everything,
            Arc::clone(metrics),
        );
        let partitions = partitions.with_stored(of_stored, self.table());
        Ok((Arc::new(partitions), keys))
    }

    /// The `files` that the index's statistics leave, each with the `keys` for its reader.
    fn with_keys(
        &self,
        mut files: Vec<PartitionedFile>,
        keys: &Arc<KeyFilter>,
        metrics: &ScanMetrics,
    ) -> Result<Vec<PartitionedFile>> {
        skip_by_bounds(&mut files, keys, self.files.as_ref(), metrics)?;
        if let Some(top) = self.pruning.top {
            files = keep_top(files, top, self.files.as_ref(), metrics)?;
        }
        if self.table().format.has_statistics() && keys.may_skip() {
            files = Vec::from_iter(
                files
                    .into_iter()
                    .map(|file| file.with_extension(Arc::clone(keys))),
            );
        }
        Ok(files)
    }

    /// For a large scan that is joined but that no join prunes, the reason.
    fn why_unpruned(&self, context: &TaskContext) -> Option<String> {
        let options = DppOptions::of(context.session_config().options());
        let idle: Option<Vec<_>> = self
            .pruning
            .filters
            .iter()
            .map(PruningFilter::why_idle)
            .collect();
        let reason = idle?
            .into_iter()
            .chain(self.pruning.all_refusals().cloned())
            .next();
        reason.filter(|_| is_large_scan(self.estimate.bytes, &options))
    }

    /// The few files that answer a top-n, a `min` or a `max` of partition columns.
    async fn needed_files(
        &self,
        root: &Arc<dyn Partition>,
        filter: &Arc<PartitionFilter>,
        context: &TaskContext,
    ) -> Result<Vec<PartitionedFile>> {
        let options = DppOptions::of(context.session_config().options());
        let (mut files, mut listed) = (vec![], HashMap::new());
        for need in &self.pruning.needs {
            let search = Search {
                need,
                root,
                filter,
                columns: self.table().schema.table_partition_cols().len(),
                list_concurrency: self.table().location.list_concurrency(&options),
                read_concurrency: options.read_concurrency.max(1),
                counter: RowCounter::try_new(self, need.predicate.as_ref(), context)?,
            };
            files.extend(search.files(&mut listed).await?);
        }
        Ok(files)
    }

    /// Drops the files on whose values an exact filter fails, as `1 / p > 0` does on `p=0`. If such a
    /// file has a row, the query fails, as it would without pruning.
    async fn without_undecided(
        &self,
        files: Vec<PartitionedFile>,
        filter: &PartitionFilter,
        context: &TaskContext,
    ) -> Result<Vec<PartitionedFile>> {
        let mut decided = Vec::with_capacity(files.len());
        for file in files {
            let Err(error) = filter.check_decided(&file.partition_values) else {
                decided.push(file);
                continue;
            };
            if RowCounter::try_new(self, None, context)?
                .count(&file, 1)
                .await?
                > 0
            {
                let file = self.table().location.describe(file.path());
                return Err(error.context(format!("Cannot filter {file}")));
            }
        }
        Ok(decided)
    }
}
