//! Times of day in different units cannot be compared, and a `TIME` constant is in nanoseconds while most writers store
//! microseconds. Here they meet in nanoseconds.

use std::mem::take;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::cast;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};

use super::comparison::{Typed, typed};

const FINEST: DataType = DataType::Time64(TimeUnit::Nanosecond);

pub(super) fn is_time_of_day(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Time32(_) | DataType::Time64(_))
}

/// Tells whether the `values` had times of day in several units.
pub(super) fn share_a_unit(values: &mut [Typed]) -> bool {
    let mut times = Vec::from_iter(values.iter_mut().filter(|(_, own)| is_time_of_day(own)));
    let is_mixed = times.windows(2).any(|pair| pair[0].1 != pair[1].1);
    for (value, _) in times
        .iter_mut()
        .filter(|(_, own)| is_mixed && *own != FINEST)
    {
        **value = cast(take(value), FINEST);
    }
    is_mixed
}

/// A comparison in a `SELECT` list needs its type before any rule has seen it.
#[derive(Debug)]
pub(super) struct CompareTimesOfDay;

impl ExprPlanner for CompareTimesOfDay {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use datafusion::sql::sqlparser::ast::BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        if matches!(expr.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) {
            share_a_unit(&mut typed([&mut expr.left, &mut expr.right], schema));
        }
        Ok(PlannerResult::Original(expr))
    }
}
