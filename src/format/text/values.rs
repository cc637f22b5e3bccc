//! Turns cells of text into typed values, and alters none in silence.

use std::borrow::Cow;
use std::convert::identity;
use std::sync::Arc;

use bigdecimal::{BigDecimal, RoundingMode};
use chrono::{Datelike, NaiveDate, NaiveTime};
use datafusion::arrow::array::{Array, ArrayRef, PrimitiveArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::cast_utils::parse_decimal;
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, DecimalType, TimeUnit,
};
use datafusion::common::Result;

/// The characters of 76 digits, with a sign, a leading zero and a point.
const LONGEST_DECIMAL: usize = 79;

/// The values of `cells`, and whether DataFusion's own reader could parse them too.
/// If a cell does not fit `data_type`, the error is its row.
///
/// A declared type is the user's choice of cast, and may drop a time of day or round digits away.
/// An inferred one must keep them.
pub(crate) fn parse_column(
    cells: StringArray,
    data_type: &DataType,
    is_inferred: bool,
) -> Result<Result<(ArrayRef, bool), usize>> {
    if *data_type == DataType::Utf8 {
        return Ok(Ok((Arc::new(cells), true)));
    }
    let mut values = convert(&cells, data_type)?;
    let is_plain = values.logical_null_count() == cells.null_count();
    if !is_plain {
        let tidied = cells.iter().map(|cell| tidy(cell?, data_type));
        values = convert(&tidied.collect(), data_type)?;
    }
    let nulls = values.logical_nulls();
    let is_misfit = |(row, cell): (usize, Option<&str>)| {
        let cell = cell.unwrap_or_default().trim();
        let is_lost = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        !cell.is_empty() && (is_lost || (is_inferred && !is_kept_whole(cell, data_type)))
    };
    let misfit = cells.iter().enumerate().position(is_misfit);
    Ok(misfit.map_or(Ok((values, is_plain)), Err))
}

/// The narrowest type that keeps all of `cells`. An exact file's dates must be in Arrow's spelling.
pub(crate) fn infer_type(cells: &StringArray, is_exact: bool) -> Result<DataType> {
    use DataType::{Boolean, Date32, Float64, Int64, Timestamp, Utf8};
    let trim = if is_exact { identity } else { str::trim };
    let filled = cells.iter().flatten().map(trim).filter(|c| !c.is_empty());
    let cells = StringArray::from(Vec::from_iter(filled));
    if cells.is_empty() {
        return Ok(DataType::Null);
    }
    let has_time = cells.iter().flatten().any(|cell| cell.contains(':'));
    let has_offset = |cell: &str| {
        cell.split_once(':')
            .is_some_and(|(_, rest)| rest.contains(['Z', 'z', '+', '-']))
    };
    let zone = cells.iter().flatten().all(has_offset).then(|| "UTC".into());
    let times =
        [TimeUnit::Microsecond, TimeUnit::Nanosecond].map(|unit| Timestamp(unit, zone.clone()));
    let types = [Boolean, Int64, Float64, Date32].into_iter();
    for data_type in types.filter(|_| !has_time).chain(times) {
        let is_read = |(_, is_plain)| is_plain || (data_type.is_temporal() && !is_exact);
        let fits = |cells| parse_column(cells, &data_type, true).map(|p| p.is_ok_and(is_read));
        if fits(cells.slice(0, 1))? && fits(cells.clone())? {
            return Ok(data_type);
        }
    }
    Ok(Utf8)
}

/// A cell that cannot be parsed becomes NULL.
fn convert(cells: &StringArray, data_type: &DataType) -> Result<ArrayRef> {
    fn decimals<T: DecimalType>(cells: &StringArray, digits: u8, scale: i8) -> Result<ArrayRef> {
        let parse = |cell| {
            is_plain_decimal(cell, scale).then(|| parse_decimal::<T>(cell, digits, scale).ok())?
        };
        let values: PrimitiveArray<T> = cells.iter().map(|cell| parse(cell?)).collect();
        Ok(Arc::new(values.with_precision_and_scale(digits, scale)?))
    }
    match *data_type {
        DataType::Decimal128(digits, scale) => decimals::<Decimal128Type>(cells, digits, scale),
        DataType::Decimal256(digits, scale) => decimals::<Decimal256Type>(cells, digits, scale),
        _ => Ok(cast(cells, data_type)?),
    }
}

/// Whether Arrow parses `cell` rightly. It cuts off the digits past `scale`, and garbles some exponents.
pub(crate) fn is_plain_decimal(cell: &str, scale: i8) -> bool {
    let fraction = cell
        .split_once('.')
        .unwrap_or_default()
        .1
        .trim_end_matches('0');
    fraction.len() as i64 <= i64::from(scale)
        && cell.len() <= LONGEST_DECIMAL
        && !cell.contains(['e', 'E'])
}

/// The number in `cell` as a plain decimal, rounded as a cast would. `None` if no decimal of `scale` holds it.
pub(crate) fn rounded(cell: &str, scale: i8) -> Option<String> {
    // `BigDecimal` would also take `1_000`.
    let is_in_reach = cell.parse::<f64>().ok()?.abs() < 10_f64.powi(LONGEST_DECIMAL as i32);
    let number = (is_in_reach && scale >= 0).then(|| cell.parse::<BigDecimal>().ok())??;
    Some(
        number
            .with_scale_round(scale.into(), RoundingMode::HalfUp)
            .to_plain_string(),
    )
}

/// Drops the spaces around a cell, and spells `12.0`, `4E+03` or `1 Mar 2024` as Arrow expects.
pub(crate) fn tidy<'a>(cell: &'a str, data_type: &DataType) -> Option<Cow<'a, str>> {
    const MAX_EXPONENT: u64 = 40;
    let cell = Some(cell.trim()).filter(|cell| !cell.is_empty())?;
    let is_whole = |n: &BigDecimal| {
        n.fractional_digit_count().unsigned_abs() <= MAX_EXPONENT && n.is_integer()
    };
    let respelled = match data_type {
        _ if data_type.is_temporal() => respelled_date(cell),
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => rounded(cell, *scale),
        _ if !data_type.is_integer() => None,
        _ => (cell.parse().ok().filter(is_whole)).map(|n| n.with_scale(0).to_plain_string()),
    };
    Some(respelled.map_or(cell.into(), Cow::Owned))
}

/// `2024-03-01 09:30:00` for `1 Mar 2024 09:30:00`, and for other spellings that have one meaning.
pub(crate) fn respelled_date(cell: &str) -> Option<String> {
    let forms = ["%Y/%m/%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
    let parse = |form| NaiveDate::parse_and_remainder(cell, form).ok();
    let (day, time) = forms.into_iter().find_map(parse)?;
    let clock = |form| Some(format!(" {}", NaiveTime::parse_from_str(time, form).ok()?));
    let time = (time.is_empty().then(String::new)).or_else(|| clock(" %T%.f").or(clock(" %R")))?;
    matches!(day.year(), 1000..=9999).then(|| format!("{day}{time}"))
}

/// Whether an inferred `data_type`, which has parsed `cell`, keeps all that it says.
pub(crate) fn is_kept_whole(cell: &str, data_type: &DataType) -> bool {
    let digits = cell.trim_start_matches('-').as_bytes();
    let is_phone = cell.len() > 8 && cell.starts_with('+') && !cell.contains('.');
    match data_type {
        // A cast would also take `1`, `n` and `off`.
        DataType::Boolean => matches!(&*cell.to_ascii_lowercase(), "true" | "false"),
        DataType::Int64 | DataType::Float64
            if is_phone || matches!(digits, [b'0', b'0'..=b'9', ..]) =>
        {
            false
        }
        DataType::Float64 => is_exact_double(cell),
        DataType::Date32 => {
            let cell = tidy(cell, data_type).unwrap_or_default();
            let time = cell.get("2024-01-31".len()..).unwrap_or_default();
            cell.matches('-').count() > 1 && time.chars().all(|c| "T 0:.Z".contains(c))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            let fraction = cell.split_once('.').unwrap_or_default().1.bytes();
            let mut dropped = fraction.take_while(u8::is_ascii_digit).skip(6);
            dropped.all(|digit| digit == b'0')
        }
        _ => true,
    }
}

/// Whether writing `cell` again as a `data_type`, which may be declared, would keep all its digits.
pub(crate) fn is_carried_whole(cell: &str, data_type: &DataType) -> bool {
    let cell = cell.trim();
    let decimals = || {
        let fraction = cell.split_once('.').unwrap_or_default().1;
        let digits = fraction.split(|c: char| !c.is_ascii_digit()).next();
        digits.unwrap_or_default().trim_end_matches('0').len()
    };
    let number = || cell.parse::<BigDecimal>().ok().map(|n| n.normalized());
    match data_type {
        _ if data_type.is_numeric() && !is_kept_whole(cell, &DataType::Int64) => false,
        // Programs print a double with up to 17 digits, of which fewer may read back the same.
        DataType::Float64 => number().is_none_or(|n| n.digits() <= 17) || !cell.contains('.'),
        DataType::Float32 => {
            number()
                == cell
                    .parse::<f32>()
                    .ok()
                    .and_then(|n| n.to_string().parse().ok())
        }
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => {
            number().is_none_or(|n| n.fractional_digit_count() <= i64::from(*scale))
        }
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            decimals()
                <= match unit {
                    TimeUnit::Second => 0,
                    TimeUnit::Millisecond => 3,
                    TimeUnit::Microsecond => 6,
                    TimeUnit::Nanosecond => 9,
                }
        }
        _ => true,
    }
}

/// False for a whole number that a `DOUBLE` would change, such as 9007199254740993.
fn is_exact_double(number: &str) -> bool {
    const ALWAYS_EXACT_DIGITS: usize = 15;
    if number.len() <= ALWAYS_EXACT_DIGITS {
        return true;
    }
    let digits = number.trim().trim_start_matches(['-', '+', '0']);
    if digits.is_empty() || !digits.bytes().all(|c| c.is_ascii_digit()) {
        return true;
    }
    // A program may have printed a double exactly, or by its shortest digits and then zeros.
    (digits.parse::<f64>()).is_ok_and(|n| format!("{n:.0}") == digits || n.to_string() == digits)
}
