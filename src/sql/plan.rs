//! Makes the logical plan of a statement whose tables are open.

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use futures::{FutureExt, TryFutureExt};

use super::advice::with_advice;
use super::everyday::{is_everyday, plan_everyday, respell_write};
use super::rewrite::{Variables, delete_only, insert_by_name, list_columns, take_aliased_rows};
use super::rewrite::{list_partition, rewrite_write, with_named_partition};
use super::sampled_tables::OpenMeanings;
use super::strict::{correct_statement, correct_view, count_copies, is_strict};
use super::syntax::innermost;
use crate::catalog::OpenTable;
use crate::error::{ErrorKind, missing_table};

/// A rewritten statement, with its parameters and the table that each of its names stands for.
#[derive(Debug, Clone)]
pub(super) struct BoundStatement {
    pub(super) statement: Statement,
    pub(super) variables: Option<Arc<Variables>>,
    pub(super) tables: Vec<OpenTable>,
}

impl BoundStatement {
    /// The catalog of `state` must have the statement's tables.
    pub(super) async fn plan(self, state: &SessionState) -> Result<LogicalPlan> {
        let Self {
            mut statement,
            variables,
            tables,
        } = self;
        let tables = Vec::from_iter(tables.into_iter().map(|open| open.table));
        let as_written = statement.clone();
        let is_write = !matches!(innermost(&mut statement), Some(ast::Statement::Query(_)));
        let explain = |error: DataFusionError| match missing_table(&error).map(str::to_owned) {
            Some(name) => ErrorKind::TableNotFound.at(name, error),
            None => with_advice(error, &as_written, state, &tables),
        };
        let plan = |statement, state| plan_one(statement, state, variables.as_ref()).boxed();
        let to_plan = |statement| match is_everyday(state) {
            true => plan_everyday(
                statement,
                state,
                (&tables, variables.as_deref()),
                is_write,
                plan,
            )
            .boxed(),
            false => plan(statement, state.clone()),
        };
        if is_everyday(state) {
            respell_write(&mut statement, to_plan).await?;
        }
        let to_plan = |statement| to_plan(statement).map_err(explain);
        if let Some(insert) = insert_by_name(&mut statement)
            && let Some(query) = insert.source.clone()
        {
            let query =
                to_plan(Statement::Statement(Box::new(ast::Statement::Query(query)))).await?;
            let names = Vec::from_iter(query.schema().fields().iter().map(|f| f.name().clone()));
            list_columns(insert, &names, state).await?;
        }
        let mut names_partition = false;
        if let Some(write) = innermost(&mut statement) {
            if let ast::Statement::Insert(insert) = write {
                names_partition = list_partition(insert, state).await?;
            }
            rewrite_write(write, state).await?;
        }
        let meanings = OpenMeanings::of(&statement);
        let aliased_rows = take_aliased_rows(&mut statement);
        let mut plan = to_plan(statement).await?;
        if let Some(rows) = aliased_rows {
            plan = delete_only(&to_plan(rows).await?, plan)?;
        }
        if names_partition {
            plan = with_named_partition(plan)?;
        }
        if let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = &mut plan {
            view.definition = Some(as_written.to_string());
        }
        meanings.settle(plan)
    }
}

async fn plan_one(
    mut statement: Statement,
    mut state: SessionState,
    variables: Option<&Arc<Variables>>,
) -> Result<LogicalPlan> {
    let is_strict = is_strict(&state);
    let settings = Arc::clone(state.config_options());
    if is_strict {
        correct_statement(&mut statement, &mut state)?;
    }
    let mut plan = match variables {
        Some(variables) => variables.plan(state, statement).await?,
        None => state.statement_to_plan(statement).await?,
    };
    if !is_strict {
        return Ok(plan);
    }
    if let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = &mut plan {
        correct_view(view, &settings)?;
    }
    count_copies(plan)
}
