//! Opens one version of one file with its format's reader, and names the file in errors.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, not_impl_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use super::file_set::FileSet;
use super::spec::ScanSpec;
use crate::compat::with_declared_schema;
use crate::format::{DeletedRows, FileReader, Wanted, WorkerFit, unopened_reader};
use crate::io::{FileStore, PinnedFile};
use crate::metrics::counter;

pub(crate) struct FileOpener {
    files: Arc<dyn FileSet>,
    store: FileStore,
    reader: Box<dyn FileReader>,
    schema: SchemaRef,
}

impl FileOpener {
    pub(crate) fn try_new(
        scan: &ScanSpec,
        partition: usize,
        context: &TaskContext,
    ) -> Result<Self> {
        let (table, config) = (scan.table(), &scan.config);
        let mut store = FileStore::try_new(
            &table.location,
            &context.runtime_env(),
            context.session_config(),
        )?;
        store.bytes_read = counter(config.file_source.metrics(), "bytes_read");
        Ok(Self {
            files: Arc::clone(&scan.files),
            store,
            reader: match scan.wanted {
                Wanted::NoRows => unopened_reader(config, context)?,
                wanted => table.format.reader(config, wanted, partition, context)?,
            },
            schema: config.projected_schema()?,
        })
    }

    /// A file that lies in another store than its table carries that store.
    fn pin(&self, file: &PartitionedFile) -> Arc<PinnedFile> {
        file.extension()
            .unwrap_or(&self.store)
            .pin(&file.object_meta)
    }

    pub(crate) fn open(
        self: &Arc<Self>,
        file: PartitionedFile,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (this, pinned) = (Arc::clone(self), self.pin(&file));
        if !self.files.may_misstate_sizes() {
            return self.read(file, pinned);
        }
        let opening = async move {
            let (first, rest) = this
                .read(file.clone(), Arc::clone(&pinned))
                .into_future()
                .await;
            if matches!(first, Some(Err(_)))
                && let Some(resized) = pinned.with_stored_size().await
            {
                return this.read(with_size(file, resized.object().size), resized);
            }
            match first {
                Some(first) => stream::iter([first]).chain(rest).boxed(),
                None => stream::empty().boxed(),
            }
        };
        opening.flatten_stream().boxed()
    }

    fn read(
        self: &Arc<Self>,
        file: PartitionedFile,
        pinned: Arc<PinnedFile>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let this = Arc::clone(self);
        let opening = {
            let (this, pinned) = (Arc::clone(self), Arc::clone(&pinned));
            async move {
                let is_parquet = this.files.metadata().format.has_statistics();
                if !is_parquet && file.extension::<DeletedRows>().is_some() {
                    return not_impl_err!("Only a Parquet file can have deleted rows");
                }
                this.reader.read(file, &pinned).await
            }
        };
        let finish = move |batch: Result<RecordBatch>| {
            let batch = batch.and_then(|batch| with_declared_schema(batch, &this.schema));
            batch.map_err(|error| this.files.explain_failure(&pinned, pinned.cause_of(error)))
        };
        opening.try_flatten_stream().map(finish).boxed()
    }

    /// How a worker's stock scan would fare with `file`.
    pub(super) async fn fit_for_workers(&self, file: &PartitionedFile) -> Result<WorkerFit> {
        if file.extension::<FileStore>().is_some() {
            return Ok(WorkerFit::Wrong("it lies in another store than its table"));
        }
        let pinned = self.pin(file);
        let fit = self.reader.fit_for_workers(file, &pinned).await;
        if fit.is_err()
            && self.files.may_misstate_sizes()
            && pinned.with_stored_size().await.is_some()
        {
            return Ok(WorkerFit::Wrong("its table misstates its size"));
        }
        fit.map_err(|error| self.files.explain_failure(&pinned, pinned.cause_of(error)))
    }

    /// `file` with the bounds of its filtered columns, if those can be had.
    pub(super) async fn with_bounds(&self, file: PartitionedFile) -> PartitionedFile {
        match self.reader.bounds(&self.pin(&file)).await {
            Some(bounds) => file.with_statistics(Arc::new(bounds)),
            None => file,
        }
    }

    /// The byte ranges of `file` that hold row groups which its keys may want.
    pub(super) async fn narrow(&self, file: PartitionedFile) -> Vec<PartitionedFile> {
        let pinned = self.pin(&file);
        self.reader.narrow(file, &pinned).await
    }

    /// Whether reading `file` is sure to begin by fetching all of it.
    pub(super) fn needs_whole(&self, file: &PartitionedFile) -> bool {
        self.reader.needs_whole(&file.object_meta)
    }

    /// Puts `file` into the file cache. If that fails, its reader will try again and say why.
    pub(super) async fn prefetch(&self, file: &PartitionedFile) {
        let _ = self.pin(file).fill_cache().await;
    }
}

/// The last range of a file that has been split goes on to its true end.
fn with_size(mut file: PartitionedFile, size: u64) -> PartitionedFile {
    let stated = std::mem::replace(&mut file.object_meta.size, size);
    if let Some(range) = file
        .range
        .as_mut()
        .filter(|range| range.end >= stated.cast_signed())
    {
        range.end = range.end.max(size.cast_signed());
    }
    file
}
