//! Row ids: two further columns of a scan, which say which file and which row of it each row came from.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::functions::core::{file_row_index, input_file_name};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr::projection::ProjectionExpr;

/// The file's path in its store.
pub(crate) const FILE: &str = "__file";
/// The row's position in its file, from 0.
pub(crate) const ROW: &str = "__row";

pub(crate) fn with_row_ids(columns: &Schema) -> Schema {
    let ids = [(FILE, DataType::Utf8View), (ROW, DataType::Int64)];
    let ids = ids.map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)));
    Schema::new([&columns.fields()[..], &ids].concat())
}

/// What a file's reader computes for [`FILE`] and for [`ROW`].
pub(super) fn row_id_outputs() -> Result<[ProjectionExpr; 2]> {
    let call =
        |function| ScalarFunctionExpr::try_new(function, vec![], &Schema::empty(), Arc::default());
    // Views share one copy of the path among a batch's rows.
    let path = CastExpr::new(Arc::new(call(input_file_name())?), DataType::Utf8View, None);
    Ok([
        ProjectionExpr::new(Arc::new(path), FILE),
        ProjectionExpr::new(Arc::new(call(file_row_index())?), ROW),
    ])
}
