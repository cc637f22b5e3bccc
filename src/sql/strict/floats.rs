//! Zero and minus zero are one key. So are all NaNs, which are greater than any number.
//!
//! DataFusion sorts floats by their bits. So minus zero gets a window's partition of its own, and `0.0 / 0.0`, whose
//! sign bit is set on most processors, is less than any number and equals no other NaN. DuckDB and Polars store such a
//! NaN as it is.

use std::mem::take;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::nullif;
use datafusion::common::float_semantics::has_float_leaf;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{
    BinaryExpr, Distinct, Expr, ExprSchemable, LogicalPlan, Operator, ScalarUDF, lit,
};

use super::comparison::{compared, compares_items, sort_keys};
use super::float_keys::{
    UNSIGNED_NAN, by_value, float_key, has_floats, may_be_nan, with_unsigned_nans,
};
use crate::sql::function::function;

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

fn is_float(expr: &Expr, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|own| own.is_floating())
}

fn ranks_values(aggregate: &str) -> bool {
    matches!(
        aggregate,
        "min" | "max" | "median" | "percentile_cont" | "approx_distinct"
    )
}

/// Corrects the `operands` of a test of equality. Without a second NaN, the sign of the first does not matter.
fn equal_by_value(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    // They all have one type, and a list of constants can be long.
    if !operands
        .first()
        .is_some_and(|first| has_floats(first, schema))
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
            let compares = call.params.distinct || ranks_values(call.fun.name());
            let values = call
                .params
                .args
                .iter_mut()
                .filter(|own| compares && own.as_literal().is_none());
            let order = sort_keys(&mut call.params.order_by).chain(values);
            by_value(call.params.partition_by.iter_mut().chain(order), schema)
        }
        Expr::AggregateFunction(call) => {
            let compares = call.params.distinct || ranks_values(call.func.name());
            let values = call
                .params
                .args
                .iter_mut()
                .filter(|own| compares && own.as_literal().is_none());
            by_value(sort_keys(&mut call.params.order_by).chain(values), schema)
        }
        Expr::ScalarFunction(call)
            if matches!(call.name(), "greatest" | "least" | "list_mode")
                || compares_items(call.name()) =>
        {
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
            if matches!(test.op, Lt | LtEq | Gt | GtEq) && has_floats(&test.left, schema) =>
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
        }) if has_floats(value, schema) => {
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
    let yields_floats = node
        .schema()
        .fields()
        .iter()
        .any(|field| has_float_leaf(field.data_type()));
    let has_changed = match &mut node {
        LogicalPlan::Sort(sort) => by_value(sort_keys(&mut sort.expr), schema),
        LogicalPlan::Distinct(Distinct::On(first)) => {
            let order = first
                .sort_expr
                .iter_mut()
                .flat_map(|order| sort_keys(order));
            by_value(first.on_expr.iter_mut().chain(order), schema)
        }
        LogicalPlan::Join(join) => {
            let pairs = join
                .on
                .iter_mut()
                .map(|(left, right)| equal_by_value(vec![left, right], schema));
            pairs.filter(|has_changed| *has_changed).count() > 0
        }
        LogicalPlan::AsOfJoin(join) => {
            let test = &mut *join.match_condition;
            by_value([&mut test.left, &mut test.right], schema)
        }
        LogicalPlan::Distinct(Distinct::All(input)) if yields_floats => {
            *input = with_unsigned_nans(input)?;
            true
        }
        LogicalPlan::RecursiveQuery(query) if yields_floats && query.is_distinct => {
            query.static_term = with_unsigned_nans(&query.static_term)?;
            query.recursive_term = with_unsigned_nans(&query.recursive_term)?;
            true
        }
        LogicalPlan::Aggregate(groups) if yields_floats => {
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
            Ok(matches!(part, Expr::OuterReferenceColumn(own, _) if has_float_leaf(own.data_type())))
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
