//! Tells whether an operator can raise an error on some row.
//!
//! Pruning the inner side of an outer or anti join, or part of a group, brings forth rows that would
//! not have been. The pruning join above discards them, but whatever lies between evaluates them.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr,
    IsNullExpr, Literal, NotExpr,
};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;

use crate::plan::Plan;

pub(super) fn can_fail(plan: &Plan) -> bool {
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

/// Whether `expr` has a value for any row.
pub(crate) fn never_fails(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    let can_fail = |part: &PhysicalExprRef| {
        Ok(!is_total(part, Some(schema)) || part.is::<DynamicFilterPhysicalExpr>())
    };
    matches!(expr.exists(can_fail), Ok(false))
}

/// Whether `expr` has a value for any values of its children.
fn is_total(expr: &PhysicalExprRef, schema: Option<&Schema>) -> bool {
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        use Operator::*;
        // The result of decimals has as many digits as it can need, unless those are more than the most.
        let has_room = || {
            matches!(
                schema.map(|schema| expr.data_type(schema)),
                Some(Ok(DataType::Decimal128(..38, _)))
            )
        };
        let divisor = binary.right().downcast_ref::<Literal>().map(Literal::value);
        return match binary.op() {
            Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or | IsDistinctFrom | IsNotDistinctFrom => {
                true
            }
            Plus | Minus | Multiply => has_room(),
            Divide => matches!(divisor, Some(ScalarValue::Decimal128(Some(1..), ..))) && has_room(),
            _ => false,
        };
    }
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        let from = schema.and_then(|schema| cast.expr().data_type(schema).ok());
        return from.is_some_and(|from| {
            cast.is_bigger_cast(&from)
                || (from.is_numeric() && *cast.cast_type() == DataType::Float64)
                || is_wider_decimal(&from, cast.cast_type())
        });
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

fn is_wider_decimal(from: &DataType, to: &DataType) -> bool {
    let digits = |data_type: &DataType| match data_type {
        DataType::Decimal128(precision, scale) => {
            Some((i16::from(*precision) - i16::from(*scale), *scale))
        }
        DataType::Int8 | DataType::Int16 | DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        _ => None,
    };
    let is_wider = |(from, to): ((i16, i8), (i16, i8))| from.0 <= to.0 && from.1 <= to.1;
    matches!(to, DataType::Decimal128(..)) && digits(from).zip(digits(to)).is_some_and(is_wider)
}
