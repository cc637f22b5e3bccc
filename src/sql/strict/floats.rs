//! Zero and minus zero are one key. So are all NaNs, which are greater than any number.
//!
//! DataFusion sorts floats by their bits. So minus zero gets a window's partition of its own, and `0.0 / 0.0`, whose
//! sign bit is set on most processors, is less than any number and equals no other NaN. DuckDB and Polars store such a
//! NaN as it is.

use std::mem::take;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::float_semantics::normalize_floats;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{
    AsOfJoin, BinaryExpr, Distinct, Expr, ExprSchemable, Join, LogicalPlan, Operator, Projection,
    ScalarUDF, lit,
};

use super::comparison::{compared, sort_keys};
use crate::sql::function::{function, of_each_value};

pub(super) static UNSIGNED_NAN: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| of_each_value("unsigned_nan", unsigned_nan));

pub(super) static FLOAT_KEY: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| of_each_value("float_key", float_key));

/// `nullif` by value. Its third argument is NULL, which tells the planner that its result can be.
pub(super) static NULL_IF_SAME_FLOAT: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    function(
        "null_if_same_float",
        |own, _| own.clone(),
        |arguments| {
            let [values, others, _] = take_function_args("null_if_same_float", arguments)?;
            let key = |floats| float_key(std::slice::from_ref(floats));
            Ok(nullif(values, &eq(&key(values)?, &key(others)?)?)?)
        },
    )
});

fn float_key(arguments: &[ArrayRef]) -> Result<ArrayRef> {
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

fn may_be_nan(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::Literal(value, _) => {
            matches!(value.cast_to(&DataType::Float64), Ok(ScalarValue::Float64(Some(x))) if x.is_nan())
        }
        Expr::Alias(inner) => may_be_nan(&inner.expr, schema),
        Expr::Cast(from)
            if from.expr.as_literal().is_some()
                || from.expr.get_type(schema).is_ok_and(|own| own.is_numeric()) =>
        {
            is_float(expr, schema) && may_be_nan(&from.expr, schema)
        }
        _ => is_float(expr, schema),
    }
}

/// The same rows, with no sign on any NaN.
fn with_unsigned_nans(plan: &Arc<LogicalPlan>) -> Result<Arc<LogicalPlan>> {
    let columns = plan.schema().iter().map(|(table, field)| {
        let column = Expr::from((table, field));
        match field.data_type().is_floating() {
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

/// Corrects the `operands` of a test of equality. Without a second NaN, the sign of the first does not matter.
fn equal_by_value(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    // They all have one type, and a list of constants can be long.
    if !operands
        .first()
        .is_some_and(|first| is_float(first, schema))
    {
        return false;
    }
    let mut unsure = Vec::from_iter(operands.into_iter().filter(|own| may_be_nan(own, schema)));
    if unsure.len() < 2 {
        return false;
    }
    // DataFusion makes a join of a subquery only if a bare column meets the outer row. `key_on_floats` corrects that column.
    if unsure.iter().any(|own| own.contains_outer()) {
        let is_column = |own: &Expr| own.try_as_col().is_some();
        unsure.retain(|own| {
            !is_column(own) && !matches!(own, Expr::Cast(from) if is_column(&from.expr))
        });
    }
    by_value(unsure, schema)
}

/// `x > 5` also holds below minus infinity, where only a signed NaN is, and `x < 5` does not. In this form the
/// bounds of a file can still rule it out.
fn with_constant(test: &BinaryExpr, schema: &DFSchema) -> Option<Expr> {
    let (column, op, constant) = match (&*test.left, &*test.right) {
        (column @ Expr::Column(_), constant) => (column, test.op, constant),
        (constant, column @ Expr::Column(_)) => (column, test.op.swap()?, constant),
        _ => return None,
    };
    let constant = match constant {
        Expr::Cast(number) => &*number.expr,
        other => other,
    };
    constant.as_literal().filter(|value| {
        value.data_type().is_numeric() && !value.is_null() && value.to_string() != "NaN"
    })?;
    let least = lit(ScalarValue::from(f64::NEG_INFINITY)
        .cast_to(&column.get_type(schema).ok()?)
        .ok()?);
    let test = Expr::BinaryExpr(test.clone());
    Some(match op {
        Operator::Gt | Operator::GtEq => test.or(column.clone().lt(least)),
        _ => test.and(column.clone().gt_eq(least)),
    })
}

/// Corrects one part of an expression, whose types have been coerced.
pub(super) fn compare_floats(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Gt, GtEq, Lt, LtEq};
    let may_sign_nan = match &expr {
        Expr::BinaryExpr(both) => {
            matches!(both.op, Operator::Divide | Operator::Modulo)
                && both.right.as_literal().is_none()
        }
        other => matches!(other, Expr::Negative(_)),
    };
    if may_sign_nan && is_float(&expr, schema) {
        return Ok(Transformed::yes(UNSIGNED_NAN.call(vec![expr])));
    }
    let has_changed = match &mut expr {
        Expr::WindowFunction(call) => {
            let compares = call.params.distinct || matches!(call.fun.name(), "min" | "max");
            let values = call.params.args.iter_mut().filter(|_| compares);
            let order = sort_keys(&mut call.params.order_by).chain(values);
            by_value(call.params.partition_by.iter_mut().chain(order), schema)
        }
        Expr::AggregateFunction(call) => {
            let compares = call.params.distinct || matches!(call.func.name(), "min" | "max");
            let values = call.params.args.iter_mut().filter(|_| compares);
            by_value(sort_keys(&mut call.params.order_by).chain(values), schema)
        }
        Expr::ScalarFunction(call) if matches!(call.name(), "greatest" | "least") => {
            by_value(&mut call.args, schema)
        }
        Expr::ScalarFunction(call)
            if call.name() == "nullif" && call.args.iter().all(|own| is_float(own, schema)) =>
        {
            call.func = Arc::clone(&NULL_IF_SAME_FLOAT);
            call.args.push(lit(ScalarValue::Null));
            true
        }
        Expr::BinaryExpr(test)
            if matches!(test.op, Lt | LtEq | Gt | GtEq) && is_float(&test.left, schema) =>
        {
            if let Some(test) = with_constant(test, schema) {
                return Ok(Transformed::yes(test));
            }
            by_value([&mut *test.left, &mut *test.right], schema)
        }
        Expr::InSubquery(InSubquery {
            expr: value,
            subquery,
            ..
        })
        | Expr::SetComparison(SetComparison {
            expr: value,
            subquery,
            ..
        }) if is_float(value, schema) => {
            subquery.subquery = with_unsigned_nans(&subquery.subquery)?;
            by_value([&mut **value], schema)
        }
        other => equal_by_value(compared(other), schema),
    };
    Ok(Transformed::new_transformed(expr, has_changed))
}

/// Corrects a `node` that has keys of its own. `schema` has the columns of its inputs.
pub(super) fn key_on_floats(
    mut node: LogicalPlan,
    schema: &DFSchema,
) -> Result<Transformed<LogicalPlan>> {
    let has_floats = node
        .schema()
        .fields()
        .iter()
        .any(|field| field.data_type().is_floating());
    let has_changed = match &mut node {
        LogicalPlan::Sort(sort) => by_value(sort_keys(&mut sort.expr), schema),
        LogicalPlan::Distinct(Distinct::On(first)) => {
            let order = first
                .sort_expr
                .iter_mut()
                .flat_map(|order| sort_keys(order));
            by_value(first.on_expr.iter_mut().chain(order), schema)
        }
        LogicalPlan::Join(Join { on, .. }) | LogicalPlan::AsOfJoin(AsOfJoin { on, .. }) => {
            let pairs = on
                .iter_mut()
                .map(|(left, right)| equal_by_value(vec![left, right], schema));
            pairs.filter(|has_changed| *has_changed).count() > 0
        }
        LogicalPlan::Distinct(Distinct::All(input)) if has_floats => {
            *input = with_unsigned_nans(input)?;
            true
        }
        LogicalPlan::RecursiveQuery(query) if has_floats && query.is_distinct => {
            query.static_term = with_unsigned_nans(&query.static_term)?;
            query.recursive_term = with_unsigned_nans(&query.recursive_term)?;
            true
        }
        LogicalPlan::Aggregate(groups) if has_floats => {
            let unsigned = |key: Expr| match may_be_nan(&key, schema) {
                true => {
                    let (table, name) = key.qualified_name();
                    Ok(Transformed::yes(
                        UNSIGNED_NAN
                            .call(vec![key.unalias()])
                            .alias_qualified(table, name),
                    ))
                }
                false => Ok(Transformed::no(key)),
            };
            for key in &mut groups.group_expr {
                *key = match take(key) {
                    sets @ Expr::GroupingSet(_) => sets.map_children(unsigned)?.data,
                    key => unsigned(key)?.data,
                };
            }
            true
        }
        _ => false,
    };
    let mut meets_outer_float = false;
    node.apply_expressions(|expr| {
        meets_outer_float |= expr.exists(|part| {
            Ok(matches!(part, Expr::OuterReferenceColumn(own, _) if own.data_type().is_floating()))
        })?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    match meets_outer_float {
        true => node.map_children(|input| {
            Ok(Transformed::yes(Arc::unwrap_or_clone(with_unsigned_nans(
                &Arc::new(input),
            )?)))
        }),
        false => Ok(Transformed::new_transformed(node, has_changed)),
    }
}
