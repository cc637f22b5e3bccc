//! The operators and casts whose meaning in another engine depends on their operands.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};

use super::syntax::obstacle;
use crate::catalog::ViewDialect;
use crate::sql::comparisons::reads_padded_text;

/// The alias at the top of a view's plan. What lies below it has been checked by its own dialect.
pub(super) const CHECKED: &str = "catalog view";

pub(super) fn is_checked(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::SubqueryAlias(view) if view.alias.table() == CHECKED)
}

pub(super) fn check(plan: &LogicalPlan, dialect: ViewDialect) -> Result<()> {
    let check_node = |node: &LogicalPlan| {
        if is_checked(node) {
            return Ok(TreeNodeRecursion::Jump);
        }
        let schema = merge_schema(&node.inputs());
        let type_of = |expr: &Expr| expr.get_type(&schema);
        // Spark makes text of the numbers in such a mix, where we make numbers of the text.
        let are_alike = |values: &mut dyn Iterator<Item = &Expr>| -> Result<bool> {
            let types = values.map(type_of).collect::<Result<Vec<_>>>()?;
            Ok(!(types.iter().any(DataType::is_string) && types.iter().any(DataType::is_numeric)))
        };
        let check_part = |part: &Expr| {
            let agrees = match part {
                _ if shows_padding(part) && reads_padded_text(part, node) => false,
                Expr::InList(test) => are_alike(&mut test.list.iter().chain([&*test.expr]))?,
                Expr::InSubquery(test) => {
                    let columns = test.subquery.subquery.schema().fields();
                    let is_text = type_of(&test.expr)?.is_string();
                    (columns.iter()).all(|column| column.data_type().is_string() == is_text)
                }
                Expr::ScalarFunction(call)
                    if ["coalesce", "nullif", "nvl"].contains(&call.name()) =>
                {
                    are_alike(&mut call.args.iter())?
                }
                Expr::Cast(cast) => {
                    cast_agrees(&type_of(&cast.expr)?, cast.field.data_type(), dialect)
                }
                Expr::BinaryExpr(both)
                    if matches!(
                        both.op,
                        Operator::Divide | Operator::Minus | Operator::StringConcat
                    ) =>
                {
                    operator_agrees(both.op, [type_of(&both.left)?, type_of(&both.right)?])
                }
                // Each engine rounds it to a scale of its own.
                Expr::AggregateFunction(call) if call.func.name() == "avg" => {
                    !type_of(part)?.is_decimal()
                }
                Expr::WindowFunction(call) if call.fun.name() == "avg" => {
                    !type_of(part)?.is_decimal()
                }
                _ => true,
            };
            agrees
                .then_some(TreeNodeRecursion::Continue)
                .ok_or_else(|| obstacle(part))
        };
        node.apply_expressions(|expr| expr.apply(check_part))
    };
    plan.apply_with_subqueries(check_node).map(drop)
}

/// Whether `expr` would tell `'a'` from `'a  '`, as which those engines hold it in a `char(3)`.
fn shows_padding(expr: &Expr) -> bool {
    match expr {
        Expr::Like(_) => true,
        Expr::BinaryExpr(both) => both.op == Operator::StringConcat,
        Expr::ScalarFunction(call) => ["character_length", "substr"].contains(&call.name()),
        _ => false,
    }
}

fn cast_agrees(from: &DataType, to: &DataType, dialect: ViewDialect) -> bool {
    match () {
        () if from == to || from.is_null() || from.is_string() => true,
        // Fractions and times are spelt otherwise.
        () if to.is_string() => {
            from.is_integer() || matches!(from, DataType::Date32 | DataType::Boolean)
        }
        // Trino rounds a fraction, where Spark and we cut it.
        () if to.is_integer() => {
            from.is_integer() || (from.is_numeric() && dialect == ViewDialect::Spark)
        }
        () => (from.is_numeric() && to.is_numeric()) || (from.is_temporal() && to.is_temporal()),
    }
}

fn operator_agrees(operator: Operator, operands: [DataType; 2]) -> bool {
    let is_time = |of: &DataType| matches!(of, DataType::Date32 | DataType::Timestamp(..));
    match operator {
        // Each engine rounds a quotient of decimals to a scale of its own.
        Operator::Divide => {
            operands.iter().any(DataType::is_floating) || operands.iter().all(DataType::is_integer)
        }
        Operator::Minus => !operands.iter().all(is_time),
        _ => operands
            .iter()
            .all(|of| of.is_string() || of.is_integer() || of.is_null()),
    }
}
