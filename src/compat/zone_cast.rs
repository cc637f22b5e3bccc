//! A comparison with a constant is "simplified" by dropping a cast from a local time to a time zone, though
//! that cast shifts the value. In `+02:00`, `CAST(midnight AS TIMESTAMPTZ) = 'midnight'` is then false.
//!
//! The logical and the physical simplifier both do it, so a join's dynamic filter loses rows too. Adding no
//! time to the cast hides it from them.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::expressions::rewrite_expressions;

#[derive(Debug)]
pub(super) struct KeepZoneCasts;

impl OptimizerRule for KeepZoneCasts {
    fn name(&self) -> &str {
        "keep_zone_casts"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        node: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let mut has_cast = false;
        node.apply_expressions(|expr| {
            has_cast |= expr.exists(|part| Ok(cast_to_zone(part).is_some()))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !has_cast {
            return Ok(Transformed::no(node));
        }
        let schema = merge_schema(&node.inputs());
        rewrite_expressions(node, &|expr| {
            Ok(match (no_time_for(&expr, &schema), expr) {
                (Some(zero), cast) => Transformed::yes(cast + zero),
                // An earlier pass had hidden this cast already.
                (_, Expr::BinaryExpr(sum)) if adds_no_time_twice(&sum) => {
                    Transformed::yes(*sum.left)
                }
                (_, other) => Transformed::no(other),
            })
        })
    }
}

/// What `expr` casts, if that may be to a time zone.
fn cast_to_zone(expr: &Expr) -> Option<&Expr> {
    let has_zone = |to: &DataType| matches!(to, DataType::Timestamp(_, Some(_)));
    match expr {
        Expr::Cast(cast) if has_zone(cast.field.data_type()) => Some(&cast.expr),
        Expr::TryCast(cast) if has_zone(cast.field.data_type()) => Some(&cast.expr),
        Expr::ScalarFunction(call) if ["arrow_cast", "arrow_try_cast"].contains(&call.name()) => {
            call.args.first()
        }
        _ => None,
    }
}

/// The zero to add to `expr`, if it is a cast that shifts the values of a column.
fn no_time_for(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let from = cast_to_zone(expr).filter(|from| from.any_column_refs())?;
    match (from.get_type(schema).ok()?, expr.get_type(schema).ok()?) {
        (DataType::Timestamp(_, None), DataType::Timestamp(unit, Some(zone)))
            if !["UTC", "+00:00"].contains(&&*zone) =>
        {
            Some(lit(match unit {
                TimeUnit::Second => ScalarValue::DurationSecond(Some(0)),
                TimeUnit::Millisecond => ScalarValue::DurationMillisecond(Some(0)),
                TimeUnit::Microsecond => ScalarValue::DurationMicrosecond(Some(0)),
                TimeUnit::Nanosecond => ScalarValue::DurationNanosecond(Some(0)),
            }))
        }
        _ => None,
    }
}

fn adds_no_time_twice(sum: &BinaryExpr) -> bool {
    let is_no_time = |value: &ScalarValue| {
        matches!(value.data_type(), DataType::Duration(_))
            && ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value)
    };
    let adds_no_time = |sum: &BinaryExpr| {
        sum.op == Operator::Plus && sum.right.as_literal().is_some_and(is_no_time)
    };
    adds_no_time(sum) && matches!(&*sum.left, Expr::BinaryExpr(inner) if adds_no_time(inner))
}
