//! The functions by which a partition's value follows from a column's.

use chrono::{Datelike, NaiveDate};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use serde::Deserialize;

use super::value::Value;

const MICROS_IN_AN_HOUR: i128 = 3_600_000_000;
const MICROS_IN_A_DAY: i128 = 24 * MICROS_IN_AN_HOUR;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(from = "String")]
pub(super) enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Year,
    Month,
    Day,
    Hour,
    Void,
    /// A reader must pass over a transform that it does not know.
    Unknown,
}

impl From<String> for Transform {
    fn from(text: String) -> Self {
        let (name, argument) = text.split_once('[').unwrap_or((&text, ""));
        let argument = argument
            .trim_end_matches(']')
            .trim()
            .parse()
            .ok()
            .filter(|n| *n > 0);
        match (name, argument) {
            ("identity", _) => Self::Identity,
            ("bucket", Some(count)) => Self::Bucket(count),
            ("truncate", Some(width)) => Self::Truncate(width),
            ("year", _) => Self::Year,
            ("month", _) => Self::Month,
            ("day", _) => Self::Day,
            ("hour", _) => Self::Hour,
            ("void", _) => Self::Void,
            _ => Self::Unknown,
        }
    }
}

impl Transform {
    pub(super) fn is_of_time(self) -> bool {
        matches!(self, Self::Year | Self::Month | Self::Day | Self::Hour)
    }

    pub(super) fn result_type(self, source: &DataType) -> &DataType {
        match self {
            Self::Identity | Self::Truncate(_) => source,
            _ => &DataType::Int32,
        }
    }

    /// The partition value for a `value` of type `source`, if that can be told.
    pub(super) fn apply(self, value: &Value, source: &DataType) -> Option<Value> {
        let micros = || match source {
            DataType::Date32 => Some(value.number()? * MICROS_IN_A_DAY),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => Some(value.number()?.div_euclid(1000)),
            DataType::Timestamp(..) => value.number(),
            _ => None,
        };
        let months = || {
            let date =
                NaiveDate::from_epoch_days(micros()?.div_euclid(MICROS_IN_A_DAY).try_into().ok()?)?;
            Some(i128::from(date.year() - 1970) * 12 + i128::from(date.month0()))
        };
        Some(Value::Number(match (self, value) {
            (Self::Identity, _) => return Some(value.clone()),
            (Self::Bucket(count), _) => {
                let bytes = match (source, value) {
                    (_, Value::Bytes(bytes)) => bytes.clone(),
                    (DataType::Decimal128(..), _) => fewest_bytes(value.number()?),
                    (DataType::Timestamp(..), _) => micros()?.to_le_bytes()[..8].to_vec(),
                    _ => value.number()?.to_le_bytes()[..8].to_vec(),
                };
                ((murmur3::murmur3_32_of_slice(&bytes, 0) & 0x7fff_ffff) % count).into()
            }
            (Self::Truncate(width), Value::Bytes(bytes)) => {
                // Text is cut after so many characters, not bytes.
                let is_start = |at: &usize| !source.is_string() || bytes[*at] & 0xc0 != 0x80;
                let end = (0..bytes.len()).filter(is_start).nth(width as usize);
                return Some(Value::Bytes(bytes[..end.unwrap_or(bytes.len())].to_vec()));
            }
            (Self::Truncate(width), _) => value
                .number()?
                .div_euclid(width.into())
                .checked_mul(width.into())?,
            (Self::Year, _) => months()?.div_euclid(12),
            (Self::Month, _) => months()?,
            (Self::Day, _) => micros()?.div_euclid(MICROS_IN_A_DAY),
            (Self::Hour, _) => micros()?.div_euclid(MICROS_IN_AN_HOUR),
            (Self::Void | Self::Unknown, _) => return None,
        }))
    }
}

/// `number` in two's complement, with its most significant byte first.
fn fewest_bytes(number: i128) -> Vec<u8> {
    let repeated_signs = if number < 0 {
        number.leading_ones()
    } else {
        number.leading_zeros()
    } - 1;
    number.to_be_bytes()[repeated_signs as usize / 8..].to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hashes are those of the specification's appendix.
    #[test]
    fn buckets_hash_each_type_as_the_format_says() {
        let nanos = DataType::Timestamp(TimeUnit::Nanosecond, None);
        for (value, source, hash) in [
            (Value::Number(34), DataType::Int32, 2017239379_i32),
            (Value::Number(1420), DataType::Decimal128(4, 2), -500754589),
            (Value::Number(17486), DataType::Date32, -653330422),
            (Value::Number(1510871468000001001), nanos, -1207196810),
            (Value::Bytes("iceberg".into()), DataType::Utf8, 1210000089),
        ] {
            let bucket = Transform::Bucket(1 << 31).apply(&value, &source);
            assert_eq!(
                bucket,
                Some(Value::Number((hash & i32::MAX).into())),
                "{source}"
            );
        }
        assert_eq!(
            [127, 128, -128, -129, 0].map(|n| fewest_bytes(n).len()),
            [1, 2, 1, 2, 1]
        );
    }
}
