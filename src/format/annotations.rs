//! What Parquet files say of their columns beyond Arrow's types: a logical type such as `UUID`, or pandas' own types.
//!
//! A table's new files say what its samples do. Otherwise another engine would take a UUID for bytes.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::config::TableParquetOptions;
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::physical_plan::FileSink;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowSchemaConverter, AsyncArrowWriter};
use datafusion::parquet::basic::{ConvertedType, LogicalType};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{FileMetaData, KeyValue};
use datafusion::parquet::file::properties::WriterPropertiesBuilder;
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use datafusion_datasource::write::get_writer_schema;
use object_store::buffered::BufWriter;
use tokio::sync::mpsc;

use super::retyped::retyped;
use super::schema::map_children;

/// The footer's keys that describe columns, and not rows.
const KEPT_KEYS: [&str; 2] = [ARROW_SCHEMA_META_KEY, "pandas"];

#[derive(Debug, Clone, Default)]
pub(crate) struct Annotations {
    /// The keys are paths of names from the top of a file's schema.
    types: HashMap<Vec<String>, LogicalType>,
    /// The columns of the first sample, and what its footer says of them.
    described: Option<(SchemaRef, Vec<KeyValue>)>,
}

impl Annotations {
    /// Notes what a sample with these `columns` says.
    pub(super) fn note(&mut self, columns: &SchemaRef, file: &FileMetaData) {
        let kept = file
            .key_value_metadata()
            .into_iter()
            .flatten()
            .filter(|pair| KEPT_KEYS.contains(&pair.key.as_str()));
        self.described
            .get_or_insert_with(|| (Arc::clone(columns), kept.cloned().collect()));
        self.note_types(file.schema().get_fields(), &[]);
    }

    /// Whether a file of these `columns` needs other Parquet types than DataFusion's writer would give it.
    pub(super) fn change_types(&self, columns: &Schema) -> bool {
        !self.types.is_empty()
            || columns
                .flattened_fields()
                .iter()
                .any(|field| *field.data_type() == DataType::Date64)
    }

    /// The options of `sink`, with what a new file's footer is to say of its columns.
    pub(super) fn options_for(&self, sink: &ParquetSink) -> TableParquetOptions {
        let (columns, mut options) = (
            get_writer_schema(sink.config()),
            sink.parquet_options().clone(),
        );
        if std::mem::replace(&mut options.global.skip_arrow_metadata, true) {
            return options;
        }
        // pyarrow could neither filter nor sort text that is marked as a view.
        options.arrow_schema(&Arc::new(Schema::new_with_metadata(
            Fields::from_iter(columns.fields().iter().map(|f| without_views(f))),
            columns.metadata().clone(),
        )));
        let is_alike = |sampled: &SchemaRef| {
            sampled
                .fields()
                .iter()
                .map(|f| (f.name(), f.data_type()))
                .eq(columns.fields().iter().map(|f| (f.name(), f.data_type())))
        };
        let described = self
            .described
            .iter()
            .filter(|(sampled, _)| is_alike(sampled))
            .flat_map(|(_, pairs)| pairs);
        options
            .key_value_metadata
            .extend(described.map(|pair| (pair.key.clone(), pair.value.clone())));
        options
    }

    /// Notes those among the `fields` that lie at the path `above`.
    fn note_types(&mut self, fields: &[TypePtr], above: &[String]) {
        use LogicalType::{Bson, Enum, Geography, Geometry, Json, Time, Uuid, Variant};
        for field in fields {
            let (info, path) = (
                field.get_basic_info(),
                [above, &[field.name().to_owned()]].concat(),
            );
            if field.is_group() {
                self.note_types(field.get_fields(), &path);
            }
            match (info.logical_type_ref(), info.converted_type()) {
                (
                    Some(
                        kind @ (Uuid
                        | Json
                        | Bson
                        | Enum
                        | Variant { .. }
                        | Geometry { .. }
                        | Geography { .. }),
                    ),
                    _,
                ) => self.types.insert(path, kind.clone()),
                (Some(kind @ Time(time)), _) if time.is_adjusted_to_u_t_c => {
                    self.types.insert(path, kind.clone())
                }
                (None, ConvertedType::JSON) => self.types.insert(path, Json),
                _ => None,
            };
        }
    }

    /// Writes one file as the `sink` would, but with these annotations. Returns the number of its rows.
    pub(crate) async fn write(
        &self,
        sink: &ParquetSink,
        file: BufWriter,
        mut batches: mpsc::Receiver<RecordBatch>,
        context: &TaskContext,
    ) -> Result<u64> {
        let (schema, options) = (get_writer_schema(sink.config()), self.options_for(sink));
        // That stores a `Date64` as a date, and not as a number.
        let plain = ArrowSchemaConverter::new()
            .with_coerce_types(true)
            .convert(&schema)?;
        let options = ArrowWriterOptions::new()
            .with_skip_arrow_metadata(true)
            .with_properties(WriterPropertiesBuilder::try_from(&options)?.build())
            .with_parquet_schema(self.put_on(plain.root_schema())?);
        let mut writer = AsyncArrowWriter::try_new_with_options(file, schema, options)?;
        let (memory, mut rows) = (
            MemoryConsumer::new("a new Parquet file").register(context.memory_pool()),
            0,
        );
        while let Some(batch) = batches.recv().await {
            writer.write(&batch).await?;
            memory.try_resize(writer.memory_size())?;
            rows += batch.num_rows() as u64;
        }
        writer.close().await?;
        Ok(rows)
    }

    fn put_on(&self, root: &Type) -> ParquetResult<SchemaDescriptor> {
        retyped(root, &[], &|path, _| {
            self.types.get(path).cloned().map(Some)
        })
        .map(SchemaDescriptor::new)
    }
}

fn without_views(field: &Field) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        other => map_children(other, &mut |child| without_views(child)),
    })
}
