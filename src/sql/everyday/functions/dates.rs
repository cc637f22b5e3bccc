//! The functions of dates and times that are no line of SQL.

use std::sync::{Arc, LazyLock};

use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{DateTime, Datelike, Months, NaiveDateTime};
use datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray, TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use datafusion::logical_expr::ScalarUDF;

use crate::sql::function::{cast_to, function, nullable, texts};

const DAY: i64 = 86_400_000_000;

pub(super) static SCALED_INTERVAL: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| function("scaled_interval", |own, _| own.clone(), scale));

pub(super) static UNITS_BETWEEN: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| function("units_between", |_, _| DataType::Int64, count));

pub(super) fn functions() -> Vec<Arc<ScalarUDF>> {
    let time = |_: &_, _: &_| DataType::Timestamp(TimeUnit::Microsecond, None);
    vec![
        Arc::clone(&SCALED_INTERVAL),
        Arc::clone(&UNITS_BETWEEN),
        function("parse_time", time, |arguments| {
            parse_times(arguments, false)
        }),
        nullable("try_parse_time", time, |arguments| {
            parse_times(arguments, true)
        }),
    ]
}

pub(super) fn length_of(unit: &str) -> Result<IntervalMonthDayNano> {
    let (months, days, microseconds) = match unit {
        "year" => (12, 0, 0),
        "quarter" => (3, 0, 0),
        "month" => (1, 0, 0),
        "week" => (0, 7, 0),
        "day" => (0, 1, 0),
        "hour" => (0, 0, 3_600_000_000),
        "minute" => (0, 0, 60_000_000),
        "second" => (0, 0, 1_000_000),
        "millisecond" => (0, 0, 1_000),
        "microsecond" => (0, 0, 1),
        _ => return plan_err!("'{unit}' is no unit of time"),
    };
    Ok(IntervalMonthDayNano::new(
        months,
        days,
        microseconds * 1_000,
    ))
}

fn scale(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [spans, counts] = take_function_args("scaled_interval", arguments)?;
    let (Some(spans), counts) = (
        spans.as_primitive_opt::<IntervalMonthDayNanoType>(),
        cast_to(counts, &DataType::Int64)?,
    ) else {
        return exec_err!("Only an interval can be scaled");
    };
    let scaled = |span: IntervalMonthDayNano, count: i64| {
        let part = |part: i32| i32::try_from(i64::from(part).checked_mul(count)?).ok();
        Some(IntervalMonthDayNano::new(
            part(span.months)?,
            part(span.days)?,
            span.nanoseconds.checked_mul(count)?,
        ))
    };
    let rows = spans
        .iter()
        .zip(counts.as_primitive::<Int64Type>())
        .map(|(span, count)| {
            let product = |(span, count)| {
                scaled(span, count)
                    .ok_or_else(|| exec_datafusion_err!("An interval times {count} overflows"))
            };
            span.zip(count).map(product).transpose()
        });
    Ok(Arc::new(
        rows.collect::<Result<IntervalMonthDayNanoArray>>()?,
    ))
}

/// The last argument is `'whole'` for the units that have passed. With `'agreed'`, that must also be the number of
/// boundaries that are crossed: from 23:00 to 01:00 no day passes, and one boundary is crossed.
fn count(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [units, starts, ends, ways] = take_function_args("units_between", arguments)?;
    let (units, ways) = (
        texts(&units.slice(0, units.len().min(1)))?,
        texts(&ways.slice(0, ways.len().min(1)))?,
    );
    let (unit, way) = (
        units.iter().flatten().next().unwrap_or("day"),
        ways.iter().flatten().next(),
    );
    let (length, starts, ends) = (
        length_of(unit)?,
        cast_to(starts, &DataType::Int64)?,
        cast_to(ends, &DataType::Int64)?,
    );
    let one = |(start, end): (i64, i64)| match counts(length, start, end) {
        Some((whole, crossed)) if whole == crossed || way == Some("whole") => Ok(whole),
        Some((whole, crossed)) => exec_err!(
            "date_diff is {crossed} here in DuckDB, and {whole} in Athena and Spark. For the whole units that have passed, write \
             timestampdiff('{unit}', a, b). For the boundaries that are crossed, write \
             date_diff('{unit}', date_trunc('{unit}', a), date_trunc('{unit}', b))"
        ),
        None => exec_err!("A time is too far from today to count {unit}s"),
    };
    let rows = starts
        .as_primitive::<Int64Type>()
        .iter()
        .zip(ends.as_primitive::<Int64Type>());
    Ok(Arc::new(
        rows.map(|(start, end)| start.zip(end).map(one).transpose())
            .collect::<Result<Int64Array>>()?,
    ))
}

/// The whole units and the boundaries between two times, in microseconds.
fn counts(unit: IntervalMonthDayNano, start: i64, end: i64) -> Option<(i64, i64)> {
    if start > end {
        return counts(unit, end, start).map(|(whole, crossed)| (-whole, -crossed));
    }
    if unit.months == 0 {
        let length = i64::from(unit.days) * DAY + unit.nanoseconds / 1_000;
        // DuckDB counts weeks as seven days, from whichever day.
        let step = length.min(DAY);
        let crossed = (end.div_euclid(step) - start.div_euclid(step)) / (length / step);
        return Some((end.checked_sub(start)? / length, crossed));
    }
    let (start, end) = (
        DateTime::from_timestamp_micros(start)?,
        DateTime::from_timestamp_micros(end)?,
    );
    let [first, last] =
        [start, end].map(|time| i64::from(time.year()) * 12 + i64::from(time.month0()));
    let is_short = start.checked_add_months(Months::new((last - first).try_into().ok()?))? > end;
    let months = i64::from(unit.months);
    Some((
        (last - first - i64::from(is_short)) / months,
        last.div_euclid(months) - first.div_euclid(months),
    ))
}

fn parse_times(arguments: &[ArrayRef], may_fail: bool) -> Result<ArrayRef> {
    let [values, formats] = take_function_args("parse_time", arguments)?;
    let (values, formats) = (texts(values)?, texts(formats)?);
    let one = |(value, format)| match parse_time(value, format) {
        None if !may_fail => exec_err!(
            "'{value}' is no time of the format '{format}'. For NULL instead, use try_strptime"
        ),
        time => Ok(time.map(|time| time.and_utc().timestamp_micros())),
    };
    let rows = values
        .iter()
        .zip(&formats)
        .map(|(value, format)| value.zip(format).map_or(Ok(None), one));
    Ok(Arc::new(
        rows.collect::<Result<TimestampMicrosecondArray>>()?,
    ))
}

/// A month or a day that the format lacks is the first, and a time with an offset is given in UTC.
fn parse_time(value: &str, format: &str) -> Option<NaiveDateTime> {
    let mut fields = Parsed::new();
    // After a point, a fraction may have any number of digits.
    let format = ["%3f", "%6f", "%9f"]
        .iter()
        .fold(format.to_owned(), |format, fraction| {
            format.replace(&format!(".{fraction}"), "%.f")
        });
    parse(&mut fields, value.trim(), StrftimeItems::new(&format)).ok()?;
    // A field that is known already refuses its default.
    if fields.to_naive_date().is_err()
        && fields.ordinal().is_none()
        && fields
            .isoweek()
            .or(fields.week_from_mon())
            .or(fields.week_from_sun())
            .is_none()
    {
        let _ = (fields.set_month(1), fields.set_day(1));
    }
    let _ = (
        fields.set_ampm(false),
        fields.set_hour12(12),
        fields.set_minute(0),
    );
    let local = fields
        .to_naive_date()
        .ok()?
        .and_time(fields.to_naive_time().ok()?);
    local.checked_sub_signed(chrono::TimeDelta::seconds(
        fields.offset().unwrap_or(0).into(),
    ))
}
