//! Runs a statement whose tables may have to be opened first.

use std::ops::ControlFlow;

use datafusion::common::{Result, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, TableFactor, Visit, Visitor,
};
use futures::future::try_join_all;

use super::open::looks_like_a_path;
use super::unopened::UnopenedTable;
use crate::hive::PartitionsFunction;

pub(super) async fn execute(ctx: &SessionContext, statement: Statement) -> Result<DataFrame> {
    let state = ctx.state();
    if !only_names_a_table(&statement) {
        open_tables(&state, &statement).await?;
    }
    let plan = state.statement_to_plan(statement).await?;
    let made = match &plan {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => Some(&table.name),
        LogicalPlan::Ddl(DdlStatement::CreateView(view)) => Some(&view.name),
        _ => None,
    };
    // DataFusion would take a lake's file of that name for a table that exists already.
    if let Some(name) = made.filter(|name| matches!(ctx.table_exist((*name).clone()), Ok(false))) {
        let _ = ctx.deregister_table(name.clone());
    }
    ctx.execute_logical_plan(plan).await
}

/// Whether the statement makes or drops a table, which therefore need not open as it is.
fn only_names_a_table(statement: &Statement) -> bool {
    match statement {
        Statement::CreateExternalTable(_) => true,
        Statement::Statement(inner) => matches!(**inner, ast::Statement::Drop { .. }),
        _ => false,
    }
}

/// Opens the tables side by side. The planner would open them one by one, and never the arguments
/// of `partitions`.
async fn open_tables(state: &SessionState, statement: &Statement) -> Result<()> {
    let mut references = state.resolve_table_references(statement)?;
    references
        .retain(|table| !looks_like_a_path(table.table()) && !is_created_by(statement, table));
    references.extend(
        arguments_of_partitions(statement)
            .iter()
            .map(|name| PartitionsFunction::reference(name, state)),
    );
    references.sort();
    references.dedup();
    let opening = references.iter().filter_map(|reference| {
        let schema = state.schema_for_ref(reference.clone()).ok()?;
        Some(async move {
            let table = schema.table(reference.table()).await?;
            table.map_or(Ok(()), |table| UnopenedTable::check(table.as_ref()))
        })
    });
    try_join_all(Vec::from_iter(opening)).await.map(drop)
}

fn is_created_by(statement: &Statement, table: &TableReference) -> bool {
    let Statement::Statement(inner) = statement else {
        return false;
    };
    let name = match &**inner {
        ast::Statement::CreateTable(create) => &create.name,
        ast::Statement::CreateView(create) => &create.name,
        _ => return false,
    };
    TableReference::parse_str(&name.to_string()) == *table
}

fn arguments_of_partitions(statement: &Statement) -> Vec<String> {
    struct Names(Vec<String>);
    impl Visitor for Names {
        type Break = ();

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
            if let TableFactor::Table {
                name,
                args: Some(call),
                ..
            } = factor
                && name
                    .to_string()
                    .eq_ignore_ascii_case(PartitionsFunction::NAME)
                && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Value(name)))] =
                    &call.args[..]
            {
                self.0.extend(name.clone().into_string());
            }
            ControlFlow::Continue(())
        }
    }
    let mut names = Names(vec![]);
    let _ = match statement {
        Statement::Statement(inner) => inner.visit(&mut names),
        Statement::Explain(explain) => return arguments_of_partitions(&explain.statement),
        Statement::CopyTo(copy) => match &copy.source {
            CopyToSource::Query(query) => query.visit(&mut names),
            CopyToSource::Relation(_) => ControlFlow::Continue(()),
        },
        _ => ControlFlow::Continue(()),
    };
    names.0
}
