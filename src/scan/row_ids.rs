//! Row ids: two further columns of a scan, which say which file and which row of it each row came from.
//! Where values have spellings, the stored text of each file column follows them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::functions::core::{file_row_index, input_file_name};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr::projection::ProjectionExpr;

use super::metadata::TableMetadata;
use crate::format::stored_text;

/// The file's path in its store.
pub(crate) const FILE: &str = "__file";
/// The row's position in its file, from 0.
pub(crate) const ROW: &str = "__row";

/// The names of the columns for the stored texts, if the `table` has any.
pub(crate) fn text_columns(table: &TableMetadata) -> Vec<String> {
    let count = if table.format.has_spellings() {
        table.file_columns()
    } else {
        0
    };
    (0..count).map(|at| format!("__text_{at}")).collect()
}

pub(crate) fn with_row_ids(table: &TableMetadata) -> Schema {
    let ids = [
        Field::new(FILE, DataType::Utf8View, true),
        Field::new(ROW, DataType::Int64, true),
    ];
    let texts = text_columns(table)
        .into_iter()
        .map(|name| Field::new(name, DataType::Utf8, true));
    let further = ids.into_iter().chain(texts).map(Arc::new);
    Schema::new(Vec::from_iter(
        table.columns.fields().iter().cloned().chain(further),
    ))
}

/// What a file's reader computes for the further column `at`.
pub(super) fn row_id_output(at: usize, table: &TableMetadata) -> Result<ProjectionExpr> {
    let call =
        |function| ScalarFunctionExpr::try_new(function, vec![], &Schema::empty(), Arc::default());
    Ok(match at {
        // Views share one copy of the path among a batch's rows.
        0 => ProjectionExpr::new(
            Arc::new(CastExpr::new(
                Arc::new(call(input_file_name())?),
                DataType::Utf8View,
                None,
            )),
            FILE,
        ),
        1 => ProjectionExpr::new(Arc::new(call(file_row_index())?), ROW),
        _ => ProjectionExpr::new(
            stored_text(at - 2, table.schema.file_schema()),
            format!("__text_{}", at - 2),
        ),
    })
}
