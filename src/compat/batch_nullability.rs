//! A text scan puts each file's partition values into its projection as literals. A literal that is
//! not NULL makes its column non-nullable in that file's batches, and an operator that joins those
//! to the NULL partition's batches then fails.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::keys::column;
use crate::plan::Plan;

/// `batch` under the schema that its scan declared.
pub(crate) fn with_declared_schema(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    let (_, columns, _) = batch.into_parts();
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &options,
    )?)
}

/// The same fix in a stock node, for a stock `scan`: a projection labels batches with its schema.
pub(crate) fn under_projection(scan: Plan) -> Result<Plan> {
    let schema = scan.schema();
    let fields = schema.fields().iter().enumerate();
    let columns = fields.map(|(at, field)| (column(&schema, at), field.name().clone()));
    Ok(Arc::new(ProjectionExec::try_new(columns, scan)?))
}
