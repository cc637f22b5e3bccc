//! The parts of an expression that it compares or chooses between.

use datafusion::logical_expr::{Expr, SortExpr};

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
