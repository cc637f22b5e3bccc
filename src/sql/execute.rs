//! Takes a parsed statement as far as its data frame.

use std::sync::Arc;

use datafusion::common::{ParamValues, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Statement::{Deallocate, Execute, Prepare};
use datafusion::logical_expr::{DdlStatement, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use futures::FutureExt;

use super::definitions::{Definitions, is_definition};
use super::open::open;
use super::plan::BoundStatement;
use super::rewrite::{Variables, follow_name, qualify_stars};
use crate::catalog::{check_paths, named_tables};
use crate::io::ListingCache;
use crate::settings::DppOptions;

pub(crate) async fn execute_statement(
    ctx: &SessionContext,
    mut statement: Statement,
    parameters: Option<ParamValues>,
) -> Result<DataFrame> {
    let mut state = ctx.state();
    if DppOptions::of(state.config_options()).reuse_opening_listings {
        state
            .config_mut()
            .set_extension(Arc::new(ListingCache::default()));
    }

    follow_name(&mut statement);
    qualify_stars(&mut statement);
    let variables = parameters.map(|values| Variables::introduce(&mut statement, &values));
    let variables = variables.transpose()?.map(Arc::new);

    let mut with_tables = state.clone();
    let tables = open(&mut with_tables, &mut statement).boxed().await?;
    let tables = tables
        .into_iter()
        .map(|open| (open.name, open.table))
        .collect();

    let bound = BoundStatement {
        statement,
        variables,
        tables,
    };
    let definition = is_definition(&bound.statement).then(|| bound.clone());
    let mut plan = bound.plan(&with_tables).boxed().await?;
    let definitions = Definitions::of(&state);
    if let LogicalPlan::Statement(Execute(call)) = &plan {
        plan = definitions
            .plan_prepared(call, &state)
            .boxed()
            .await?
            .unwrap_or(plan);
    }
    check_paths(&plan, &state)?;

    // Planning cannot be interrupted. A statement that was cancelled meanwhile must end here, and change nothing.
    tokio::task::yield_now().await;
    match (&plan, definition) {
        (LogicalPlan::Ddl(DdlStatement::CreateView(view)), Some(definition)) => {
            let frame = make_or_drop(state, plan.clone()).boxed().await?;
            definitions.note(&ctx.table_provider(view.name.clone()).await?, definition);
            Ok(frame)
        }
        (
            LogicalPlan::Ddl(
                DdlStatement::CreateExternalTable(_)
                | DdlStatement::CreateMemoryTable(_)
                | DdlStatement::DropTable(_)
                | DdlStatement::DropView(_),
            ),
            _,
        ) => make_or_drop(state, plan).boxed().await,
        (LogicalPlan::Statement(Prepare(made)), Some(definition)) => {
            definitions.prepare(made, definition)?;
            no_rows(state)
        }
        (LogicalPlan::Statement(Deallocate(gone)), _) if definitions.deallocate(&gone.name) => {
            no_rows(state)
        }
        (LogicalPlan::Ddl(_) | LogicalPlan::Statement(_), _) => {
            ctx.execute_logical_plan(plan).boxed().await
        }
        // The names that a catalog was asked for are read while this runs.
        (LogicalPlan::Show(_), _) => Ok(DataFrame::new(with_tables, plan)),
        // The state that opened the tables also scans them, so a table with versions is asked only once.
        _ => Ok(DataFrame::new(state, plan)),
    }
}

fn no_rows(state: SessionState) -> Result<DataFrame> {
    Ok(DataFrame::new(
        state,
        LogicalPlanBuilder::empty(false).build()?,
    ))
}

/// Runs a `CREATE` or `DROP` without paths as tables, so that DataFusion takes no file of that name for the table.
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
