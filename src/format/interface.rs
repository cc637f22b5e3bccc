//! The traits that a file format implements.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::config::{ConfigOptions, TableOptions};
use datafusion::common::{DataFusionError, Result, Statistics, not_impl_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::{DEFAULT_SCHEMA_INFER_MAX_RECORD, FileFormat};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSink};
use datafusion::datasource::sink::DataSink;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::TaskContext;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use object_store::ObjectMeta;

use super::annotations::Annotations;
use super::copy::{FileCopy, Removed};
use super::rejects::{RejectBin, Rejects};
use crate::io::{FileStore, Location, PinnedFile};
use crate::keys::Bounds;
use crate::settings::DppOptions;

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;
type Adopt = fn(&Arc<dyn FileFormat>) -> Option<Box<dyn Format>>;

/// A format's entry in the registry.
pub(super) struct FormatKind {
    /// In lower case, and without any ending of a compression.
    pub(super) endings: &'static [&'static str],
    pub(super) create: fn(TableOptions, FileCompressionType) -> Arc<dyn FileFormat>,
    /// Our [`Format`] for one of DataFusion's, or `None` if that is of another kind.
    pub(super) adopt: Adopt,
    /// The file writer inside one of DataFusion's sinks, or `None` if that writes another kind.
    pub(super) file_sink: fn(&dyn DataSink) -> Option<&dyn FileSink>,
    /// A copy of a sink that writes the types of `schema`. `None` for text, which stores no types.
    pub(super) typed_sink: fn(&dyn DataSink, &SchemaRef) -> Option<Arc<dyn DataSink>>,
}

/// One table's file format, with whatever it has learnt from the table's samples.
#[async_trait]
pub(crate) trait Format: Debug + Send + Sync {
    /// DataFusion's form of the format, which plans scans and writes.
    fn stock(&self) -> &Arc<dyn FileFormat>;

    /// Looks at the samples, and returns the declared or inferred columns of the files.
    async fn resolve_columns(&mut self, samples: &Samples<'_>) -> Result<Schema>;

    /// The inferred columns in which no sample had a value, so that their types are guesses.
    fn blank_columns(&self) -> &[String] {
        &[]
    }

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

    /// Whether files have statistics by which a reader can skip parts of them.
    fn has_statistics(&self) -> bool {
        false
    }

    /// Those statistics of a sampled `file`, which show how well the table is clustered.
    async fn sampled_statistics(
        &self,
        _session: &dyn Session,
        _file: &PinnedFile,
    ) -> Option<Box<dyn FileStatistics>> {
        None
    }

    /// A reader of files for one output partition of the scan `config`.
    fn reader(
        &self,
        config: &FileScanConfig,
        wanted: Wanted,
        partition: usize,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>>;

    /// Whether the reader applies a pushed-down filter to each row, in place of a `FilterExec`.
    fn applies_filters(&self, _config: &ConfigOptions) -> bool {
        false
    }

    /// An option of this table that does not survive the trip to a cluster's workers.
    fn option_that_workers_lose(&self, _config: &ConfigOptions) -> Option<&'static str> {
        None
    }

    /// The bytes with which each of its files begins.
    fn magic(&self) -> Option<&'static [u8]> {
        None
    }

    /// DataFusion's form of the format for new files, which are to be like the table's old ones.
    fn for_writing(&self) -> Arc<dyn FileFormat> {
        Arc::clone(self.stock())
    }

    /// What the samples say of their columns beyond Arrow's types, which new files are to say too.
    fn annotations(&self) -> Annotations {
        Annotations::default()
    }

    /// Whether a value has several spellings, so that a rewrite should carry over its [text](super::stored_text).
    fn has_spellings(&self) -> bool {
        false
    }

    /// A copy of a `file` of the `table`, without the `removed` rows.
    async fn copy(
        &self,
        _file: &Arc<PinnedFile>,
        _table: &TableSchema,
        _removed: Removed,
    ) -> Result<FileCopy> {
        not_impl_err!("Only Parquet, CSV and JSON files can be rewritten")
    }

    /// Why new files would be unlike the table's old ones.
    fn obstacle_to_writing(&self) -> Option<String> {
        None
    }

    /// Fails if a new file of these `rows` would not read back as they are.
    fn check_writable(&self, _rows: &RecordBatch) -> Result<()> {
        Ok(())
    }
}

/// The statistics of one file's parts, such as Parquet's row groups.
pub(crate) trait FileStatistics: Debug + Send + Sync {
    fn bounds(&self, field: &Field) -> Option<Bounds>;

    fn has_bloom_filter(&self, field: &Field) -> bool;
}

#[async_trait]
pub(crate) trait FileReader: Send + Sync {
    /// The rows of `file`, or of its byte range. Every request must go through `pinned`.
    async fn read(&self, file: PartitionedFile, pinned: &Arc<PinnedFile>) -> Result<Batches>;

    /// Bounds of the filtered columns, if the format keeps them where a reader would look anyway.
    async fn bounds(&self, _pinned: &PinnedFile) -> Option<Statistics> {
        None
    }

    /// The byte ranges of `file` that the [`KeyFilter`](super::KeyFilter) which it carries may want.
    async fn narrow(&self, file: PartitionedFile, _pinned: &PinnedFile) -> Vec<PartitionedFile> {
        vec![file]
    }

    /// Whether reading `object` is sure to begin by fetching all of it, whatever the filter.
    fn needs_whole(&self, _object: &ObjectMeta) -> bool {
        false
    }

    /// Whether a stock scan, such as a cluster's worker runs, would give our rows for `file`.
    async fn fit_for_workers(
        &self,
        file: &PartitionedFile,
        pinned: &Arc<PinnedFile>,
    ) -> Result<WorkerFit>;
}

/// What a scan wants of its files.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Wanted {
    /// One row of partition values for each, which stays unopened.
    NoRows,
    /// The columns that the query names.
    Named,
    /// Also any that an inferred schema lacks, so that a file with such a column is an error.
    EveryColumn,
    /// Every column and digit, even if the schema is declared, since the rows replace their files.
    Everything,
}

impl Wanted {
    /// Whether a type that would drop part of a value is an error, and not the user's choice of cast.
    pub(super) fn keeps_values(self, is_inferred: bool) -> bool {
        is_inferred || self == Self::Everything
    }

    pub(super) fn keeps_columns(self, is_inferred: bool) -> bool {
        self >= Self::EveryColumn && self.keeps_values(is_inferred)
    }
}

/// How a stock scan would fare with one file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum WorkerFit {
    /// The file has no rows, and can be left out.
    Empty,
    Right,
    /// The scan is right only if it skips nothing by the file's statistics.
    RightUnfiltered,
    /// The scan would give other rows, for this reason.
    Wrong(&'static str),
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
    /// Whether to set a bad record aside, and not fail.
    pub(crate) stores_rejects: bool,
}

/// The files from which a table's columns are resolved.
pub(crate) struct Samples<'a> {
    pub(crate) session: &'a dyn Session,
    pub(crate) location: &'a Location,
    pub(crate) files: Vec<ObjectMeta>,
    /// Those of `files` in which a scan has met something that the others lack. They are read whole.
    pub(crate) lessons: &'a [ObjectMeta],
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
    /// Adds those of `files` that are not among the samples, and returns whether there were any.
    pub(crate) fn add(&mut self, files: Vec<ObjectMeta>) -> bool {
        let count = self.files.len();
        for file in files {
            if !self.files.contains(&file) {
                self.files.push(file);
            }
        }
        self.files.len() > count
    }

    pub(super) fn reject_bin(&self) -> Option<RejectBin> {
        self.text.stores_rejects.then(|| RejectBin {
            rejects: Rejects::of(self.session.config()),
            location: self.location.clone(),
        })
    }

    /// How many records of a text `file` to infer from, given the table's option.
    pub(super) fn records_to_read(&self, file: &PinnedFile, option: Option<usize>) -> usize {
        match self.lessons.contains(file.object()) {
            true => usize::MAX,
            false => option.unwrap_or(DEFAULT_SCHEMA_INFER_MAX_RECORD),
        }
    }

    /// Reads the files concurrently, and hands each result to `take` in their order.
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
                    // A lesson that no type can reconcile fails only the scans that meet it.
                    let outcome = take(found).map_err(explain);
                    if !self.lessons.contains(&self.files[at]) {
                        outcome?;
                    }
                }
                Err(error) if self.are_all && !self.lessons.contains(&self.files[at]) => {
                    return Err(explain(error));
                }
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
