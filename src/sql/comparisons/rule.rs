//! Finds the comparisons and orders in a logical plan.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::{Case, Cast, Sort, TryCast};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Distinct, Expr, LogicalPlan, LogicalPlanBuilder, MaterializedCtePlan, Subquery, cast, try_cast,
};
use datafusion::optimizer::AnalyzerRule;

use super::meaning::{Side, align, as_date, refuse, sort_key};
use super::origin::{Ctes, Scope, of_scan};
use crate::compat::is_comparison;

#[derive(Debug)]
pub(crate) struct CompareByMeaning;

impl AnalyzerRule for CompareByMeaning {
    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        let (mut has_lookalike, mut ctes) = (false, Ctes::new());
        plan.apply_with_subqueries(|node| {
            match node {
                LogicalPlan::TableScan(scan) => has_lookalike |= of_scan(scan).next().is_some(),
                LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(with)) => {
                    ctes.insert(with.id, Arc::clone(&with.cte));
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        match has_lookalike {
            true => rewrite(plan, &[], &ctes),
            false => Ok(plan),
        }
    }

    fn name(&self) -> &str {
        "compare_partitions_by_meaning"
    }
}

fn rewrite(plan: LogicalPlan, outer: &[LogicalPlan], ctes: &Ctes) -> Result<LogicalPlan> {
    plan.transform_up(|node| {
        let inputs: Vec<_> = node.inputs().into_iter().cloned().collect();
        let around = [outer, &inputs].concat();
        let node =
            node.map_subqueries(|query| rewrite(query, &around, ctes).map(Transformed::yes))?;
        let scope = Scope::new(inputs.iter().collect(), outer, ctes);
        let names = NamePreserver::new(&node.data);
        let node = node.data.map_expressions(|expr| {
            let name = names.save(&expr);
            let expr = expr.transform_up(|mut part| {
                rewrite_expr(&mut part, &scope)?;
                Ok(Transformed::yes(part))
            });
            Ok(Transformed::yes(name.restore(expr.data()?)))
        });
        let mut node = node.data()?;
        let align_keys = |left: &mut Expr, right: &mut Expr| {
            let [of_left, of_right] =
                [&inputs[0], &inputs[1]].map(|input| Scope::new(vec![input], outer, ctes));
            align(&mut [Side::new(left, &of_left), Side::new(right, &of_right)])
        };
        match &mut node {
            LogicalPlan::Join(join) => join
                .on
                .iter_mut()
                .try_for_each(|(left, right)| align_keys(left, right))?,
            LogicalPlan::AsOfJoin(join) => {
                join.on
                    .iter_mut()
                    .try_for_each(|(left, right)| align_keys(left, right))?;
                align_keys(
                    &mut join.match_condition.left,
                    &mut join.match_condition.right,
                )?;
            }
            LogicalPlan::Sort(sort) => rewrite_order(&mut sort.expr, &scope),
            LogicalPlan::Distinct(Distinct::On(on)) => {
                let keys = on.on_expr.len();
                let order = on
                    .sort_expr
                    .as_mut()
                    .and_then(|order| order.get_mut(keys..));
                rewrite_order(order.unwrap_or_default(), &scope);
            }
            _ => {}
        }
        Ok(Transformed::yes(node))
    })
    .data()
}

fn rewrite_expr(expr: &mut Expr, scope: &Scope) -> Result<()> {
    let compare = |exprs: Vec<&mut Expr>| {
        align(&mut Vec::from_iter(
            exprs.into_iter().map(|e| Side::new(e, scope)),
        ))
    };
    match expr {
        Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
            compare(vec![&mut binary.left, &mut binary.right])?
        }
        Expr::Between(between) => {
            compare(vec![&mut between.expr, &mut between.low, &mut between.high])?
        }
        Expr::InList(list) => compare(
            [list.expr.as_mut()]
                .into_iter()
                .chain(&mut list.list)
                .collect(),
        )?,
        Expr::InSubquery(test) => with_subquery(&mut test.expr, &mut test.subquery, scope)?,
        Expr::SetComparison(test) => {
            with_subquery(&mut test.expr, &mut test.subquery, scope)?;
        }
        Expr::Cast(Cast { expr, field }) if field.data_type().is_temporal() => {
            take_as_date(expr, scope, cast)?
        }
        Expr::TryCast(TryCast { expr, field }) if field.data_type().is_temporal() => {
            take_as_date(expr, scope, try_cast)?
        }
        Expr::Case(Case {
            expr: Some(operand),
            when_then_expr,
            ..
        }) => {
            let values = when_then_expr.iter_mut().map(|(value, _)| value.as_mut());
            compare([operand.as_mut()].into_iter().chain(values).collect())?;
        }
        Expr::ScalarFunction(call) => match (call.func.name(), &mut call.args[..]) {
            ("to_date", [day]) => take_as_date(day, scope, cast)?,
            ("greatest" | "least", values) => {
                refuse_misleading_order(
                    values.iter(),
                    scope,
                    "its least or greatest cannot be told",
                )?;
            }
            _ => {}
        },
        Expr::AggregateFunction(call) => {
            if call.params.distinct {
                let order = call.params.order_by.iter().map(|sort| &sort.expr);
                refuse_misleading_order(order, scope, "its distinct values cannot be ordered")?;
            }
            rewrite_order(&mut call.params.order_by, scope);
            let key = call
                .params
                .args
                .first()
                .and_then(|arg| sort_key(arg, scope));
            if let (Some(key), name @ ("min" | "max")) = (key, call.func.name()) {
                call.params.order_by = vec![key.sort(name == "min", false)];
                (call.func, call.params.distinct) = (first_value_udaf(), false);
            }
        }
        Expr::WindowFunction(window) => {
            rewrite_order(&mut window.params.order_by, scope);
            if let "min" | "max" = window.fun.name() {
                let cause = "a window cannot tell its least or greatest";
                refuse_misleading_order(window.params.args.iter(), scope, cause)?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn take_as_date(expr: &mut Expr, scope: &Scope, convert: fn(Expr, DataType) -> Expr) -> Result<()> {
    if let Some(origin) = scope.origin(expr) {
        *expr = as_date(std::mem::take(expr), &origin, convert)?;
    }
    Ok(())
}

fn refuse_misleading_order<'a>(
    exprs: impl Iterator<Item = &'a Expr>,
    scope: &Scope,
    cause: &str,
) -> Result<()> {
    let mut misleading = exprs.filter(|expr| sort_key(expr, scope).is_some());
    misleading
        .find_map(|expr| scope.origin(expr))
        .map_or(Ok(()), |origin| refuse(&origin, cause))
}

fn rewrite_order(order: &mut [Sort], scope: &Scope) {
    for sort in order {
        if let Some(key) = sort_key(&sort.expr, scope) {
            sort.expr = key;
        }
    }
}

fn with_subquery(expr: &mut Expr, subquery: &mut Subquery, scope: &Scope) -> Result<()> {
    let plan = Arc::clone(&subquery.subquery);
    let Some(output) = plan
        .schema()
        .iter()
        .next()
        .map(|f| Expr::Column(Column::from(f)))
    else {
        return Ok(());
    };
    let mut aligned = output.clone();
    let inner = Scope::new(vec![&plan], &[], scope.ctes);
    align(&mut [Side::new(expr, scope), Side::new(&mut aligned, &inner)])?;
    if aligned != output {
        subquery.subquery = Arc::new(LogicalPlanBuilder::from(plan).project([aligned])?.build()?);
    }
    Ok(())
}
