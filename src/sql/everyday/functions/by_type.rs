//! The functions whose meaning depends on an argument's type. Each becomes an expression as it is planned.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err, plan_err};
use datafusion::functions::datetime::expr_fn::date_bin;
use datafusion::functions::string::expr_fn::replace;
use datafusion::functions_nested::expr_fn as lists;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawScalarExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, cast, lit, when};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use datafusion_spark::function::string::format_string;

use super::dates::{SCALED_INTERVAL, UNITS_BETWEEN, length_of};
use crate::sql::function::function;

const LOCAL_TIME: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// These names exist only to be planned.
pub(super) fn functions() -> Vec<Arc<ScalarUDF>> {
    let names = [
        "add_span",
        "add_units",
        "count_units",
        "epoch_ms",
        "epoch_us",
        "len",
        "printed",
        "sequence",
        "time_bucket",
        "whole_quotient",
    ];
    Vec::from(names.map(|name| {
        function(
            name,
            |own, _| own.clone(),
            |_| internal_err!("The function was not planned"),
        )
    }))
}

#[derive(Debug)]
pub(in crate::sql::everyday) struct ByType;

impl ExprPlanner for ByType {
    /// `n * INTERVAL '1 day'`.
    fn plan_binary_op(
        &self,
        both: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_span = |side: &Expr| {
            matches!(
                side.as_literal(),
                Some(ScalarValue::IntervalMonthDayNano(_))
            )
        };
        for (span, count) in [(&both.left, &both.right), (&both.right, &both.left)] {
            if both.op == BinaryOperator::Multiply
                && is_span(span)
                && count.get_type(schema)?.is_integer()
            {
                return Ok(PlannerResult::Planned(
                    SCALED_INTERVAL.call(vec![span.clone(), count.clone()]),
                ));
            }
        }
        Ok(PlannerResult::Original(both))
    }

    fn plan_scalar(
        &self,
        call: RawScalarExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawScalarExpr>> {
        let name = call.func.name();
        let planned = match name {
            "character_length" | "concat" | "concat_ws" | "contains" | "map_extract"
            | "reverse" => for_lists(name, &call.args, schema),
            "coalesce" | "nvl" => {
                among_times(&call.args, schema).map(|values| call.func.call(values))
            }
            "format_string" => Some(call.func.call(printable(&call.args, schema)?)),
            "add_span" | "add_units" | "count_units" | "epoch_ms" | "epoch_us" | "len"
            | "printed" | "sequence" | "time_bucket" | "whole_quotient" => {
                Some(by_type(name, &call.args, schema)?)
            }
            _ => None,
        };
        Ok(planned.map_or(PlannerResult::Original(call), PlannerResult::Planned))
    }
}

/// DataFusion's functions of text would take a list for its printed form.
fn for_lists(name: &str, arguments: &[Expr], schema: &DFSchema) -> Option<Expr> {
    let is_list = |value: &Expr| value.get_type(schema).is_ok_and(|own| own.is_list());
    let list = arguments
        .get(usize::from(name == "concat_ws"))
        .filter(|value| is_list(value))?
        .clone();
    Some(match (name, arguments) {
        ("character_length", [_]) => lists::array_length(list),
        ("concat", _) if arguments.iter().all(is_list) => lists::array_concat(arguments.to_vec()),
        ("concat_ws", [separator, _]) => lists::array_to_string(list, separator.clone()),
        ("contains", [_, item]) => lists::array_has(list, item.clone()),
        ("map_extract", [_, place]) => lists::array_element(list, place.clone()),
        ("reverse", [_]) => lists::array_reverse(list),
        _ => return None,
    })
}

/// The `values` of `coalesce(day, '2000-01-01')`, each text as a date or a time.
fn among_times(values: &[Expr], schema: &DFSchema) -> Option<Vec<Expr>> {
    let is_text = |value: &Expr| {
        value
            .as_literal()
            .is_some_and(|value| value.try_as_str().is_some())
    };
    let time = values
        .iter()
        .filter_map(|value| value.get_type(schema).ok())
        .find(DataType::is_temporal)?;
    let converted = |value: &Expr| {
        if is_text(value) {
            cast(value.clone(), time.clone())
        } else {
            value.clone()
        }
    };
    values
        .iter()
        .any(is_text)
        .then(|| values.iter().map(converted).collect())
}

/// The `arguments` of `format_string`, which would print a date as its number unless the template has `%t`.
fn printable(arguments: &[Expr], schema: &DFSchema) -> Result<Vec<Expr>> {
    let template = arguments
        .first()
        .and_then(|template| template.as_literal()?.try_as_str()?);
    let is_kept = template.is_some_and(|template| template.to_lowercase().contains("%t"));
    let as_text = |value: &Expr| {
        Ok(match value.get_type(schema)?.is_temporal() && !is_kept {
            true => replace(cast(value.clone(), DataType::Utf8), lit("T"), lit(" ")),
            false => value.clone(),
        })
    };
    arguments.iter().map(as_text).collect()
}

fn by_type(name: &str, arguments: &[Expr], schema: &DFSchema) -> Result<Expr> {
    use DataType::{Date32, Date64, Int64, Timestamp};
    let types = arguments
        .iter()
        .map(|value| value.get_type(schema))
        .collect::<Result<Vec<_>>>()?;
    let unit = || {
        length_of(
            arguments[0]
                .as_literal()
                .and_then(|unit| unit.try_as_str()?)
                .unwrap_or_default(),
        )
    };
    let (a, b) = (
        arguments.first().cloned().unwrap_or_default(),
        arguments.get(1).cloned().unwrap_or_default(),
    );
    let epoch_unit = if name == "epoch_ms" {
        TimeUnit::Millisecond
    } else {
        TimeUnit::Microsecond
    };
    Ok(match (name, &types[..]) {
        ("add_span", [_, days]) if days.is_integer() => cast(a, Date32) + b,
        ("add_span", [own, _]) => plus(a, own, b),
        ("add_units", [_, count, own]) if count.is_integer() || count.is_null() => {
            let (unit, time) = (unit()?, arguments[2].clone());
            let span =
                SCALED_INTERVAL.call(vec![lit(ScalarValue::IntervalMonthDayNano(Some(unit))), b]);
            let sum = plus(time, own, span);
            if matches!(own, Date32 | Date64) && unit.nanoseconds == 0 {
                cast(sum, Date32)
            } else {
                sum
            }
        }
        ("add_units", [..]) => {
            return plan_err!("Only a whole number of units can be added to a time");
        }
        ("count_units", [_, start, end, _]) => {
            // Hours are counted between instants, and days on the calendar.
            let zone = [start, end].into_iter().find_map(|own| match own {
                Timestamp(_, zone) => zone.clone(),
                _ => None,
            });
            let is_short = unit()?.nanoseconds > 0;
            let time = |value: &Expr| {
                cast(
                    value.clone(),
                    Timestamp(TimeUnit::Microsecond, zone.clone().filter(|_| is_short)),
                )
            };
            UNITS_BETWEEN.call(vec![a, time(&b), time(&arguments[2]), arguments[3].clone()])
        }
        ("epoch_ms", [own]) if own.is_integer() => {
            cast(cast(a, Int64), Timestamp(epoch_unit, None))
        }
        ("epoch_ms" | "epoch_us", [Timestamp(_, zone)]) => {
            cast(cast(a, Timestamp(epoch_unit, zone.clone())), Int64)
        }
        ("epoch_ms" | "epoch_us", [own]) if !own.is_numeric() => {
            cast(cast(a, Timestamp(epoch_unit, None)), Int64)
        }
        ("len", [own]) if own.is_list() => cast(lists::array_length(a), Int64),
        ("len", [DataType::Map(..)]) => cast(lists::cardinality(a), Int64),
        ("len", [own]) if !own.is_nested() => {
            datafusion::functions::unicode::expr_fn::character_length(a)
        }
        ("printed", [_, ..]) if types.iter().any(DataType::is_null) => lit(ScalarValue::Utf8(None)),
        ("printed", [_, ..]) => {
            let known = arguments.iter().map(|value| value.clone().is_not_null());
            when(
                known.fold(lit(true), Expr::and),
                format_string().call(printable(arguments, schema)?),
            )
            .end()?
        }
        ("sequence", [_, _, _]) => lists::gen_series(a, b, arguments[2].clone()),
        ("sequence", [own, _]) => {
            let step = |count| match own.is_temporal() {
                true => lit(ScalarValue::new_interval_mdn(0, count, 0)),
                false => lit(i64::from(count)),
            };
            lists::gen_series(
                a.clone(),
                b.clone(),
                when(a.gt(b), step(-1)).otherwise(step(1))?,
            )
        }
        ("time_bucket", [_, own])
            if let Some(ScalarValue::IntervalMonthDayNano(Some(width))) = a.as_literal() =>
        {
            // Weeks begin on a Monday.
            let origin = lit(if width.months > 0 {
                "2000-01-01"
            } else {
                "2000-01-03"
            });
            let start = date_bin(a.clone(), cast(b, LOCAL_TIME), cast(origin, LOCAL_TIME));
            if *own == Date32 {
                cast(start, Date32)
            } else {
                cast(start, LOCAL_TIME)
            }
        }
        ("whole_quotient", [x, y])
            if [x, y].iter().all(|own| own.is_integer() || own.is_null()) =>
        {
            a / b
        }
        ("whole_quotient", [..]) => {
            return plan_err!(
                "Engines disagree on // and DIV of fractions. Write a / b, or trunc(a / b)"
            );
        }
        _ => {
            return plan_err!(
                "{name}() does not take ({})",
                Vec::from_iter(types.iter().map(DataType::to_string)).join(", ")
            );
        }
    })
}

/// A date stays one only if the `span` is a constant of whole days.
fn plus(time: Expr, own: &DataType, span: Expr) -> Expr {
    let constant = match &span {
        Expr::Negative(inner) => inner.as_literal(),
        other => other.as_literal(),
    };
    match (own, constant) {
        (
            DataType::Date32,
            Some(ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano {
                nanoseconds: 0,
                ..
            }))),
        )
        | (DataType::Timestamp(..), _) => time + span,
        _ => cast(time, LOCAL_TIME) + span,
    }
}
