//! Opens one version of one file with its format's reader, and names the file in errors.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::TaskContext;

use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt};

use object_store::path::Path;

use crate::compat::with_declared_schema;
use crate::format::{FileReader, FileStore};
use crate::hive::files::{TableFiles, unreadable};
use crate::layout::DataFile;
use crate::metrics::counter;

pub(super) struct FileOpener {
    table: Arc<TableFiles>,
    store: FileStore,
    reader: Box<dyn FileReader>,
    schema: SchemaRef,
}

impl FileOpener {
    pub(super) fn try_new(
        table: &Arc<TableFiles>,
        config: &FileScanConfig,
        partition: usize,
        context: &TaskContext,
    ) -> Result<Self> {
        let mut store = FileStore::try_new(
            &table.layout.location,
            &context.runtime_env(),
            context.session_config(),
        )?;
        store.bytes_read = counter(config.file_source.metrics(), "bytes_read");
        Ok(Self {
            table: Arc::clone(table),
            store,
            reader: table.format.reader(config, partition, context)?,
            schema: config.projected_schema()?,
        })
    }

    pub(super) fn open(
        self: &Arc<Self>,
        file: PartitionedFile,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (this, pinned, path) = (
            Arc::clone(self),
            self.store.pin(&file.object_meta),
            file.path().clone(),
        );
        let opening = {
            let (this, pinned) = (Arc::clone(self), Arc::clone(&pinned));
            async move { this.reader.read(file, &pinned).await }
        };
        let finish = move |batch: Result<RecordBatch>| {
            let batch = batch.and_then(|batch| with_declared_schema(batch, &this.schema));
            batch.map_err(|error| this.failed(&path, pinned.cause_of(error)))
        };
        opening.try_flatten_stream().map(finish).boxed()
    }

    /// `file` for a stock scan, unless it has no rows. Fails if a stock scan would misread it.
    pub(super) async fn for_stock_scan(
        &self,
        file: PartitionedFile,
    ) -> Result<Option<PartitionedFile>> {
        let pinned = self.store.pin(&file.object_meta);
        let is_needed = self.reader.check_for_stock_scan(&file, &pinned).await;
        let is_needed =
            is_needed.map_err(|error| self.failed(file.path(), pinned.cause_of(error)))?;
        // DataFusion prunes a file by its partition values only if it has statistics.
        let unknown = Statistics::new_unknown(self.table.schema.file_schema());
        Ok(is_needed.then(|| file.with_statistics(Arc::new(unknown))))
    }

    /// `file` with the bounds of its filtered columns, if those can be had.
    pub(super) async fn with_bounds(&self, file: PartitionedFile) -> PartitionedFile {
        match self.reader.bounds(&self.store.pin(&file.object_meta)).await {
            Some(bounds) => file.with_statistics(Arc::new(bounds)),
            None => file,
        }
    }

    /// Whether reading `file` is sure to begin by fetching all of it.
    pub(super) fn needs_whole(&self, file: &PartitionedFile) -> bool {
        self.reader.needs_whole(&file.object_meta)
    }

    /// Puts `file` into the file cache. If that fails, its reader will try again and say why.
    pub(super) async fn prefetch(&self, file: &PartitionedFile) {
        let _ = self.store.pin(&file.object_meta).fill_cache().await;
    }

    fn failed(&self, path: &Path, error: DataFusionError) -> DataFusionError {
        unreadable(&self.table.layout, self.table.format.stock(), path, error)
    }
}

pub(super) fn partitioned_file(file: DataFile) -> PartitionedFile {
    PartitionedFile::new_from_meta(file.object).with_partition_values(file.values)
}
