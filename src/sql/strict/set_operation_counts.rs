//! `EXCEPT ALL` and `INTERSECT ALL` are planned as anti and semi joins, which ignore how often a row
//! occurs. Here each side numbers its copies of a row, and the numbers must match too:
//!
//! ```text
//! 1, 1, 2  EXCEPT ALL  1    is    (1, #1), (1, #2), (2, #1)  EXCEPT  (1, #1)    is    1, 2
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/12955>,
//! <https://github.com/apache/datafusion/issues/12956>

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, NullEquality, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, ExprSchemable, Join, JoinType, LogicalPlan, LogicalPlanBuilder,
};

/// `plan` must come straight from SQL, where only set operations make joins in which NULLs are equal.
pub(in crate::sql) fn count_copies(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(join)
            if join.null_equality == NullEquality::NullEqualsNull
                && matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
                && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)))
                && !join.left.schema().has_column_with_unqualified_name(COPY[0]) =>
        {
            with_numbered_copies(join).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}

/// The names of the number on the left and on the right.
const COPY: [&str; 2] = ["__left_copy", "__right_copy"];

fn with_numbered_copies(mut join: Join) -> Result<LogicalPlan> {
    let (mut left_keys, mut right_keys) = (vec![], vec![]);
    // Rows are copies if the join takes them for equal.
    for (left, right) in &join.on {
        let (of_left, of_right) = (join.left.schema(), join.right.schema());
        let own = left.get_type(of_left)?;
        let common = comparison_coercion(&own, &right.get_type(of_right)?).unwrap_or(own);
        left_keys.push(left.clone().cast_to(&common, of_left)?);
        right_keys.push(right.clone().cast_to(&common, of_right)?);
    }
    let numbered = |input: Arc<LogicalPlan>, keys, name| {
        let number = row_number().partition_by(keys).build()?.alias(name);
        LogicalPlanBuilder::from(input)
            .window([number])?
            .build()
            .map(Arc::new)
    };
    let columns = join.schema.columns().into_iter().map(Expr::Column);
    let [left_copy, right_copy] = COPY.map(|name| Expr::Column(Column::from_name(name)));
    join.on.push((left_copy, right_copy));
    join.left = numbered(join.left, left_keys, COPY[0])?;
    join.right = numbered(join.right, right_keys, COPY[1])?;
    LogicalPlanBuilder::from(LogicalPlan::Join(join).recompute_schema()?)
        .project(columns)?
        .build()
}
