//! The parts of an expression that it compares with each other.

use datafusion::logical_expr::{Expr, Operator};

/// None, if `expr` is no comparison. A subquery's column is not among them.
pub(super) fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    match expr {
        Expr::BinaryExpr(both)
            if matches!(
                both.op,
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
            ) =>
        {
            vec![&mut both.left, &mut both.right]
        }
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
