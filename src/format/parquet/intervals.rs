//! Parquet's intervals have months, days and milliseconds. Arrow's reader drops the months, so it is given them as bytes.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray};
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalUnit};
use datafusion::parquet::arrow::ARROW_SCHEMA_META_KEY;
use datafusion::parquet::basic::ConvertedType;
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::schema::types::SchemaDescriptor;

use crate::compat::with_schema;
use crate::format::retyped::retyped;
use crate::format::schema::map_children;

/// What Arrow wrote has only the parts that its own schema names.
pub(super) fn may_have_months(footer: &ParquetMetaData) -> bool {
    let file = footer.file_metadata();
    file.schema_descr()
        .columns()
        .iter()
        .any(|leaf| leaf.converted_type() == ConvertedType::INTERVAL)
        && file
            .key_value_metadata()
            .into_iter()
            .flatten()
            .all(|pair| pair.key != ARROW_SCHEMA_META_KEY)
}

pub(super) fn with_intervals_as_bytes(
    footer: Arc<ParquetMetaData>,
) -> Result<Arc<ParquetMetaData>> {
    if !may_have_months(&footer) {
        return Ok(footer);
    }
    let file = footer.file_metadata();
    let root = retyped(file.schema(), &[], &|_, node| {
        (node.get_basic_info().converted_type() == ConvertedType::INTERVAL).then_some(None)
    })?;
    Ok(Arc::new(with_schema(
        &footer,
        Arc::new(SchemaDescriptor::new(root)),
        file.key_value_metadata().cloned(),
    )))
}

/// `data_type` with room for months in each of its intervals.
pub(super) fn with_months(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Interval(_) => DataType::Interval(IntervalUnit::MonthDayNano),
        other => map_children(other, &mut |child| {
            child.clone().with_data_type(with_months(child.data_type()))
        }),
    }
}

pub(super) fn is_interval_as_bytes(table: &DataType, file: &DataType) -> bool {
    matches!(
        (table, file),
        (DataType::Interval(_), DataType::FixedSizeBinary(12))
    )
}

/// The intervals in `bytes`, of which [`is_interval_as_bytes`] holds.
pub(super) fn intervals(bytes: &ArrayRef) -> ArrayRef {
    let interval = |bytes: &[u8]| {
        let [months, days, millis] = <[[u8; 4]; 3]>::try_from(bytes.as_chunks().0).ok()?;
        let nanos = i64::from(u32::from_le_bytes(millis)) * 1_000_000;
        Some(IntervalMonthDayNano::new(
            i32::from_le_bytes(months),
            i32::from_le_bytes(days),
            nanos,
        ))
    };
    Arc::new(IntervalMonthDayNanoArray::from_iter(
        bytes
            .as_fixed_size_binary()
            .iter()
            .map(|bytes| interval(bytes?)),
    ))
}
