//! `x = ANY (list)` is NULL if the list has a NULL and no match, and false if the list is empty.
//!
//! DataFusion plans `array_has`, which is false in the first case, so `NOT (x = ANY (list))` keeps too many rows.

use std::mem::replace;

use datafusion::sql::sqlparser::ast::BinaryOperator::{And, Eq, Or};
use datafusion::sql::sqlparser::ast::{Expr, Value};

use crate::sql::syntax::{binary, call};

/// For a list of constants without a NULL, the added terms fold away, and the test prunes as before.
pub(super) fn mind_nulls(expr: &mut Expr) {
    let Expr::AnyOp {
        compare_op: Eq,
        right: list,
        ..
    } = &*expr
    else {
        return;
    };
    if matches!(**list, Expr::Subquery(_)) {
        return;
    }
    let null = || Expr::value(Value::Null);
    let has_null = Expr::IsNotNull(Box::new(call(
        "array_position",
        vec![*list.clone(), null()],
    )));
    let has_items = Expr::IsNotTrue(Box::new(call("array_empty", vec![*list.clone()])));
    let found = binary(replace(expr, null()), Or, binary(has_null, And, null()));
    *expr = binary(found, And, has_items);
}
