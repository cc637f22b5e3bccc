//! Runs one statement: opens its tables, plans it, and hands the plan to the session.

use std::sync::Arc;

use datafusion::common::{DataFusionError, ParamValues, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::by_name::{insert_by_name, list_columns};
use super::copy_target::follow_name;
use super::parameters::Variables;
use super::paths::{check_paths, named_tables};
use super::qualified_star::qualify_stars;
use super::sampled_tables::{has_partial_star, taking_every_column, with_sampling_advice};
use super::statement_tables::StatementTables;
use crate::compat::with_strict_set_operations;
use crate::error::{ErrorKind, missing_table};
use crate::io::ListingCache;
use crate::settings::DppOptions;

pub(crate) async fn execute_statement(
    ctx: &SessionContext,
    statement: Statement,
    parameters: Option<ParamValues>,
) -> Result<DataFrame> {
    let mut state = ctx.state();
    if DppOptions::of(state.config_options()).reuse_opening_listings {
        state
            .config_mut()
            .set_extension(Arc::new(ListingCache::default()));
    }
    let plan = Box::pin(plan(state.clone(), statement, parameters)).await?;
    check_paths(&plan, &state)?;
    // Planning cannot be interrupted. A statement that was cancelled meanwhile must end here, and change nothing.
    tokio::task::yield_now().await;
    match &plan {
        LogicalPlan::Ddl(
            DdlStatement::CreateExternalTable(_)
            | DdlStatement::CreateMemoryTable(_)
            | DdlStatement::CreateView(_)
            | DdlStatement::DropTable(_)
            | DdlStatement::DropView(_),
        ) => Box::pin(make_or_drop(state, plan)).await,
        LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => {
            Box::pin(ctx.execute_logical_plan(plan)).await
        }
        // The state that opened the tables also scans them, so a table with versions is asked only once.
        _ => Ok(DataFrame::new(state, plan)),
    }
}

async fn plan(
    state: SessionState,
    mut statement: Statement,
    parameters: Option<ParamValues>,
) -> Result<LogicalPlan> {
    follow_name(&mut statement);
    qualify_stars(&mut statement);
    let variables = parameters
        .map(|values| Variables::introduce(&mut statement, &values).map(Arc::new))
        .transpose()?;
    let StatementTables { state, tables } = StatementTables::open(state, &mut statement).await?;
    let explain = |error: DataFusionError| match missing_table(&error).map(str::to_owned) {
        Some(name) => ErrorKind::TableNotFound.at(name, error),
        None => with_sampling_advice(error, &tables),
    };
    let to_plan = async |statement| match &variables {
        Some(variables) => variables
            .plan(state.clone(), statement)
            .await
            .map_err(explain),
        None => state.statement_to_plan(statement).await.map_err(explain),
    };
    if let Some(insert) = insert_by_name(&mut statement)
        && let Some(query) = insert.source.clone()
    {
        let query = to_plan(Statement::Statement(Box::new(ast::Statement::Query(query)))).await?;
        let names = Vec::from_iter(query.schema().fields().iter().map(|f| f.name().clone()));
        list_columns(insert, &names, &state).await?;
    }
    let has_partial_star = has_partial_star(&statement);
    let plan = with_strict_set_operations(to_plan(statement).await?, &state)?;
    match has_partial_star {
        true => taking_every_column(plan),
        false => Ok(plan),
    }
}

/// DataFusion first looks whether the table exists. It must not find a file of that name instead.
async fn make_or_drop(mut state: SessionState, plan: LogicalPlan) -> Result<DataFrame> {
    state.register_catalog_list(named_tables(&state));
    let ctx = SessionContext::new_with_state(state);
    let made = match &plan {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => Some(&table.name),
        LogicalPlan::Ddl(DdlStatement::CreateView(view)) => Some(&view.name),
        _ => None,
    };
    // A lake offers its files as tables too.
    if let Some(name) = made.filter(|name| matches!(ctx.table_exist((*name).clone()), Ok(false))) {
        let _ = ctx.deregister_table(name.clone());
    }
    ctx.execute_logical_plan(plan).await
}
