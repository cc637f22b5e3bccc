//! A partition column: its values to and from directory names.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use chrono::{NaiveDate, NaiveDateTime};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, StringArray};
use datafusion::arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};

use super::name::{DEFAULT_PARTITION, decode};
use crate::keys::value_type;
use crate::scan::Lookalike;

#[derive(Debug, Clone)]
pub(crate) struct PartitionColumn {
    pub(crate) name: String,
    pub(crate) data_type: DataType,
    /// The name as new directories spell it. Some readers refuse a mix of cases.
    pub(crate) key: String,
    /// Whether the type was inferred. It then accepts only its canonical spelling, so `01` is no
    /// integer, and short dates such as `2024-3-9`.
    inferred: bool,
    /// Whether the sampled directories had short dates.
    pub(super) has_short_dates: bool,
    /// What the values seem to be, where the inferred type says otherwise.
    pub(crate) lookalike: Option<Lookalike>,
    /// The zone of timestamps that name none. Without it, the type's own zone applies.
    time_zone: Option<Arc<str>>,
}

impl Lookalike {
    fn of(data_type: &DataType, texts: &[Cow<str>]) -> Option<Self> {
        let all = |fits: fn(&str) -> bool| !texts.is_empty() && texts.iter().all(|t| fits(t));
        if *data_type == DataType::Int64 {
            // Small numbers and runs of nines stand for "none" and "for ever".
            let mut dates = texts
                .iter()
                .filter(|t| t.len() > 5 && !t.starts_with("9999"));
            let digits = dates.clone().next()?.len();
            let is_date = |text: &Cow<str>| {
                let day = format!("{:.8}", format!("{text}01"));
                text.len() == digits
                    && ("19".."22").contains(&text.as_ref())
                    && NaiveDate::parse_from_str(&day, "%Y%m%d").is_ok()
            };
            ([6, 8, 10].contains(&digits) && dates.all(is_date))
                .then_some(Self::CompactDates(digits))
        } else if *data_type != DataType::Utf8 {
            (*data_type == DataType::Boolean).then_some(Self::Booleans)
        } else if all(|text| text.parse::<BigDecimal>().is_ok()) {
            // `1.1` beside `1.10` are versions.
            let numbers: HashSet<_> = texts.iter().flat_map(|t| t.parse::<BigDecimal>()).collect();
            let are_distinct = numbers.len() == HashSet::<&Cow<str>>::from_iter(texts).len();
            (are_distinct && texts.iter().any(|text| text.contains('.'))).then_some(Self::Fractions)
        } else {
            let form = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "0");
            let has_offset =
                |text: &str| text.get(10..).is_some_and(|time| time.contains(['+', '-']));
            all(|text| string_to_timestamp_nanos(text).is_ok()).then(|| Self::Timestamps {
                are_uniform: texts
                    .iter()
                    .all(|t| form(t) == form(&texts[0]) && !has_offset(t)),
            })
        }
    }
}

impl PartitionColumn {
    pub(crate) fn declared(
        name: &str,
        data_type: &DataType,
        time_zone: Option<&str>,
    ) -> Result<Self> {
        let plain = value_type(data_type);
        let supported = plain.is_string()
            || plain.is_numeric()
            || matches!(
                plain,
                DataType::Boolean
                    | DataType::Date32
                    | DataType::Date64
                    | DataType::Time32(_)
                    | DataType::Time64(_)
                    | DataType::Timestamp(..)
            );
        if !supported {
            return plan_err!("Partition column '{name}' cannot have the type {data_type}");
        }
        Ok(Self {
            name: name.to_owned(),
            key: name.to_owned(),
            data_type: data_type.clone(),
            inferred: false,
            has_short_dates: false,
            lookalike: None,
            time_zone: time_zone.map(Arc::from),
        })
    }

    /// A column of the first type among integer, date, boolean and string that alters none of `raw_values`.
    pub(crate) fn inferred(name: &str, raw_values: &[&str]) -> Self {
        let of_type = |data_type| Self {
            name: name.to_owned(),
            key: name.to_owned(),
            data_type,
            inferred: true,
            has_short_dates: false,
            lookalike: None,
            time_zone: None,
        };
        let values = raw_values.iter().filter(|raw| !spells_null(raw));
        let texts: Vec<_> = values.filter_map(|raw| decode(raw)).collect();
        let mut column = [DataType::Int64, DataType::Date32, DataType::Boolean]
            .map(of_type)
            .into_iter()
            .find(|c| !texts.is_empty() && raw_values.iter().all(|raw| c.parse(raw).is_ok()))
            .unwrap_or_else(|| of_type(DataType::Utf8));
        column.has_short_dates =
            column.data_type == DataType::Date32 && texts.iter().any(|t| is_short_date(t));
        column.lookalike = Lookalike::of(&column.data_type, &texts);
        column
    }

    pub(crate) fn field(&self) -> FieldRef {
        Arc::new(Field::new(&self.name, self.data_type.clone(), true))
    }

    /// The value of the text after the `=` in a directory name, or why it has none.
    pub(crate) fn parse(&self, raw: &str) -> Result<ScalarValue, String> {
        let is_string = value_type(&self.data_type).is_string();
        let value = if raw == DEFAULT_PARTITION || (!is_string && spells_null(raw)) {
            ScalarValue::try_new_null(&self.data_type).ok()
        } else {
            let text = decode(raw).ok_or_else(|| format!("'{raw}' does not decode to UTF-8"))?;
            self.convert(&text).filter(|value| {
                is_string
                    || !self.inferred
                    || value.to_string().eq_ignore_ascii_case(&text)
                    || is_short_date(&text)
            })
        };
        value.ok_or_else(|| {
            let Self {
                name, data_type, ..
            } = self;
            if self.inferred {
                format!(
                    "'{raw}' does not fit {data_type}, the type inferred for partition column \
                     '{name}'. Declare the type in PARTITIONED BY, or set \
                     dpp.infer_partition_types to false"
                )
            } else {
                format!(
                    "'{raw}' does not fit {data_type}, the type of partition column '{name}'. \
                     Declare another type in PARTITIONED BY"
                )
            }
        })
    }

    /// The value of a catalog's `text`, in which nothing is escaped.
    #[cfg(feature = "catalogs")]
    pub(crate) fn registered_value(&self, text: &str) -> Option<ScalarValue> {
        match text == DEFAULT_PARTITION || (!self.data_type.is_string() && spells_null(text)) {
            true => ScalarValue::try_new_null(&self.data_type).ok(),
            false => self.convert(text),
        }
    }

    pub(super) fn convert(&self, text: &str) -> Option<ScalarValue> {
        // The commonest types skip Arrow's per-call cost, which tells on a million directories.
        match &self.data_type {
            DataType::Utf8 => return Some(ScalarValue::from(text)),
            DataType::Int64 => return text.parse::<i64>().ok().map(ScalarValue::from),
            DataType::Int32 => return text.parse::<i32>().ok().map(ScalarValue::from),
            _ => {}
        }
        let plain = value_type(&self.data_type);
        let decimal;
        let mut text = text;
        if let Some(scale) = decimal_scale(plain) {
            // Arrow would round away the digits that the scale has no room for, and it knows no
            // exponents, such as that of Spark's zero, `0E-18`.
            const MAX_DIGITS: i64 = 76;
            let number = text.trim().parse::<BigDecimal>().ok()?.normalized();
            (-MAX_DIGITS..=scale)
                .contains(&number.fractional_digit_count())
                .then_some(())?;
            decimal = number.to_plain_string();
            text = &decimal;
        }
        let parsed_as = match (plain, &self.time_zone) {
            (DataType::Timestamp(unit, Some(_)), Some(zone)) => {
                DataType::Timestamp(*unit, Some(Arc::clone(zone)))
            }
            _ => plain.clone(),
        };
        let parsed = cast(&StringArray::from(vec![text]), &parsed_as).ok()?;
        ScalarValue::try_from_array(&cast(&parsed, &self.data_type).ok()?, 0).ok()
    }

    /// The text that stands for `written` in a path, before it is encoded. `None` for NULL.
    pub(super) fn text_of(&self, written: &ScalarValue) -> Result<Option<String>> {
        let plain = value_type(&self.data_type);
        let value = cast(&written.to_array()?, plain)?;
        if value.is_null(0) {
            return Ok(None);
        }
        let text = match plain {
            // Hive and Spark want a space before the time, and UTC reads alike in every zone.
            DataType::Timestamp(unit, zone) => {
                let in_utc = DataType::Timestamp(*unit, zone.as_ref().map(|_| "+00:00".into()));
                array_value_to_string(&cast(&value, &in_utc)?, 0)?.replace('T', " ")
            }
            _ => array_value_to_string(&value, 0)?,
        };
        // Spark refuses a whole table for one `key=`, and Hive would turn the value into NULL.
        if text.is_empty() {
            return exec_err!(
                "Partition column '{0}' cannot hold an empty string. Insert NULLIF({0}, '') instead",
                self.name
            );
        }

        let is_nan = plain.is_floating() && text == "NaN";
        if !is_nan && self.convert(&text).as_ref() != Some(written) {
            return exec_err!(
                "The value '{text}' of partition column '{}' would not read back from a path",
                self.name
            );
        }
        Ok(Some(text))
    }

    /// A text for the time that a path names. An hour that comes twice is taken for the first.
    pub(super) fn text_of_local_time(&self, time: &NaiveDateTime) -> Option<String> {
        let DataType::Timestamp(_, Some(own_zone)) = value_type(&self.data_type) else {
            return Some(time.to_string());
        };
        let zone: Tz = self.time_zone.as_ref().unwrap_or(own_zone).parse().ok()?;
        Some(format!(
            "{}Z",
            time.and_local_timezone(zone).earliest()?.naive_utc()
        ))
    }

    /// The date and time that a path would name for `value`, which is of a temporal type.
    pub(crate) fn local_time(&self, value: &ScalarValue) -> Option<NaiveDateTime> {
        let local = match (value_type(&self.data_type), &self.time_zone) {
            (DataType::Timestamp(unit, Some(_)), Some(zone)) => {
                DataType::Timestamp(*unit, Some(Arc::clone(zone)))
            }
            (timestamp @ DataType::Timestamp(..), _) => timestamp.clone(),
            _ => DataType::Timestamp(TimeUnit::Second, None),
        };
        let text = array_value_to_string(&cast(&value.to_array().ok()?, &local).ok()?, 0).ok()?;
        let (time, _zone) = NaiveDateTime::parse_and_remainder(&text, "%FT%T%.f").ok()?;
        Some(time)
    }
}

/// Whether `raw` is NULL in a column that is not a string.
pub(crate) fn spells_null(raw: &str) -> bool {
    raw == DEFAULT_PARTITION || raw == "NULL"
}

/// A date such as `2024-3-9`.
fn is_short_date(text: &str) -> bool {
    let lengths: Vec<_> = text.split('-').map(str::len).collect();
    matches!(lengths[..], [4, 1, 1 | 2] | [4, 2, 1])
}

fn decimal_scale(data_type: &DataType) -> Option<i64> {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256};
    match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Some(i64::from(*scale))
        }
        _ => None,
    }
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    Ok(cast_with_options(array, to, &strict)?)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::TimeUnit::Microsecond;
    use object_store::path::PathPart;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::index::directories::layout::grammar::Grammar;
    use crate::index::directories::layout::key_value::KeyValue;
    use crate::index::directories::layout::name::{is_hidden_folder, split};

    fn any_value() -> impl Strategy<Value = ScalarValue> {
        let micros = -30_000_000_000_000_000..200_000_000_000_000_000_i64;
        let tricky = ["", "NULL", "null", DEFAULT_PARTITION, "%41", "a+b", ".."];
        prop_oneof![
            any::<Option<String>>().prop_map(ScalarValue::Utf8),
            "(?s).{0,6}".prop_map(|text| ScalarValue::Utf8View(Some(text))),
            prop::sample::select(tricky.to_vec()).prop_map(ScalarValue::from),
            any::<Option<i64>>().prop_map(ScalarValue::Int64),
            any::<Option<i8>>().prop_map(ScalarValue::Int8),
            any::<Option<bool>>().prop_map(ScalarValue::Boolean),
            any::<Option<f64>>().prop_map(ScalarValue::Float64),
            any::<i32>().prop_map(|n| ScalarValue::Decimal128(Some(n.into()), 12, 3)),
            (-700_000..2_900_000).prop_map(|day| ScalarValue::Date32(Some(day))),
            (micros, prop::option::of(Just("America/Los_Angeles")))
                .prop_map(|(t, tz)| ScalarValue::TimestampMicrosecond(Some(t), tz.map(Into::into))),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn values_survive_a_path(key in "(?s).{1,6}", value in any_value()) {
            let column = PartitionColumn::declared(&key, &value.data_type(), Some("+02:00")).unwrap();
            let grammar = KeyValue { columns: vec![column.clone()], ..KeyValue::default() };
            let name = grammar.spell(std::slice::from_ref(&value)).map(|names| names.concat());
            if value.try_as_str() == Some(Some("")) {
                prop_assert!(name.is_err());
                return Ok(());
            }
            let name = name.unwrap();
            prop_assert!(PathPart::parse(&name).is_ok() && !is_hidden_folder(&name));
            let (read_key, raw) = split(&name).unwrap();
            prop_assert_eq!(read_key, key);
            prop_assert_eq!(column.parse(raw).unwrap(), value);
        }

        #[test]
        fn any_bytes_give_a_value_of_the_type_or_an_error(
            bytes in any::<Vec<u8>>(),
            numeric in "[0-9eE:.+ TZ-]{0,30}",
            like in any_value(),
        ) {
            let escaped: String = bytes.iter().map(|byte| format!("%{byte:02X}")).collect();
            for raw in [&String::from_utf8_lossy(&bytes), escaped.as_str(), numeric.as_str()] {
                let declared = PartitionColumn::declared("p", &like.data_type(), None).unwrap();
                for column in [declared, PartitionColumn::inferred("p", &[raw])] {
                    match column.parse(raw) {
                        Ok(value) => prop_assert_eq!(value.data_type(), column.data_type),
                        Err(cause) => prop_assert!(cause.contains(raw)),
                    }
                }
            }
        }
    }

    #[test]
    fn inference_never_alters_a_value() {
        let inferred = |raw: &[&str]| PartitionColumn::inferred("p", raw).data_type;
        assert_eq!(inferred(&["1", "-20", "NULL"]), DataType::Int64);
        assert_eq!(
            inferred(&["2024-01-05", DEFAULT_PARTITION]),
            DataType::Date32
        );
        for text in [
            "01234",
            "+1",
            "-0",
            "2024-1-32",
            "9223372036854775808",
            "NULL",
            "",
        ] {
            assert_eq!(inferred(&[text]), DataType::Utf8, "{text}");
        }
    }

    #[test]
    fn a_decimal_is_never_rounded() {
        let column = PartitionColumn::declared("p", &DataType::Decimal128(5, 1), None).unwrap();
        assert_eq!(column.parse("1.20").unwrap().to_string(), "1.2");
        assert!(column.parse("1.23").is_err());
    }

    #[test]
    fn a_zoneless_timestamp_is_in_the_configured_zone() {
        let utc = DataType::Timestamp(Microsecond, Some("UTC".into()));
        let column = PartitionColumn::declared("t", &utc, Some("+02:00")).unwrap();
        assert_eq!(
            column.parse("2024-01-05 12%3A00%3A00").unwrap(),
            column.parse("2024-01-05T10:00:00Z").unwrap()
        );
    }
}
