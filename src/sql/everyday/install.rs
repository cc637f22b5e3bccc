//! Gives a session everyday SQL.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::AnalyzerRule;

use super::functions::{ByType, scalar_functions};
use super::session::EverydaySql;
use super::subqueries::{JoinSubqueries, ONLY_ROW};
use crate::dml::PlanStatements;

pub(crate) fn install_everyday_sql(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let config = builder.config().get_or_insert_default();
    if config.get_extension::<EverydaySql>().is_some() {
        return builder;
    }
    config.set_extension(Arc::new(EverydaySql));
    let functions = builder.scalar_functions().get_or_insert_default();
    // A function that the session has already comes later, and so keeps its name.
    functions.splice(0..0, scalar_functions().chain([Arc::clone(&ONLY_ROW)]));
    builder
        .expr_planners()
        .get_or_insert_default()
        .insert(0, Arc::new(ByType));
    // A write is a query by then.
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    let writes = rules
        .iter()
        .position(|rule| rule.name() == PlanStatements.name());
    rules.insert(writes.map_or(0, |at| at + 1), Arc::new(JoinSubqueries));
    builder
}
