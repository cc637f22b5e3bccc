//! An instant's date and time of day are those of the session's time zone. Without one, they are those of the
//! instant's own zone, which is UTC for `now()`, `TIMESTAMPTZ` and the result of `AT TIME ZONE`.
//!
//! DataFusion casts any instant to `TIMESTAMP` in UTC, and reads its fields in its own zone whatever the session's
//! is. And without a session's zone its `now()` has no zone either, so `AT TIME ZONE` shifts it the wrong way.

use std::mem::take;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, StringViewArray};
use datafusion::arrow::compute::cast as cast_array;
use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::functions::datetime::{timezone, to_local_time};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawScalarExpr};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, TryCast, Volatility, cast,
};

use super::comparison::{alternatives, compared};
use crate::sql::function::function;

pub(super) const UTC: &str = "UTC";

/// The functions that read an instant's date or time of day.
const READ_FIELDS: [&str; 5] = ["date_part", "date_trunc", "to_char", "to_date", "to_time"];

/// The type of a list's innermost items, or `data_type` itself.
fn innermost(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::List(item) => innermost(item.data_type()),
        other => other,
    }
}

fn zone_of(data_type: &DataType) -> Option<&str> {
    match innermost(data_type) {
        DataType::Timestamp(_, zone) => zone.as_deref(),
        _ => None,
    }
}

fn in_zone(data_type: &DataType, zone: &str) -> DataType {
    match data_type {
        DataType::Timestamp(unit, _) => DataType::Timestamp(*unit, Some(zone.into())),
        DataType::List(item) => {
            let moved = in_zone(item.data_type(), zone);
            DataType::List(Arc::new(item.as_ref().clone().with_data_type(moved)))
        }
        other => other.clone(),
    }
}

/// Corrects one part of an expression, whose types have been coerced. Its type stays the same.
pub(super) fn read_in_zone(
    mut expr: Expr,
    schema: &DFSchema,
    session: Option<&str>,
) -> Result<Transformed<Expr>> {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    let is_local = |t: &DataType| {
        (innermost(t).is_string() || innermost(t).is_temporal()) && zone_of(t).is_none()
    };
    let is_elsewhere =
        |t: &DataType| session.filter(|session| zone_of(t).is_some_and(|zone| zone != *session));
    let has_changed = match &mut expr {
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) => {
            let target = field.data_type().clone();
            if matches!(target, DataType::Timestamp(_, None))
                && is_outside_utc(&type_of(value), session)
            {
                return plan_err!(
                    "{value} is an instant among dates or local times. Cast them all to TIMESTAMPTZ, or to TIMESTAMP"
                );
            }
            if let Some(session) = is_elsewhere(&target).filter(|_| is_local(&type_of(value))) {
                *field = Arc::new(
                    field
                        .as_ref()
                        .clone()
                        .with_data_type(in_zone(&target, session)),
                );
                return Ok(Transformed::yes(cast(expr, target)));
            }
            is_local(&target) && to_session(value, schema, session)
        }
        // DataFusion takes whole seconds for a local time.
        Expr::ScalarFunction(call)
            if call.name() == "to_timestamp"
                && let [seconds] = &call.args[..]
                && type_of(seconds).is_integer() =>
        {
            let (seconds, own) = (cast(seconds.clone(), DataType::Int64), type_of(&expr));
            let instant = DataType::Timestamp(TimeUnit::Second, zone_of(&own).map(Into::into));
            return Ok(Transformed::yes(cast(cast(seconds, instant), own)));
        }
        _ if session.is_none() => false,
        Expr::WindowFunction(call) if matches!(call.fun.name(), "lag" | "lead") => {
            let [instant, _, default] = &mut call.params.args[..] else {
                return Ok(Transformed::no(expr));
            };
            let zone = is_elsewhere(&type_of(instant)).filter(|_| is_local(&type_of(default)));
            zone.map(|zone| *default = cast(take(default), in_zone(&type_of(instant), zone)))
                .is_some()
        }
        other => {
            let before = type_of(other);
            let instants = match other {
                Expr::ScalarFunction(call) if READ_FIELDS.contains(&call.name()) => {
                    Vec::from_iter(&mut call.args)
                }
                // A day is 23 or 25 hours long where the clocks change.
                Expr::BinaryExpr(both) if matches!(both.op, Operator::Plus | Operator::Minus) => {
                    vec![&mut *both.left, &mut *both.right]
                }
                _ => vec![],
            };
            let moved = instants
                .into_iter()
                .map(|instant| to_session(instant, schema, session));
            if moved.filter(|has_moved| *has_moved).count() > 0 {
                return expr.cast_to(&before, schema).map(Transformed::yes);
            }
            false
        }
    };
    Ok(Transformed::new_transformed(expr, has_changed))
}

fn is_outside_utc(data_type: &DataType, session: Option<&str>) -> bool {
    zone_of(data_type).is_some_and(|own| !matches!(session.unwrap_or(own), UTC | "+00:00"))
}

/// Gives an `instant` the session's zone, unless `from_unixtime` has just been told another. Tells whether it did.
fn to_session(instant: &mut Expr, schema: &DFSchema, session: Option<&str>) -> bool {
    let Some((session, own)) =
        session.and_then(|session| Some((session, instant.get_type(schema).ok()?)))
    else {
        return false;
    };
    let is_told = matches!(instant, Expr::ScalarFunction(call) if call.name() == "from_unixtime");
    let differs = !is_told && zone_of(&own).is_some_and(|zone| zone != session);
    if differs {
        *instant = cast(take(instant), in_zone(&own, session));
    }
    differs
}

/// A date that is compared with an instant becomes an instant. Coercion would make both of them local times. So does a
/// text in a call such as `nullif`, which coercion would read at once, in the instant's own zone.
pub(super) fn compare_as_instants(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let is_call = matches!(expr, Expr::ScalarFunction(_));
    let operands = if is_call {
        alternatives(&mut expr)
    } else {
        compared(&mut expr)
    };
    let types = Vec::from_iter(
        operands
            .iter()
            .map(|operand| operand.get_type(schema).unwrap_or(DataType::Null)),
    );
    let Some(zone) = types
        .iter()
        .filter(|own| own.is_temporal())
        .find_map(zone_of)
    else {
        return Transformed::no(expr);
    };
    // Microseconds reach `9999-12-31`.
    let instant = DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into()));
    let dates = operands.into_iter().zip(&types).filter(|(_, own)| {
        matches!(own, DataType::Date32 | DataType::Date64) || is_call && own.is_string()
    });
    let has_changed = dates
        .map(|(date, _)| *date = cast(take(date), instant.clone()))
        .count()
        > 0;
    Transformed::new_transformed(expr, has_changed)
}

/// Corrects a cast that a statement itself makes to a date or a local time, before coercion adds others.
pub(super) fn cast_to_local(
    mut expr: Expr,
    schema: &DFSchema,
    session: Option<&str>,
) -> Transformed<Expr> {
    let (Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })) =
        &mut expr
    else {
        return Transformed::no(expr);
    };
    let is_time = matches!(field.data_type(), DataType::Timestamp(_, None));
    let function = match value.get_type(schema) {
        Ok(own) if own.is_string() && (is_time || *field.data_type() == DataType::Date32) => {
            let constant = value
                .as_literal()
                .and_then(|text| text.try_as_str())
                .flatten();
            if constant.is_some_and(|text| local_part(text) == text) {
                return Transformed::no(expr);
            }
            Arc::clone(&WITHOUT_OFFSET)
        }
        Ok(own) if is_time && is_outside_utc(&own, session) => {
            to_session(value, schema, session);
            to_local_time()
        }
        _ => return Transformed::no(expr),
    };
    **value = function.call(vec![take(value)]);
    Transformed::yes(expr)
}

/// A text's date and time are those that it spells. Arrow's cast moves them to UTC by the text's offset.
pub(super) static WITHOUT_OFFSET: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    function(
        "without_offset",
        |_, _| DataType::Utf8View,
        |arguments| {
            let [texts] = take_function_args("without_offset", arguments)?;
            let texts = cast_array(texts, &DataType::Utf8View)?;
            let local = texts
                .as_string_view()
                .iter()
                .map(|text| text.map(local_part));
            Ok(Arc::new(StringViewArray::from_iter(local)))
        },
    )
});

/// `2024-03-10 23:30:00` for `2024-03-10 23:30:00-05:00`.
fn local_part(text: &str) -> &str {
    let is_time = |c: char| c.is_ascii_digit() || ":. ".contains(c);
    match text
        .split_once(':')
        .map(|(_, rest)| rest.trim_start_matches(is_time))
    {
        Some(offset) if offset.starts_with(['+', '-']) && offset[1..].chars().all(is_time) => {
            text[..text.len() - offset.len()].trim_end()
        }
        _ => text,
    }
}

/// Gives each instant that a statement makes a zone.
#[derive(Debug)]
pub(super) struct ZoneInstants;

impl ExprPlanner for ZoneInstants {
    fn plan_scalar(
        &self,
        call: RawScalarExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawScalarExpr>> {
        let is_instant = match (call.func.name(), &call.args[..]) {
            ("timezone", _) => return Ok(PlannerResult::Planned(at_time_zone(call.args))),
            ("now", []) => true,
            (name, [epoch]) if name == "from_unixtime" || name.starts_with("to_timestamp") => {
                epoch.get_type(schema).is_ok_and(|own| own.is_numeric())
            }
            _ => false,
        };
        if is_instant {
            let instant = call.func.call(call.args.clone());
            if let Ok(own @ DataType::Timestamp(_, None)) = instant.get_type(schema) {
                return Ok(PlannerResult::Planned(cast(instant, in_zone(&own, UTC))));
            }
        }
        Ok(PlannerResult::Original(call))
    }

    fn plan_at_time_zone(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        Ok(PlannerResult::Planned(at_time_zone(arguments)))
    }
}

fn at_time_zone(arguments: Vec<Expr>) -> Expr {
    ScalarUDF::from(InUtc(Signature::any(1, Volatility::Immutable)))
        .call(vec![timezone().call(arguments)])
}

/// An instant in UTC, or a local time as it is. It becomes a cast once it is known which of them it has.
#[derive(Debug, PartialEq, Eq, Hash)]
struct InUtc(Signature);

impl ScalarUDFImpl for InUtc {
    fn name(&self) -> &str {
        "in_utc"
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let [time] = take_function_args(self.name(), arguments)?;
        Ok(time.schema_name().to_string())
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let [own] = take_function_args(self.name(), types)?;
        Ok(zone_of(own).map_or(own.clone(), |_| in_zone(own, UTC)))
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let [time] = take_function_args(self.name(), args.arg_fields)?;
        let own = self.return_type(std::slice::from_ref(time.data_type()))?;
        Ok(Arc::new(time.as_ref().clone().with_data_type(own)))
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        let [time] = take_function_args(self.name(), arguments)?;
        let target = self.return_type(&[context.get_data_type(&time)?])?;
        Ok(ExprSimplifyResult::Simplified(
            time.cast_to(&target, context.schema())?,
        ))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [time] = take_function_args(self.name(), &args.args)?;
        time.cast_to(args.return_type(), None)
    }
}
