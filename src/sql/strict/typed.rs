//! The corrections that need each expression's type. They share two passes over the plan, one on each side of the
//! coercion of types.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{CreateView, Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

use super::column_copies::ColumnCopies;
use super::constants::cast_by_digits;
use super::correlated_names::{name_keys_apart, name_result_apart};
use super::date_plus_time::check_keeps_time_of_day;
use super::decimal_overflow::with_digits_checked;
use super::far_times::with_range_checked;
use super::floats::{compare_floats, key_on_floats};
use super::frames::over_moving_frame;
use super::integer_overflow::with_overflow_checked;
use super::intervals::{compare_lengths, key_on_lengths};
use super::list_order::{compare_nested, place_outer_nulls};
use super::shared_types;
use super::substring::count_from_end;
use super::using_joins::check_is_written_out;
use super::zones::{cast_to_local, compare_as_instants, read_in_zone};
use crate::compat::{rewrite_expressions, rewrite_whole_expressions};

/// It must precede the coercion of types.
#[derive(Debug)]
pub(super) struct CorrectBeforeCoercion;

impl AnalyzerRule for CorrectBeforeCoercion {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let (mut copies, mut has_new_types) = (ColumnCopies::default(), false);
        plan.transform_up_with_subqueries(|node| {
            let schema = merge_schema(&node.inputs());
            let mut node = rewrite_expressions(node, &|part| {
                cast_to_local(part, &schema, zone_of(config))
                    .transform_data(|part| Ok(compare_as_instants(part, &schema)))?
                    .transform_data(|part| shared_types::in_expression(part, &schema))
            })?
            .transform_data(|node| shared_types::in_node(node, &schema))?;
            has_new_types |= node.transformed;
            if has_new_types {
                node = Transformed::yes(node.data.recompute_schema()?);
            }
            node.transform_data(|node| Ok(copies.bound(node)))
        })
        .data()
    }

    fn name(&self) -> &str {
        "correct_before_coercion"
    }
}

/// DataFusion coerces a view's types when the view is made, before any rule of ours has seen it.
pub(in crate::sql) fn correct_view(view: &mut CreateView, config: &ConfigOptions) -> Result<()> {
    view.input = Arc::new(CorrectBeforeCoercion.analyze(view.input.as_ref().clone(), config)?);
    Ok(())
}

fn zone_of(config: &ConfigOptions) -> Option<&str> {
    config
        .execution
        .time_zone
        .as_ref()
        .map(|zone| zone.as_str())
}

/// It must follow the coercion of types.
#[derive(Debug)]
pub(super) struct CorrectTypedPlan;

impl AnalyzerRule for CorrectTypedPlan {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = zone_of(config);
        plan.transform_up_with_subqueries(|node| {
            check_is_written_out(&node)?;
            let schema = merge_schema(&node.inputs());
            let correct = |part: Expr| -> Result<Transformed<Expr>> {
                check_keeps_time_of_day(&part, &schema)?;
                check_is_drawn_once(&part)?;
                count_from_end(part)
                    .transform_data(name_result_apart)?
                    .transform_data(|part| with_overflow_checked(part, &schema))?
                    .transform_data(|part| cast_by_digits(part, &schema))?
                    .transform_data(|part| read_in_zone(part, &schema, zone))?
                    .transform_data(|part| with_range_checked(part, &schema))?
                    .transform_data(|part| compare_lengths(part, &schema))?
                    .transform_data(|part| compare_floats(part, &schema))?
                    .transform_data(|part| Ok(compare_nested(part, &schema)))
            };
            let node = rewrite_whole_expressions(node, &|expr| {
                expr.transform_up(correct)?
                    .transform_data(|expr| with_digits_checked(expr, &schema))
            });
            node?
                .transform_data(name_keys_apart)?
                .transform_data(|node| key_on_lengths(node, &schema))?
                .transform_data(|node| key_on_floats(node, &schema))?
                .transform_data(|node| Ok(place_outer_nulls(node, &schema)))?
                .transform_data(|node| match node {
                    LogicalPlan::Window(_) => {
                        rewrite_expressions(node, &|part| Ok(over_moving_frame(part)))
                    }
                    _ => Ok(Transformed::no(node)),
                })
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
