//! The parts of an expression that it compares or chooses between.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, SortExpr};

use crate::compat::is_comparison;

/// The parts that `expr` compares with each other, if any. A subquery's column is not among them.
pub(super) fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::BinaryExpr(both) => match is_comparison(both.op) {
            true => vec![&mut both.left, &mut both.right],
            false => vec![],
        },
        Expr::Between(test) => vec![&mut test.expr, &mut test.low, &mut test.high],
        Expr::InList(test) => [&mut *test.expr]
            .into_iter()
            .chain(&mut test.list)
            .collect(),
        Expr::Case(case) => match &mut case.expr {
            Some(value) => [&mut **value]
                .into_iter()
                .chain(case.when_then_expr.iter_mut().map(|(when, _)| &mut **when))
                .collect(),
            None => vec![],
        },
        _ => vec![],
    }
}

/// The parts from which `expr` takes its result, if any.
pub(super) fn alternatives(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::Case(case) => {
            let results = case.when_then_expr.iter_mut().map(|(_, result)| result);
            results
                .chain(&mut case.else_expr)
                .map(|result| &mut **result)
                .collect()
        }
        Expr::ScalarFunction(call) => match call.name() {
            "coalesce" | "nvl" | "nullif" | "greatest" | "least" | "make_array" => {
                call.args.iter_mut().collect()
            }
            "nvl2" => call.args.iter_mut().skip(1).collect(),
            _ => vec![],
        },
        _ => vec![],
    }
}

pub(super) fn sort_keys(order: &mut [SortExpr]) -> impl Iterator<Item = &mut Expr> {
    order.iter_mut().map(|key| &mut key.expr)
}

/// Whether the `function` compares the items of a list.
pub(super) fn compares_items(function: &str) -> bool {
    let verbs = [
        "sort",
        "min",
        "max",
        "distinct",
        "has",
        "position",
        "remove",
        "replace",
        "union",
        "intersect",
        "except",
    ];
    function
        .strip_prefix("array_")
        .is_some_and(|rest| verbs.iter().any(|verb| rest.starts_with(verb)))
}

/// An expression, with its type.
pub(super) type Typed<'a> = (&'a mut Expr, DataType);

pub(super) fn typed<'a>(
    values: impl IntoIterator<Item = &'a mut Expr>,
    schema: &DFSchema,
) -> Vec<Typed<'a>> {
    let with_type = |value: &'a mut Expr| {
        let own = value.get_type(schema).unwrap_or(DataType::Null);
        (value, own)
    };
    values.into_iter().map(with_type).collect()
}
