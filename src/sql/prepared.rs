//! `PREPARE` and `EXECUTE`.
//!
//! DataFusion optimizes a prepared plan before its types are known, and so before any correction has seen it. Here only
//! the statement is kept, and each `EXECUTE` plans it with its values, over the tables that its names then stand for.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{ParamValues, Result, ScalarValue, exec_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Execute, LogicalPlanBuilder, Prepare, cast};
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::plan::BoundStatement;
use super::rewrite::Variables;
use datafusion::common::internal_err;
use parking_lot::Mutex;
use std::collections::hash_map::{Entry, HashMap};

/// A session's prepared statements, by name.
#[derive(Debug, Default)]
pub(crate) struct PreparedStatements(Mutex<HashMap<String, Prepared>>);

#[derive(Debug, Clone)]
pub(super) struct Prepared {
    pub(super) statement: Statement,
    /// The values that it was given when it was prepared.
    pub(super) variables: Option<Arc<Variables>>,
    /// The declared types of its parameters.
    types: Vec<FieldRef>,
}

impl PreparedStatements {
    pub(super) fn of(state: &SessionState) -> Arc<Self> {
        state.config().get_extension().unwrap_or_default()
    }

    pub(super) fn add(&self, plan: &Prepare, written: BoundStatement) -> Result<()> {
        let Statement::Statement(outer) = written.statement else {
            return internal_err!("PREPARE has no statement");
        };
        let ast::Statement::Prepare {
            statement,
            data_types,
            ..
        } = *outer
        else {
            return internal_err!("PREPARE has no statement");
        };
        let prepared = Prepared {
            statement: Statement::Statement(statement),
            variables: written.variables,
            // The plan has guesses for the others, and with those `x = $1` would cut 1.5 to 1.
            types: plan.fields.iter().take(data_types.len()).cloned().collect(),
        };
        match self.0.lock().entry(plan.name.clone()) {
            Entry::Vacant(free) => _ = free.insert(prepared),
            Entry::Occupied(_) => {
                return exec_err!("Prepared statement '{}' already exists", plan.name);
            }
        }
        Ok(())
    }

    /// Tells whether there was such a statement.
    pub(super) fn remove(&self, name: &str) -> bool {
        self.0.lock().remove(name).is_some()
    }

    /// The statement that `call` asks for, with all its values. `None` if it was not prepared here.
    pub(super) async fn bind(
        &self,
        call: &Execute,
        state: &SessionState,
    ) -> Result<Option<Prepared>> {
        let Some(mut prepared) = self.0.lock().get(&call.name).cloned() else {
            return Ok(None);
        };
        let values = values_of(call, &prepared.types, state).await?;
        let variables = Variables::introduce(&mut prepared.statement, &values)?;
        prepared.variables = Some(Arc::new(variables.with(prepared.variables.as_deref())));
        Ok(Some(prepared))
    }
}

async fn values_of(
    call: &Execute,
    types: &[FieldRef],
    state: &SessionState,
) -> Result<ParamValues> {
    let Execute { name, parameters } = call;
    if !types.is_empty() && types.len() != parameters.len() {
        return exec_err!(
            "Prepared statement '{name}' expects {} parameters, but {} provided",
            types.len(),
            parameters.len()
        );
    }
    let values = parameters
        .iter()
        .cloned()
        .enumerate()
        .map(|(place, value)| {
            let value = match types.get(place) {
                Some(declared) => cast(value, declared.data_type().clone()),
                None => value,
            };
            value.alias(place.to_string())
        });
    let row = LogicalPlanBuilder::empty(true).project(values)?.build()?;
    let batches = DataFrame::new(state.clone(), row).collect().await?;
    let columns = batches
        .iter()
        .filter(|batch| batch.num_rows() > 0)
        .flat_map(|row| row.columns());
    let values = columns.map(|value| ScalarValue::try_from_array(value, 0));
    Ok(values.collect::<Result<Vec<_>>>()?.into())
}
