//! Takes a filter below window functions, where it may drop only whole window partitions.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::traced_filter::TracedFilter;
use crate::keys::{column_behind, equal_means_identical, is_repeatable, substitute};
use crate::plan::Plan;

/// The expressions by which every function of `plan` is partitioned, if it is a window.
pub(super) fn partition_keys(plan: &Plan) -> Option<Vec<PhysicalExprRef>> {
    let functions = match plan.downcast_ref::<WindowAggExec>() {
        Some(window) => window.window_expr(),
        None => plan.downcast_ref::<BoundedWindowAggExec>()?.window_expr(),
    };
    let schema = plan.children()[0].schema();
    let mut keys = functions.first()?.partition_by().to_vec();
    keys.retain(|key| {
        functions.iter().all(|f| f.partition_by().contains(key))
            && is_repeatable(key)
            && key
                .data_type(&schema)
                .is_ok_and(|t| equal_means_identical(&t))
    });
    Some(keys)
}

/// What can be left of `traced`, a filter of the window's input columns, below a window on `keys`.
///
/// An operand that is computed from the keys stays. For `PARTITION BY p % 10`, the equality `p = k`
/// is widened to `p % 10 = k % 10`: the rows that the join wants, and all that share their windows.
pub(super) fn below_window(
    traced: &TracedFilter,
    keys: &[PhysicalExprRef],
    input: &Schema,
) -> Option<TracedFilter> {
    let mut operands = traced.operands.clone();
    for operand in &mut operands {
        operand.take_if(|operand| !is_computed_from(operand, keys));
    }
    let condition = &traced.condition;
    let kept = condition.weaken(|at| operands[at].is_some(), |_| true);
    let mut widened = vec![];
    // The padded rows hold values of the old operands, and could not be tested any more.
    for equality in (condition.equalities.iter()).filter(|_| traced.padded_rows.is_empty()) {
        let at = equality.position;
        let column = traced.operands[at]
            .as_ref()
            .and_then(|e| column_behind(e, input));
        let Some(column) = column.filter(|_| operands[at].is_none()) else {
            continue;
        };
        let is_of_column = |key: &&PhysicalExprRef| {
            let columns = collect_columns(key);
            !columns.is_empty() && columns.iter().all(|c| c.index() == column)
        };
        let Some(window_key) = keys.iter().find(is_of_column) else {
            continue;
        };
        let key = Arc::new(Column::new("", condition.operand_count + at));
        let data_type = input.field(column).data_type().clone();
        let key: PhysicalExprRef = Arc::new(CastExpr::new(key, data_type, None));
        let of_key = substitute(window_key, &|e| e.is::<Column>().then(|| Arc::clone(&key)))?;
        let operand = Arc::new(Column::new("", at));
        widened.push(Arc::new(BinaryExpr::new(
            operand,
            Operator::IsNotDistinctFrom,
            of_key,
        )) as _);
        operands[at] = Some(Arc::clone(window_key));
    }
    let mut below = traced.clone();
    let (equalities, filter) = kept.map_or((vec![], None), |kept| (kept.equalities, kept.filter));
    below.condition.equalities = equalities;
    below.condition.filter = conjunction_opt(filter.into_iter().chain(widened));
    below.with_operands(operands)
}

fn is_computed_from(expr: &PhysicalExprRef, keys: &[PhysicalExprRef]) -> bool {
    let mut parts = expr.children().into_iter();
    keys.contains(expr) || (!expr.is::<Column>() && parts.all(|part| is_computed_from(part, keys)))
}
