//! Installs the workarounds that change what SQL means, which a caller must ask for.

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

use super::column_copies::COMPUTED_HERE;
use super::constants::TO_DECIMAL;
use super::date_plus_time::KeepTimeOfDay;
use super::decimal_overflow::CHECKED_DIGITS;
use super::far_times::TRY_TIME;
use super::float_keys::{FLOAT_KEY, UNSIGNED_NAN};
use super::floats::NULL_IF_SAME_FLOAT;
use super::frames::OVER_FRAMES;
use super::integer_overflow::FUNCTIONS;
use super::intervals::{IN_DAYS, LENGTH, NULL_IF_AS_LONG, TAGGED};
use super::list_order::COMPARE_NESTED;
use super::percentiles::PercentileOfFloats;
use super::relations::CorrectRelations;
use super::string_agg_order::SelfSortingStringAgg;
use super::substring::FROM_EITHER_END;
use super::sum_overflow::checked_sum;
use super::times_of_day::CompareTimesOfDay;
use super::typed::{CorrectBeforeCoercion, CorrectTypedPlan};
use super::zones::{WITHOUT_OFFSET, ZoneInstants};
use crate::write::STORED_EXACTLY;

/// Marks a session that has them.
#[derive(Debug)]
struct StrictSql;

pub(crate) fn install_strict_sql(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let config = builder.config().get_or_insert_default();
    if config.get_extension::<StrictSql>().is_some() {
        return builder;
    }
    config.set_extension(Arc::new(StrictSql));
    // A `LIMIT` over an ordered CTE takes its first rows. A sort that nothing needs is still dropped later.
    config
        .options_mut()
        .sql_parser
        .enable_subquery_sort_elimination = false;
    let functions = [
        &TRY_TIME,
        &CHECKED_DIGITS,
        &TO_DECIMAL,
        &LENGTH,
        &IN_DAYS,
        &COMPUTED_HERE,
        &TAGGED,
        &NULL_IF_AS_LONG,
        &WITHOUT_OFFSET,
        &FROM_EITHER_END,
        &UNSIGNED_NAN,
        &FLOAT_KEY,
        &NULL_IF_SAME_FLOAT,
        &COMPARE_NESTED,
        &STORED_EXACTLY,
    ]
    .map(|function| &**function);
    builder
        .scalar_functions()
        .get_or_insert_default()
        .extend(FUNCTIONS.iter().chain(functions).cloned());
    builder
        .aggregate_functions()
        .get_or_insert_default()
        .extend(OVER_FRAMES.iter().cloned().chain([
            checked_sum(),
            Arc::new(SelfSortingStringAgg::default().into()),
            Arc::new(PercentileOfFloats::default().into()),
        ]));
    builder.expr_planners().get_or_insert_default().splice(
        0..0,
        [
            Arc::new(KeepTimeOfDay) as _,
            Arc::new(ZoneInstants) as _,
            Arc::new(CompareTimesOfDay) as _,
        ],
    );
    builder
        .relation_planners()
        .get_or_insert_default()
        .insert(0, Arc::new(CorrectRelations));
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    let coercion = rules
        .iter()
        .position(|rule| rule.name() == TypeCoercion::new().name());
    rules.insert(coercion.unwrap_or(0), Arc::new(CorrectBeforeCoercion));
    builder.with_analyzer_rule(Arc::new(CorrectTypedPlan))
}

pub(in crate::sql) fn is_strict(state: &SessionState) -> bool {
    state.config().get_extension::<StrictSql>().is_some()
}
