//! Tells whether an operator can raise an error on some row.
//!
//! Pruning the inner side of an outer or anti join, or part of a group, brings forth rows that would
//! not have been. The pruning join above discards them, but whatever lies between evaluates them.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr,
    IsNullExpr, Literal, NotExpr,
};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::ExecutionPlan;

pub(super) fn can_fail(plan: &Arc<dyn ExecutionPlan>) -> bool {
    // A join's expressions are over several schemas, so their types are not known here.
    let schema = match plan.children()[..] {
        [input] => Some(input.schema()),
        _ => None,
    };
    let search = plan.apply_expressions(&mut |expr| {
        let found = expr.exists(|part| Ok(!is_total(part, schema.as_deref())))?;
        Ok(if found {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    !matches!(search, Ok(TreeNodeRecursion::Continue))
}

/// Whether `expr` has a value for any values of its children.
fn is_total(expr: &PhysicalExprRef, schema: Option<&Schema>) -> bool {
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        use Operator::*;
        return matches!(
            binary.op(),
            Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or | IsDistinctFrom | IsNotDistinctFrom
        );
    }
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        let from = schema.and_then(|schema| cast.expr().data_type(schema).ok());
        return from.is_some_and(|from| cast.is_bigger_cast(&from));
    }
    expr.is::<Column>()
        || expr.is::<Literal>()
        || expr.is::<IsNullExpr>()
        || expr.is::<IsNotNullExpr>()
        || expr.is::<NotExpr>()
        || expr.is::<InListExpr>()
        || expr.is::<CaseExpr>()
        || expr.is::<ScalarSubqueryExpr>()
        || expr.is::<DynamicFilterPhysicalExpr>()
}
