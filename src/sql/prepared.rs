//! `PREPARE` and `EXECUTE`.
//!
//! DataFusion optimizes a prepared plan before its types are known, and so before any correction has seen it. Here only
//! the statement is kept, and each `EXECUTE` plans it with its values.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{ParamValues, Result, ScalarValue, exec_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Execute, LogicalPlan, LogicalPlanBuilder, Prepare, cast};
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::definitions::{Definitions, over_successors, plan_again};
use super::plan::BoundStatement;
use super::rewrite::Variables;

impl Definitions {
    pub(super) fn prepare(&self, plan: &Prepare, mut definition: BoundStatement) -> Result<()> {
        if let Statement::Statement(outer) = &definition.statement
            && let ast::Statement::Prepare { statement, .. } = &**outer
        {
            definition.statement = Statement::Statement(statement.clone());
        }
        let mut known = self.prepared.lock();
        if known.contains_key(&plan.name) {
            return exec_err!("Prepared statement '{}' already exists", plan.name);
        }
        known.insert(plan.name.clone(), (definition, plan.fields.clone()));
        Ok(())
    }

    /// Tells whether there was such a statement.
    pub(super) fn deallocate(&self, name: &str) -> bool {
        self.prepared.lock().remove(name).is_some()
    }

    /// The plan that `call` asks for. `None` if its statement was not prepared here.
    pub(super) async fn plan_prepared(
        &self,
        call: &Execute,
        state: &SessionState,
    ) -> Result<Option<LogicalPlan>> {
        let Some((mut definition, types)) = self.prepared.lock().get(&call.name).cloned() else {
            return Ok(None);
        };
        if let Some(renewed) = over_successors(&definition, state).await? {
            definition = renewed;
            self.prepared
                .lock()
                .insert(call.name.clone(), (definition.clone(), types.clone()));
        }
        let values = values_of(call, &types, state).await?;
        let variables = Variables::introduce(&mut definition.statement, &values)?;
        definition.variables = Some(Arc::new(variables.with(definition.variables.as_deref())));
        plan_again(definition, state).await.map(Some)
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
