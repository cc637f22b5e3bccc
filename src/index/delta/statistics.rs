//! A file's statistics in the log, as bounds that hold whichever writer made them.
//!
//! | column | what a writer may do | so |
//! | --- | --- | --- |
//! | text | cut the maximum short | any text that begins with it is within the bound |
//! | timestamp | cut it to milliseconds | the maximum is a millisecond later |
//! | decimal | write it as a float | past 15 digits there are no bounds |
//! | float | leave out NaN | there are no bounds |
//!
//! After a deletion the bounds are still true, though loose. Those of an older, narrower type are read as
//! the new one.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::datasource::listing::PartitionedFile;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::keys::{Bounds, has_reliable_bounds};

/// The digits that survive a trip through a 64-bit float.
const FLOAT_DIGITS: u8 = 15;

/// The extension of a file that has statistics: one of these texts, which its neighbours in the log share.
#[derive(Clone)]
pub(super) struct LoggedStatistics {
    pub(super) texts: Arc<StringArray>,
    pub(super) row: usize,
}

type ByColumn<'a> = Option<HashMap<String, &'a RawValue>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parsed<'a> {
    num_records: Option<u64>,
    #[serde(borrow)]
    min_values: ByColumn<'a>,
    #[serde(borrow)]
    max_values: ByColumn<'a>,
    #[serde(borrow)]
    null_count: ByColumn<'a>,
}

/// The bounds in each of `files` of the column that they store as `name`.
pub(super) fn logged_bounds<'a>(
    name: &str,
    data_type: &DataType,
    files: impl Iterator<Item = &'a PartitionedFile>,
) -> Option<Bounds> {
    let is_too_precise =
        matches!(data_type, DataType::Decimal128(digits, _) if *digits > FLOAT_DIGITS);
    if !has_reliable_bounds(data_type) || data_type.is_binary() || is_too_precise {
        return None;
    }

    let (mut mins, mut maxes, mut null_counts, mut row_counts) = (vec![], vec![], vec![], vec![]);
    for file in files {
        let text = file
            .extension()
            .map(|LoggedStatistics { texts, row }| texts.value(*row));
        let parsed = text.and_then(|text| serde_json::from_str::<Parsed>(text).ok());
        let cell = |values: Option<&ByColumn>| {
            text_of(values?.as_ref()?.get(name)?, data_type.is_string())
        };
        mins.push(cell(parsed.as_ref().map(|p| &p.min_values)));
        let max = cell(parsed.as_ref().map(|p| &p.max_values));
        maxes.push(if data_type.is_string() {
            max.and_then(above_every_extension)
        } else {
            max
        });
        let nulls = parsed
            .as_ref()
            .and_then(|p| p.null_count.as_ref()?.get(name)?.get().parse().ok());
        null_counts.push(nulls);
        row_counts.push(parsed.and_then(|p| p.num_records));
    }
    // A text that is not of the type becomes NULL, and so unknown.
    let typed = |texts: Vec<Option<String>>| cast(&StringArray::from(texts), data_type).ok();
    let mut maxes: ArrayRef = typed(maxes)?;
    if let Some(times) = maxes.as_primitive_opt::<TimestampMicrosecondType>() {
        let later = times.unary::<_, TimestampMicrosecondType>(|time| time.saturating_add(1000));
        maxes = Arc::new(later.with_data_type(data_type.clone()));
    }
    Bounds {
        mins: typed(mins)?,
        maxes,
        null_counts,
        row_counts,
    }
    .without_reversed()
}

/// The content of a JSON string. Any other value stays as it is written, unless the column `is_text`.
fn text_of(value: &RawValue, is_text: bool) -> Option<String> {
    let written = || (!is_text).then(|| value.get().to_owned());
    serde_json::from_str(value.get()).ok().or_else(written)
}

/// `abd` for `abc`: a text that is above all those which begin with `prefix`.
///
/// Writers that cut a text add a high character, which is not always high enough. It is taken off first.
fn above_every_extension(prefix: String) -> Option<String> {
    let mut text = prefix
        .trim_end_matches(['\u{7f}', '\u{fffd}', char::MAX])
        .to_owned();
    let last = text.pop()?;
    text.push(char::from_u32(u32::from(last) + 1)?);
    Some(text)
}
