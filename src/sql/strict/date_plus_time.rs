//! A date plus `INTERVAL '1 hour'` stays a date, and loses the hour. Here it is a timestamp. A date
//! plus a literal of whole days or months is still a date.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/19527>

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFrameBound, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;

#[derive(Debug)]
pub(super) struct KeepTimeOfDay;

impl ExprPlanner for KeepTimeOfDay {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let widen = |date: &mut Expr, span: &Expr| {
            if matches!(
                span.get_type(schema),
                Ok(DataType::Interval(_) | DataType::Duration(_))
            ) && !is_whole_days(span)
                && matches!(
                    date.get_type(schema),
                    Ok(DataType::Date32 | DataType::Date64)
                )
            {
                *date = cast(
                    std::mem::take(date),
                    DataType::Timestamp(TimeUnit::Microsecond, None),
                );
            }
        };
        if matches!(expr.op, BinaryOperator::Plus | BinaryOperator::Minus) {
            widen(&mut expr.left, &expr.right);
            widen(&mut expr.right, &expr.left);
        }
        Ok(PlannerResult::Original(expr))
    }
}

/// Fails where the SQL planner could not yet tell that a value is a date, as in some unions.
pub(super) fn check_keeps_time_of_day(expr: &Expr, schema: &DFSchema) -> Result<()> {
    let has_time = |side: &Expr| matches!(side.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(span))) if span.nanoseconds != 0);
    if let Expr::BinaryExpr(both) = expr
        && (has_time(&both.left) || has_time(&both.right))
        && matches!(expr.get_type(schema), Ok(DataType::Date32))
    {
        return plan_err!(
            "{expr} would lose the interval's time of day. Cast the date to TIMESTAMP"
        );
    }
    if let Expr::WindowFunction(call) = expr
        && let [key] = &call.params.order_by[..]
    {
        use WindowFrameBound::{Following, Preceding};
        let frame = &call.params.window_frame;
        let has_time = |bound: &WindowFrameBound| matches!(bound, Preceding(span) | Following(span) if has_time(&lit(span.clone())));
        if (has_time(&frame.start_bound) || has_time(&frame.end_bound))
            && matches!(key.expr.get_type(schema), Ok(DataType::Date32))
        {
            return plan_err!(
                "A frame over dates would lose its interval's time of day. Cast {} to TIMESTAMP",
                key.expr
            );
        }
    }
    Ok(())
}

fn is_whole_days(span: &Expr) -> bool {
    match span {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _) => span.nanoseconds == 0,
        Expr::Negative(span) => is_whole_days(span),
        Expr::BinaryExpr(both) => is_whole_days(&both.left) && is_whole_days(&both.right),
        _ => false,
    }
}
