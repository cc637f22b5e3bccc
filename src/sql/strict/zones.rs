//! An instant's date and time of day are those of the session's time zone. Without one, they are those of the
//! instant's own zone, which is UTC for `now()`, `TIMESTAMPTZ` and the result of `AT TIME ZONE`.
//!
//! DataFusion casts any instant to `TIMESTAMP` in UTC, and reads its fields in its own zone whatever the session's
//! is. And without a session's zone its `now()` has no zone either, so `AT TIME ZONE` shifts it the wrong way.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::datetime::{timezone, to_local_time};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawScalarExpr};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, cast, try_cast,
};

pub(super) const UTC: &str = "UTC";

/// The functions that read an instant's date or time of day.
const READ_FIELDS: [&str; 5] = ["date_part", "date_trunc", "to_char", "to_date", "to_time"];

fn zone_of(data_type: &DataType) -> Option<&str> {
    match data_type {
        DataType::Timestamp(_, zone) => zone.as_deref(),
        _ => None,
    }
}

fn in_zone(data_type: &DataType, zone: &str) -> DataType {
    match data_type {
        DataType::Timestamp(unit, _) => DataType::Timestamp(*unit, Some(zone.into())),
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
    // Gives an instant the session's zone, unless `from_unixtime` has just been told another.
    let to_session = |instant: &mut Expr| {
        let Some(session) = session else {
            return false;
        };
        let own = type_of(instant);
        let is_told =
            matches!(instant, Expr::ScalarFunction(call) if call.name() == "from_unixtime");
        let differs = !is_told && zone_of(&own).is_some_and(|zone| zone != session);
        if differs {
            *instant = cast(take(instant), in_zone(&own, session));
        }
        differs
    };
    let is_local = |t: &DataType| t.is_string() || t.is_temporal() && zone_of(t).is_none();
    let (value, target) = match &mut expr {
        Expr::Cast(cast) => (&mut *cast.expr, cast.field.data_type()),
        Expr::TryCast(cast) => (&mut *cast.expr, cast.field.data_type()),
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
        _ if session.is_none() => return Ok(Transformed::no(expr)),
        other => {
            let before = other.clone();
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
            return Ok(
                match instants
                    .into_iter()
                    .map(to_session)
                    .filter(|differs| *differs)
                    .count()
                {
                    0 => Transformed::no(expr),
                    _ => Transformed::yes(expr.cast_to(&type_of(&before), schema)?),
                },
            );
        }
    };
    let mut has_changed = is_local(target) && to_session(value);
    if matches!(target, DataType::Timestamp(_, None))
        && zone_of(&type_of(value)).is_some_and(|zone| !matches!(zone, UTC | "+00:00"))
    {
        (*value, has_changed) = (to_local_time().call(vec![take(value)]), true);
    } else if let Some(session) =
        session.filter(|session| zone_of(target).is_some_and(|zone| zone != *session))
        && is_local(&type_of(value))
    {
        let local = in_zone(target, session);
        return Ok(Transformed::yes(match expr {
            Expr::TryCast(to) => cast(try_cast(*to.expr, local), to.field.data_type().clone()),
            Expr::Cast(to) => cast(cast(*to.expr, local), to.field.data_type().clone()),
            other => other,
        }));
    }
    Ok(Transformed::new_transformed(expr, has_changed))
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
