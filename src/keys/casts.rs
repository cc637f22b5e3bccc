//! Casts that can be seen through.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Column};

/// The type of the values, whether or not they are in a dictionary.
pub(crate) fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        other => other,
    }
}

/// The column that `expr` is, perhaps cast so that different values stay different.
pub(crate) fn column_behind(expr: &PhysicalExprRef, schema: &Schema) -> Option<usize> {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else {
        return Some(expr.downcast_ref::<Column>()?.index());
    };
    let column = column_behind(cast.expr(), schema)?;
    let steps = [
        schema.field(column).data_type(),
        &cast.expr().data_type(schema).ok()?,
    ];
    // One cast from the column's own type must do what the whole chain does.
    (steps
        .iter()
        .all(|from| is_distinct_cast(from, cast.cast_type())))
    .then_some(column)
}

/// Whether the cast keeps values apart, and in their order.
pub(crate) fn is_lossless_cast(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Date64, Decimal128, Timestamp};
    match (value_type(from), value_type(to)) {
        (from, to) if from == to => true,
        // A value that does not fit is an error, and never another value.
        (from, to) if from.is_integer() && to.is_integer() => true,
        (from, Decimal128(_, scale)) if from.is_integer() => *scale >= 0,
        (Decimal128(_, from), Decimal128(_, to)) => from <= to,
        (Date32, Date64 | Timestamp(_, None)) => true,
        // Between a local time and an instant lie the gaps and repeats of daylight saving.
        (Timestamp(from, a), Timestamp(to, b)) => from <= to && a.is_some() == b.is_some(),
        (from, to) => from.is_string() && to.is_string(),
    }
}

/// Whether the cast keeps values apart.
pub(super) fn is_distinct_cast(from: &DataType, to: &DataType) -> bool {
    let has_one_text = value_type(from).is_integer() || *value_type(from) == DataType::Date32;
    is_lossless_cast(from, to) || (has_one_text && value_type(to).is_string())
}
