//! The piecewise-merge join, which is off by default, loses unmatched rows of outer joins, and
//! spins for ever if they fill their last batch. A nested-loop join takes its place.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/24297>,
//! <https://github.com/apache/datafusion/issues/24335>

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{NestedLoopJoinExec, PiecewiseMergeJoinExec};

use crate::keys::substitute;

pub(super) fn use_nested_loops(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(as_nested_loop).data()
}

fn as_nested_loop(plan: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let join = plan.downcast_ref::<PiecewiseMergeJoinExec>();
    let Some(join) = join.filter(|join| join.join_type != JoinType::Inner) else {
        return Ok(Transformed::no(plan));
    };
    // The filter sees every column of both inputs, concurrently.
    let (mut fields, mut columns) = (vec![], vec![]);
    for (side, input) in [
        (JoinSide::Left, &join.buffered),
        (JoinSide::Right, &join.streamed),
    ] {
        for (index, field) in input.schema().fields().iter().enumerate() {
            fields.push(Field::clone(field));
            columns.push(ColumnIndex { index, side });
        }
    }
    let offset = join.buffered.schema().fields().len();
    let shifted = |expr: &PhysicalExprRef| {
        let column = expr.downcast_ref::<Column>()?;
        Some(Arc::new(Column::new(column.name(), offset + column.index())) as _)
    };
    let Some(right) = substitute(&join.on.1, &shifted) else {
        return Ok(Transformed::no(plan));
    };
    let predicate = Arc::new(BinaryExpr::new(
        Arc::clone(&join.on.0),
        join.operator,
        right,
    ));
    let filter = JoinFilter::new(predicate, columns, Arc::new(Schema::new(fields)));
    let [left, right] = [&join.buffered, &join.streamed].map(Arc::clone);
    let join = NestedLoopJoinExec::try_new(left, right, Some(filter), &join.join_type, None)?;
    Ok(Transformed::yes(Arc::new(join)))
}
