//! Takes a parsed statement as far as its data frame.

use std::sync::Arc;

use datafusion::common::{ParamValues, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Statement::{Deallocate, Execute, Prepare};
use datafusion::logical_expr::{DdlStatement, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use futures::FutureExt;

use super::definitions::{Definitions, is_definition};
use super::everyday::{take_overwrite, use_as_setting};
use super::memory_tables::{MemoryTables, gathered};
use super::open::open;
use super::plan::BoundStatement;
use super::prepared::PreparedStatements;
use super::rewrite::{Variables, follow_name, qualify_stars};
use crate::catalog::{UnopenedTable, check_paths, named_tables};
use crate::io::ListingCache;
use crate::settings::DppOptions;
use crate::table::PartitionedListingTable;
use crate::write::PlanWrites;

pub(crate) async fn execute_statement(
    ctx: &SessionContext,
    mut statement: Statement,
    parameters: Option<ParamValues>,
) -> Result<DataFrame> {
    let mut state = ctx.state();
    MemoryTables::of(&state).recount(&state);
    if DppOptions::of(state.config_options()).reuse_opening_listings {
        state
            .config_mut()
            .set_extension(Arc::new(ListingCache::default()));
    }

    use_as_setting(&mut statement, &state).boxed().await?;
    if take_overwrite(&mut statement)? {
        state = PlanWrites::replacing_in(state);
    }
    follow_name(&mut statement);
    qualify_stars(&mut statement);
    let variables = parameters.map(|values| Variables::introduce(&mut statement, &values));
    let variables = variables.transpose()?.map(Arc::new);

    let (mut plan, mut definition, mut with_tables) =
        open_and_plan(&state, statement, variables).boxed().await?;
    let prepared = PreparedStatements::of(&state);
    if let LogicalPlan::Statement(Execute(call)) = &plan
        && let Some(called) = prepared.bind(call, &state).boxed().await?
    {
        (plan, definition, with_tables) = open_and_plan(&state, called.statement, called.variables)
            .boxed()
            .await?;
    }
    check_paths(&plan, &state)?;

    // Planning cannot be interrupted. A statement that was cancelled meanwhile must end here, and change nothing.
    tokio::task::yield_now().await;
    match (&plan, definition) {
        (LogicalPlan::Ddl(DdlStatement::CreateView(view)), Some(definition)) => {
            let (definitions, earlier) = (
                Definitions::of(&state),
                ctx.table_provider(view.name.clone()),
            );
            let replaced = if view.or_replace {
                earlier.await.ok()
            } else {
                None
            };
            let frame = make_or_drop(state, plan.clone()).boxed().await?;
            definitions.note(
                &ctx.table_provider(view.name.clone()).await?,
                definition,
                replaced,
            );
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
            prepared.add(made, definition)?;
            no_rows(state)
        }
        (LogicalPlan::Statement(Deallocate(gone)), _) if prepared.remove(&gone.name) => {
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

/// The plan, the statement itself if the session is to keep it, and a state that has its tables.
async fn open_and_plan(
    session: &SessionState,
    mut statement: Statement,
    variables: Option<Arc<Variables>>,
) -> Result<(LogicalPlan, Option<BoundStatement>, SessionState)> {
    let mut state = session.clone();
    let tables = open(&mut state, &mut statement).boxed().await?;
    #[cfg(feature = "catalogs")]
    super::catalog_views::plan_views(&tables, session, &[]).await?;
    let bound = BoundStatement {
        statement,
        variables,
        tables,
    };
    let definition = is_definition(&bound.statement).then(|| bound.clone());
    Ok((bound.plan(&state).boxed().await?, definition, state))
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
    if let LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) = &plan
        && table.or_replace
        && let Ok(old) = ctx.table_provider(table.name.clone()).await
        && (old.is::<PartitionedListingTable>() || old.is::<UnopenedTable>())
    {
        let name = &table.name;
        return plan_err!(
            "CREATE OR REPLACE TABLE would put a table in memory in place of {name}, and save nothing. To replace its \
             rows, use INSERT OVERWRITE. To reuse the name in this session, first DROP TABLE {name}"
        );
    }
    let made = match &plan {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => Some(&table.name),
        LogicalPlan::Ddl(DdlStatement::CreateView(view)) => Some(&view.name),
        _ => None,
    };
    // A lake offers its files as tables too.
    if let Some(name) = made.filter(|name| matches!(ctx.table_exist((*name).clone()), Ok(false))) {
        let _ = ctx.deregister_table(name.clone());
    }
    match plan {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(mut table))
            if table.or_replace || !ctx.table_exist(table.name.clone())? =>
        {
            let (name, state) = (table.name.clone(), ctx.state());
            if !matches!(*table.input, LogicalPlan::EmptyRelation(_)) {
                table.input = Arc::new(gathered(&table.input, &state).await?);
            }
            let plan = LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table));
            let made = ctx.execute_logical_plan(plan).await?;
            MemoryTables::of(&state).add(&ctx.table_provider(name).await?);
            Ok(made)
        }
        plan => ctx.execute_logical_plan(plan).await,
    }
}
