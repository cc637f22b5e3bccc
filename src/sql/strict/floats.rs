//! Zero and minus zero are one key, and a NaN that a query computes is greater than any number.
//!
//! DataFusion sorts floats by their bits. So minus zero gets a window's partition of its own, and `0.0 / 0.0`, whose
//! sign bit is set on most processors, is less than any number.

use std::mem::take;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::float_semantics::normalize_floats;
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, LogicalPlan, Operator, ScalarUDF, SortExpr,
};

use super::function::function;

pub(super) static UNSIGNED_NAN: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| function("unsigned_nan", |own, _| own.clone(), unsigned_nan));

pub(super) static FLOAT_KEY: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    function(
        "float_key",
        |own, _| own.clone(),
        |values| Ok(normalize_floats(&unsigned_nan(values)?)),
    )
});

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
        _ => Arc::clone(values),
    })
}

fn is_float(expr: &Expr, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|own| own.is_floating())
}

/// Replaces those of the `keys` that are floats, and tells whether any was.
fn by_value<'a>(keys: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    let floats = keys.into_iter().filter(|key| is_float(key, schema));
    floats
        .map(|key| *key = FLOAT_KEY.call(vec![take(key)]))
        .count()
        > 0
}

/// A tie in the last key may fall either way, and a bare column there lets a top-n skip files.
fn but_last(order: &mut [SortExpr]) -> impl Iterator<Item = &mut Expr> {
    order.iter_mut().rev().skip(1).map(|key| &mut key.expr)
}

/// Corrects one part of an expression, whose types have been coerced.
pub(super) fn compare_floats(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let may_sign_nan = match &expr {
        Expr::BinaryExpr(both) => {
            matches!(both.op, Operator::Divide | Operator::Modulo)
                && both.right.as_literal().is_none()
        }
        other => matches!(other, Expr::Negative(_)),
    };
    if may_sign_nan && is_float(&expr, schema) {
        return Transformed::yes(UNSIGNED_NAN.call(vec![expr]));
    }
    let has_changed = match &mut expr {
        Expr::WindowFunction(call) => {
            let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            by_value(call.params.partition_by.iter_mut().chain(order), schema)
        }
        Expr::AggregateFunction(call) => by_value(but_last(&mut call.params.order_by), schema),
        _ => false,
    };
    Transformed::new_transformed(expr, has_changed)
}

/// Corrects a `node` that sorts. `schema` has the columns of its input.
pub(super) fn sort_floats(mut node: LogicalPlan, schema: &DFSchema) -> Transformed<LogicalPlan> {
    let has_changed = match &mut node {
        LogicalPlan::Sort(sort) => by_value(but_last(&mut sort.expr), schema),
        LogicalPlan::Distinct(Distinct::On(first)) => {
            let order = first
                .sort_expr
                .iter_mut()
                .flatten()
                .map(|key| &mut key.expr);
            by_value(first.on_expr.iter_mut().chain(order), schema)
        }
        _ => false,
    };
    Transformed::new_transformed(node, has_changed)
}
