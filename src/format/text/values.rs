//! Turns cells of text into typed values, and alters none in silence.

use std::borrow::Cow;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use chrono::{Datelike, NaiveDate};
use datafusion::arrow::array::{Array, ArrayRef, PrimitiveArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::cast_utils::parse_decimal;
use datafusion::arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType, TimeUnit,
};
use datafusion::common::Result;

/// The values of `cells`, and whether DataFusion's own reader could parse them too.
/// If a cell does not fit `data_type`, the error is its row.
///
/// A declared type is the user's choice of cast, and may drop a time of day or digits.
/// An inferred one must keep them.
pub(in crate::format) fn parse_column(
    cells: StringArray,
    data_type: &DataType,
    is_inferred: bool,
) -> Result<Result<(ArrayRef, bool), usize>> {
    if *data_type == DataType::Utf8 {
        return Ok(Ok((Arc::new(cells), true)));
    }
    let mut values = convert(&cells, data_type)?;
    let is_plain = values.logical_null_count() == cells.null_count();
    let mut cells = cells;
    if !is_plain {
        let is_code = |cell: &str| is_inferred && data_type.is_numeric() && has_leading_zero(cell);
        let tidied = cells.iter().map(|cell| match cell? {
            code if is_code(code) => Some(code.into()),
            cell => tidy(cell, data_type),
        });
        cells = tidied.collect();
        values = convert(&cells, data_type)?;
    }
    let nulls = values.logical_nulls();
    let is_misfit = |(row, cell): (usize, Option<&str>)| {
        cell.is_some_and(|cell| {
            nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
                || !is_kept_whole(cell, data_type, is_inferred)
        })
    };
    let misfit = cells.iter().enumerate().position(is_misfit);
    Ok(misfit.map_or(Ok((values, is_plain)), Err))
}

/// A cell that cannot be parsed becomes NULL.
fn convert(cells: &StringArray, data_type: &DataType) -> Result<ArrayRef> {
    // Arrow's cast, unlike its CSV reader, rounds and knows no exponents.
    fn decimals<T: DecimalType>(cells: &StringArray, digits: u8, scale: i8) -> Result<ArrayRef> {
        let parse = |cell| parse_decimal::<T>(cell, digits, scale).ok();
        let values: PrimitiveArray<T> = cells.iter().map(|cell| parse(cell?)).collect();
        Ok(Arc::new(values.with_precision_and_scale(digits, scale)?))
    }
    match *data_type {
        DataType::Decimal32(digits, scale) => decimals::<Decimal32Type>(cells, digits, scale),
        DataType::Decimal64(digits, scale) => decimals::<Decimal64Type>(cells, digits, scale),
        DataType::Decimal128(digits, scale) => decimals::<Decimal128Type>(cells, digits, scale),
        DataType::Decimal256(digits, scale) => decimals::<Decimal256Type>(cells, digits, scale),
        _ => Ok(cast(cells, data_type)?),
    }
}

/// Drops the spaces around a cell, and spells `12.0`, `4E+03` or `1 Mar 2024` as Arrow expects.
pub(in crate::format) fn tidy<'a>(cell: &'a str, data_type: &DataType) -> Option<Cow<'a, str>> {
    const MAX_EXPONENT: u64 = 40;
    let cell = Some(cell.trim()).filter(|cell| !cell.is_empty())?;
    let is_whole = |n: &BigDecimal| {
        n.fractional_digit_count().unsigned_abs() <= MAX_EXPONENT && n.is_integer()
    };
    let respelled = match data_type.is_integer() {
        true => (cell.parse().ok().filter(is_whole)).map(|n| n.with_scale(0).to_plain_string()),
        false => data_type
            .is_temporal()
            .then(|| respelled_date(cell))
            .flatten(),
    };
    Some(respelled.map_or(cell.into(), Cow::Owned))
}

/// `2024-03-01 09:30:00` for `1 Mar 2024 09:30:00`, and for other spellings that have one meaning.
pub(in crate::format) fn respelled_date(cell: &str) -> Option<String> {
    let forms = ["%Y/%m/%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
    let (day, time) = forms
        .iter()
        .find_map(|form| NaiveDate::parse_and_remainder(cell, form).ok())?;
    let is_time = time.is_empty() || (time.contains(':') && !time.ends_with('M'));
    (is_time && (1000..=9999).contains(&day.year())).then(|| format!("{day}{time}"))
}

/// Whether `cell` begins like `00417`, which a number would not keep.
pub(in crate::format) fn has_leading_zero(cell: &str) -> bool {
    matches!(cell.trim_start().as_bytes(), [b'0', b'0'..=b'9', ..])
}

pub(in crate::format) fn is_kept_whole(
    cell: &str,
    data_type: &DataType,
    is_inferred: bool,
) -> bool {
    match data_type {
        // A cast would also take `1`, `n` and `off`.
        DataType::Boolean => ["true", "false"]
            .iter()
            .any(|word| cell.trim().eq_ignore_ascii_case(word)),
        _ if !is_inferred => true,
        _ if data_type.is_numeric() && has_leading_zero(cell) => false,
        DataType::Float64 => is_exact_double(cell),
        DataType::Date32 => {
            let time = cell.trim().get("2024-01-31".len()..).unwrap_or_default();
            time.chars().all(|c| "T 0:.Z".contains(c))
        }
        DataType::Timestamp(unit, _) => {
            let kept = match unit {
                TimeUnit::Second => 0,
                TimeUnit::Millisecond => 3,
                TimeUnit::Microsecond => 6,
                TimeUnit::Nanosecond => 9,
            };
            let fraction = cell.split_once('.').unwrap_or_default().1.bytes();
            let mut dropped = fraction.take_while(u8::is_ascii_digit).skip(kept);
            dropped.all(|digit| digit == b'0')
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
