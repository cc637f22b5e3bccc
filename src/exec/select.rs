//! Chooses a scan's files: waits for the keys, then walks the directories that survive them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use futures::future::{try_join, try_join_all};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::filter::LevelTests;
use super::metrics::ScanMetrics;
use super::open::FileOpener;
use super::{DeferredScan, extremes};
use crate::DppOptions;
use crate::layout::{DataFile, Lister, Walker};

impl DeferredScan {
    /// The files to read, as they are found. No source is started before `wanted` completes.
    pub(super) async fn select(
        &self,
        context: &Arc<TaskContext>,
        wanted: impl Future<Output = ()>,
    ) -> Result<BoxStream<'static, Result<Vec<PartitionedFile>>>> {
        let layout = &self.table.layout;
        let options = DppOptions::of(context.session_config().options());
        let metrics = ScanMetrics::register(self.template.file_source.metrics(), context);
        let store = layout.location.store(&context.runtime_env())?;
        let mut lister =
            Lister::new(store, &layout.location).with_cache(&self.table.listings, &options);
        lister.listings = metrics.listings.clone();

        let probes: Vec<_> = self
            .implied_filters
            .iter()
            .chain(&self.pruning.probes)
            .collect();
        let keys = async {
            if !self.pruning.probes.is_empty() {
                wanted.await;
            }
            let _timer = metrics.key_wait_time.timer();
            try_join_all(probes.iter().map(|probe| probe.keys(context))).await
        };
        // Whatever the keys are, the root must be listed, so that need not wait for them.
        let root = async {
            if self.pruning.probes.is_empty() {
                return Ok(None);
            }
            lister.children(layout.location.root()).await.map(Some)
        };
        let (keys, root) = try_join(keys, root).await?;

        let tests = LevelTests::new(
            layout.columns.len(),
            &self.exact_filters,
            probes.into_iter().zip(keys),
            &metrics.key_test_time,
        );
        let walker = Arc::new(Walker {
            layout: Arc::clone(layout),
            lister,
            filter: Arc::new(tests),
            options,
            files_below: self.estimate.files_below.clone(),
            counts: metrics.directories.clone(),
        });
        let files = if !self.pruning.extremes.is_empty() {
            let opener = FileOpener::try_new(self, 0, context)?;
            let files = extremes::find(&self.pruning.extremes, &walker, &opener).await?;
            stream::iter([Ok(files)]).boxed()
        } else if self.template.limit.is_some() && walker.options.listing_cache_ttl > 0 {
            // A listing that the limit cut short could not be cached.
            stream::once(walker.files(layout.root(), root).try_concat()).boxed()
        } else {
            walker.files(layout.root(), root)
        };
        let count_and_convert = move |files: Vec<DataFile>| {
            metrics.files_selected.add(files.len());
            files.into_iter().map(partitioned_file).collect()
        };
        Ok(files.map_ok(count_and_convert).boxed())
    }

    /// All the files to read, each checked to give the same rows through a stock scan.
    pub(crate) async fn select_for_stock_scan(
        &self,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<PartitionedFile>> {
        let opener = FileOpener::try_new(self, 0, context)?;
        let concurrency = DppOptions::of(context.session_config().options()).read_concurrency;
        let mut files: Vec<_> = (self.select(context, async {}).await?)
            .map_ok(|files| stream::iter(files).map(Ok))
            .try_flatten()
            .map_ok(|file| opener.check_for_stock_scan(file))
            .try_buffer_unordered(concurrency.max(1))
            .try_collect()
            .await?;
        files.sort_by(|a, b| a.path().cmp(b.path()));
        Ok(files)
    }
}

pub(super) fn partitioned_file(file: DataFile) -> PartitionedFile {
    PartitionedFile::new_from_meta(file.object).with_partition_values(file.values)
}
