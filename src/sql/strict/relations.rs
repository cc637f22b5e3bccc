//! The corrections that apply while DataFusion plans one table of a `FROM`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::error::ArrowError::ArithmeticOverflow;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, DataFusionError, Result};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::physical_expr::create_physical_expr;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Query, SetExpr, TableFactor,
};

use super::clauses::check_planned_table;
use super::shared_types::in_column;
use super::typed::CorrectTypedPlan;
use super::using_joins::plan_using;
use crate::sql::copies::limit_table_copies;

#[derive(Debug)]
pub(super) struct CorrectRelations;

impl RelationPlanner for CorrectRelations {
    fn plan_relation(
        &self,
        mut table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let planned = |plan, alias| {
            Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
                plan, alias,
            ))))
        };
        check_planned_table(&table)?;
        if let Some(plan) = plan_using(&mut table, context)? {
            return planned(plan, None);
        }
        match &mut table {
            TableFactor::Derived {
                subquery, alias, ..
            } => {
                if let Some(plan) = plan_values(subquery, context)? {
                    return planned(plan, alias.take());
                }
            }
            TableFactor::Table {
                args: Some(call), ..
            } => {
                call.args
                    .iter()
                    .try_for_each(|argument| check_overflow(argument, context))?;
            }
            TableFactor::Table { name, .. } => {
                let name = context.object_name_to_table_reference(name.clone())?;
                let source = context
                    .context_provider()
                    .get_table_source(name.clone())
                    .ok();
                let view = source.as_ref().and_then(|source| source.get_logical_plan());
                if let Some(plan) = context.get_cte(&name).or(view.as_deref()) {
                    limit_table_copies(&name, plan)?;
                }
            }
            _ => {}
        }
        Ok(RelationPlanning::Original(Box::new(table)))
    }
}

/// Anywhere inside an `INSERT`, DataFusion casts a `VALUES` to the target's columns. Here it keeps its own types.
fn plan_values(
    query: &Query,
    context: &mut dyn RelationPlannerContext,
) -> Result<Option<LogicalPlan>> {
    let is_bare = query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
        && query.pipe_operators.is_empty();
    let (SetExpr::Values(values), true) = (&*query.body, is_bare) else {
        return Ok(None);
    };
    let no_columns = DFSchema::empty();
    let rows = values.rows.iter().map(|row| {
        row.content
            .iter()
            .map(|value| context.sql_to_expr(value.clone(), &no_columns))
            .collect()
    });
    let mut rows: Vec<Vec<_>> = rows.collect::<Result<_>>()?;
    for place in 0..rows.first().map_or(0, Vec::len) {
        in_column(
            rows.iter_mut()
                .filter_map(|row| row.get_mut(place))
                .collect(),
        );
    }
    LogicalPlanBuilder::values(rows)?.build().map(Some)
}

/// A table function's arguments are computed while it is planned, before any rule can check their arithmetic.
fn check_overflow(argument: &FunctionArg, context: &mut dyn RelationPlannerContext) -> Result<()> {
    let FunctionArg::Unnamed(FunctionArgExpr::Expr(sql)) = argument else {
        return Ok(());
    };
    if matches!(
        sql,
        Expr::Value(_) | Expr::Identifier(_) | Expr::CompoundIdentifier(_)
    ) {
        return Ok(());
    }
    let (no_columns, options) = (DFSchema::empty(), ConfigOptions::default());
    let mut compute = || {
        let value = context.sql_to_expr(sql.clone(), &no_columns)?;
        let plan = LogicalPlanBuilder::empty(true).project([value])?.build()?;
        let plan =
            CorrectTypedPlan.analyze(TypeCoercion::new().analyze(plan, &options)?, &options)?;
        let value = create_physical_expr(
            &plan.expressions()[0],
            &no_columns,
            &ExecutionProps::new(),
            &Default::default(),
        )?;
        value.evaluate(&RecordBatch::new_empty(Arc::clone(no_columns.inner())))
    };
    // Any other fault is for the function to report.
    match compute() {
        Err(error) if matches!(error.find_root(), DataFusionError::ArrowError(cause, _) if matches!(**cause, ArithmeticOverflow(_))) => {
            Err(error)
        }
        _ => Ok(()),
    }
}
