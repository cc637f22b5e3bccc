//! Floats as keys: one zero and one NaN, also inside lists and structs.

use std::mem::take;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_array};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::float_semantics::{has_float_leaf, normalize_floats};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, ScalarUDF};

use crate::sql::function::of_each_value;

pub(super) static UNSIGNED_NAN: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| of_each_value("unsigned_nan", unsigned_nan));

pub(super) static FLOAT_KEY: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| of_each_value("float_key", float_key));

pub(super) fn float_key(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(normalize_floats(&unsigned_nan(arguments)?))
}

fn unsigned_nan(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [values] = take_function_args("unsigned_nan", arguments)?;
    Ok(match values.data_type() {
        DataType::Float32 => Arc::new(
            values
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x }),
        ),
        DataType::Float64 => Arc::new(
            values
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x }),
        ),
        nested if has_float_leaf(nested) => {
            let whole = values.to_data();
            let parts = whole.child_data().iter();
            let parts = parts.map(|part| Ok(unsigned_nan(&[make_array(part.clone())])?.to_data()));
            let parts = parts.collect::<Result<_>>()?;
            make_array(whole.into_builder().child_data(parts).build()?)
        }
        _ => Arc::clone(values),
    })
}

pub(super) fn has_floats(expr: &Expr, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|own| has_float_leaf(&own))
}

/// Replaces those of the `keys` that have floats, and tells whether any had.
pub(super) fn by_value<'a>(
    keys: impl IntoIterator<Item = &'a mut Expr>,
    schema: &DFSchema,
) -> bool {
    let mut has_changed = false;
    for key in keys.into_iter().filter(|key| has_floats(key, schema)) {
        match key {
            // DataFusion knows the `(a, b)` before an `IN` by this call.
            Expr::ScalarFunction(row) if row.name() == "struct" => {
                by_value(Vec::from_iter(&mut row.args), schema);
            }
            _ => *key = FLOAT_KEY.call(vec![take(key)]),
        }
        has_changed = true;
    }
    has_changed
}

/// False for a constant that is a number, and for a cast of integers or decimals.
pub(super) fn may_be_nan(expr: &Expr, schema: &DFSchema) -> bool {
    let source = match expr {
        Expr::Cast(cast) => &cast.expr,
        other => other,
    };
    let is_number = || match source.as_literal() {
        Some(value) => {
            matches!(value.cast_to(&DataType::Float64), Ok(ScalarValue::Float64(x)) if !x.is_some_and(f64::is_nan))
        }
        None => source
            .get_type(schema)
            .is_ok_and(|own| own.is_integer() || own.is_decimal()),
    };
    has_floats(expr, schema) && !is_number()
}

/// The same rows, with no sign on any NaN.
pub(super) fn with_unsigned_nans(plan: &Arc<LogicalPlan>) -> Result<Arc<LogicalPlan>> {
    let columns = plan.schema().iter().map(|(table, field)| {
        let column = Expr::from((table, field));
        match has_float_leaf(field.data_type()) {
            true => UNSIGNED_NAN
                .call(vec![column])
                .alias_qualified(table.cloned(), field.name()),
            false => column,
        }
    });
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(
        columns.collect(),
        Arc::clone(plan),
    )?)))
}
