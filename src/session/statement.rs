//! Runs a statement whose tables may have to be opened first.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{ParamValues, Result, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor, Visitor};
use futures::future::try_join_all;

use super::by_name::{insert_by_name, list_columns};
use super::open::{OWN_NAMES, looks_like_a_path};
use super::parameters::Variables;
use super::sampled_tables::{has_partial_star, taking_every_column, up_to_date, with_advice};
use super::syntax::visit;
use super::unopened::UnopenedTable;
use crate::compat::with_strict_set_operations;
use crate::hive::PartitionsFunction;
use crate::layout::OpeningListings;
use crate::settings::DppOptions;

pub(super) async fn execute(
    ctx: &SessionContext,
    statement: Statement,
    parameters: Option<ParamValues>,
) -> Result<DataFrame> {
    let names = made_or_dropped(&statement)
        .into_iter()
        .map(|name| name.table().to_owned());
    let reuses_listings =
        DppOptions::of(ctx.state_ref().read().config_options()).reuse_opening_listings;
    let running = Box::pin(OWN_NAMES.scope(
        names.collect(),
        open_and_execute(ctx, statement, parameters),
    ));
    if !reuses_listings {
        return running.await;
    }
    let listings = Arc::new(OpeningListings::default());
    let (mut state, plan) = listings.record(running).await?.into_parts();
    state.config_mut().set_extension(listings);
    Ok(DataFrame::new(state, plan))
}

async fn open_and_execute(
    ctx: &SessionContext,
    mut statement: Statement,
    parameters: Option<ParamValues>,
) -> Result<DataFrame> {
    let state = ctx.state();
    let variables = parameters
        .map(|values| Variables::introduce(&mut statement, &values).map(Arc::new))
        .transpose()?;
    let (tables, has_paths) = match only_names_a_table(&statement) {
        true => (vec![], false),
        false => open_tables(&state, &statement).await?,
    };
    let has_partial_star = has_partial_star(&statement);
    let to_plan = async |statement| match &variables {
        Some(variables) => variables.plan(state.clone(), statement).await,
        None => state.statement_to_plan(statement).await,
    };
    if let Some(insert) = insert_by_name(&mut statement)
        && let Some(query) = insert.source.clone()
    {
        let query = to_plan(Statement::Statement(Box::new(ast::Statement::Query(query))));
        let query = query
            .await
            .map_err(|error| with_advice(error, &tables, has_paths))?;
        let names = Vec::from_iter(query.schema().fields().iter().map(|f| f.name().clone()));
        list_columns(insert, &names, &state).await?;
    }
    let plan = to_plan(statement).await;
    let plan = plan.map_err(|error| with_advice(error, &tables, has_paths))?;
    let mut plan = with_strict_set_operations(plan, &state)?;
    if has_partial_star {
        plan = taking_every_column(plan)?;
    }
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
/// of `partitions`. Returns them, and whether the statement also names paths.
async fn open_tables(
    state: &SessionState,
    statement: &Statement,
) -> Result<(Vec<Arc<dyn TableProvider>>, bool)> {
    let mut references = state.resolve_table_references(statement)?;
    let has_paths = references
        .iter()
        .any(|table| looks_like_a_path(table.table()));
    references.retain(|table| {
        !looks_like_a_path(table.table()) && !made_or_dropped(statement).contains(table)
    });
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
            let Some(table) = schema.table(reference.table()).await? else {
                return Ok(None);
            };
            UnopenedTable::check(table.as_ref())?;
            up_to_date(table, reference.table(), schema.as_ref(), state)
                .await
                .map(Some)
        })
    });
    let tables = try_join_all(Vec::from_iter(opening)).await?;
    Ok((tables.into_iter().flatten().collect(), has_paths))
}

fn made_or_dropped(statement: &Statement) -> Vec<TableReference> {
    let names = match statement {
        Statement::CreateExternalTable(create) => vec![&create.name],
        Statement::Statement(inner) => match &**inner {
            ast::Statement::CreateTable(create) => vec![&create.name],
            ast::Statement::CreateView(create) => vec![&create.name],
            ast::Statement::Drop { names, .. } => names.iter().collect(),
            _ => vec![],
        },
        _ => vec![],
    };
    names
        .iter()
        .map(|name| TableReference::parse_str(&name.to_string()))
        .collect()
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
    let _ = visit(statement, &mut names);
    names.0
}
