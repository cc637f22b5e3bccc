//! DataFusion's Arrow format, with a check of each file's columns and with our sink.
//!
//! The stock format takes columns by position, so a file that has them in another order gives swapped values.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ipc::convert::try_fb_to_schema;
use datafusion::arrow::ipc::reader::read_footer_length;
use datafusion::arrow::ipc::root_as_footer;
use datafusion::catalog::Session;
use datafusion::common::config::ArrowOptions;
use datafusion::common::{GetExt, Result, Statistics, exec_datafusion_err, not_impl_err};
use datafusion::datasource::file_format::arrow::{ArrowFormat, ArrowFormatFactory};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory};
use datafusion::datasource::physical_plan::{FileScanConfig, FileSinkConfig, FileSource};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::physical_expr::LexRequirement;
use futures::{TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::arrow_sink::ArrowSink;
use crate::error::ErrorKind;
use crate::names::same_name;
use crate::plan::Plan;

/// Puts this format in the place of DataFusion's.
pub(crate) fn install_arrow_format(formats: &mut [Arc<dyn FileFormatFactory>]) {
    for format in formats
        .iter_mut()
        .filter(|format| format.is::<ArrowFormatFactory>())
    {
        *format = Arc::new(CheckedArrow::with(ArrowOptions::default()));
    }
}

/// On an object store DataFusion looks at a file's start, and trips over the padding that its own writer puts there.
async fn columns_of(
    session: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    object: ObjectMeta,
) -> Result<Schema> {
    // A file ends with its footer, the footer's length and `ARROW1`. A stream has no footer.
    const TAIL: u64 = 10;
    let (path, end) = (&object.location, object.size.saturating_sub(TAIL));
    let tail = store.get_range(path, end..object.size).await?;
    let Some(length) = tail[..]
        .try_into()
        .ok()
        .and_then(|tail| read_footer_length(tail).ok())
    else {
        return Ok(Arc::unwrap_or_clone(
            ArrowFormat::default()
                .infer_schema(session, store, &[object])
                .await?,
        ));
    };
    let footer = store
        .get_range(path, end.saturating_sub(length as u64)..end)
        .await?;
    let schema = root_as_footer(&footer)
        .ok()
        .and_then(|footer| footer.schema());
    schema
        .and_then(|schema| try_fb_to_schema(schema).ok())
        .ok_or_else(|| exec_datafusion_err!("The footer of {path} is damaged"))
}

/// A format, and its own factory.
#[derive(Debug)]
struct CheckedArrow {
    options: ArrowOptions,
    /// Set once the format has inferred its table's columns.
    is_inferred: AtomicBool,
}

impl CheckedArrow {
    fn with(options: ArrowOptions) -> Self {
        Self {
            options,
            is_inferred: false.into(),
        }
    }

    /// A declared schema may rename columns, and leave out the last. DataFusion fails by itself on any that a file lacks.
    fn check(&self, file: &Schema, table: &Schema, path: &str) -> Result<()> {
        let names =
            |schema: &Schema| Vec::from_iter(schema.fields().iter().map(|f| f.name().clone()));
        let (stored, wanted) = (names(file), names(table));
        let is_in_place = |(at, name): (usize, &String)| match wanted.get(at) {
            Some(column) if same_name(column, name) => true,
            _ => {
                !self.is_inferred.load(Relaxed)
                    && !wanted.iter().any(|column| same_name(column, name))
            }
        };
        if stored.iter().enumerate().all(is_in_place) {
            return Ok(());
        }
        let error = exec_datafusion_err!(
            "{path} has the columns ({}), and its table ({}). Arrow files are read by position. Write them alike, or as Parquet",
            stored.join(", "),
            wanted.join(", ")
        );
        Err(ErrorKind::SchemaConflict.at(path, error))
    }
}

impl GetExt for CheckedArrow {
    fn get_ext(&self) -> String {
        ArrowFormat::default().get_ext()
    }
}

impl FileFormatFactory for CheckedArrow {
    fn create(
        &self,
        session: &dyn Session,
        options: &HashMap<String, String>,
    ) -> Result<Arc<dyn FileFormat>> {
        let stock = ArrowFormatFactory::new().create(session, options)?;
        let options = stock.downcast_ref().map(ArrowFormat::options);
        Ok(Arc::new(Self::with(options.cloned().unwrap_or_default())))
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(Self::with(self.options.clone()))
    }
}

#[async_trait]
impl FileFormat for CheckedArrow {
    async fn create_physical_plan(
        &self,
        session: &dyn Session,
        config: FileScanConfig,
    ) -> Result<Plan> {
        let store = &session
            .runtime_env()
            .object_store(&config.object_store_url)?;
        let scan = &config;
        let objects = Vec::from_iter(
            config
                .file_groups
                .iter()
                .flat_map(|group| group.iter())
                .map(|file| Ok(file.object_meta.clone())),
        );
        let concurrency = session
            .config_options()
            .execution
            .meta_fetch_concurrency
            .get();
        let check = |object: ObjectMeta| async move {
            let path = format!("{}{}", scan.object_store_url, object.location);
            let schema = columns_of(session, store, object).await?;
            self.check(&schema, scan.file_schema(), &path)
        };
        stream::iter(objects)
            .try_for_each_concurrent(concurrency, check)
            .await?;
        ArrowFormat::default()
            .create_physical_plan(session, config)
            .await
    }

    fn get_ext(&self) -> String {
        ArrowFormat::default().get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        ArrowFormat::default().get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        ArrowFormat::default().compression_type()
    }

    async fn infer_schema(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        objects: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        self.is_inferred.store(true, Relaxed);
        let mut schemas = vec![];
        for object in objects {
            schemas.push(columns_of(session, store, object.clone()).await?);
        }
        Ok(Arc::new(Schema::try_merge(schemas)?))
    }

    async fn infer_stats(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        object: &ObjectMeta,
    ) -> Result<Statistics> {
        ArrowFormat::default()
            .infer_stats(session, store, schema, object)
            .await
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        ArrowFormat::default().file_source(schema)
    }

    async fn create_writer_physical_plan(
        &self,
        input: Plan,
        _session: &dyn Session,
        config: FileSinkConfig,
        order: Option<LexRequirement>,
    ) -> Result<Plan> {
        if config.insert_op != InsertOp::Append {
            return not_impl_err!("Arrow files can be added to a table, but not overwritten");
        }
        let sink = Arc::new(ArrowSink(config, self.options.clone()));
        Ok(Arc::new(DataSinkExec::new(input, sink, order)))
    }
}
