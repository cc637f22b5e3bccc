//! Makes the logical plan of a statement whose tables are open.

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::rewrite::{Variables, insert_by_name, list_columns};
use super::sampled_tables::{has_partial_star, taking_every_column, with_sampling_advice};
use super::strict::with_strict_set_operations;
use crate::error::{ErrorKind, missing_table};
use crate::plan::Provider;

/// A rewritten statement, with its parameters and the table that each of its names stands for.
#[derive(Debug, Clone)]
pub(super) struct BoundStatement {
    pub(super) statement: Statement,
    pub(super) variables: Option<Arc<Variables>>,
    pub(super) tables: Vec<(TableReference, Provider)>,
}

impl BoundStatement {
    /// The catalog of `state` must have the statement's tables.
    pub(super) async fn plan(self, state: &SessionState) -> Result<LogicalPlan> {
        let Self {
            mut statement,
            variables,
            tables,
        } = self;
        let tables = Vec::from_iter(tables.into_iter().map(|(_, table)| table));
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
            let query =
                to_plan(Statement::Statement(Box::new(ast::Statement::Query(query)))).await?;
            let names = Vec::from_iter(query.schema().fields().iter().map(|f| f.name().clone()));
            list_columns(insert, &names, state).await?;
        }
        let has_partial_star = has_partial_star(&statement);
        let plan = with_strict_set_operations(to_plan(statement).await?, state)?;
        match has_partial_star {
            true => taking_every_column(plan),
            false => Ok(plan),
        }
    }
}
