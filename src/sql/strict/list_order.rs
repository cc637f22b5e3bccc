//! A NULL inside a list or a struct sorts after every value, as in PostgreSQL and DuckDB.
//!
//! In DataFusion `[NULL] < [1]`, and in a sort it depends on `NULLS FIRST`, which reaches inside.

use std::mem::take;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, Int8Array, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, ScalarUDF, lit};

use crate::sql::function::function;

/// Less than zero, zero or more, as the first argument is less than the second, equal or greater.
pub(super) static COMPARE_NESTED: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| function("compare_nested", |_, _| DataType::Int8, compare));

fn compare(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [left, right] = take_function_args("compare_nested", arguments)?;
    let order = make_comparator(left, right, SortOptions::default().nulls_last())?;
    let signs = (0..left.len())
        .map(|row| (left.is_valid(row) && right.is_valid(row)).then(|| order(row, row) as i8));
    Ok(Arc::new(Int8Array::from_iter(signs)))
}

/// Corrects one part of an expression, whose types have been coerced.
pub(super) fn compare_nested(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    use Operator::{Gt, GtEq, Lt, LtEq};
    if let Expr::BinaryExpr(both) = &mut expr
        && matches!(both.op, Lt | LtEq | Gt | GtEq)
        && both.left.get_type(schema).is_ok_and(|own| own.is_nested())
    {
        *both.left = COMPARE_NESTED.call(vec![take(&mut both.left), take(&mut both.right)]);
        *both.right = lit(0_i8);
        return Transformed::yes(expr);
    }
    Transformed::no(expr)
}

/// `ORDER BY tags NULLS FIRST` becomes `ORDER BY tags IS NULL DESC, tags NULLS LAST`.
pub(super) fn place_outer_nulls(
    mut node: LogicalPlan,
    schema: &DFSchema,
) -> Transformed<LogicalPlan> {
    let LogicalPlan::Sort(sort) = &mut node else {
        return Transformed::no(node);
    };
    let count = sort.expr.len();
    for place in (0..count).rev() {
        let key = &mut sort.expr[place];
        if key.asc == key.nulls_first && key.expr.get_type(schema).is_ok_and(|own| own.is_nested())
        {
            key.nulls_first = !key.asc;
            let outer = key.expr.clone().is_null().sort(!key.asc, false);
            sort.expr.insert(place, outer);
        }
    }
    let has_changed = sort.expr.len() > count;
    Transformed::new_transformed(node, has_changed)
}
