//! Reads a few columns of a whole file, outside any scan. Delete files are read so, and the keys that they match.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::fetch::SMALL_FILE;
use super::stored_names::StoredNames;
use crate::io::PinnedFile;

const FOOTER_REQUEST: usize = 64 << 10;
const BATCH_SIZE: usize = 8192;

/// Every row of `file`, in order, with those of the top-level `columns` that it has.
pub(crate) async fn read_columns(
    file: &Arc<PinnedFile>,
    names: &StoredNames,
    columns: &[&str],
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    if file.object().size <= SMALL_FILE {
        file.fill_cache().await?;
    }
    let mut reader: Box<dyn AsyncFileReader> = DefaultParquetFileReaderFactory::new(file.store())
        .create_reader(
        0,
        PartitionedFile::new_from_meta(file.object().clone()),
        Some(FOOTER_REQUEST),
        &ExecutionPlanMetricsSet::new(),
    )?;
    let footer = names.apply(reader.get_metadata(None).await?)?;
    let leaves = footer.file_metadata().schema_descr();
    let roots = leaves.root_schema().get_fields().iter().enumerate();
    let wanted = roots.filter(|(_, root)| columns.contains(&root.name()));
    let mask = ProjectionMask::roots(leaves, wanted.map(|(at, _)| at));
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let footer = ArrowReaderMetadata::try_new(footer, options)?;
    let builder = ParquetRecordBatchStreamBuilder::new_with_metadata(reader, footer);
    let batches = builder
        .with_projection(mask)
        .with_batch_size(BATCH_SIZE)
        .build()?;
    Ok(batches.err_into().boxed())
}

/// The member of `rows` at `path`, which is NULL wherever a struct around it is. `None` if there is none.
pub(crate) fn member_at(rows: &RecordBatch, path: &[String]) -> Option<ArrayRef> {
    let rows: ArrayRef = Arc::new(StructArray::from(rows.clone()));
    path.iter().try_fold(rows, |parent, name| {
        let member = parent.as_struct_opt()?.column_by_name(name)?;
        match parent.null_count() {
            0 => Some(Arc::clone(member)),
            _ => nullif(member, &is_null(&parent).ok()?).ok(),
        }
    })
}
