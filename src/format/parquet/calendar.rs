//! Spark's legacy calendar, which is Julian before 15 October 1582. Parquet's is Gregorian throughout.
//!
//! Spark 2 wrote every date so, Spark 3.0 every INT96, and later versions do on request. The day that
//! they mean by `0001-01-01` would otherwise be read as `0000-12-30`.

use std::sync::Arc;

use chrono::NaiveDate;
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::{cast, min};
use datafusion::arrow::datatypes::{DataType, Date32Type, Int64Type, Metadata, TimeUnit};
use datafusion::common::{Result, exec_err};

use crate::format::schema::children;

/// The first Gregorian day, in days since 1970.
const REFORM: i32 = -141_427;
/// 1900, in seconds since 1970. Spark's two calendars give zones other offsets before it.
const FIRST_AGREED_SECOND: i64 = -2_208_988_800;

/// Which values of one file are in the legacy calendar.
#[derive(Debug, Clone, Copy)]
pub(super) struct LegacyCalendar {
    dates_and_zoned_times: bool,
    /// INT96 is read as a time without a zone.
    int96: bool,
}

impl LegacyCalendar {
    /// Reads the marks that Spark leaves in a footer's keys.
    pub(super) fn of(keys: &Metadata) -> Self {
        let version = keys.get("org.apache.spark.version").and_then(|text| {
            let mut numbers = text.split('.').map(str::parse::<u32>);
            numbers.next()?.ok().zip(numbers.next()?.ok())
        });
        let is_legacy =
            |mark, before| keys.contains_key(mark) || version.is_some_and(|v| v < before);
        Self {
            dates_and_zoned_times: is_legacy("org.apache.spark.legacyDateTime", (3, 0)),
            int96: is_legacy("org.apache.spark.legacyINT96", (3, 1)),
        }
    }

    pub(super) fn affects(self, data_type: &DataType) -> bool {
        match data_type {
            DataType::Date32 | DataType::Timestamp(_, Some(_)) => self.dates_and_zoned_times,
            DataType::Timestamp(_, None) => self.int96,
            _ => children(data_type)
                .iter()
                .any(|child| self.affects(child.data_type())),
        }
    }

    /// Converts dates. An early time is refused, since it takes Java's old tables of zones to convert.
    pub(super) fn to_gregorian(self, values: &ArrayRef, column: &str) -> Result<ArrayRef> {
        if !self.affects(values.data_type()) {
            return Ok(Arc::clone(values));
        }
        if let Some(days) = values.as_primitive_opt::<Date32Type>() {
            return Ok(Arc::new(
                days.unary::<_, Date32Type>(|day| rebased(day).unwrap_or(day)),
            ));
        }
        let seconds = cast(
            values,
            &DataType::Timestamp(TimeUnit::Second, Some("UTC".into())),
        )?;
        let earliest = min(cast(&seconds, &DataType::Int64)?.as_primitive::<Int64Type>());
        if earliest.is_some_and(|second| second < FIRST_AGREED_SECOND) {
            return exec_err!(
                "Column '{column}' has a time before 1900 in Spark's legacy calendar. Rewrite the \
                 file with Spark's datetimeRebaseModeInWrite and int96RebaseModeInWrite set to \
                 CORRECTED"
            );
        }
        Ok(Arc::clone(values))
    }
}

/// The Gregorian day that has the year, month and day which `day` has in the Julian calendar.
fn rebased(day: i32) -> Option<i32> {
    /// From 1 March of the Julian year 0 to 1970. Years that begin in March end in their leap day.
    const DAYS_BEFORE_1970: i64 = 719_470;
    let days = i64::from(Some(day).filter(|day| *day < REFORM)?) + DAYS_BEFORE_1970;
    let year = (4 * days + 3).div_euclid(1461);
    let in_year = days - (1461 * year).div_euclid(4);
    let march = NaiveDate::from_ymd_opt(year.try_into().ok()?, 3, 1)?;
    Some(Date32Type::from_naive_date(march) + i32::try_from(in_year).ok()?)
}
