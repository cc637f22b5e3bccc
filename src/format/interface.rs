//! The traits that a file format implements.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::config::{ConfigOptions, TableOptions};
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSink};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::TaskContext;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use object_store::ObjectMeta;

use super::pinned::{FileStore, PinnedFile};
use crate::layout::Location;
use crate::settings::DppOptions;

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;
type Adopt = fn(&Arc<dyn FileFormat>) -> Option<Box<dyn Format>>;

/// A format's entry in the registry.
pub(super) struct FormatKind {
    /// In lower case, and without any ending of a compression.
    pub(super) endings: &'static [&'static str],
    pub(super) create: fn(TableOptions, FileCompressionType) -> Arc<dyn FileFormat>,
    /// Our side of a stock format, if that is of this kind.
    pub(super) adopt: Adopt,
    /// The file writer inside a stock sink, if that is of this kind.
    pub(super) file_sink: fn(&dyn DataSink) -> Option<&dyn FileSink>,
    /// A copy of a plan's sink, if that is of this kind and grows with each file that it writes.
    pub(super) unused_sink: fn(&DataSinkExec) -> Option<Arc<dyn DataSink>>,
}

/// One table's file format, with whatever it has learnt from the table's samples.
#[async_trait]
pub(crate) trait Format: Debug + Send + Sync {
    /// DataFusion's form of the format, which plans scans and writes.
    fn stock(&self) -> &Arc<dyn FileFormat>;

    /// Looks at the samples, once, and returns the declared or inferred columns of the files.
    async fn settle_columns(&mut self, samples: &Samples<'_>) -> Result<Schema>;

    /// What a file's metadata tells of its rows.
    async fn statistics(
        &self,
        session: &dyn Session,
        file: &Arc<PinnedFile>,
        schema: &SchemaRef,
    ) -> Result<Statistics> {
        let (store, schema) = (file.store(), Arc::clone(schema));
        (self
            .stock()
            .infer_stats(session, &store, schema, file.object()))
        .await
    }

    /// A reader of files for one output partition of the scan `config`.
    fn reader(
        &self,
        config: &FileScanConfig,
        partition: usize,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>>;

    /// Whether the reader applies a pushed-down filter to each row, in place of a `FilterExec`.
    fn applies_filters(&self, _config: &ConfigOptions) -> bool {
        false
    }

    /// Whether our reader understands files that DataFusion's own would misread.
    fn is_text(&self) -> bool {
        false
    }

    /// Why a cluster's workers, which run stock scans, must not read this table at all.
    fn obstacle_to_workers(&self, _config: &ConfigOptions) -> Option<String> {
        None
    }

    /// Why new files would be unlike the table's old ones.
    fn obstacle_to_writing(&self) -> Option<String> {
        None
    }
}

#[async_trait]
pub(crate) trait FileReader: Send + Sync {
    /// The rows of `file`, or of its byte range. Every request must go through `pinned`.
    async fn read(&self, file: PartitionedFile, pinned: &Arc<PinnedFile>) -> Result<Batches>;

    /// Bounds of the filtered columns, if the format keeps them where a reader would look anyway.
    async fn bounds(&self, _pinned: &PinnedFile) -> Option<Statistics> {
        None
    }

    /// Whether reading `object` is sure to begin by fetching all of it, whatever the filter.
    fn needs_whole(&self, _object: &ObjectMeta) -> bool {
        false
    }

    /// Whether a stock scan needs to read `file`. Fails if it would not give our rows.
    async fn check_for_stock_scan(
        &self,
        file: &PartitionedFile,
        pinned: &Arc<PinnedFile>,
    ) -> Result<bool>;
}

/// How far text files are to be taken at their word.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TextOptions {
    /// Whether to read them as they are, even if people seem to have saved them.
    pub(crate) is_exact: bool,
    /// Whether the user named the separator, even if it is the default one.
    pub(crate) has_given_separator: bool,
    /// Whether the statement asks for nothing but what a stock table does, and so expects its rows.
    pub(crate) stands_in_for_stock: bool,
}

/// The files from which a table's columns are settled.
pub(crate) struct Samples<'a> {
    pub(crate) session: &'a dyn Session,
    pub(crate) location: &'a Location,
    pub(crate) files: Vec<ObjectMeta>,
    /// The file columns, if the user named them.
    pub(crate) declared: Option<SchemaRef>,
    pub(crate) partition_names: Vec<String>,
    /// Whether these are all the table's files, of which none may be passed over.
    pub(crate) are_all: bool,
    pub(crate) text: TextOptions,
    /// Adds the file's path, and any advice, to an error in reading it.
    pub(crate) explain: &'a (dyn Fn(&ObjectMeta, DataFusionError) -> DataFusionError + Sync),
}

impl Samples<'_> {
    /// Reads the files side by side, and hands each result to `take` in their order.
    ///
    /// A damaged file should fail only the queries that need it, so it is passed over as long as
    /// the columns can be known without it.
    pub(super) async fn for_each<T, F>(
        &self,
        read: impl Fn(Arc<PinnedFile>) -> F + Send + Sync,
        mut take: impl FnMut(T) -> Result<()> + Send,
    ) -> Result<()>
    where
        T: Send,
        F: Future<Output = Result<T>> + Send,
    {
        let store = FileStore::try_new(
            self.location,
            self.session.runtime_env(),
            self.session.config(),
        )?;
        let concurrency = DppOptions::of(self.session.config_options()).read_concurrency;
        // A table of one small file is typically a dimension, and the other scans wait for its keys.
        let is_whole_table = self.files.len() == 1 && self.partition_names.is_empty();
        let mut results = stream::iter(0..self.files.len())
            .map(|at| {
                let file = store.pin(&self.files[at]);
                let reading = read(Arc::clone(&file));
                async move {
                    let result = async {
                        if is_whole_table {
                            file.fill_cache().await?;
                        }
                        reading.await
                    };
                    (result.await.map_err(|error| file.cause_of(error)), at)
                }
            })
            .buffered(concurrency.max(1));
        let (mut first_failure, mut has_columns) = (None, self.declared.is_some());
        while let Some((result, at)) = results.next().await {
            let explain = |error| (self.explain)(&self.files[at], error);
            match result {
                Ok(found) => {
                    has_columns = true;
                    take(found).map_err(explain)?;
                }
                Err(error) if self.are_all => return Err(explain(error)),
                Err(error) => {
                    let error = explain(error);
                    log::warn!("Opening a table without one of its samples: {error}");
                    first_failure.get_or_insert(error);
                }
            }
        }
        first_failure.filter(|_| !has_columns).map_or(Ok(()), Err)
    }
}
