//! Opens one version of one file with its format's reader, and names the file in errors.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;

use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt};

use object_store::ObjectMeta;

use super::spec::ScanSpec;
use crate::compat::with_declared_schema;
use crate::format::{FileReader, FileStore, StockFit, Wanted, unopened_reader};
use crate::hive::files::{TableFiles, unreadable};
use crate::layout::{DataFile, is_changed};
use crate::metrics::counter;

/// The error for a file that only our own reader reads rightly. A coordinator then keeps the query.
#[derive(Debug)]
pub(crate) struct UnfitForWorkers {
    file: String,
    reason: &'static str,
}

impl std::error::Error for UnfitForWorkers {}

impl fmt::Display for UnfitForWorkers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, reason } = self;
        write!(
            f,
            "A cluster's workers would misread {file}, since {reason}. Rewrite the file, or run the query in one process"
        )
    }
}

pub(super) struct FileOpener {
    table: Arc<TableFiles>,
    store: FileStore,
    reader: Box<dyn FileReader>,
    schema: SchemaRef,
}

impl FileOpener {
    pub(super) fn try_new(
        scan: &ScanSpec,
        partition: usize,
        context: &TaskContext,
    ) -> Result<Self> {
        let ScanSpec { table, config, .. } = scan;
        let mut store = FileStore::try_new(
            &table.layout.location,
            &context.runtime_env(),
            context.session_config(),
        )?;
        store.bytes_read = counter(config.file_source.metrics(), "bytes_read");
        Ok(Self {
            table: Arc::clone(table),
            store,
            reader: match scan.wanted {
                Wanted::NoRows => unopened_reader(config, context)?,
                wanted => table.format.reader(config, wanted, partition, context)?,
            },
            schema: config.projected_schema()?,
        })
    }

    pub(super) fn open(
        self: &Arc<Self>,
        file: PartitionedFile,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (this, pinned, object) = (
            Arc::clone(self),
            self.store.pin(&file.object_meta),
            file.object_meta.clone(),
        );
        let opening = {
            let (this, pinned) = (Arc::clone(self), Arc::clone(&pinned));
            async move { this.reader.read(file, &pinned).await }
        };
        let finish = move |batch: Result<RecordBatch>| {
            let batch = batch.and_then(|batch| with_declared_schema(batch, &this.schema));
            batch.map_err(|error| this.failed(&object, pinned.cause_of(error)))
        };
        opening.try_flatten_stream().map(finish).boxed()
    }

    /// `file` for a stock scan, and how that would fare. Fails if it would misread the file.
    pub(super) async fn for_stock_scan(
        &self,
        file: PartitionedFile,
    ) -> Result<(PartitionedFile, StockFit)> {
        let pinned = self.store.pin(&file.object_meta);
        let fit = self.reader.check_for_stock_scan(&file, &pinned).await;
        let fit = fit.map_err(|error| self.failed(&file.object_meta, pinned.cause_of(error)))?;
        if let StockFit::Wrong(reason) = fit {
            let file = self.table.layout.location.describe(file.path());
            return Err(DataFusionError::External(Box::new(UnfitForWorkers {
                file,
                reason,
            })));
        }
        // DataFusion prunes a file by its partition values only if it has statistics.
        let unknown = Statistics::new_unknown(self.table.schema.file_schema());
        Ok((file.with_statistics(Arc::new(unknown)), fit))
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

    fn failed(&self, file: &ObjectMeta, error: DataFusionError) -> DataFusionError {
        if is_changed(&error) {
            self.table.listings.clear();
        }
        unreadable(&self.table.layout, self.table.format.stock(), file, error)
    }
}

pub(super) fn partitioned_file(file: DataFile) -> PartitionedFile {
    PartitionedFile::new_from_meta(file.object).with_partition_values(file.values)
}
