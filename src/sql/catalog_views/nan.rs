//! Trino's NaN, which is neither equal to, less than nor greater than any value. Ours and Spark's is the greatest.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::functions::math::expr_fn::isnan;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};

use super::types::is_checked;

pub(super) fn compare_as_trino(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_down_with_subqueries(|node| {
        if is_checked(&node) {
            return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
        }
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            let expr = expr.transform_up(|part| unordered(part, &schema))?;
            Ok(expr.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(rewritten?.data)
}

/// `x > 1` becomes `x > 1 AND NOT isnan(x)`, unless an operand is NULL.
fn unordered(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let both = match &expr {
        Expr::BinaryExpr(both) if matches!(both.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) => both,
        _ => return Ok(Transformed::no(expr)),
    };
    let floats = [&*both.left, &*both.right]
        .into_iter()
        .filter(|operand| operand.get_type(schema).is_ok_and(|of| of.is_floating()));
    let Some(has_nan) = floats.cloned().map(isnan).reduce(Expr::or) else {
        return Ok(Transformed::no(expr));
    };
    let is_unordered = has_nan.and(expr.clone().is_not_null());
    Ok(Transformed::yes(match both.op {
        NotEq => expr.or(is_unordered),
        _ => expr.and(!is_unordered),
    }))
}
