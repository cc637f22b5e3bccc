//! Installs the workarounds that change what SQL means, which a caller must ask for.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;

use super::date_plus_time::KeepTimeOfDay;
use super::decimal_overflow::CHECKED_DIGITS;
use super::decimal_percentile::PercentileOfFloats;
use super::ignored_clauses::RefuseIgnoredClauses;
use super::integer_overflow::{CheckArithmetic, FUNCTIONS};
use super::set_operation_counts::count_copies;
use super::sum_overflow::checked_sum;

/// Marks a session that has them.
#[derive(Debug)]
struct StrictSql;

pub(crate) fn install_strict_sql(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let config = builder.config().get_or_insert_default();
    if config.get_extension::<StrictSql>().is_some() {
        return builder;
    }
    config.set_extension(Arc::new(StrictSql));
    builder
        .scalar_functions()
        .get_or_insert_default()
        .extend(FUNCTIONS.iter().chain([&*CHECKED_DIGITS]).cloned());
    builder
        .aggregate_functions()
        .get_or_insert_default()
        .extend([
            checked_sum(),
            Arc::new(PercentileOfFloats::default().into()),
        ]);
    builder
        .expr_planners()
        .get_or_insert_default()
        .push(Arc::new(KeepTimeOfDay));
    builder
        .relation_planners()
        .get_or_insert_default()
        .push(Arc::new(RefuseIgnoredClauses));
    builder.with_analyzer_rule(Arc::new(CheckArithmetic))
}

/// Corrects a `plan` that has just been made from SQL, if the session is strict.
pub(crate) fn with_strict_set_operations(
    plan: LogicalPlan,
    state: &SessionState,
) -> Result<LogicalPlan> {
    match state.config().get_extension::<StrictSql>() {
        Some(_) => count_copies(plan),
        None => Ok(plan),
    }
}
