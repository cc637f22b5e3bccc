//! Plans a statement with other engines' functions and tables, and once more if a name is not found.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;

use super::alike_names::{check_names, may_read_the_wrong_scope};
use super::functions::write_out_functions;
use super::names::Spellings;
use super::relations::{Relations, each_select_as_subquery};
use super::shadows::any_may_shadow;
use crate::plan::Provider;
use crate::sql::rewrite::Variables;

/// A statement that DataFusion can `plan` as it stands keeps that meaning.
pub(in crate::sql) async fn plan_everyday<F: Future<Output = Result<LogicalPlan>>>(
    mut statement: Statement,
    state: &SessionState,
    (tables, variables): (&[Provider], Option<&Variables>),
    is_write: bool,
    plan: impl Fn(Statement, SessionState) -> F,
) -> Result<LogicalPlan> {
    write_out_functions(&mut statement, state, variables)?;
    let with_relations = |spellings| {
        let mut state = state.clone();
        state
            .register_relation_planner(Arc::new(Relations::new(spellings)))
            .map(|()| state)
    };
    if !any_may_shadow(&statement)
        && let Ok(plan) = plan(statement.clone(), with_relations(None)?).await
        && !may_read_the_wrong_scope(&plan)?
    {
        return check_names(&plan).map(|()| plan);
    }
    let spellings = Spellings::of(&statement, tables, is_write);
    each_select_as_subquery(&mut statement);
    let mut state = with_relations(Some(spellings))?;
    // More errors then know their place.
    state.config_mut().options_mut().sql_parser.collect_spans = true;
    let plan = plan(statement, state).await?;
    check_names(&plan).map(|()| plan)
}
