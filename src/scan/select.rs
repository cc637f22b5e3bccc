//! Chooses a scan's files: waits for the join keys, and then asks the index for those that survive.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use futures::future::try_join;
use futures::{StreamExt, TryStreamExt, stream};

use super::count::RowCounter;
use super::index::{FilePages, Partition, ScanRequest};
use super::needs::Search;
use super::partition_filter::PartitionFilter;
use super::spec::ScanSpec;
use crate::collect::PruningFilter;
use crate::metrics::ScanMetrics;
use crate::metrics::register_scan;
use crate::settings::DppOptions;

impl ScanSpec {
    /// The files to read, as they are found. No source of keys is started before `wanted` completes.
    pub(super) async fn select(
        &self,
        context: &Arc<TaskContext>,
        wanted: impl Future<Output = ()>,
    ) -> Result<FilePages> {
        if let Some(file) = &self.only_file {
            return Ok(stream::iter([Ok(vec![file.clone()])]).boxed());
        }
        let name = self.table().location.to_string();
        let metrics = register_scan(self.config.file_source.metrics(), &name, context);
        let request = ScanRequest {
            waits_for_keys: !self.pruning.filters.is_empty() && self.pruning.needs.is_empty(),
            has_limit: self.config.limit.is_some() && self.pruning.needs.is_empty(),
            metrics: Arc::clone(&metrics),
            context: Arc::clone(context),
        };
        let root = Arc::clone(&self.files).root(&request);
        let (root, filter) = try_join(root, self.filter(wanted, &metrics, context)).await?;
        if !filter.constants_hold()? {
            return Ok(stream::empty().boxed());
        }
        let pages = match self.pruning.needs.is_empty() {
            true => root.files(&filter),
            false => stream::iter([self.needed_files(&root, &filter, context).await]).boxed(),
        };
        let state = Arc::new((self.clone(), filter, metrics, Arc::clone(context)));
        let finish = move |files| {
            let state = Arc::clone(&state);
            async move {
                let (scan, filter, metrics, context) = state.as_ref();
                let files = scan.without_undecided(files, filter, context).await?;
                metrics.files_selected.add(files.len());
                Ok(files)
            }
        };
        Ok(pages.and_then(finish).boxed())
    }

    /// The scan's static filters together with the join keys, once those are known.
    async fn filter(
        &self,
        wanted: impl Future<Output = ()>,
        metrics: &ScanMetrics,
        context: &Arc<TaskContext>,
    ) -> Result<Arc<PartitionFilter>> {
        if !self.pruning.filters.is_empty() {
            tokio::select! {
                () = wanted => {}
                () = PruningFilter::known(&self.pruning.filters) => {}
            }
        }
        let waiting = metrics.key_wait_time.timer();
        let filters: Vec<_> = self
            .filters
            .implied
            .iter()
            .chain(&self.pruning.filters)
            .collect();
        let keyed = PruningFilter::resolve(filters, context).await?;
        waiting.done();
        let (exact, time) = (&self.filters.exact, &metrics.key_test_time);
        Ok(Arc::new(PartitionFilter::new(
            self.table(),
            exact,
            keyed,
            time,
        )))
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
