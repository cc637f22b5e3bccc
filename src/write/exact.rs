//! Refuses a value that a column cannot hold, if nobody chose that column's type.

use std::sync::{Arc, LazyLock};

use bigdecimal::BigDecimal;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::datatypes::{DataType, FieldRef, Int64Type, TimeUnit};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use regex::Regex;

use crate::format::parts_of;
use crate::keys::value_type;

/// `stored_exactly(CAST(given AS type), given, 'column')` is its first argument, or an error.
pub(crate) static STORED_EXACTLY: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(StoredExactly(Signature::any(3, Volatility::Immutable)).into()));

#[derive(Debug, PartialEq, Eq, Hash)]
struct StoredExactly(Signature);

impl ScalarUDFImpl for StoredExactly {
    fn name(&self) -> &str {
        "stored_exactly"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let [stored, _, _] = take_function_args(self.name(), types)?;
        Ok(stored.clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let [stored, _, _] = take_function_args(self.name(), args.arg_fields)?;
        Ok(Arc::clone(stored))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [stored, given, column] = take_function_args(self.name(), args.args)?;
        let both = ColumnarValue::values_to_arrays(&[stored.clone(), given])?;
        match first_changed(&both[1], &both[0])? {
            None => Ok(stored),
            Some(value) => Err(exec_datafusion_err!(
                "Column '{}' is {}, as inferred from the table's files, and cannot hold {value}. Cast the value if it may \
                 change, or declare the table's schema",
                array_value_to_string(&column.to_array(1)?, 0)?,
                stored.data_type()
            )),
        }
    }
}

/// The first of the `given` values that differs from what would be `stored`, for a message.
fn first_changed(given: &ArrayRef, stored: &ArrayRef) -> Result<Option<String>> {
    use DataType::{Struct, Timestamp};
    let (from, to) = (
        value_type(given.data_type()),
        value_type(stored.data_type()),
    );
    if from == to || from.is_null() || to.is_string() && !from.is_nested() {
        return Ok(None);
    }
    let text = |values: &ArrayRef, row| array_value_to_string(values, row).unwrap_or_default();
    let mut rows = (0..given.len()).filter(|row| given.is_valid(*row));
    let changed = match (from, to) {
        (Struct(own), Struct(_)) => {
            for (member, values) in own.iter().zip(parts_of(given)) {
                let found = match stored.as_struct().column_by_name(member.name()) {
                    Some(kept) => first_changed(&values, kept)?,
                    None => (values.logical_null_count() < values.len())
                        .then(|| format!("the member '{}'", member.name())),
                };
                if found.is_some() {
                    return Ok(found);
                }
            }
            None
        }
        _ if from.is_nested() && to.is_nested() => {
            return match (&parts_of(given)[..], &parts_of(stored)[..]) {
                ([given], [stored]) if given.len() == stored.len() => first_changed(given, stored),
                _ => Ok(None),
            };
        }
        _ if from.is_nested() || to.is_nested() => rows.next(),
        _ if from.is_string() && to.is_numeric() => {
            rows.find(|row| !is_spelt_as(text(given, *row).trim(), &text(stored, *row), to))
        }
        _ if from.is_string() && to.is_temporal() => {
            rows.find(|row| !holds_time(&text(given, *row), to))
        }
        _ if from.is_string() => None,
        // A number would be taken for a count of days or ticks.
        _ if from.is_temporal() != to.is_temporal() => rows.next(),
        // An instant is a local time in the session's zone, as in any cast. Only its digits are in question.
        (Timestamp(own, _), Timestamp(unit, _)) => {
            let ticks = cast(given, &DataType::Int64)?;
            let per_unit = 10_i64.pow(digits_of(own).saturating_sub(digits_of(unit)));
            rows.find(|row| ticks.as_primitive::<Int64Type>().value(*row) % per_unit != 0)
        }
        (DataType::Date32 | DataType::Date64, Timestamp(..)) => None,
        _ => match cast(stored, given.data_type()) {
            // 0.1 is another number in a `REAL` than in a `DOUBLE`, but is spelt the same.
            Ok(back) => distinct(given, &back)?.values().set_indices().find(|row| {
                let number = |values| text(values, *row).parse::<BigDecimal>().ok();
                number(given).is_none() && text(given, *row) != text(stored, *row)
                    || number(given) != number(stored)
            }),
            Err(_) => rows.next(),
        },
    };
    Ok(changed.map(|row| match from.is_string() {
        true => format!("the text '{}'", text(given, row)),
        false => text(given, row),
    }))
}

/// Whether a `text` is the `number` that would be stored for it, and no code such as `01234`, `+4930` or `1.10`.
fn is_spelt_as(text: &str, number: &str, stored: &DataType) -> bool {
    let unpadded = |text: &'_ str| match text.contains('.') && stored.is_decimal() {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.trim_end_matches(".0").to_owned(),
    };
    let is_in_full = || {
        number.contains('e')
            && number
                .parse::<BigDecimal>()
                .is_ok_and(|number| number.to_plain_string() == text)
    };
    unpadded(text) == unpadded(number) || is_in_full()
}

fn digits_of(unit: &TimeUnit) -> u32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// Whether the type has room for the time of day, the digits and the offset that a `text` has.
fn holds_time(text: &str, stored: &DataType) -> bool {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([0-9]+:[0-9:]+)(?:\.([0-9]*))?\s*(.*)").expect("the pattern is valid")
    });
    let Some(parts) = TIME.captures(text) else {
        return true;
    };
    let [time, fraction, zone] = [1, 2, 3].map(|at| parts.get(at).map_or("", |part| part.as_str()));
    let digits = fraction.trim_end_matches('0').len() as u32;
    let is_zero = |part: &str| part.chars().all(|c| "0:+-Zz".contains(c));
    match stored {
        DataType::Date32 | DataType::Date64 => is_zero(time) && digits == 0 && is_zero(zone),
        DataType::Timestamp(unit, own_zone) => {
            digits <= digits_of(unit) && (own_zone.is_some() || is_zero(zone))
        }
        DataType::Time32(unit) | DataType::Time64(unit) => digits <= digits_of(unit),
        _ => true,
    }
}
