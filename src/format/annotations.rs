//! The logical types of Parquet that Arrow has no type for, such as `UUID`.
//!
//! A table's new files get those of its samples. Without them, another engine would take a UUID for bytes.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::sink::DataSink;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::arrow::{ArrowSchemaConverter, AsyncArrowWriter};
use datafusion::parquet::basic::{ConvertedType, LogicalType};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::properties::WriterPropertiesBuilder;
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use object_store::buffered::BufWriter;
use tokio::sync::mpsc;

use super::retyped::retyped;

/// The keys are paths of names from the top of a file's schema.
#[derive(Debug, Clone, Default)]
pub(crate) struct Annotations(HashMap<Vec<String>, LogicalType>);

impl Annotations {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes those among the `fields` that lie at the path `above`.
    pub(super) fn note(&mut self, fields: &[TypePtr], above: &[String]) {
        use LogicalType::{Bson, Enum, Geography, Geometry, Json, Time, Uuid, Variant};
        for field in fields {
            let (info, path) = (
                field.get_basic_info(),
                [above, &[field.name().to_owned()]].concat(),
            );
            if field.is_group() {
                self.note(field.get_fields(), &path);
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
                ) => self.0.insert(path, kind.clone()),
                (Some(kind @ Time(time)), _) if time.is_adjusted_to_u_t_c => {
                    self.0.insert(path, kind.clone())
                }
                (None, ConvertedType::JSON) => self.0.insert(path, Json),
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
        let (schema, mut options) = (sink.schema(), sink.parquet_options().clone());
        options.arrow_schema(schema);
        let plain = ArrowSchemaConverter::new().convert(schema)?;
        let options = ArrowWriterOptions::new()
            .with_properties(WriterPropertiesBuilder::try_from(&options)?.build())
            .with_parquet_schema(self.put_on(plain.root_schema())?);
        let mut writer = AsyncArrowWriter::try_new_with_options(file, Arc::clone(schema), options)?;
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
        retyped(root, &[], &|path, _| self.0.get(path).cloned().map(Some))
            .map(SchemaDescriptor::new)
    }
}
