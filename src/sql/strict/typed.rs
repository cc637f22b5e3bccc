//! The corrections that need each expression's type. They share one pass over the plan.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

use super::constants::cast_by_digits;
use super::date_plus_time::check_keeps_time_of_day;
use super::decimal_overflow::with_digits_checked;
use super::floats::{compare_floats, sort_floats};
use super::integer_overflow::with_overflow_checked;
use super::intervals::{compare_lengths, key_on_lengths};
use super::list_order::{compare_nested, place_outer_nulls};
use super::substring::count_from_end;
use super::using_joins::check_is_written_out;
use super::zones::read_in_zone;
use crate::compat::rewrite_whole_expressions;

/// It must follow the coercion of types.
#[derive(Debug)]
pub(super) struct CorrectTypedPlan;

impl AnalyzerRule for CorrectTypedPlan {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = config
            .execution
            .time_zone
            .as_ref()
            .map(|zone| zone.as_str());
        plan.transform_up_with_subqueries(|node| {
            check_is_written_out(&node)?;
            let schema = merge_schema(&node.inputs());
            let correct = |part: Expr| -> Result<Transformed<Expr>> {
                check_keeps_time_of_day(&part, &schema)?;
                check_is_drawn_once(&part)?;
                count_from_end(part)
                    .transform_data(|part| with_overflow_checked(part, &schema))?
                    .transform_data(|part| cast_by_digits(part, &schema))?
                    .transform_data(|part| read_in_zone(part, &schema, zone))?
                    .transform_data(|part| compare_lengths(part, &schema))?
                    .transform_data(|part| Ok(compare_floats(part, &schema)))?
                    .transform_data(|part| Ok(compare_nested(part, &schema)))
            };
            let node = rewrite_whole_expressions(node, &|expr| {
                expr.transform_up(correct)?
                    .transform_data(|expr| with_digits_checked(expr, &schema))
            });
            node?
                .transform_data(|node| key_on_lengths(node, &schema))?
                .transform_data(|node| Ok(sort_floats(node, &schema)))?
                .transform_data(|node| Ok(place_outer_nulls(node, &schema)))
        })
        .data()
    }

    fn name(&self) -> &str {
        "correct_typed_plan"
    }
}

/// `BETWEEN` becomes two comparisons, each of which would draw its own number.
fn check_is_drawn_once(expr: &Expr) -> Result<()> {
    match expr {
        Expr::Between(test) if test.expr.is_volatile() => {
            not_impl_err!(
                "BETWEEN is not supported for {}, which changes with each call. Use < or >",
                test.expr
            )
        }
        _ => Ok(()),
    }
}
