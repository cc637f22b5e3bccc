//! INT96 timestamps, which are read as microseconds. Nanoseconds end in 2262, and wrap in silence.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::parquet_config::DFTimeUnit;
use datafusion::parquet::arrow::{
    ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema,
};
use datafusion::parquet::basic::Type;
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{KeyValue, ParquetMetaData};
use datafusion::parquet::schema::types::ColumnDescPtr;

use super::chunks::{read_chunks, rows_in};
use crate::compat::with_keys;
use crate::format::schema::{children, map_children};
use crate::io::PinnedFile;
use datafusion::common::exec_err;
use datafusion::parquet::column::reader::get_typed_column_reader;
use datafusion::parquet::data_type::{Int96, Int96Type};

pub(super) fn arrow_unit(unit: DFTimeUnit) -> TimeUnit {
    match unit {
        DFTimeUnit::Second => TimeUnit::Second,
        DFTimeUnit::Millisecond => TimeUnit::Millisecond,
        DFTimeUnit::Microsecond => TimeUnit::Microsecond,
        DFTimeUnit::Nanosecond => TimeUnit::Nanosecond,
    }
}

/// `footer` with an Arrow schema that asks for microseconds, if it has INT96 inside a list.
///
/// `coerce_int96` finds a list's items by the standard's names, and so misses those of Hive's lists.
pub(super) fn with_listed_int96_in_micros(
    footer: Arc<ParquetMetaData>,
) -> Result<Arc<ParquetMetaData>> {
    let file = footer.file_metadata();
    let leaves = file.schema_descr().columns();
    let is_listed =
        |leaf: &ColumnDescPtr| leaf.physical_type() == Type::INT96 && leaf.max_rep_level() > 0;
    let keys = || file.key_value_metadata().into_iter().flatten();
    if !leaves.iter().any(is_listed) || keys().any(|pair| pair.key == ARROW_SCHEMA_META_KEY) {
        return Ok(footer);
    }
    let stored = parquet_to_arrow_schema(file.schema_descr(), None)?;
    let mut leaves = leaves.iter().map(is_listed);
    let fields = Vec::from_iter(stored.fields().iter().map(|f| in_micros(f, &mut leaves)));
    let hint = KeyValue::new(
        ARROW_SCHEMA_META_KEY.to_owned(),
        encode_arrow_schema(&Schema::new(fields)),
    );
    Ok(Arc::new(with_keys(
        &footer,
        Some(keys().cloned().chain([hint]).collect()),
    )))
}

/// Fails if a `file` whose rows are to be rewritten has an INT96 time with more digits than the `unit` in which it is read.
pub(super) async fn check_keeps_digits(
    file: &PinnedFile,
    footer: &ParquetMetaData,
    unit: Option<DFTimeUnit>,
) -> datafusion::common::Result<()> {
    let tick: u64 = match unit.map(arrow_unit) {
        Some(TimeUnit::Second) => 1_000_000_000,
        Some(TimeUnit::Millisecond) => 1_000_000,
        Some(TimeUnit::Microsecond) => 1_000,
        Some(TimeUnit::Nanosecond) | None => return Ok(()),
    };
    for group in footer.row_groups() {
        for chunk in read_chunks(file, group, |chunk| chunk.column_type() == Type::INT96).await? {
            let (mut times, mut chunk) = (vec![], get_typed_column_reader::<Int96Type>(chunk));
            chunk.read_records(
                rows_in(group),
                Some(&mut vec![]),
                Some(&mut vec![]),
                &mut times,
            )?;
            // The first two words are the nanoseconds since midnight.
            let is_cut = |time: &Int96| {
                (u64::from(time.data()[1]) << 32 | u64::from(time.data()[0])) % tick > 0
            };
            if times.iter().any(is_cut) {
                return exec_err!(
                    "A rewrite would drop digits of an INT96 time. Set datafusion.execution.parquet.coerce_int96 to 'ns'"
                );
            }
        }
    }
    Ok(())
}

/// `leaves` tells, for each leaf in the file's order, whether to change it.
fn in_micros(field: &Field, leaves: &mut dyn Iterator<Item = bool>) -> Field {
    let data_type = if children(field.data_type()).is_empty() && leaves.next() == Some(true) {
        DataType::Timestamp(TimeUnit::Microsecond, None)
    } else {
        map_children(field.data_type(), &mut |child| in_micros(child, leaves))
    };
    field.clone().with_data_type(data_type)
}
