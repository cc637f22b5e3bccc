//! Has a worker read the version of each file that the coordinator listed, or fail with an error of a known kind.

use std::collections::HashMap;
use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::object_store::DefaultObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use parking_lot::Mutex;

use crate::error::is_outage;
use crate::io::is_stamped_version;
use crate::plan::Plan;
use crate::prunable::stock_file_scan;

pub(super) fn with_listed_versions(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| match stock_file_scan(&node) {
        Some(scan) => Ok(Transformed::yes(
            DataSourceExec::from_data_source(ListedScan(scan.clone())) as _,
        )),
        None => Ok(Transformed::no(node)),
    })
    .data()
}

/// A stock scan that has been planned to the end.
#[derive(Debug)]
struct ListedScan(FileScanConfig);

impl DataSource for ListedScan {
    fn open(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (mut scan, runtime) = (self.0.clone(), context.runtime_env());
        let files = scan
            .file_groups
            .get(partition)
            .into_iter()
            .flat_map(|group| group.iter());
        let store = Arc::new(ListedFiles {
            inner: runtime.object_store(&scan.object_store_url)?,
            listed: files
                .map(|file| (file.path().clone(), file.object_meta.clone()))
                .collect(),
            is_local: scan.object_store_url.as_str().starts_with("file:"),
            failure: Mutex::default(),
        });
        if let Some(source) = scan.file_source.downcast_ref::<ParquetSource>() {
            let footers = runtime.cache_manager.get_file_metadata_cache();
            let readers = CachedParquetFileReaderFactory::new(Arc::clone(&store) as _, footers);
            scan.file_source = Arc::new(
                source
                    .clone()
                    .with_parquet_file_reader_factory(Arc::new(readers)),
            );
        }
        let runtime = RuntimeEnv {
            object_store_registry: Arc::new(DefaultObjectStoreRegistry::new()),
            ..RuntimeEnv::clone(&runtime)
        };
        runtime.register_object_store(scan.object_store_url.as_ref(), Arc::clone(&store) as _);
        let context = TaskContext::default().with_session_config(context.session_config().clone());
        let rows = scan.open(partition, Arc::new(context.with_runtime(Arc::new(runtime))))?;
        let schema = rows.schema();
        // The Parquet reader turns the store's errors into text.
        let rows = rows.map_err(move |error| store.failure.lock().take().unwrap_or(error));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }

    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        DataSource::fmt_as(&self.0, format, f)
    }

    fn output_partitioning(&self) -> Partitioning {
        DataSource::output_partitioning(&self.0)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        self.0.eq_properties()
    }

    fn scheduling_type(&self) -> SchedulingType {
        self.0.scheduling_type()
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        self.0.partition_statistics(partition)
    }

    fn with_fetch(&self, _limit: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        self.0.fetch()
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.0.metrics()
    }

    fn try_swapping_with_projection(
        &self,
        _projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(f)
    }
}

/// A store whose reads fail if a file is no longer as it was listed.
#[derive(Debug)]
struct ListedFiles {
    inner: Arc<dyn ObjectStore>,
    listed: HashMap<Path, ObjectMeta>,
    is_local: bool,
    /// The first failure, in a type that reaches the coordinator.
    failure: Mutex<Option<DataFusionError>>,
}

#[async_trait]
impl ObjectStore for ListedFiles {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult, Error> {
        let changed = || Error::Precondition {
            path: path.to_string(),
            source: "the table changed while it was being read. Run the query again".into(),
        };
        let is_listed = |now: &ObjectMeta| {
            self.listed
                .get(path)
                .is_none_or(|listed| is_stamped_version(listed, now, self.is_local))
        };
        let (error, failure) = match self.inner.get_opts(path, options).await {
            Ok(reply) if is_listed(&reply.meta) => return Ok(reply),
            Ok(_) | Err(Error::NotFound { .. }) => (changed(), changed().into()),
            Err(error) if is_outage(&error) => {
                let outage = io::Error::new(io::ErrorKind::ConnectionAborted, error.to_string());
                (error, outage.into())
            }
            // A range may lie past the end of a shorter version.
            Err(error) => match self.inner.head(path).await {
                Ok(now) if !is_listed(&now) => (error, changed().into()),
                _ => return Err(error),
            },
        };
        self.failure.lock().get_or_insert(failure);
        Err(error)
    }

    async fn put_opts(
        &self,
        path: &Path,
        data: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult, Error> {
        self.inner.put_opts(path, data, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>, Error> {
        self.inner.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path, Error>>,
    ) -> BoxStream<'static, Result<Path, Error>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta, Error>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult, Error> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<(), Error> {
        self.inner.copy_opts(from, to, options).await
    }
}

impl fmt::Display for ListedFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ListedFiles({})", self.inner)
    }
}
